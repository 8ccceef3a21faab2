"""UCBVI (Azar, Osband and Munos 2017) with tuned constants, and three ways to give it a log.

Given the next step's values W, a visit of a pair shows z = r + W(s′), which makes the pair a bandit arm. Its n online
visits have the mean x of z, and its m offline samples the mean y. With a weight w on the log, its size is s = n + wm.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from agents.adapter import PolicyAgent, option
from agents.bandit.adaptive import SHIFT_VARIANCE
from agents.bandit.arms import LogUse
from agents.core import Floats, Info, Policy, StateT, do_nothing
from agents.tabular.planning import Samples, Tables, init_tables, tabular_policy


class Bonus(NamedTuple):
    noise: float  # c
    span: float  # c′


class UCBVIState(NamedTuple):
    tables: Tables
    bonus: Bonus
    # V and V′ of each pair, which only `min-ucbvi` is given.
    bias_bound: Floats
    transition_bound: Floats


class Sums(NamedTuple):
    visits: float
    rewards: float
    values: float  # ΣW(s′)
    squares: float  # ΣW(s′)²


def sums_of(samples: Samples, pair: int, next_values: Floats) -> Sums:
    values = 0.0
    squares = 0.0
    for place in range(samples.n_successors[pair]):
        state = samples.successors[pair, place]
        weighted = samples.arrivals[pair, state] * next_values[state]
        values += weighted
        squares += weighted * next_values[state]
    return Sums(samples.visits[pair], samples.reward_totals[pair], values, squares)


def pooled(online: Sums, offline: Sums, weight: float) -> Sums:
    return Sums(
        online.visits + weight * offline.visits,
        online.rewards + weight * offline.rewards,
        online.values + weight * offline.values,
        online.squares + weight * offline.squares,
    )


def variance_of(tables: Tables, sums: Sums) -> float:
    mean_value = sums.values / sums.visits
    return tables.sigma * tables.sigma + max(0.0, sums.squares / sums.visits - mean_value * mean_value)


def upper_value(tables: Tables, bonus: Bonus, sums: Sums, span: float) -> float:
    """U(w) = (nx + wmy)/s + c√(Var z/s) + c′·span(W)/s, and at most the highest reward plus the highest W."""
    ceiling = tables.highest_reward + span
    size = sums.visits
    if size == 0:
        return ceiling
    mean = (sums.rewards + sums.values) / size
    return min(ceiling, mean + bonus.noise * math.sqrt(variance_of(tables, sums) / size) + bonus.span * span / size)


def online_and_offline(tables: Tables, pair: int) -> tuple[Sums, Sums]:
    return sums_of(tables.online, pair, tables.next_values), sums_of(tables.offline, pair, tables.next_values)


def pooled_value(state: UCBVIState, pair: int, span: float) -> float:
    """U(1), which is U(0) for a policy that is given no log."""
    online, offline = online_and_offline(state.tables, pair)
    return upper_value(state.tables, state.bonus, pooled(online, offline, 1.0), span)


def _largest_shift(state: UCBVIState, pair: int, span: float) -> float:
    """Of the mean of z: V + V′·span(W)."""
    return float(state.bias_bound[pair] + state.transition_bound[pair] * span)


def min_value(state: UCBVIState, pair: int, span: float) -> float:
    """min(U(0), U(1) + (m/s)(V + V′·span(W)))."""
    online, offline = online_and_offline(state.tables, pair)
    alone = upper_value(state.tables, state.bonus, online, span)
    if offline.visits == 0:  # V may be infinite
        return alone
    both = pooled(online, offline, 1.0)
    bias = offline.visits / both.visits * _largest_shift(state, pair, span)
    return min(alone, upper_value(state.tables, state.bonus, both, span) + bias)


def discounted_value(state: UCBVIState, pair: int, span: float) -> float:
    """U(w), for w = 1/(1 + m·shift²/(2 Var z)), where the shift is V + V′·span(W)."""
    online, offline = online_and_offline(state.tables, pair)
    shift = _largest_shift(state, pair, span)
    weight = 1.0
    if offline.visits > 0 and shift > 0:
        variance = variance_of(state.tables, offline)
        weight = variance / (variance + SHIFT_VARIANCE * offline.visits * shift * shift)
    return upper_value(state.tables, state.bonus, pooled(online, offline, weight), span)


def offline_value(state: UCBVIState, pair: int, span: float) -> float:
    """y, or the worst case for a pair that the log lacks."""
    offline = sums_of(state.tables.offline, pair, state.tables.next_values)
    if offline.visits == 0:
        return state.tables.lowest_reward
    return (offline.rewards + offline.values) / offline.visits


def _init(log_use: LogUse, bonus: Bonus, info: Info, rng: Generator) -> UCBVIState:
    tables = init_tables(info, reads_log=log_use != "ignores")
    if log_use != "bounds":
        return UCBVIState(tables, bonus, np.empty(0), np.empty(0))
    shape = np.shape(info["offline_counts"])  # compiled code checks no index, so each pair must have its bounds
    bounds = (np.full(shape, info[name], dtype=float).ravel() for name in ("bias_bound", "transition_bound"))
    return UCBVIState(tables, bonus, *bounds)


@dataclass(kw_only=True, eq=False)
class BonusAgent(PolicyAgent[StateT]):
    plays = ("mdp",)
    noise_bonus: float = option(1.5, may_be_zero=True)
    span_bonus: float = option(0.35, may_be_zero=True)

    def _bonus(self) -> Bonus:
        return Bonus(float(self.noise_bonus), float(self.span_bonus))


class UCBVI(BonusAgent[UCBVIState]):
    """Value iteration with upper confidence bounds, on the online steps.

    Its name is "ucbvi". It ignores the offline log, and plans with an exploration bonus for each state-action pair. It
    follows Azar, Osband and Munos (2017), but with tuned constants, so their regret bound does not apply.

    Args:
        noise_bonus: The factor on the first term of the exploration bonus, which is the standard error of the estimated
            value of a state-action pair. It may be 0.
        span_bonus: The factor on the second term, which is the span (largest minus smallest) of the next step's state
            values, divided by the pair's sample size. It may be 0.
    """

    def to_policy(self) -> Policy[UCBVIState]:
        return tabular_policy(partial(_init, "ignores", self._bonus()), pooled_value)


class WarmUCBVI(BonusAgent[UCBVIState]):
    """ucbvi on the pooled data, as if the log had no bias.

    Its name is "warm-ucbvi". It plans as `UCBVI`, but counts every offline transition as an online one. This is the
    usual warm start in practice. It reads no bias bound, so a biased log can keep it on a poor policy.
    """

    def to_policy(self) -> Policy[UCBVIState]:
        return tabular_policy(partial(_init, "trusts", self._bonus()), pooled_value)


@dataclass(kw_only=True, eq=False)
class MinUCBVI(BonusAgent[UCBVIState]):
    """MIN-UCB's rule for each state and action, given bounds on the log's bias.

    Its name is "min-ucbvi". It is our own, and has no proof. A pair's value is the smaller of that of `UCBVI`, and that
    of `WarmUCBVI` plus the largest bias that the env's `bias_bound` and `transition_bound` allow.

    Args:
        discount: Whether to use a single confidence bound instead, in which the two bias bounds reduce the log's
            effective sample size, as in `AdaMinUCB`.
    """

    discount: bool = False

    def to_policy(self) -> Policy[UCBVIState]:
        value = discounted_value if self.discount else min_value
        return tabular_policy(partial(_init, "bounds", self._bonus()), value)._replace(reads_bound=True)


class OfflineVI(PolicyAgent[UCBVIState]):
    """Always the optimal policy of the model estimated from the log.

    Its name is "offline-vi". It runs value iteration on the log, and gives the worst possible value to a state-action
    pair that the log lacks. It never learns, which makes it a baseline for offline reinforcement learning.
    """

    plays = ("mdp",)

    def to_policy(self) -> Policy[UCBVIState]:
        return tabular_policy(partial(_init, "trusts", Bonus(0.0, 0.0)), offline_value, do_nothing)
