"""When an arm is certain to be pulled again, known without working out any index.

While one arm is pulled, its rivals' indices only creep up with t, so their values at a later round are a
ceiling until then. The arm stays above that ceiling as long as its total reward stays above a line.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import TypeAlias

from numpy.random import Generator

from agents.policies import ucb
from agents.policies.rules import Index, Prepare, Rules
from agents.policies.state import State

# (state, arm, t, pulls, index): the total reward that gives the arm this index after so many pulls.
Inverse: TypeAlias = Callable[[State, int, int, float, float], float]
LeadLine: TypeAlias = Callable[[State, int, int, int, Generator], tuple[float, float]]

# Far above the rounding error of an index. Closer contests are left to the indices themselves.
MARGIN = 1e-11


def _online_inverse(state: State, arm: int, t: int, pulls: float, index: float) -> float:
    return float(pulls * index - state.sigma * math.sqrt(2 * state.shared["level"] * pulls))


def _pooled_inverse(state: State, arm: int, level: float, pulls: float, index: float) -> float:
    m = state.offline_counts[arm]
    logged = m * (state.offline_means[arm] + state.bias_bound[arm] - index) if m > 0 else 0.0
    return float(pulls * index - state.sigma * math.sqrt(2 * level * (pulls + m)) - logged)


def _warm_start_inverse(state: State, arm: int, t: int, pulls: float, index: float) -> float:
    return _pooled_inverse(state, arm, state.shared["level"], pulls, index)


def _min_inverse(state: State, arm: int, t: int, pulls: float, index: float) -> float:
    return max(_online_inverse(state, arm, t, pulls, index), _warm_start_inverse(state, arm, t, pulls, index))


def _hucb1_inverse(state: State, arm: int, t: int, pulls: float, index: float) -> float:
    level = state.options["level_scale"] * math.log(state.offline_counts[arm] + t)
    return _pooled_inverse(state, arm, level, pulls, index)


# Each index here draws nothing, reads no other arm and never falls as t grows. Each inverse is convex in the pulls.
INVERSES: dict[Index, Inverse] = {
    ucb.online_index: _online_inverse,
    ucb.warm_start_index: _warm_start_inverse,
    ucb.min_index: _min_inverse,
    ucb.hucb1_index: _hucb1_inverse,
}


def lead_line_of(rules: Rules) -> LeadLine | None:
    if rules.indexed and rules.indexed[0] in INVERSES and rules.moves.tally:
        return _lead_line(*rules.indexed, INVERSES[rules.indexed[0]])
    return None


@cache
def _lead_line(index: Index, prepare: Prepare, inverse: Inverse) -> LeadLine:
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
