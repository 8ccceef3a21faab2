"""Policies whose exploration term adapts to how the pulls are spread, after Lattimore (JMLR 2018).

For one arm, n online pulls have the mean x, and m offline samples have the mean y. V bounds the shift, σ is the
noise of a reward, t the round, T the horizon and K the number of arms. The log counts as m′ = 1/(1/m + V²/2σ²)
samples, so the arm's size is s = n + m′, and H = Σ_j min(s, √(s·s_j)) over all arms j. The equations are for normal
rewards; for 0/1 rewards, `upper_bound` takes each radius from the Bernoulli divergence.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from agents.adapter import PolicyAgent, option
from agents.bandit.arms import Arms, Index, LogUse, Renew, bandit_policy, init_arms, largest_index
from agents.bandit.kl_ucb import upper_bound
from agents.bandit.ucb import scaled_formula
from agents.core import Flags, Floats, Info, Policy

# The variance of the shift, as a share of V²: between a uniform shift's 1/3 and the worst case's 1.
SHIFT_VARIANCE = 0.5
# The share of the online-only exploration term at which the guard keeps trying arms that the log rules out.
GUARD_EXPLORATION = 0.5
# The evidence that the guard needs against a log, before its allowance for looking after every reward.
GUARD_EVIDENCE = 5.0
# Roots are rounded up to this binary grid, which makes sums exact: arms with the same data tie, in any order of pulls.
ROOT_GRID = 2.0**30


class Overlaps(NamedTuple):
    """Running sums, so that a round costs O(K). An arm's H is its root times its sum."""

    roots: Floats  # √s
    sums: Floats  # Σ_j min(√s, √s_j)


def set_size(overlaps: Overlaps, arm: int, size: float) -> None:
    """Change one arm's s, and with it every arm's sum."""
    roots, sums = overlaps
    old = roots[arm]
    new = math.ceil(math.sqrt(size) * ROOT_GRID) / ROOT_GRID
    roots[arm] = new
    own = 0.0
    for other in range(len(roots)):
        sums[other] += min(roots[other], new) - min(roots[other], old)
        own += min(roots[other], new)
    sums[arm] = own


def horizon_formula(rounds_left: bool) -> str:
    return "ln((T − t + 1)/H)" if rounds_left else "ln(T/H)"


class AdaState(NamedTuple):
    arms: Arms
    overlaps: Overlaps  # H
    offline_sizes: Floats  # m′, the log's effective sample size
    total_offline_size: Floats  # of length 1: Σm′
    dropped: Flags  # whether the guard has set the arm's m′ to 0
    scale: float  # of the exploration terms
    anytime: bool
    rounds_left: bool
    # The rounds left are counted from these, as the engine's shortcut needs an index that never falls with t.
    counted_pulls: Floats
    total_pulls: Floats  # of length 1


def pooled_index(state: AdaState, arm: int, t: int, rng: Generator) -> float:
    """(nx + m′y)/s + σ√(2 max(0, ln(T/H))/s). With `rounds_left`, those take the place of T."""
    arms = state.arms
    x = arms.means[arm]
    size = arms.pulls[arm] + state.offline_sizes[arm]
    mean = x + state.offline_sizes[arm] / size * (arms.offline_means[arm] - x)
    horizon = arms.horizon
    if state.anytime:
        horizon = t + state.total_offline_size[0]
    elif state.rounds_left:
        horizon = max(horizon - state.total_pulls[0], 1.0)
    overlap = state.overlaps.roots[arm] * state.overlaps.sums[arm]
    exploration = max(0.0, math.log(horizon / overlap))
    return upper_bound(arms, mean, state.scale * exploration / size)


def capped_index(state: AdaState, arm: int, t: int, rng: Generator) -> float:
    """The smaller of the pooled index and the cap y + V + σ√(2 ln t/m)."""
    arms = state.arms
    index = pooled_index(state, arm, t, rng)
    m = arms.offline_counts[arm]
    y = arms.offline_means[arm]
    bound = arms.bias_bound[arm]
    if state.offline_sizes[arm] == 0 or index <= y + bound:  # the cap cannot bind
        return index
    return float(min(index, upper_bound(arms, y, state.scale * math.log(t) / m) + bound))


def guarded_index(state: AdaState, arm: int, t: int, rng: Generator) -> float:
    """At least x + σ√(max(0, ln(T/Kn))/n). Without this floor, a wrong V could hide the best arm for ever."""
    arms = state.arms
    index = capped_index(state, arm, t, rng)
    if state.offline_sizes[arm] == 0:
        return index
    n = arms.pulls[arm]
    horizon = t if state.anytime else arms.horizon
    exploration = GUARD_EXPLORATION * max(0.0, math.log(horizon / (len(arms.pulls) * n)))
    return max(index, upper_bound(arms, arms.means[arm], exploration / n))


