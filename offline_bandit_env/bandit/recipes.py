"""The dataset of one reset: simulated, taken from given samples, or a subsample of a real log."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.random import Generator

from offline_bandit_env.bandit.data import Recipe, arm_generator, cells_of
from offline_bandit_env.bandit.given_log import pooled_means
from offline_bandit_env.bandit.instance import Instance
from offline_bandit_env.checks import Floats, Integers
from offline_bandit_env.distributions import DISTRIBUTIONS

MAX_DRAWN_AT_RESET = 10**7
MAX_SUBSAMPLED = 10**9 - 1  # NumPy's limit


def simulated_log(instance: Instance, rng: Generator, seed: int) -> Recipe:
    """Draw the sample mean of each period and arm. The samples themselves are drawn on first use."""
    distribution = DISTRIBUTIONS[instance.reward_law]
    counts, means = _true_periods(instance)
    shapes = distribution.shapes(means, instance.sigma)
    if distribution.sample_means:
        sample_means = distribution.sample_means(rng, counts, means, shapes)
        sample_means[counts == 0] = 0
        return Recipe(counts, sample_means, instance.reward_law, shapes, seed)
    # These are the draws that the dataset will repeat, so an outlier shows in the samples as it does in their mean.
    draws = distribution.draws
    assert draws is not None  # a simulated problem is never empirical
    check_drawable(counts, f"a {instance.reward_law} log")
    sample_means = np.zeros(counts.shape)
    for arm in range(counts.shape[1]):
        arm_rng = arm_generator(seed, arm)
        cells = cells_of(arm, counts, means, shapes)
        sample_means[:, arm] = [
            draws(arm_rng, count, mean, shape).mean() if count else 0 for count, mean, shape in cells
        ]
    return Recipe(counts, sample_means, instance.reward_law, shapes, seed)


def check_drawable(counts: Integers, what: str) -> None:
    """Refuse a log that is too large to draw sample by sample at each reset."""
    if counts.sum() > MAX_DRAWN_AT_RESET:
        raise ValueError(
            f"{what} is drawn sample by sample at each reset, so offline_counts may add up to the limit of "
            f"{MAX_DRAWN_AT_RESET:,}, not {counts.sum():,}"
        )


def recorded_log(samples: tuple[Floats, ...], period_counts: Integers | None) -> Recipe:
    """The recipe of given samples, with one array per arm."""
    counts = np.array([[len(arm) for arm in samples]]) if period_counts is None else period_counts
    means = np.column_stack([_period_means(arm, sizes) for arm, sizes in zip(samples, counts.T, strict=True)])
    return Recipe(counts, means, "empirical", recorded=samples.__getitem__)


def subsampled_log(log: Recipe, wanted: Integers, seed: int) -> Recipe:
    """So many of each arm's samples, drawn without replacement."""
    if (wanted == log.counts.sum(axis=0)).all():
        return log
    counts = np.zeros_like(log.counts)
    means = np.zeros_like(log.means)
    for arm, (sizes, rates) in enumerate(zip(log.counts.T, log.means.T, strict=True)):
        if log.recorded:
            rows = _rows(sizes.sum(), wanted[arm], seed, arm)
            counts[:, arm] = np.diff(rows.searchsorted(sizes.cumsum()), prepend=0)
            means[:, arm] = _period_means(log.recorded(arm)[rows], counts[:, arm])
        elif log.reward_law == "bernoulli" and sizes.sum() <= MAX_SUBSAMPLED:
            ones = np.rint(sizes * rates).astype(np.int64)
            drawn = arm_generator(seed, arm).multivariate_hypergeometric([*ones, *sizes - ones], wanted[arm])
            counts[:, arm] = drawn.reshape(2, -1).sum(axis=0)
            means[:, arm] = drawn[: len(sizes)] / np.maximum(counts[:, arm], 1)
        else:
            raise ValueError(
                "offline_counts draws a subsample, which needs a log of single rewards, or totals of 0/1 rewards up to "
                f"the limit of {MAX_SUBSAMPLED:,} per arm"
            )
    recorded = partial(_picked, log.recorded, wanted, seed) if log.recorded else None
    return Recipe(counts, means, log.reward_law, seed=seed, recorded=recorded, in_time_order=log.in_time_order)


def _rows(size: int, wanted: int, seed: int, arm: int) -> Integers:
    return np.sort(arm_generator(seed, arm).choice(size, wanted, replace=False, shuffle=False))


def _picked(recorded: Callable[[int], Floats], wanted: Integers, seed: int, arm: int) -> Floats:
    samples = recorded(arm)
    return samples[_rows(len(samples), wanted[arm], seed, arm)]


def _period_means(samples: Floats, counts: Integers) -> Floats:
    return np.array([part.mean() if len(part) else 0.0 for part in np.split(samples, counts.cumsum()[:-1])])


def _true_periods(instance: Instance) -> tuple[Integers, Floats]:
    """The periods, scaled and moved to fit `offline_counts` and `offline_means`, which an argument may have set."""
    counts = instance.period_counts
    means = instance.period_means
    if counts is None or means is None:
        return instance.offline_counts[None], instance.offline_means[None]
    weights = np.where(counts.any(axis=0), counts, 1)
    shares = weights.cumsum(axis=0) / weights.sum(axis=0)
    counts = np.diff(np.rint(shares * instance.offline_counts).astype(np.int64), axis=0, prepend=0)
    moved = means + instance.offline_means - pooled_means(counts, means)
    return counts, moved.clip(*DISTRIBUTIONS[instance.reward_law].support)
