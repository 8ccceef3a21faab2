"""Arrays of runs in, estimates out."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from offline_bandit_env.checks import Floats


class Estimate(NamedTuple):
    """A mean over runs with its 95% Student interval. One run has NaN for the last three."""

    mean: float
    standard_error: float
    low: float
    high: float


class Moments(NamedTuple):
    """What is kept of some runs' curves, so that memory does not grow with their number."""

    runs: int
    mean: Floats
    variance: Floats

    @classmethod
    def of(cls, curves: Floats) -> "Moments":
        return cls(len(curves), curves.mean(axis=0), curves.var(axis=0))


def critical_value(runs: int) -> float:
    """Standard errors on each side of a 95% interval."""
    return float(stdtrit(runs - 1, 0.975))


def estimate(values: Floats) -> Estimate:
    mean = float(values.mean())
    error = float(values.std(ddof=1)) / math.sqrt(len(values)) if len(values) > 1 else math.nan
    margin = critical_value(len(values)) * error
    return Estimate(mean, error, mean - margin, mean + margin)


def pool(parts: Sequence[Moments]) -> tuple[Floats, Floats]:
    """The mean over all runs and its standard error, by the law of total variance."""
    runs, means, variances = map(np.array, zip(*parts, strict=True))
    mean = np.average(means, axis=0, weights=runs)
    variance = np.average(variances + (means - mean) ** 2, axis=0, weights=runs)
    return mean, np.sqrt(variance / (runs.sum() - 1 or math.nan))
