"""What happens in a round of any index policy. The agent calls these; the benchmark compiles them."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple, TypeAlias

from numpy.random import Generator

from agents.policies.state import State

Index: TypeAlias = Callable[[State, int, int, Generator], float]
Prepare: TypeAlias = Callable[[State, int, Generator], None]
NAN_INDEX = -1


class Round(NamedTuple):
    choose: Callable[[State, int, Generator], int]  # the arm to pull, or NAN_INDEX
    defer: Callable[[State, int, float], None]  # count pulls whose rewards come later
    observe: Callable[[State, int, float], None]
    tally: Callable[[State, int, float, float], None]  # set an arm's count and total of rewards


@cache
def round_of(
    index: Index,
    prepare: Prepare,
    refresh: Callable[[State, int], None],
    learn: Callable[[State, int, float], None],
    pulls_each_arm_first: bool,
) -> Round:
    def choose(state: State, t: int, rng: Generator) -> int:
        n_arms = len(state.pulls)
        if pulls_each_arm_first and not state.shared["all_tried"]:
            for arm in range(n_arms):
                if state.pulls[arm] == 0:
                    return arm
            state.shared["all_tried"] = True
        prepare(state, t, rng)
        best, largest, doubtful = 0, -math.inf, False
        for arm in range(n_arms):
            value = state.indices[arm] = float(index(state, arm, t, rng))
            if value > largest:
                best, largest = arm, value
            elif not value < largest:  # a tie or a NaN
                doubtful = True
        return _random_best(state, largest, rng) if doubtful else best

    def defer(state: State, arm: int, pulls: float) -> None:
        if state.counts[arm] == 0:
            state.means[arm] = _stand_in_mean(state, arm)
        state.pulls[arm] += pulls
        refresh(state, arm)

    def tally(state: State, arm: int, count: float, total: float) -> None:
        state.counts[arm], state.totals[arm], state.means[arm] = count, total, total / count
        state.pulls[arm] = max(state.pulls[arm], count)
        refresh(state, arm)

    def observe(state: State, arm: int, reward: float) -> None:
        tally(state, arm, state.counts[arm] + 1, state.totals[arm] + reward)
        learn(state, arm, reward)

    return Round(choose, defer, observe, tally)


def _random_best(state: State, largest: float, rng: Generator) -> int:
    ties = 0
    for arm in range(len(state.pulls)):
        if math.isnan(state.indices[arm]):
            return NAN_INDEX
        ties += state.indices[arm] == largest
    skip = int(rng.random() * ties) if ties > 1 else 0
    for arm in range(len(state.pulls)):
        if state.indices[arm] == largest:
            if skip == 0:
                return arm
            skip -= 1
    return NAN_INDEX


def _stand_in_mean(state: State, arm: int) -> float:
    """Until an arm's first reward arrives, it counts as equal to the best, as far as its log allows."""
    best = -math.inf
    for other in range(len(state.counts)):
        if state.counts[other] > 0:
            best = max(best, state.means[other])
        elif has_bounded_log(state, other):
            best = max(best, state.offline_means[other])
    if has_bounded_log(state, arm):
        return float(min(best, state.offline_means[arm] + state.bias_bound[arm]))
    return best if best > -math.inf else 0.0


def has_bounded_log(state: State, arm: int) -> bool:
    return bool(state.offline_counts[arm] > 0 and state.bias_bound[arm] < math.inf)
