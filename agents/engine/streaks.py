"""The engine's shortcut for indices that are upper confidence bounds. It changes no decision.

It evaluates the policy's own index, but seldom, and rests on two facts about such an index:

1. While other arms are pulled, it can only creep up with t. Its value in a later round is a ceiling until then, and an
   arm whose ceiling is below the leader's index need not be looked at.
2. At a fixed level, rewards that average c or more cannot take it from above c to below. So the leader keeps its lead
   for as long as its total reward stays above a line, whose slope c is the highest ceiling of its rivals.

A contest that is closer than the margin for rounding is left to the policy.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.random import Generator

from agents.policies.rules import NO_ARM, Index, Moves, Prepare
from agents.policies.state import Floats, State

# Far above the rounding error of an index, and that of inverting the Bernoulli divergence.
MARGIN, BERNOULLI_MARGIN = 1e-11, 1e-7
RISKED_LEAD = 0.9  # the share of its lead that an arm may lose before it is looked at again
# The notes: the LEADER and its index, LEAD; the LAST_ROUND in which the ceilings hold, and the HIGHEST with its margin.
LEADER, LEAD, LAST_ROUND, HIGHEST = range(4)
CEILING = 0  # in an arm's row; it is −inf for the leader
Line: TypeAlias = tuple[float, float, int]  # a height, a slope, and the rounds for which they hold


class Workspace(NamedTuple):
    """What a shortcut keeps from round to round. Each gives the places its own names, but LEADER is common."""

    rows: Floats  # one for each arm
    notes: Floats

    @classmethod
    def blank(cls, n_arms: int) -> "Workspace":
        return cls(np.empty((n_arms, 4)), np.zeros(4))


class Shortcut(NamedTuple):
    choose: Callable[[State, Workspace, Any, int, Generator], int]  # (state, work, context, t, rng)
    # (state, work, leader, t, limit, rng), after `choose` for round t. For at most `limit` rounds, the leader is chosen
    # again whenever its total after k more pulls is above height + k · slope. The caller must then
    # `tally` the leader, whose state this has changed.
    lead_line: Callable[[State, Workspace, int, int, int, Generator], Line]


@cache
def general_shortcut(moves: Moves, index: Index, prepare: Prepare) -> Shortcut:
    plain_choice, defer = moves.choose, moves.defer

    def set_ceilings(state: State, work: Workspace, first: int, end: int, rng: Generator) -> None:
        rows, notes = work
        last, highest = int(notes[LAST_ROUND]), -math.inf
        prepare(state, last, rng)
        for arm in range(first, end):
            rows[arm, CEILING] = index(state, arm, last, rng)
        rows[int(notes[LEADER]), CEILING] = -math.inf
        for arm in range(len(rows)):
            highest = max(highest, rows[arm, CEILING])
        notes[HIGHEST] = highest + margin_of(state, int(notes[LEADER]), highest)

    def sure_leader(state: State, work: Workspace, t: int, rng: Generator) -> int:
        rows, notes = work
        if t > notes[LAST_ROUND]:
            notes[LAST_ROUND] = t + max(int(math.sqrt(t)), len(rows))  # ceilings that last longer are higher
            set_ceilings(state, work, 0, len(rows), rng)
        prepare(state, t, rng)
        best, second = int(notes[LEADER]), -math.inf
        notes[LEAD] = first = index(state, best, t, rng)
        if first > notes[HIGHEST]:
            return best
        margin = margin_of(state, best, first)
        for arm in range(len(rows)):
            if not rows[arm, CEILING] < first - margin:
                value = index(state, arm, t, rng)
                best = arm if value > first else best
                first, second = max(first, value), max(second, min(first, value))
        notes[LEAD] = first
        return best if first - margin_of(state, best, first) > second else NO_ARM

    def choose(state: State, work: Workspace, context: Any, t: int, rng: Generator) -> int:
        notes = work.notes
        if t == 1:  # runs share them
            notes[LAST_ROUND] = 0
        arm = sure_leader(state, work, t, rng) if state.shared["all_tried"] else NO_ARM
        if arm == NO_ARM:
            arm, notes[LEAD] = plain_choice(state, context, t, rng), -math.inf
        former, notes[LEADER] = int(notes[LEADER]), arm
        if arm != former and notes[LAST_ROUND] > t:
            set_ceilings(state, work, former, former + 1, rng)
            prepare(state, t, rng)
        return arm

    def lead_line(state: State, work: Workspace, arm: int, t: int, limit: int, rng: Generator) -> Line:
        notes, ceiling = work.notes, work.notes[HIGHEST]
        pulls, drop = state.pulls[arm], RISKED_LEAD * (notes[LEAD] - ceiling)
        if not drop > 0:
            return 0.0, 0.0, 1
        rounds = min(limit, int(notes[LAST_ROUND]) - t + 1, int(pulls) // 2 + 2)
        # The line starts at a guess, which the index confirms. The level is that of the last pull, where it is lowest.
        mean = max(state.means[arm] - drop, 0.0 if state.bernoulli else -math.inf)
        defer(state, arm, float(rounds))
        state.pulls[arm], state.means[arm] = pulls, mean
        return pulls * mean, ceiling, rounds if index(state, arm, t, rng) > ceiling else 1

    return Shortcut(choose, lead_line)


def margin_of(state: State, arm: int, index: float) -> float:
    scale = abs(index) + abs(state.means[arm]) + abs(state.offline_means[arm]) + state.sigma
    return float(scale * (BERNOULLI_MARGIN if state.bernoulli else MARGIN))