def contradicts_bound(arms: Arms, arm: int) -> bool:
    n = arms.counts[arm]
    x = arms.means[arm]
    m = arms.offline_counts[arm]
    y = arms.offline_means[arm]
    bound = arms.bias_bound[arm]
    if n < 1 or m == 0 or abs(x - y) <= bound:
        return False
    if x > y:  # mirrored, so that upper bounds serve both sides
        x = 1 - x
        y = 1 - y
    evidence = GUARD_EVIDENCE + math.log(1 + math.log(n))
    return bool(upper_bound(arms, x, evidence / n) + bound < 1 - upper_bound(arms, 1 - y, evidence / m))


def _guard(state: AdaState, arm: int) -> None:
    if state.offline_sizes[arm] > 0 and contradicts_bound(state.arms, arm):
        state.total_offline_size[0] -= state.offline_sizes[arm]
        state.offline_sizes[arm] = 0.0
        state.dropped[arm] = True
    _resize(state, arm)


def _resize(state: AdaState, arm: int) -> None:
    pulls = state.arms.pulls[arm]
    set_size(state.overlaps, arm, pulls + state.offline_sizes[arm])
    state.total_pulls[0] += pulls - state.counted_pulls[arm]
    state.counted_pulls[arm] = pulls


@dataclass(kw_only=True, eq=False)
class AdaUCB(PolicyAgent[AdaState]):
    """Upper confidence bounds (UCB) on the online rewards, with an adaptive exploration term.

    Its name is "ada-ucb", and it ignores the offline log. It follows Lattimore (2018), but with a smaller exploration
    term, so his regret bound does not apply. It is nearest to his with `rounds_left=False` and `level_scale=1`.

    Args:
        level_scale: A positive factor on the exploration term.
        anytime: Whether to play without reading the horizon.
        rounds_left: Whether to explore less as the end nears, by using the remaining rounds in place of the horizon
            (Lattimore 2016). It has no effect with `anytime`.
    """

    level_scale: float = option(0.8)
    anytime: bool = False
    rounds_left: bool = True

    def to_policy(self) -> Policy[AdaState]:
        return self._ada_policy("ignores", pooled_index, _resize)

    def _ada_policy(self, offline_use: LogUse, index: Index[AdaState], renew: Renew[AdaState]) -> Policy[AdaState]:
        formula = "ln((t + Σm′)/H)" if self.anytime else horizon_formula(self.rounds_left)
        return bandit_policy(
            partial(self._init, offline_use),
            largest_index(index),
            renew=renew,
            confidence_bound=index,
            exploration=scaled_formula(self.level_scale, formula),
            reads_bound=offline_use == "bounds",
        )

    def _init(self, offline_use: LogUse, info: Info, rng: Generator) -> AdaState:
        arms = init_arms(info, offline_use)
        m = arms.offline_counts
        rates = (m * arms.offline_means + 0.5) / (m + 1)
        variances = rates * (1 - rates) if arms.bernoulli else arms.sigma**2
        with np.errstate(divide="ignore", over="ignore"):
            offline_sizes = 1 / (1 / m + SHIFT_VARIANCE * arms.bias_bound**2 / variances)
        return AdaState(
            arms=arms,
            overlaps=Overlaps(np.zeros(len(m)), np.zeros(len(m))),
            offline_sizes=offline_sizes,
            total_offline_size=offline_sizes.sum(keepdims=True),
            dropped=np.zeros(len(m), dtype=bool),
            scale=float(self.level_scale),
            anytime=bool(self.anytime),
            rounds_left=bool(self.rounds_left),
            counted_pulls=np.zeros(len(m)),
            total_pulls=np.zeros(1),
        )


@dataclass(kw_only=True, eq=False)
class AdaMinUCB(AdaUCB):
    """ada-ucb with a discounted warm start, capped by the bias bound.

    Its name is "ada-min-ucb". It plays as `AdaUCB`, with the log pooled in at the effective sample size
    1/(1/m + V²/(2σ²)), in the symbols of `MinUCB`. Its index is capped at the largest mean that the log and V allow.
    The method is this package's own, and has no proven regret bound.

    Args:
        guard: Whether to protect against a V that is too small, at some cost when V is valid. The agent then keeps
            trying arms that the log rules out, and drops an arm's log once its online and offline confidence intervals
            lie more than V apart.
    """

    guard: bool = False

    def to_policy(self) -> Policy[AdaState]:
        if not self.guard:
            return self._ada_policy("bounds", capped_index, _resize)
        guarded = self._ada_policy("bounds", guarded_index, _guard)
        # It has no shortcut, as an index may rise at any pull.
        return guarded._replace(confidence_bound=None, dropped_log=lambda state: bool(state.dropped.any()))

    @property
    def dropped_arms(self) -> list[int]:
        """The numbers of the arms whose offline log the guard has dropped in this run."""
        return np.flatnonzero(self._started().dropped).tolist()
