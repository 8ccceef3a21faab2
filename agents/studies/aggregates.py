"""Statistics over tasks, after Agarwal and others (2021). An array's last two axes are the tasks and the runs."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
import scipy

from agents.reporting.wording import interval
from offline_bandit_env.checks import Floats, Integers

STATISTICS = ("Mean", "IQM", "Median")
FEWEST_RESAMPLES = 200
MOST_RESAMPLES = 2000
RESAMPLED_RUNS = 4_000_000  # between those two, a bootstrap draws so many runs


class Statistic(float):
    """A number that carries its 95% confidence interval."""

    low: float  #: The lower end. It is NaN if a task has only one run.
    high: float  #: The upper end.

    def __new__(cls, value: float, low: float = math.nan, high: float = math.nan) -> Self:
        statistic = super().__new__(cls, value)
        statistic.low = float(low)
        statistic.high = float(high)
        return statistic

    def __repr__(self) -> str:
        return f"{self:.2f} ({interval(self.low, self.high, '{:.2f}'.format)})"


class Aggregate(NamedTuple):
    """An agent's regret over all tasks, as a share of the reference's."""

    mean: Statistic  #: The mean of the tasks' mean shares.
    iqm: Statistic  #: The interquartile mean, which is that of the middle half of all runs' shares.
    median: Statistic  #: The median of the tasks' mean shares.


def shares_of(regret: Floats, reference: Floats) -> Floats:
    unit = reference.mean(axis=-1, keepdims=True)
    return regret / np.where(unit > 0, unit, math.nan)


def aggregates_of(regret: Floats, reference: Floats) -> Floats:
    """Along the first axis, in the order of `Aggregate`."""
    shares = shares_of(regret, reference)
    by_task = shares.mean(axis=-1)
    iqm = scipy.stats.trim_mean(shares.reshape(*shares.shape[:-2], -1), 0.25, axis=-1)
    return np.array([by_task.mean(axis=-1), iqm, np.median(by_task, axis=-1)])


def probability_of_less(regret: Floats, rival: Floats) -> Floats:
    pairs_won = scipy.stats.mannwhitneyu(rival, regret, axis=-1, method="asymptotic").statistic
    return np.asarray(pairs_won.mean(axis=-1) / regret.shape[-1] ** 2)


def bootstrap(statistic: Callable[..., Floats], regrets: Sequence[Floats], first_seeds: Sequence[int]) -> Floats:
    """The statistic of some agents' regrets, and the two ends of its 95% interval, along the first axis.

    A seed is drawn for all agents at once, and for all tasks that play it, as their runs are not independent. The
    interval is symmetric, since one of percentiles would add the bias of a ratio to that of the estimate.
    """
    estimate = statistic(*regrets)
    n_runs = regrets[0].shape[1]
    if n_runs < 2:
        return np.array([estimate, estimate * math.nan, estimate * math.nan])
    strata, stratum = np.unique(first_seeds, return_inverse=True)
    tasks = np.arange(len(stratum))[:, None]

    def error(*drawn: Integers, axis: int) -> Floats:
        runs = np.stack(drawn, axis=-2)[..., stratum, :]
        return np.abs(statistic(*(regret[tasks, runs] for regret in regrets)).T - estimate).T

    batch = max(RESAMPLED_RUNS // regrets[0].size, 1)
    with warnings.catch_warnings(action="ignore"):  # of SciPy's own interval, which is not used
        errors = scipy.stats.bootstrap(
            [np.arange(n_runs)] * len(strata),
            error,
            n_resamples=int(np.clip(batch, FEWEST_RESAMPLES, MOST_RESAMPLES)),
            batch=batch,
            method="percentile",
            random_state=0,
        ).bootstrap_distribution
    errors[np.isnan(errors)] = math.inf
    # Resampled runs vary too little, and few runs tell their spread only roughly.
    widening = math.sqrt(n_runs / (n_runs - 1)) * scipy.stats.t.ppf(0.975, n_runs - 1) / 1.96
    margin = widening * np.quantile(errors, 0.95, axis=-1, method="higher")
    return np.array([estimate, estimate - margin, estimate + margin])
