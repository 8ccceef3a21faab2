"""LUCB (Kalyanakrishnan, Tewari, Auer and Stone 2012), and our reading of LUCB-H (Yang, Tan and Cheung 2025).

For one arm, n online pulls have the mean x, and m offline samples have the mean y. V bounds the shift, σ is the noise
of a reward, and the exploration term is L = ln(5Kt⁴/4α) in round t of K arms.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from agents.adapter import Identifier
from agents.bandit.arms import Arms, LogUse, bandit_policy, init_arms, untried_arm
from agents.core import NO_ACTION, Floats, Info, Integers, Policy, best_action


class LUCBState(NamedTuple):
    arms: Arms  # whose `indices` are the upper bounds
    lower_bounds: Floats
    midpoints: Floats
    waiting_rival: Integers  # of length 1: the arm to pull after the leader, or NO_ACTION
    intercept: float  # L less 4 ln t


def _set_bounds(state: LUCBState, t: float) -> None:
    """x ± σ√(2L/n), cut to the pooled interval (nx + my)/(n + m) ± (σ√(2L/(n + m)) + mV/(n + m))."""
    arms = state.arms
    width = arms.sigma * math.sqrt(2 * (state.intercept + 4 * math.log(t)))
    for arm in range(len(arms.pulls)):
        n = max(arms.counts[arm], 1.0)  # the first reward may be pending
        x = arms.means[arm]
        m = arms.offline_counts[arm]
        low = x - width / math.sqrt(n)
        high = x + width / math.sqrt(n)
        if m > 0:  # V may be infinite
            pooled = (n * x + m * arms.offline_means[arm]) / (n + m)
            radius = width / math.sqrt(n + m) + m * arms.bias_bound[arm] / (n + m)
            low = max(low, pooled - radius)
            high = min(high, pooled + radius)
        state.lower_bounds[arm] = low
        arms.indices[arm] = high
        state.midpoints[arm] = (low + high) / 2


def _select(state: LUCBState, observation: Floats, t: int, rng: Generator) -> int:
    """The leader, and in the next round the other arm of the highest upper bound."""
    untried = untried_arm(state.arms)
    if untried != NO_ACTION:
        return untried
    rival = int(state.waiting_rival[0])
    if rival != NO_ACTION:
        state.waiting_rival[0] = NO_ACTION
        return rival
    _set_bounds(state, t)
    leader = best_action(state.midpoints, rng)
    upper_bounds = state.arms.indices
    own_bound = upper_bounds[leader]
    upper_bounds[leader] = -math.inf
    state.waiting_rival[0] = best_action(upper_bounds, rng)
    upper_bounds[leader] = own_bound
    return leader


def _recommend(state: LUCBState) -> int:
    _set_bounds(state, max(state.arms.counts.sum(), 1.0))
    return int(state.midpoints.argmax())


def _has_stopped(state: LUCBState) -> bool:
    leader = _recommend(state)
    for arm in range(len(state.midpoints)):
        is_open = arm != leader and state.arms.indices[arm] >= state.lower_bounds[leader]
        if is_open or state.arms.counts[arm] == 0:
            return False
    return True


def _init(alpha: float, offline_use: LogUse, info: Info, rng: Generator) -> LUCBState:
    arms = init_arms(info, offline_use)
    n_arms = len(arms.pulls)
    return LUCBState(arms, np.zeros(n_arms), np.zeros(n_arms), np.array([NO_ACTION]), math.log(1.25 * n_arms / alpha))


def _policy(alpha: float, offline_use: LogUse) -> Policy[LUCBState]:
    init = partial(_init, alpha, offline_use)
    policy = bandit_policy(init, _select, exploration=f"ln(5Kt⁴/{4 * alpha:g})", reads_bound=offline_use == "bounds")
    # A batch would go to one pair alone, so these do not run a live experiment.
    return policy._replace(has_stopped=_has_stopped, recommend=_recommend, resumes_from_totals=False)


class LUCB(Identifier[LUCBState]):
    """Best-arm identification by lower and upper confidence bounds on the online rewards.

    Its name is "lucb", after Kalyanakrishnan, Tewari, Auer and Stone (2012). It ignores the offline log, and alternates
    between the leader and its strongest rival until the leader's confidence interval lies above all the others.

    Args:
        alpha: The largest probability of ever stopping on a wrong arm, above 0 and at most 0.5.
    """

    def to_policy(self) -> Policy[LUCBState]:
        return _policy(self.alpha, "ignores")


class LUCBH(Identifier[LUCBState]):
    """Best-arm identification by lucb, with intervals narrowed by the log and its bias bound.

    Its name is "lucb-h", and it is our reading of Yang, Tan and Cheung (2025). It plays as `LUCB`, but intersects each
    interval with one from the pooled data, widened by the bias bound V. Its error guarantee needs a valid V.
    """

    def to_policy(self) -> Policy[LUCBState]:
        return _policy(self.alpha, "bounds")
