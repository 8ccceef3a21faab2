"""UCBVI (Azar, Osband and Munos 2017) with tuned constants, and three ways to give it a log.

Given the next step's values W, a visit of a pair shows z = r + W(s′), which makes the pair a bandit arm. Its n online
visits have the mean x of z, and its m offline samples the mean y. With a weight w on the log, its size is s = n + wm.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from typing_extensions import override

from agents.adapter import PolicyAgent, check_option, check_switch
from agents.bandit.adaptive import SHIFT_VARIANCE
from agents.bandit.exploration import MAX_SCALE
from agents.core import Floats, Info, Policy, StateT, Transition
from agents.tabular.planning import Tables, init_tables, tabular_policy
from agents.tabular.samples import Sums, pooled, sums_of


class Bonus(NamedTuple):
    """The factors on the two terms of the exploration bonus."""

    noise: float  # c
    span: float  # c′


class UCBVIState(NamedTuple):
    """The state of the policies in this file."""

    tables: Tables
    bonus: Bonus
    # V and V′ of each pair, which only `min-ucbvi` is given.
    bias_bound: Floats
    transition_bound: Floats


def variance_of(tables: Tables, sums: Sums) -> float:
    """Of z: σ², plus the sample variance of W(s′)."""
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
    """The pair's sums under the current W."""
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


def _learn_nothing(state: UCBVIState, transition: Transition) -> None:
    pass


def _unbounded(tables: Tables, bonus: Bonus) -> UCBVIState:
    return UCBVIState(tables, bonus, np.empty(0), np.empty(0))


@dataclass(kw_only=True, eq=False)
class BonusAgent(PolicyAgent[StateT]):
    """The options of a policy that plans with U(w)."""

    plays = ("mdp",)
    noise_bonus: float = 1.5
    span_bonus: float = 0.35

    def __post_init__(self) -> None:
        super().__post_init__()
        check_option("noise_bonus", self.noise_bonus, MAX_SCALE, may_be_zero=True)
        check_option("span_bonus", self.span_bonus, MAX_SCALE, may_be_zero=True)

    def _bonus(self) -> Bonus:
        return Bonus(float(self.noise_bonus), float(self.span_bonus))


class UCBVI(BonusAgent[UCBVIState]):
    """Value iteration with upper confidence bounds, on the online steps.

    Its name for `make_agent` is "ucbvi". It plans in a tabular Markov decision process (MDP) by backward induction, and
    adds an exploration bonus to the estimated value of each state-action pair. It ignores the offline log.

    It follows Azar, Osband and Munos (2017), but has tuned constants in place of their logarithmic factors, so their
    regret bound does not apply.

    Args:
        noise_bonus: The factor on the first term of the exploration bonus, which is the standard error of the estimated
            value of a state-action pair. It may be 0.
        span_bonus: The factor on the second term, which is the span (largest minus smallest) of the next step's state
            values, divided by the pair's sample size. It may be 0.
    """

    @override
    def to_policy(self) -> Policy[UCBVIState]:
        return tabular_policy(self._init, pooled_value)

    def _init(self, info: Info, rng: Generator) -> UCBVIState:
        return _unbounded(init_tables(info, reads_log=False), self._bonus())


class WarmUCBVI(BonusAgent[UCBVIState]):
    """ucbvi on the pooled data, as if the log had no bias.

    Its name for `make_agent` is "warm-ucbvi". It plans as `UCBVI`, but counts every transition in the offline log as an
    online one. This is the usual warm start in practice. It reads no bias bound, so a biased log can keep it on a poor
    policy.

    Args:
        noise_bonus: The factor on the first term of the exploration bonus, which is the standard error of the estimated
            value of a state-action pair. It may be 0.
        span_bonus: The factor on the second term, which is the span (largest minus smallest) of the next step's state
            values, divided by the pair's sample size. It may be 0.
    """

    @override
    def to_policy(self) -> Policy[UCBVIState]:
        return tabular_policy(self._init, pooled_value)

    def _init(self, info: Info, rng: Generator) -> UCBVIState:
        return _unbounded(init_tables(info, reads_log=True), self._bonus())


@dataclass(kw_only=True, eq=False)
class MinUCBVI(BonusAgent[UCBVIState]):
    """MIN-UCB's rule for each state and action, given bounds on the log's bias.

    Its name for `make_agent` is "min-ucbvi". The value of a state-action pair is the smaller of two upper confidence
    bounds: that of `UCBVI`, and that of `WarmUCBVI` plus the largest bias that the offline log could cause. That bias
    follows from the env's `bias_bound` on the mean rewards and its `transition_bound` on the transition probabilities.

    The method is this package's extension of MIN-UCB (Cheung and Lyu 2024), and has no proven regret bound.

    Args:
        noise_bonus: The factor on the first term of the exploration bonus, which is the standard error of the estimated
            value of a state-action pair. It may be 0.
        span_bonus: The factor on the second term, which is the span (largest minus smallest) of the next step's state
            values, divided by the pair's sample size. It may be 0.
        discount: Whether to use a single confidence bound instead, in which the two bias bounds reduce the log's
            effective sample size, as in `AdaMinUCB`.
    """

    discount: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_switch("discount", self.discount)

    @override
    def to_policy(self) -> Policy[UCBVIState]:
        return tabular_policy(self._init, discounted_value if self.discount else min_value)._replace(reads_bound=True)

    def _init(self, info: Info, rng: Generator) -> UCBVIState:
        bias_bound = np.array(info["bias_bound"], dtype=float).ravel()
        transition_bound = np.array(info["transition_bound"], dtype=float).ravel()
        return UCBVIState(init_tables(info, reads_log=True), self._bonus(), bias_bound, transition_bound)


class OfflineVI(PolicyAgent[UCBVIState]):
    """Always the optimal policy of the model estimated from the log.

    Its name for `make_agent` is "offline-vi". It runs value iteration on the rewards and transitions of the offline
    log, and gives the worst possible value to a state-action pair that the log lacks. It never learns from the online
    steps, which makes it a baseline for offline reinforcement learning.
    """

    plays = ("mdp",)

    @override
    def to_policy(self) -> Policy[UCBVIState]:
        return tabular_policy(self._init, offline_value, _learn_nothing)

    def _init(self, info: Info, rng: Generator) -> UCBVIState:
        return _unbounded(init_tables(info, reads_log=True), Bonus(0.0, 0.0))
