"""The returns of a run. Each step carries the return of its episode, and an episode that did not end is left out."""

from typing import NamedTuple

import numpy as np

from agents.core import Floats, Integers

FINAL_SHARE = 0.1  # of the horizon


class Returns(NamedTuple):
    """Both arrays have a column for the steps up to each checkpoint, since the one before. Rows are runs, if any."""

    totals: Floats  # of the returns that the steps carry
    steps: Floats  # those that carry one


def add_episode(returns: Returns, checkpoints: Integers, reached: int, first: int, last: int, earned: float) -> None:
    """It had the steps after `first` up to `last`, and `reached` checkpoints lie before the last."""
    while last > first:
        start = max(first, checkpoints[reached - 1]) if reached else first
        returns.totals[reached] += (last - start) * earned
        returns.steps[reached] += last - start
        last = start
        reached -= 1


def mean_so_far(returns: Returns) -> Floats:
    with np.errstate(invalid="ignore"):
        return np.asarray(returns.totals.cumsum(axis=1) / returns.steps.cumsum(axis=1))


def learning_curves(returns: Returns) -> Floats:
    """The mean return between two checkpoints or, where no episode counts there, the one before."""
    with np.errstate(invalid="ignore"):
        return filled_forward(returns.totals / returns.steps)


def final_returns(returns: Returns, checkpoints: Integers) -> Floats:
    """Where all of the final steps lie in an episode that did not end, the end of the learning curve."""
    is_final = checkpoints > np.rint((1 - FINAL_SHARE) * checkpoints[-1])
    steps = returns.steps[:, is_final].sum(axis=1)
    means = returns.totals[:, is_final].sum(axis=1) / np.maximum(steps, 1)
    return np.where(steps > 0, means, learning_curves(returns)[:, -1])


def filled_forward(curves: Floats) -> Floats:
    """With each NaN replaced by the latest number in its row, if there is one."""
    latest = np.maximum.accumulate(np.where(np.isnan(curves), 0, np.arange(curves.shape[1])), axis=1)
    return np.take_along_axis(curves, latest, axis=1)
