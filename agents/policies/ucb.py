"""MIN-UCB and the policies that it is compared with in Cheung and Lyu (ICML 2024), and UCB1.

For one arm, n online pulls have the mean x, and m offline samples have the mean y. V bounds the distance between
its true offline and online means. σ is the noise of a reward, t the round, and L the exploration level, which in
the paper is ln(4Kt³/δ) for K arms. The paper has σ = 1.
"""

import math
from dataclasses import dataclass

from numpy.random import Generator

from agents.policies.levels import LevelAgent, ScaledLevelAgent
from agents.policies.state import State


def online_index(state: State, arm: int, t: int, rng: Generator) -> float:
    """UCB = x + σ√(2L/n): Algorithm 1, line 5."""
    n, x, level = state.pulls[arm], state.means[arm], state.shared["level"]
    return float(x + state.sigma * math.sqrt(2 * level / n))


def warm_start_index(state: State, arm: int, t: int, rng: Generator) -> float:
    """UCBˢ = (nx + my)/(n + m) + σ√(2L/(n + m)) + mV/(n + m): equations (8) and (9)."""
    n, x, level = state.pulls[arm], state.means[arm], state.shared["level"]
    m, y, bound = state.offline_counts[arm], state.offline_means[arm], state.bias_bound[arm]
    if m == 0:  # V may be infinite
        return online_index(state, arm, t, rng)
    return float((n * x + m * y) / (n + m) + state.sigma * math.sqrt(2 * level / (n + m)) + m * bound / (n + m))


def min_index(state: State, arm: int, t: int, rng: Generator) -> float:
    """min(UCB, UCBˢ): Algorithm 1."""
    return min(online_index(state, arm, t, rng), warm_start_index(state, arm, t, rng))


def hucb1_index(state: State, arm: int, t: int, rng: Generator) -> float:
    """(nx + my)/(n + m) + σ√(2 ln(m + t)/(n + m)): Shivaswamy and Joachims (2012), Algorithm 2."""
    n, x, m, y = state.pulls[arm], state.means[arm], state.offline_counts[arm], state.offline_means[arm]
    level = state.options["level_scale"] * math.log(m + t)
    return float((n * x + m * y) / (n + m) + state.sigma * math.sqrt(2 * level / (n + m)))


class MinUCB(LevelAgent):
    """The paper's policy: the smaller of the pure-ucb and ucbs indices."""

    _index = staticmethod(min_index)


class PureUCB(LevelAgent):
    """UCB on the online rewards, at the paper's level."""

    _log_use = "ignores"
    _index = staticmethod(online_index)


class UCBS(LevelAgent):
    """UCB on the pooled data, widened by the bias bound."""

    _index = staticmethod(warm_start_index)


@dataclass(kw_only=True, eq=False)
class UCB1(PureUCB):
    """UCB on the online rewards, at the level ln t."""

    level: str = "log-t"


class HUCB1(ScaledLevelAgent):
    """UCB on the pooled data, as if the log had no bias."""

    _log_use = "trusts"
    _index = staticmethod(hucb1_index)

    def _level_formula(self) -> str:
        return self._scaled("ln(m + t)")
