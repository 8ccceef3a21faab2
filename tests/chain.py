"""A third kind of problem, and a policy for it, which the source knows nothing of."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box

from agents.adapter import PolicyAgent
from agents.core import Policy, best_action
from offline_bandit_env.core import Draw, Dynamics, OfflineEnv, ProblemSpec

QUIT, GO_ON = range(2)


class Chain(NamedTuple):
    """To quit pays 0.2. To go on `length` times pays 1, with noise. Either ends the episode."""

    length: int

    @property
    def invalid_arms(self):
        return ()


def initial(chain, rng, state):
    state[0] = 0.0


def step(chain, state, action, rng):
    if action == QUIT:
        return 0.2, True, 0.8
    state[0] += 1
    at_the_end = state[0] == chain.length
    return (1 + 0.1 * rng.standard_normal() if at_the_end else 0.0), at_the_end, 0.0


class ChainEnv(OfflineEnv):
    def __init__(self, length=3, horizon=200):
        super().__init__(Chain(length), horizon, {"scenario": "chain"})
        self.observation_space = Box(0, length, (1,), np.float64)

    @property
    def problem_spec(self):
        sizes = {"n_arms": 2, "n_states": self.instance.length + 1}
        return ProblemSpec("Chain-v0", "chain", ["quit", "go on"], sizes, 1, default_agents="uniform", episodic=True)

    def draw_problem(self, streams, own=None):
        info = {"kind": "chain", "offline_counts": np.zeros((self.instance.length + 1, 2))}
        return Draw(info, self.instance, self.instance, Dynamics(initial, step))


class Table(NamedTuple):
    values: np.ndarray  # by state and action
    rate: float


def select(table, observation, t, rng):
    return best_action(table.values[int(observation[0])], rng)


def update(table, transition):
    future = 0.0 if transition.terminated else table.values[int(transition.next_observation[0])].max()
    values = table.values[int(transition.observation[0])]
    values[transition.action] += table.rate * (transition.reward + future - values[transition.action])


@dataclass(kw_only=True, eq=False)
class QLearning(PolicyAgent):
    """Greedy, from optimistic values."""

    plays = ("chain",)
    rate: float = 1.0

    def to_policy(self):
        return Policy(self._init, select, update)

    def _init(self, info, rng):
        return Table(np.full(info["offline_counts"].shape, 2.0), float(self.rate))
