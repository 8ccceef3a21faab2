"""The statistics of each arm, on which the K-armed policies are built, and the usual way to select by an index."""

import math
from collections.abc import Callable
from functools import cache
from typing import Literal, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.random import Generator

from agents.core import NO_ACTION, Flags, Floats, Info, ObservationReader, Policy, Transition, best_action, do_nothing

# A policy that ignores the log is given none. One that trusts it has V = 0, and one that weighs it has no V.
LogUse: TypeAlias = Literal["ignores", "trusts", "weighs", "bounds"]
UNIT_CONTEXT = np.ones(1)  # what a policy sees where it ignores the observation


class Arms(NamedTuple):
    """What is known of the arms. Each array but the last holds one value per arm."""

    pulls: Floats  # online pulls, with those whose rewards are pending
    counts: Floats  # online rewards received
    totals: Floats  # their sum
    means: Floats  # their mean, or a stand-in while the first is pending
    offline_counts: Floats
    offline_means: Floats
    bias_bound: Floats
    indices: Floats  # the latest scores; NaN until there is one
    sigma: float
    horizon: float
    bernoulli: bool
    all_tried: Flags  # of length 1: whether every arm has been pulled


class HasArms(Protocol):
    @property
    def arms(self) -> Arms: ...


ArmsStateT = TypeVar("ArmsStateT", bound=HasArms)
Index: TypeAlias = Callable[[ArmsStateT, int, int, Generator], float]  # (state, arm, t, rng)
Select: TypeAlias = Callable[[ArmsStateT, Floats, int, Generator], int]
Update: TypeAlias = Callable[[ArmsStateT, Transition], None]
Renew: TypeAlias = Callable[[ArmsStateT, int], None]  # (state, arm)


def init_arms(info: Info, offline_use: LogUse) -> Arms:
    table = np.zeros((8, len(info["offline_counts"])))  # one allocation, as a short run is mostly its start
    is_bernoulli = bool(info["reward_law"] == "bernoulli")
    arms = Arms._make([*table, float(info["sigma"]), float(info["horizon"]), is_bernoulli, np.zeros(1, dtype=bool)])
    arms.indices.fill(np.nan)
    if offline_use != "ignores":
        arms.offline_counts[:] = info["offline_counts"]
        arms.offline_means[:] = info["offline_sample_means"]
    if offline_use != "trusts":
        arms.bias_bound[:] = info["bias_bound"] if offline_use == "bounds" else np.inf
    return arms


def add_reward(arms: Arms, arm: int, reward: float) -> None:
    if arms.counts[arm] == 0 and _best_known_mean(arms) == -math.inf:
        # Until now the stand-ins were an arbitrary 0, which must not be compared with a real reward.
        for other in range(len(arms.pulls)):
            if arms.pulls[other] > 0:
                arms.means[other] = reward
    set_rewards(arms, arm, arms.counts[arm] + 1, arms.totals[arm] + reward)


def set_rewards(arms: Arms, arm: int, count: float, total: float) -> None:
    arms.counts[arm] = count
    arms.totals[arm] = total
    arms.means[arm] = total / count
    arms.pulls[arm] = max(arms.pulls[arm], count)


def add_pending(arms: Arms, arm: int, pulls: float) -> None:
    """Count pulls whose rewards will come later.

    Until its first reward arrives, an arm counts as equal to the best, as far as its log and V allow.
    """
    if arms.counts[arm] == 0:
        best = _best_known_mean(arms)
        if _has_bounded_log(arms, arm):
            best = min(best, arms.offline_means[arm] + arms.bias_bound[arm])
        arms.means[arm] = best if best > -math.inf else 0.0
    arms.pulls[arm] += pulls


def _best_known_mean(arms: Arms) -> float:
    best = -math.inf
    for arm in range(len(arms.counts)):
        if arms.counts[arm] > 0:
            best = max(best, arms.means[arm])
        elif _has_bounded_log(arms, arm):
            best = max(best, arms.offline_means[arm])
    return best


def _has_bounded_log(arms: Arms, arm: int) -> bool:
    return bool(arms.offline_counts[arm] > 0 and arms.bias_bound[arm] < math.inf)


def untried_arm(arms: Arms) -> int:
    if not arms.all_tried[0]:
        for arm in range(len(arms.pulls)):
            if arms.pulls[arm] == 0:
                return arm
        arms.all_tried[0] = True
    return NO_ACTION


@cache
def largest_index(index: Index[ArmsStateT], pull_each_arm_first: bool = True) -> Select[ArmsStateT]:
    """A `select` that takes an arm of the largest index, with ties broken at random."""

    def select(state: ArmsStateT, observation: Floats, t: int, rng: Generator) -> int:
        arms = state.arms
        if pull_each_arm_first:
            untried = untried_arm(arms)
            if untried != NO_ACTION:
                return untried
        for arm in range(len(arms.indices)):
            arms.indices[arm] = float(index(state, arm, t, rng))
        return best_action(arms.indices, rng)

    return select


@cache
def _counting(renew: Renew[ArmsStateT]) -> tuple[Update[ArmsStateT], Callable[[ArmsStateT, int, float], None]]:
    def update(state: ArmsStateT, transition: Transition) -> None:
        add_reward(state.arms, transition.action, transition.reward)
        renew(state, transition.action)

    def defer(state: ArmsStateT, arm: int, pulls: float) -> None:
        add_pending(state.arms, arm, pulls)
        renew(state, arm)

    return update, defer


def constant_reader(info: Info) -> ObservationReader:
    return ObservationReader(_constant, UNIT_CONTEXT)


def _constant(observation: object) -> Floats:
    return UNIT_CONTEXT


def bandit_policy(
    init: Callable[[Info, Generator], ArmsStateT],
    select: Select[ArmsStateT],
    update: Update[ArmsStateT] | None = None,
    *,
    renew: Renew[ArmsStateT] = do_nothing,
    confidence_bound: Index[ArmsStateT] | None = None,
    exploration: str | None = None,
    reads_bound: bool = False,
) -> Policy[ArmsStateT]:
    """A `Policy` with the defaults that suit K arms.

    `renew` updates what the state derives from an arm's totals. Only a policy that needs more has its own `update`.
    """
    if confidence_bound is not None and update is not None:
        raise ValueError("the shortcut of a confidence_bound skips update, so give renew in its place")
    count_reward, count_pulls = _counting(renew)
    return Policy(
        init=init,
        select=select,
        update=update or count_reward,
        defer=count_pulls,
        reader=constant_reader,
        confidence_bound=confidence_bound,
        indices=lambda state: state.arms.indices,
        exploration=exploration,
        reads_bound=reads_bound,
        resumes_from_totals=update is None,
    )
