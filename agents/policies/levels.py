"""The exploration level L: a confidence bound holds with probability about 1 − exp(−L)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.random import Generator

from agents.policies.agent import IndexAgent, check_option
from agents.policies.state import Floats, State

FORMULAS = {"paper": "ln(4Kt³/δ)", "log-t": "ln t", "log-horizon": "ln T"}
TABULATED_ROUNDS = 2**17


def level_at(state: State, t: int) -> float:
    return float(state.shared["intercept"] + state.shared["slope"] * math.log(t))


@lru_cache(maxsize=16)
def _early_radii(intercept: float, slope: float) -> Floats:
    """√(2L) for the first rounds. All runs share it, which saves a quarter of a compiled round."""
    return np.sqrt(2 * (intercept + slope * np.log(np.arange(1, TABULATED_ROUNDS + 1))))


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
    """A policy with one level for all arms. Each round it finds σ√(2L) in `state.shared`."""

    level: str = "paper"
    delta: float = 1.0

    _shared = ("intercept", "slope", "radius")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.level not in list(FORMULAS):
            raise ValueError(f"unknown level {self.level!r}; choose from {', '.join(FORMULAS)}")
        check_option("delta", self.delta, high=1)
        if self.delta != 1 and self.level != "paper":
            raise ValueError(f"delta belongs to level='paper', and has no effect on {self.level!r}")

    def _line(self, state: State) -> tuple[float, float]:
        """L = intercept + slope · ln t. Logarithms are added because 4Kt³ overflows an integer."""
        intercept, slope = {
            "paper": (math.log(4 * len(state.pulls) / self.delta), 3),
            "log-t": (0, 1),
            "log-horizon": (math.log(state.horizon), 0),
        }[self.level]
        return self.level_scale * intercept, self.level_scale * slope

    def _table(self, state: State, info: Mapping[str, Any]) -> Floats:
        return _early_radii(*self._line(state))

    def _start(self, state: State) -> None:
        state.shared["intercept"], state.shared["slope"] = self._line(state)

    @staticmethod
    def _prepare(state: State, t: int, rng: Generator) -> None:
        radius = state.table[t - 1] if 0 < t <= len(state.table) else math.sqrt(2 * level_at(state, t))
        state.shared["radius"] = state.sigma * radius

    def _level_formula(self) -> str:
        return self._scaled(FORMULAS[self.level].replace("/δ", "" if self.delta == 1 else f"/{self.delta:g}"))
