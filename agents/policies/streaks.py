"""When an arm is certain to be pulled again, known without working out any index.

While one arm is pulled, its rivals' indices only creep up with t, so their values at a later round are a
ceiling until then. The arm stays above that ceiling as long as its total reward stays above a line.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import TypeAlias

from numpy.random import Generator

from agents.policies.rounds import Index, Prepare
from agents.policies.state import State

# (state, arm, t, pulls, index): the total reward that gives the arm this index after so many pulls.
Inverse: TypeAlias = Callable[[State, int, int, float, float], float]
LeadLine: TypeAlias = Callable[[State, int, int, int, Generator], tuple[float, float]]

# Far above the rounding error of an index. Closer contests are left to the indices themselves.
MARGIN = 1e-11


@cache
def lead_line_of(index: Index, prepare: Prepare, inverse: Inverse) -> LeadLine:
    """`index` must draw nothing, read no other arm and never fall as t grows; `inverse` be convex in the pulls."""

    def lead_line(state: State, arm: int, t: int, last: int, rng: Generator) -> tuple[float, float]:
        """A height and a slope. If the arm's total is above height + k · slope after its pull in each round
        t + k − 1, it has the sole largest index in the next, up to round `last`.
        """
        prepare(state, last, rng)
        ceiling = -math.inf
        for rival in range(len(state.pulls)):
            if rival != arm:
                ceiling = max(ceiling, index(state, rival, last, rng))
        ceiling += MARGIN * (abs(ceiling) + abs(state.means[arm]) + abs(state.offline_means[arm]) + state.sigma)
        prepare(state, t, rng)
        # A convex function lies under its chord.
        pulls, rounds = state.pulls[arm], last - t + 1
        height = inverse(state, arm, t, pulls, ceiling)
        return height, (inverse(state, arm, t, pulls + rounds, ceiling) - height) / rounds

    return lead_line
