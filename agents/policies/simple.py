"""What people do without a bandit library."""

import math
from dataclasses import dataclass

from numpy.random import Generator

from agents.policies.agent import IndexAgent, check_option
from agents.policies.state import State


class Uniform(IndexAgent):
    """An even split, as in an A/B test."""

    _log_use = "ignores"
    _pulls_each_arm_first = False
    _shared = ("turn",)

    def _start(self, state: State) -> None:
        state.shared["turn"] = self._rng.integers(len(state.pulls))

    @staticmethod
    def _prepare(state: State, t: int, rng: Generator) -> None:
        state.shared["turn"] = (int(state.shared["turn"]) + 1) % len(state.pulls)

    @staticmethod
    def _index(state: State, arm: int, t: int, rng: Generator) -> float:
        return 1.0 if arm == state.shared["turn"] else 0.0


class OfflineGreedy(IndexAgent):
    """Always the log's best arm."""

    _log_use = "trusts"
    _pulls_each_arm_first = False

    @staticmethod
    def _index(state: State, arm: int, t: int, rng: Generator) -> float:
        return float(state.offline_means[arm]) if state.offline_counts[arm] > 0 else -math.inf


@dataclass(kw_only=True, eq=False)
class EpsilonGreedy(IndexAgent):
    """A random arm with probability ε, and otherwise the best online mean."""

    epsilon: float = 0.1

    _log_use = "ignores"
    _shared = ("coin",)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_option("epsilon", self.epsilon, high=1)

    @staticmethod
    def _prepare(state: State, t: int, rng: Generator) -> None:
        state.shared["coin"] = rng.random()

    @staticmethod
    def _index(state: State, arm: int, t: int, rng: Generator) -> float:
        # To explore, all arms tie.
        return 0.0 if state.shared["coin"] < state.options["epsilon"] else float(state.means[arm])
