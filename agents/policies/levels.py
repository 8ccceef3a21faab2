"""The exploration level L: a confidence bound holds with probability about 1 − exp(−L)."""

import math
from dataclasses import dataclass

from numpy.random import Generator

from agents.policies.agent import IndexAgent, check_option
from agents.policies.state import State

FORMULAS = {"paper": "ln(4Kt³/δ)", "log-t": "ln t", "log-horizon": "ln T"}


def level_at(state: State, t: int) -> float:
    return float(state.shared["intercept"] + state.shared["slope"] * math.log(t))


@dataclass(kw_only=True, eq=False)
class ScaledLevelAgent(IndexAgent):
    """A policy whose rule fixes the form of its level, which `level_scale` multiplies."""

    level_scale: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_option("level_scale", self.level_scale, high=1e6)

    def _scaled(self, formula: str) -> str:
        return formula if self.level_scale == 1 else f"{self.level_scale:g} {formula}"


@dataclass(kw_only=True, eq=False)
class LevelAgent(ScaledLevelAgent):
    """A policy with one level for all arms. Each round it finds L in `state.shared["level"]`."""

    level: str = "paper"
    delta: float = 1.0

    _shared = ("intercept", "slope", "level")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.level not in list(FORMULAS):
            raise ValueError(f"unknown level {self.level!r}; choose from {', '.join(FORMULAS)}")
        check_option("delta", self.delta, high=1)
        if self.delta != 1 and self.level != "paper":
            raise ValueError(f"delta belongs to level='paper', and has no effect on {self.level!r}")

    def _start(self, state: State) -> None:
        """Each form is L = intercept + slope · ln t."""
        intercept, slope = math.log(4 * len(state.pulls) / self.delta), 3
        if self.level != "paper":
            intercept, slope = (0, 1) if self.level == "log-t" else (math.log(state.horizon), 0)
        state.shared["intercept"], state.shared["slope"] = self.level_scale * intercept, self.level_scale * slope

    @staticmethod
    def _prepare(state: State, t: int, rng: Generator) -> None:
        state.shared["level"] = level_at(state, t)

    def _level_formula(self) -> str:
        return self._scaled(FORMULAS[self.level].replace("/δ", "" if self.delta == 1 else f"/{self.delta:g}"))
