"""Policies whose level adapts to how the pulls are spread, after Lattimore (JMLR 2018).

For one arm, n online pulls have the mean x, and m offline samples have the mean y. V bounds the shift, σ is the
noise of a reward, t the round, T the horizon and K the number of arms. The log counts as m′ = 1/(1/m + V²/2σ²)
samples, so the arm's size is s = n + m′, and H = Σ_j min(s, √(s·s_j)) over all arms j. The equations are for normal
rewards; for 0/1 rewards, `upper_bound` takes each radius from the Bernoulli divergence.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from agents.policies.agent import check_switch
from agents.policies.divergence import upper_bound
from agents.policies.levels import ScaledLevelAgent
from agents.policies.overlap import FIELDS, overlap, set_size
from agents.policies.state import LogUse, State

# The variance of the shift, as a share of V²: between a uniform shift's 1/3 and the worst case's 1.
SHIFT_VARIANCE = 0.5
# The share of the online-only level at which the guard keeps trying arms that the log rules out.
GUARD_EXPLORATION = 0.5
# The guard's level of evidence, before its allowance for looking after every reward.
GUARD_EVIDENCE = 5.0


def _resize(state: State, arm: int) -> None:
    set_size(state, arm, state.pulls[arm] + state.memory[arm]["log_weight"])


def _pooled_index(state: State, arm: int, t: int, rng: Generator) -> float:
    """(nx + m′y)/s + σ√(2 max(0, ln(T/H))/s)."""
    memory, n, x = state.memory[arm], state.pulls[arm], state.means[arm]
    size = n + memory["log_weight"]
    mean = x + memory["log_weight"] / size * (state.offline_means[arm] - x)
    horizon = t + state.shared["total_log_weight"] if state.options["anytime"] else state.horizon
    level = max(0.0, math.log(horizon / overlap(state, arm)))
    return upper_bound(state, mean, state.options["level_scale"] * level / size)


def _guard_index(state: State, arm: int, t: int) -> float:
    """x + σ√(max(0, ln(T/Kn))/n). Without this floor, a wrong V could hide the best arm for ever."""
    n, horizon = state.pulls[arm], t if state.options["anytime"] else state.horizon
    level = GUARD_EXPLORATION * max(0.0, math.log(horizon / (len(state.pulls) * n)))
    return upper_bound(state, state.means[arm], level / n)


def contradicts_bound(state: State, arm: int) -> bool:
    """Whether the online and offline confidence intervals lie more than V apart."""
    n, x, m, y = state.counts[arm], state.means[arm], state.offline_counts[arm], state.offline_means[arm]
    if n < 1 or m == 0 or abs(x - y) <= state.bias_bound[arm]:
        return False
    if x > y:  # mirrored, so that upper bounds serve both sides
        x, y = 1 - x, 1 - y
    level = GUARD_EVIDENCE + math.log(1 + math.log(n))
    return bool(upper_bound(state, x, level / n) + state.bias_bound[arm] < 1 - upper_bound(state, 1 - y, level / m))


@dataclass(kw_only=True, eq=False)
class AdaUCB(ScaledLevelAgent):
    """UCB on the online rewards, at a level that falls as an arm is pulled."""

    anytime: bool = False

    _log_use: ClassVar[LogUse] = "ignores"
    _memory = (*FIELDS, "log_weight", "dropped")
    _shared = ("total_log_weight", "cap_level")
    _refresh = staticmethod(_resize)
    _index = staticmethod(_pooled_index)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_switch("anytime", self.anytime)

    def _level_formula(self) -> str:
        return self._scaled("ln((t + Σm′)/H)" if self.anytime else "ln(T/H)")


@dataclass(kw_only=True, eq=False)
class AdaMinUCB(AdaUCB):
    """Ours: ada-ucb with the log pooled in at a discount, and capped by the bias bound."""

    guard: bool = False

    _log_use = "bounds"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_switch("guard", self.guard)

    @property
    def dropped_arms(self) -> list[int]:
        """The arms whose log the guard has dropped in this episode."""
        return np.flatnonzero(self._started().memory["dropped"]).tolist()

    @staticmethod
    def _dropped_log(state: State) -> bool:
        return bool(state.options["guard"] and state.memory["dropped"].any())

    def _start(self, state: State) -> None:
        m = state.offline_counts
        rate = (m * state.offline_means + 0.5) / (m + 1)
        variance = rate * (1 - rate) if state.bernoulli else state.sigma**2
        with np.errstate(divide="ignore", over="ignore"):
            state.memory["log_weight"] = 1 / (1 / m + SHIFT_VARIANCE * state.bias_bound**2 / variance)
        state.shared["total_log_weight"] = state.memory["log_weight"].sum()

    @staticmethod
    def _refresh(state: State, arm: int) -> None:
        memory = state.memory[arm]
        if state.options["guard"] and memory["log_weight"] > 0 and contradicts_bound(state, arm):
            state.shared["total_log_weight"] -= memory["log_weight"]
            memory["log_weight"], memory["dropped"] = 0.0, True
        _resize(state, arm)

    @staticmethod
    def _prepare(state: State, t: int, rng: Generator) -> None:
        state.shared["cap_level"] = state.options["level_scale"] * math.log(t)

    @staticmethod
    def _index(state: State, arm: int, t: int, rng: Generator) -> float:
        """The smaller of the pooled index and the cap y + V + σ√(2 ln t/m)."""
        index = _pooled_index(state, arm, t, rng)
        if state.memory[arm]["log_weight"] == 0:
            return index
        y, bound = state.offline_means[arm], state.bias_bound[arm]
        if index > y + bound:  # otherwise the cap cannot bind
            index = min(index, upper_bound(state, y, state.shared["cap_level"] / state.offline_counts[arm]) + bound)
        if state.options["guard"]:
            index = max(index, _guard_index(state, arm, t))
        return index
