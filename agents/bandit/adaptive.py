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
from typing_extensions import override

from agents.adapter import PolicyAgent, check_option, check_switch
from agents.bandit.arms import Arms, LogUse, add_pending, add_reward, bandit_policy, init_arms, largest_index
from agents.bandit.divergence import upper_bound
from agents.bandit.exploration import MAX_SCALE, horizon_formula, scaled_formula
from agents.bandit.overlap import Overlaps, init_overlaps, set_size
from agents.core import Flags, Floats, Info, Policy, Transition

# The variance of the shift, as a share of V²: between a uniform shift's 1/3 and the worst case's 1.
SHIFT_VARIANCE = 0.5
# The share of the online-only exploration term at which the guard keeps trying arms that the log rules out.
GUARD_EXPLORATION = 0.5
# The evidence that the guard needs against a log, before its allowance for looking after every reward.
GUARD_EVIDENCE = 5.0


class AdaState(NamedTuple):
    """The state of `ada-ucb` and `ada-min-ucb`."""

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
    m, y = arms.offline_counts[arm], arms.offline_means[arm]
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
    """Whether the online and offline confidence intervals lie more than V apart."""
    n, x = arms.counts[arm], arms.means[arm]
    m, y = arms.offline_counts[arm], arms.offline_means[arm]
    bound = arms.bias_bound[arm]
    if n < 1 or m == 0 or abs(x - y) <= bound:
        return False
    if x > y:  # mirrored, so that upper bounds serve both sides
        x, y = 1 - x, 1 - y
    evidence = GUARD_EVIDENCE + math.log(1 + math.log(n))
    return bool(upper_bound(arms, x, evidence / n) + bound < 1 - upper_bound(arms, 1 - y, evidence / m))


def _update(state: AdaState, transition: Transition) -> None:
    add_reward(state.arms, transition.action, transition.reward)
    _resize(state, transition.action)


def _guarded_update(state: AdaState, transition: Transition) -> None:
    add_reward(state.arms, transition.action, transition.reward)
    _guarded_defer(state, transition.action, 0.0)


def _defer(state: AdaState, arm: int, pulls: float) -> None:
    add_pending(state.arms, arm, pulls)
    _resize(state, arm)


def _guarded_defer(state: AdaState, arm: int, pulls: float) -> None:
    if state.offline_sizes[arm] > 0 and contradicts_bound(state.arms, arm):
        state.total_offline_size[0] -= state.offline_sizes[arm]
        state.offline_sizes[arm] = 0.0
        state.dropped[arm] = True
    _defer(state, arm, pulls)


def _resize(state: AdaState, arm: int) -> None:
    pulls = state.arms.pulls[arm]
    set_size(state.overlaps, arm, pulls + state.offline_sizes[arm])
    state.total_pulls[0] += pulls - state.counted_pulls[arm]
    state.counted_pulls[arm] = pulls


def _dropped_log(state: AdaState) -> bool:
    return bool(state.dropped.any())


@dataclass(kw_only=True, eq=False)
class AdaUCB(PolicyAgent[AdaState]):
    """Upper confidence bounds (UCB) on the online rewards, with an adaptive exploration term.

    Its name for `make_agent` is "ada-ucb". An arm's exploration term grows with the horizon, and falls as that arm and
    its rivals are pulled. After one pull of each arm, the agent pulls the arm with the largest bound. It ignores the
    offline log, which makes it a baseline for the agents that use one.

    It follows Lattimore (2018), but has a smaller exploration term, so that paper's regret bound does not apply. It is
    nearest to the paper with `rounds_left=False` and `level_scale=1`.

    Args:
        level_scale: A positive factor on the exploration term.
        anytime: Whether to play without reading the horizon.
        rounds_left: Whether to explore less as the end nears, by using the remaining rounds in place of the horizon
            (Lattimore 2016). It has no effect with `anytime`.
    """

    level_scale: float = 0.8
    anytime: bool = False
    rounds_left: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_option("level_scale", self.level_scale, MAX_SCALE)
        check_switch("anytime", self.anytime)
        check_switch("rounds_left", self.rounds_left)

    @override
    def to_policy(self) -> Policy[AdaState]:
        formula = "ln((t + Σm′)/H)" if self.anytime else horizon_formula(self.rounds_left)
        return bandit_policy(
            partial(self._init, "ignores"),
            largest_index(pooled_index),
            _update,
            _defer,
            confidence_bound=pooled_index,
            resumes_from_totals=True,
            exploration=scaled_formula(self.level_scale, formula),
        )

    def _init(self, log_use: LogUse, info: Info, rng: Generator) -> AdaState:
        arms = init_arms(info, log_use)
        m = arms.offline_counts
        rates = (m * arms.offline_means + 0.5) / (m + 1)
        variances = rates * (1 - rates) if arms.bernoulli else arms.sigma**2
        with np.errstate(divide="ignore", over="ignore"):
            offline_sizes = 1 / (1 / m + SHIFT_VARIANCE * arms.bias_bound**2 / variances)
        return AdaState(
            arms=arms,
            overlaps=init_overlaps(len(m)),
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

    Its name for `make_agent` is "ada-min-ucb". With the bias bound V and the noise level σ, an arm's m offline samples
    get the effective sample size 1/(1/m + V²/(2σ²)), and are pooled with its online rewards. The arm's index is the
    upper confidence bound of `AdaUCB` on those data, capped at the largest mean that the log and V allow. With an
    infinite V, the agent plays exactly as `AdaUCB`.

    The method is this package's own, after Lattimore (2018) and Cheung and Lyu (2024), and has no proven regret bound.

    Args:
        level_scale: A positive factor on the exploration term.
        anytime: Whether to play without reading the horizon.
        rounds_left: Whether to explore less as the end nears, by using the remaining rounds in place of the horizon
            (Lattimore 2016). It has no effect with `anytime`.
        guard: Whether to protect against a V that is too small. The agent then keeps trying arms that the log rules
            out, and drops an arm's log once its online and offline confidence intervals lie more than V apart. This
            costs some regret when V is valid.
    """

    guard: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_switch("guard", self.guard)

    @override
    def to_policy(self) -> Policy[AdaState]:
        pooled = super().to_policy()._replace(init=partial(self._init, "bounds"), reads_bound=True)
        if not self.guard:
            return pooled._replace(select=largest_index(capped_index), confidence_bound=capped_index)
        return pooled._replace(
            select=largest_index(guarded_index),
            update=_guarded_update,
            defer=_guarded_defer,
            confidence_bound=None,  # the guard may raise an index at any pull
            dropped_log=_dropped_log,
        )

    @property
    def dropped_arms(self) -> list[int]:
        """The numbers of the arms whose offline log the guard has dropped in this run."""
        return np.flatnonzero(self._started().dropped).tolist()
