"""What people do without a bandit library."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from numpy.random import Generator

from agents.policies.agent import IndexAgent, Policy, check_option
from agents.policies.rules import best_arm, random_arm
from agents.policies.state import State


class Uniform(Policy):
    """An even split, as in an A/B test."""

    _log_use = "ignores"
    _pulls_each_arm_first = False
    _shared = ("turn",)

    def _initial_state(self, info: Mapping[str, Any], rng: Generator) -> State:
        state = super()._initial_state(info, rng)
        state.shared["turn"] = rng.integers(len(state.pulls))
        return state

    @staticmethod
    def _choose(state: State, t: int, rng: Generator) -> int:
        state.shared["turn"] = arm = (int(state.shared["turn"]) + 1) % len(state.pulls)
        return arm


class OfflineGreedy(IndexAgent):
    """Always the log's best arm."""

    _log_use = "trusts"
    _pulls_each_arm_first = False

    @staticmethod
    def _index(state: State, arm: int, t: int, rng: Generator) -> float:
        return float(state.offline_means[arm]) if state.offline_counts[arm] > 0 else -math.inf


@dataclass(kw_only=True, eq=False)
class EpsilonGreedy(Policy):
    """A random arm with probability ε, and otherwise the best online mean."""

    epsilon: float = 0.1

    _log_use = "ignores"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_option("epsilon", self.epsilon, high=1)

    @staticmethod
    def _choose(state: State, t: int, rng: Generator) -> int:
        return random_arm(state, rng) if rng.random() < state.options["epsilon"] else best_arm(state.means, rng)
