"""Small products that add their terms in order, and a special function. The compiler has the same as plain loops."""

import math
from typing import TypeVar

import numpy as np

from agents.core import Floats

NumbersT = TypeVar("NumbersT", float, Floats)


def dot(first: Floats, second: Floats) -> float:
    """first · second."""
    return float(np.add.accumulate(first * second)[-1])


def multiply(matrix: Floats, vector: Floats, out: Floats) -> None:
    """out = matrix · vector."""
    out[:] = np.add.accumulate(matrix * vector, axis=1)[:, -1]


def multiply_transposed(matrix: Floats, vector: Floats, out: Floats) -> None:
    """out = matrixᵀ · vector."""
    multiply(matrix.T, vector, out)


def add_multiple(vector: Floats, factor: float, step: Floats) -> None:
    """vector += factor · step."""
    vector += factor * step


def add_outer(matrix: Floats, factor: float, left: Floats, right: Floats) -> None:
    """matrix += factor · left · rightᵀ."""
    matrix += (factor * left)[:, None] * right


def assign(target: Floats, source: Floats) -> None:
    target[:] = source


def moments(values: Floats) -> tuple[float, float, float]:
    mean = float(np.add.accumulate(values)[-1]) / len(values)
    deviations = values - mean
    return mean, math.sqrt(dot(deviations, deviations) / len(values)), float(values.max() - values.min())


def log_normal_cdf(x: NumbersT) -> NumbersT:
    """ln Φ(x)."""
    from scipy.special import log_ndtr  # SciPy is slow to load

    return log_ndtr(x)
