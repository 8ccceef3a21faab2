"""MIN-UCB and the policies it is compared with in Cheung and Lyu (ICML 2024), and UCB1."""

import math
from dataclasses import dataclass

from numpy.random import Generator

from agents.policies.levels import LevelAgent, ScaledLevelAgent
from agents.policies.state import State

_TERMS = ("online_width", "pooled_width", "pooled_centre")


def _refresh_terms(state: State, arm: int) -> None:
    """The parts of the indices that change only when the arm is pulled."""
    n, x, m = state.pulls[arm], state.means[arm], state.offline_counts[arm]
    terms = state.memory[arm]
    terms["online_width"] = 1 / math.sqrt(n)
    terms["pooled_width"] = width = 1 / math.sqrt(n + m)
    # (nx + my + mV)/(n + m), kept exactly x without a log, where mV could be 0 × inf.
    shift = state.offline_means[arm] + state.bias_bound[arm] - x
    terms["pooled_centre"] = x + m * width * width * shift if m > 0 else x


def online_index(state: State, arm: int, t: int, rng: Generator) -> float:
    """x + σ√(2L/n): Algorithm 1, line 5."""
    return float(state.means[arm] + state.shared["radius"] * state.memory[arm]["online_width"])


def warm_start_index(state: State, arm: int, t: int, rng: Generator) -> float:
    """p + σ√(2L/(n + m)) + mV/(n + m): equations (8) and (9)."""
    terms = state.memory[arm]
    return float(terms["pooled_centre"] + state.shared["radius"] * terms["pooled_width"])


def _online_inverse(state: State, arm: int, t: int, pulls: float, index: float) -> float:
    return float(pulls * index - state.shared["radius"] * math.sqrt(pulls))


def _warm_start_inverse(state: State, arm: int, t: int, pulls: float, index: float) -> float:
    return _pooled_inverse(state, arm, state.shared["radius"], pulls, index)


def _pooled_inverse(state: State, arm: int, radius: float, pulls: float, index: float) -> float:
    m = state.offline_counts[arm]
    logged = m * (state.offline_means[arm] + state.bias_bound[arm] - index) if m > 0 else 0.0
    return float(pulls * index - radius * math.sqrt(pulls + m) - logged)


class _PaperAgent(LevelAgent):
    _memory = _TERMS
    _refresh = staticmethod(_refresh_terms)


class MinUCB(_PaperAgent):
    """The paper's policy: the smaller of the pure-ucb and ucbs indices."""

    @staticmethod
    def _index(state: State, arm: int, t: int, rng: Generator) -> float:
        return min(online_index(state, arm, t, rng), warm_start_index(state, arm, t, rng))

    @staticmethod
    def _inverse(state: State, arm: int, t: int, pulls: float, index: float) -> float:
        return max(_online_inverse(state, arm, t, pulls, index), _warm_start_inverse(state, arm, t, pulls, index))


class PureUCB(_PaperAgent):
    """UCB on the online rewards, at the paper's level."""

    _log_use = "ignores"
    _index = staticmethod(online_index)
    _inverse = staticmethod(_online_inverse)


class UCBS(_PaperAgent):
    """UCB on the pooled data, widened by the bias bound."""

    _index = staticmethod(warm_start_index)
    _inverse = staticmethod(_warm_start_inverse)


@dataclass(kw_only=True, eq=False)
class UCB1(PureUCB):
    """UCB on the online rewards, at the level ln t."""

    level: str = "log-t"

    _inverse = staticmethod(_online_inverse)


def _hucb1_radius(state: State, arm: int, t: int) -> float:
    return state.sigma * math.sqrt(2 * (state.options["level_scale"] * math.log(state.offline_counts[arm] + t)))


class HUCB1(ScaledLevelAgent):
    """UCB on the pooled data, as if the log had no bias."""

    _log_use = "trusts"
    _memory = _TERMS
    _refresh = staticmethod(_refresh_terms)

    @staticmethod
    def _index(state: State, arm: int, t: int, rng: Generator) -> float:
        """p + σ√(2 ln(m + t)/(n + m)): Shivaswamy and Joachims (2012), Algorithm 2."""
        terms = state.memory[arm]
        return float(terms["pooled_centre"] + _hucb1_radius(state, arm, t) * terms["pooled_width"])

    @staticmethod
    def _inverse(state: State, arm: int, t: int, pulls: float, index: float) -> float:
        return _pooled_inverse(state, arm, _hucb1_radius(state, arm, t), pulls, index)

    def _level_formula(self) -> str:
        return self._scaled("ln(m + t)")
