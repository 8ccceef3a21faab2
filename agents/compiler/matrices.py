"""What the compiler puts in place of the policies' NumPy products: loops that allocate nothing."""

import math

from agents import matrices
from agents.core import Floats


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
    matrices.dot: _dot,
    matrices.multiply: _multiply,
    matrices.multiply_transposed: _multiply_transposed,
    matrices.add_multiple: _add_multiple,
    matrices.add_outer: _add_outer,
    matrices.assign: _assign,
    matrices.moments: _moments,
    matrices.log_normal_cdf: _log_normal_cdf,
}
