"""Posterior sampling for RL (Osband, Russo and Van Roy 2013): each episode plays the optimum of one drawn MDP."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from agents.adapter import PolicyAgent, option
from agents.core import Floats, Info, Policy
from agents.matrices import dot
from agents.tabular.planning import RewardPrior, Tables, init_tables, reward_prior, tabular_policy

MIN_CONCENTRATION = 0.05  # with less, all of a pair's gamma draws could round to 0


class PSRLState(NamedTuple):
    tables: Tables
    # The drawn MDP, with one row per pair.
    rewards: Floats
    transitions: Floats
    concentration: float  # of the Dirichlet prior, over all next states together
    prior: RewardPrior


def _draw_reward(state: PSRLState, pair: int, rng: Generator) -> float:
    prior = state.prior
    size = state.tables.online.visits[pair] + prior.size
    mean = (state.tables.online.reward_totals[pair] + prior.size * prior.mean) / size
    return float(mean + prior.sigma / math.sqrt(size) * rng.standard_normal())


def _draw_mdp(state: PSRLState, t: int, rng: Generator) -> None:
    n_pairs, n_states = state.transitions.shape
    for pair in range(n_pairs):
        state.rewards[pair] = _draw_reward(state, pair, rng)
        total = 0.0
        for next_state in range(n_states):
            shape = state.tables.online.arrivals[pair, next_state] + state.concentration / n_states
            state.transitions[pair, next_state] = rng.standard_gamma(shape)
            total += state.transitions[pair, next_state]
        for next_state in range(n_states):
            state.transitions[pair, next_state] /= total
    state.tables.is_stale[0] = True  # so that the next episode draws again


def _drawn_value(state: PSRLState, pair: int, span: float) -> float:
    return float(state.rewards[pair] + dot(state.transitions[pair], state.tables.next_values))


@dataclass(kw_only=True, eq=False)
class PSRL(PolicyAgent[PSRLState]):
    """Posterior sampling for reinforcement learning, on the online steps.

    Its name is "psrl", after Osband, Russo and Van Roy (2013). It ignores the offline log. Each episode follows the
    optimal policy of one draw from Dirichlet posteriors of the transitions and normal ones of the mean rewards.

    Args:
        concentration: The total weight of the Dirichlet prior over the next states, at least 0.05.
        noise_scale: A positive factor on the reward's noise level σ in the posterior. A smaller value explores less.
    """

    plays = ("mdp",)
    concentration: float = option(0.3)
    noise_scale: float = option(0.5)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.concentration < MIN_CONCENTRATION:
            raise ValueError(f"concentration must be at least {MIN_CONCENTRATION}, not {self.concentration!r}")

    def to_policy(self) -> Policy[PSRLState]:
        return tabular_policy(self._init, _drawn_value, before_plan=_draw_mdp)

    def _init(self, info: Info, rng: Generator) -> PSRLState:
        tables = init_tables(info, reads_log=False)
        return PSRLState(
            tables=tables,
            rewards=np.zeros_like(tables.online.visits),
            transitions=np.zeros_like(tables.online.arrivals),
            concentration=float(self.concentration),
            prior=reward_prior(tables, float(self.noise_scale)),
        )
