"""The engine's shortcut for indices that are upper confidence bounds. It changes no decision.

It evaluates the policy's own index, but seldom, and rests on two facts about such an index:

1. While other arms are pulled, it can only creep up with t. Its value in a later round is a ceiling until then, and an
   arm whose ceiling is below the leader's index need not be looked at.
2. At a fixed exploration term, rewards that average c or more cannot take it from above c to below. So the leader keeps
   its lead for as long as its total reward stays above a line, whose slope c is the highest ceiling of its rivals.

A contest that is closer than the margin for rounding is left to the policy.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from agents.bandit.arms import Arms, ArmsStateT, Index, Select
from agents.core import NO_ACTION, Floats, Integers

# Far above the rounding error of an index, and that of inverting the Bernoulli divergence.
MARGIN = 1e-11
BERNOULLI_MARGIN = 1e-7
RISKED_LEAD = 0.9  # the share of its lead that an arm may lose before it is looked at again


class Ceilings(NamedTuple):
    """What the shortcut keeps from round to round. All but the first have length 1."""

    values: Floats  # one per arm; −inf for the leader
    highest: Floats  # with its margin
    last_round: Integers  # in which they hold
    leader: Integers
    leader_index: Floats

    @classmethod
    def blank(cls, n_arms: int) -> "Ceilings":
        return cls(np.empty(n_arms), np.zeros(1), np.zeros(1, dtype=np.int64), np.zeros(1, dtype=np.int64), np.zeros(1))


class Line(NamedTuple):
    """For at most `rounds` rounds, the leader is chosen again if its total after k more pulls exceeds the line."""

    height: float
    slope: float
    rounds: int


def shortcut_for(
    own_select: Select[ArmsStateT], index: Index[ArmsStateT], defer: Callable[[ArmsStateT, int, float], None]
) -> tuple[Callable[..., int], Callable[..., Line]]:
    """Two functions that the loop calls in turn. The first makes the policy's own choice."""
    set_ceilings = _ceiling_setter(index)
    sure_leader = _leader_finder(index)

    def select(state: ArmsStateT, ceilings: Ceilings, observation: Floats, t: int, rng: Generator) -> int:
        if t == 1:  # runs share them
            ceilings.last_round[0] = 0
        arm = NO_ACTION
        if state.arms.all_tried[0]:
            if t > ceilings.last_round[0]:
                n_arms = len(ceilings.values)
                ceilings.last_round[0] = t + max(int(math.sqrt(t)), n_arms)  # ceilings that last longer are higher
                set_ceilings(state, ceilings, range(n_arms), rng)
            arm = sure_leader(state, ceilings, t, rng)
        if arm == NO_ACTION:
            arm = own_select(state, observation, t, rng)
            ceilings.leader_index[0] = -math.inf
        former = ceilings.leader[0]
        ceilings.leader[0] = arm
        if arm != former and ceilings.last_round[0] > t:
            set_ceilings(state, ceilings, range(former, former + 1), rng)
        return arm

    def lead_line(state: ArmsStateT, ceilings: Ceilings, arm: int, t: int, limit: int, rng: Generator) -> Line:
        """It spoils the leader's statistics, which the caller must then set."""
        arms = state.arms
        ceiling = ceilings.highest[0]
        drop = RISKED_LEAD * (ceilings.leader_index[0] - ceiling)
        if not drop > 0:
            return Line(0.0, 0.0, 1)
        pulls = arms.pulls[arm]
        rounds = min(limit, ceilings.last_round[0] - t + 1, int(pulls) // 2 + 2)
        # The line starts at a guess, which the index confirms with the lowest exploration term: that of the last pull.
        mean = max(arms.means[arm] - drop, 0.0 if arms.bernoulli else -math.inf)
        defer(state, arm, float(rounds))
        arms.pulls[arm] = pulls
        arms.means[arm] = mean
        return Line(pulls * mean, ceiling, rounds if index(state, arm, t, rng) > ceiling else 1)

    return select, lead_line


def _ceiling_setter(index: Index[ArmsStateT]) -> Callable[[ArmsStateT, Ceilings, range, Generator], None]:
    def set_ceilings(state: ArmsStateT, ceilings: Ceilings, which: range, rng: Generator) -> None:
        last_round = ceilings.last_round[0]
        for arm in which:
            ceilings.values[arm] = index(state, arm, last_round, rng)
        ceilings.values[ceilings.leader[0]] = -math.inf
        highest = -math.inf
        for arm in range(len(ceilings.values)):
            highest = max(highest, ceilings.values[arm])
        ceilings.highest[0] = highest + _margin(state.arms, ceilings.leader[0], highest)

    return set_ceilings


def _leader_finder(index: Index[ArmsStateT]) -> Callable[[ArmsStateT, Ceilings, int, Generator], int]:
    def sure_leader(state: ArmsStateT, ceilings: Ceilings, t: int, rng: Generator) -> int:
        best = int(ceilings.leader[0])
        first = index(state, best, t, rng)
        ceilings.leader_index[0] = first
        if first > ceilings.highest[0]:
            return best
        margin = _margin(state.arms, best, first)
        second = -math.inf
        for arm in range(len(ceilings.values)):
            if not ceilings.values[arm] < first - margin:
                value = index(state, arm, t, rng)
                best = arm if value > first else best
                second = max(second, min(first, value))
                first = max(first, value)
        ceilings.leader_index[0] = first
        return best if first - _margin(state.arms, best, first) > second else NO_ACTION

    return sure_leader


def _margin(arms: Arms, arm: int, index: float) -> float:
    scale = abs(index) + abs(arms.means[arm]) + abs(arms.offline_means[arm]) + arms.sigma
    return float(scale * (BERNOULLI_MARGIN if arms.bernoulli else MARGIN))
