"""Small products that add their terms in order. For the compiler, each has a twin in `LOOPS` that allocates nothing."""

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


def _dot(first: Floats, second: Floats) -> float:
    total = 0.0
    for place in range(len(first)):
        total += first[place] * second[place]
    return total


def _multiply(matrix: Floats, vector: Floats, out: Floats) -> None:
    for row in range(len(out)):
        out[row] = _dot(matrix[row], vector)


def _multiply_transposed(matrix: Floats, vector: Floats, out: Floats) -> None:
    for place in range(len(out)):
        out[place] = 0.0
    for row in range(len(vector)):
        _add_multiple(out, vector[row], matrix[row])


def _add_multiple(vector: Floats, factor: float, step: Floats) -> None:
    for place in range(len(vector)):
        vector[place] += factor * step[place]


def _add_outer(matrix: Floats, factor: float, left: Floats, right: Floats) -> None:
    for row in range(len(left)):
        _add_multiple(matrix[row], factor * left[row], right)


def _assign(target: Floats, source: Floats) -> None:
    for place in range(len(target)):
        target[place] = source[place]


def _moments(values: Floats) -> tuple[float, float, float]:
    total = 0.0
    for value in values:
        total += value
    mean = total / len(values)
    squares = 0.0
    for value in values:
        squares += (value - mean) * (value - mean)
    return mean, math.sqrt(squares / len(values)), max(values) - min(values)


def _log_normal_cdf(x: float) -> float:
    if x > -30:
        return math.log(math.erfc(-x / math.sqrt(2)) / 2)
    return -x * x / 2 - math.log(-x * math.sqrt(2 * math.pi)) - 1 / (x * x)  # where erfc would underflow


LOOPS: dict[object, object] = {
    dot: _dot,
    multiply: _multiply,
    multiply_transposed: _multiply_transposed,
    add_multiple: _add_multiple,
    add_outer: _add_outer,
    assign: _assign,
    moments: _moments,
    log_normal_cdf: _log_normal_cdf,
}
