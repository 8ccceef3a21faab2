"""A quicker form of the shortcut in `streaks.py`, for the paper's policies. It changes no decision either.

Their high level makes them switch arms often, so what counts is the cost of a look. Each of their indices is
the lower of two lines in the radius r = σ√(2L), and an arm's lines move only when it is pulled.
"""

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.random import Generator

from agents.engine.streaks import LEADER, Line, Shortcut, Workspace, margin_of
from agents.policies.rules import Moves
from agents.policies.state import Floats, State

ONLINE_CENTRE, ONLINE_WIDTH, POOLED_CENTRE, POOLED_WIDTH = range(4)  # in an arm's row
LED_BEFORE = 1  # in the notes: whether the leader also led in the last look
LOOK_AHEAD = 128
_LOGS = np.log(np.arange(1, 2**14))


def _radius(state: State, t: int) -> float:
    log = _LOGS[t - 1] if t <= len(_LOGS) else math.log(t)
    return float(state.sigma * math.sqrt(2 * (state.shared["intercept"] + state.shared["slope"] * log)))


def _refresh(state: State, lines: Floats, arm: int) -> None:
    n, x, m = state.pulls[arm], state.means[arm], state.offline_counts[arm]
    width, shift = 1 / math.sqrt(n + m), state.offline_means[arm] + state.bias_bound[arm] - x
    lines[arm, ONLINE_CENTRE], lines[arm, ONLINE_WIDTH] = x, 1 / math.sqrt(n)
    lines[arm, POOLED_CENTRE], lines[arm, POOLED_WIDTH] = x + m * width * width * shift if m > 0 else x, width


def _index(lines: Floats, arm: int, radius: float) -> float:
    online = lines[arm, ONLINE_CENTRE] + radius * lines[arm, ONLINE_WIDTH]
    return float(min(online, lines[arm, POOLED_CENTRE] + radius * lines[arm, POOLED_WIDTH]))


def _total_for(state: State, arm: int, radius: float, pulls: float, index: float) -> float:
    """The total reward that gives the arm this index after so many pulls. It is convex in the pulls."""
    m = state.offline_counts[arm]
    logged = m * (state.offline_means[arm] + state.bias_bound[arm] - index) if m > 0 else 0.0
    return float(pulls * index - min(radius * math.sqrt(pulls), radius * math.sqrt(pulls + m) + logged))


def _lead_line(state: State, work: Workspace, arm: int, t: int, limit: int, rng: Generator) -> Line:
    # An arm that is only being explored seldom holds its lead.
    if not work.notes[LED_BEFORE] and 2 * state.pulls[arm] < t + len(state.pulls):
        return 0.0, 0.0, 1
    rounds, ceiling = min(limit, LOOK_AHEAD), -math.inf
    later = _radius(state, t + rounds - 1)
    for rival in range(len(state.pulls)):
        if rival != arm:
            ceiling = max(ceiling, _index(work.rows, rival, later))
    ceiling, radius, pulls = ceiling + margin_of(state, arm, ceiling), _radius(state, t), state.pulls[arm]
    height = _total_for(state, arm, radius, pulls, ceiling)
    return height, (_total_for(state, arm, radius, pulls + rounds, ceiling) - height) / rounds, rounds


@cache
def lines_shortcut(moves: Moves) -> Shortcut:
    plain_choice = moves.choose

    def choose(state: State, work: Workspace, context: Any, t: int, rng: Generator) -> int:
        (lines, notes), best, first, second = work, 0, -math.inf, -math.inf
        former = int(notes[LEADER])
        if t > 1:
            _refresh(state, lines, former)
        radius, all_tried = _radius(state, t), state.shared["all_tried"]
        for arm in range(len(state.pulls) if all_tried else 0):
            value = _index(lines, arm, radius)
            if value > first:
                best, first, second = arm, value, first
            else:
                second = max(second, value)
        if not first > second + margin_of(state, best, second):
            best = plain_choice(state, context, t, rng)
        if best == former:  # a branch lets the processor begin the next pull before this choice is made
            notes[LED_BEFORE] = all_tried
            return former
        notes[LED_BEFORE], notes[LEADER] = False, best
        return best

    return Shortcut(choose, _lead_line)
