"""The engine's shortcut for the paper's policies and UCB1. It changes no decision.

Each of their indices is the lower of two lines in the radius r = σ√(2L), and an arm's lines move only when it is
pulled. That gives the indices cheaply. And while one arm is pulled, its rivals' indices only creep up with t, so
their values at a later round are a ceiling until then: the arm leads for as long as its total stays above a line.
A contest that is closer than the margin for rounding is left to the policy's own equation.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np

from agents.policies.levels import level_at
from agents.policies.rules import NO_ARM, Rules
from agents.policies.state import Floats, State
from agents.policies.ucb import HUCB1, UCBS, MinUCB, PureUCB

MARGIN = 1e-11  # far above the rounding error of an index
ONLINE_CENTRE, ONLINE_WIDTH, POOLED_CENTRE, POOLED_WIDTH = range(4)
KEPT_ROUNDS = 2**17


class Terms(NamedTuple):
    """What the shortcut keeps for one policy on one env."""

    lines: Floats  # a row an arm: the centre and the width of each of its lines
    roots: Floats  # √(2L) in each early round, which all runs share; 0 until it is needed

    @classmethod
    def blank(cls, n_arms: int) -> "Terms":
        return cls(np.empty((n_arms, 4)), np.zeros(KEPT_ROUNDS))


class Shortcut(NamedTuple):
    refresh: Callable[[State, Terms, int], None]  # (state, terms, arm), after the arm is pulled
    sure_leader: Callable[[State, Terms, int], int]  # (state, terms, t): the arm to pull, or NO_ARM
    # (state, terms, arm, t, last): a height and a slope. If the arm's total is above height + k · slope after its
    # pull in each round t + k − 1, it has the sole largest index in the next, up to round `last`.
    lead_line: Callable[[State, Terms, int, int, int], tuple[float, float]]


# (state, terms, t): what the arms' radii have in common. Then (state, arm, t, that): one arm's radius.
Radius: TypeAlias = tuple[Callable[[State, Terms, int], float], Callable[[State, int, int, float], float]]


def _root_of_level(state: State, terms: Terms, t: int) -> float:
    if t >= KEPT_ROUNDS:
        return math.sqrt(2 * level_at(state, t))
    if terms.roots[t] == 0:
        terms.roots[t] = math.sqrt(2 * level_at(state, t))
    return float(terms.roots[t])


def _hucb1_radius(state: State, arm: int, t: int, scale: float) -> float:
    return state.sigma * math.sqrt(2 * scale * math.log(state.offline_counts[arm] + t))


_ONE_LEVEL: Radius = _root_of_level, lambda state, arm, t, root: state.sigma * root
_OWN_LEVELS: Radius = lambda state, terms, t: state.options["level_scale"], _hucb1_radius
# Whether the online line bounds the index, and the radius. An arm with no log has the same line twice.
_FORMS = {
    policy().to_rules().moves: form
    for policy, form in [
        (MinUCB, (True, _ONE_LEVEL)),
        (PureUCB, (True, _ONE_LEVEL)),
        (UCBS, (False, _ONE_LEVEL)),
        (HUCB1, (False, _OWN_LEVELS)),
    ]
}


def shortcut_of(rules: Rules) -> Shortcut | None:
    return _shortcut(*_FORMS[rules.moves]) if rules.moves in _FORMS else None


@cache
def _shortcut(has_online_line: bool, radii: Radius) -> Shortcut:
    common_of, radius_of = radii

    def refresh(state: State, terms: Terms, arm: int) -> None:
        n, x, m, lines = state.pulls[arm], state.means[arm], state.offline_counts[arm], terms.lines
        width = 1 / math.sqrt(n + m)
        shift = state.offline_means[arm] + state.bias_bound[arm] - x
        lines[arm, ONLINE_CENTRE], lines[arm, ONLINE_WIDTH] = x if has_online_line else math.inf, 1 / math.sqrt(n)
        lines[arm, POOLED_CENTRE], lines[arm, POOLED_WIDTH] = x + m * width * width * shift if m > 0 else x, width

    def index(lines: Floats, arm: int, radius: float) -> float:
        online = lines[arm, ONLINE_CENTRE] + radius * lines[arm, ONLINE_WIDTH]
        return float(min(online, lines[arm, POOLED_CENTRE] + radius * lines[arm, POOLED_WIDTH]))

    def inverse(state: State, arm: int, radius: float, pulls: float, value: float) -> float:
        """The total reward that gives the arm this index after so many pulls."""
        m = state.offline_counts[arm]
        logged = m * (state.offline_means[arm] + state.bias_bound[arm] - value) if m > 0 else 0.0
        pooled = radius * math.sqrt(pulls + m) + logged
        return float(pulls * value - (min(radius * math.sqrt(pulls), pooled) if has_online_line else pooled))

    def sure_leader(state: State, terms: Terms, t: int) -> int:
        if not state.shared["all_tried"]:
            return NO_ARM
        common, best, first, second = common_of(state, terms, t), 0, -math.inf, -math.inf
        for arm in range(len(state.pulls)):
            value = index(terms.lines, arm, radius_of(state, arm, t, common))
            if value > first:
                best, first, second = arm, value, first
            else:
                second = max(second, value)
        return best if first > _with_margin(state, best, second) else NO_ARM

    def lead_line(state: State, terms: Terms, arm: int, t: int, last: int) -> tuple[float, float]:
        common, ceiling = common_of(state, terms, last), -math.inf
        for rival in range(len(state.pulls)):
            if rival != arm:
                ceiling = max(ceiling, index(terms.lines, rival, radius_of(state, rival, last, common)))
        ceiling, radius = _with_margin(state, arm, ceiling), radius_of(state, arm, t, common_of(state, terms, t))
        # The inverse is convex in the pulls, and so lies under its chord.
        pulls, rounds = state.pulls[arm], last - t + 1
        height = inverse(state, arm, radius, pulls, ceiling)
        return height, (inverse(state, arm, radius, pulls + rounds, ceiling) - height) / rounds

    return Shortcut(refresh, sure_leader, lead_line)


def _with_margin(state: State, arm: int, rival: float) -> float:
    return float(rival + MARGIN * (abs(rival) + abs(state.means[arm]) + abs(state.offline_means[arm]) + state.sigma))
