"""The bandit's log: simulated, given or a subsample. It is kept as a recipe until someone asks for its samples."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from offline_bandit_env.bandit.problem import Instance, pooled_means
from offline_bandit_env.checks import Floats, Integers, read_only, whole_number
from offline_bandit_env.data import MAX_LISTED, Dataset, Transitions, draw_cells, listed_rows, pull_transitions
from offline_bandit_env.distributions import DISTRIBUTIONS, Draws, Shapes

MAX_SAMPLES = 250_000_000  # of one arm
MAX_DRAWN_AT_RESET = 10**7  # of a log that is drawn sample by sample
MAX_SUBSAMPLED = 10**9 - 1  # NumPy's limit


class Recipe(NamedTuple):
    """All that fixes a dataset. The tables have one row per period and one column per arm."""

    counts: Integers
    means: Floats  # of the samples, and 0.0 where there are none
    reward_law: str
    shapes: Shapes = 1.0  # for the distribution; it broadcasts to the tables
    seed: int = 0
    recorded: Callable[[int], Floats] | None = None  # an arm's real samples, period after period
    in_time_order: bool = False

    @property
    def sample_means(self) -> Floats:
        return self.means[0].copy() if len(self.means) == 1 else pooled_means(self.counts, self.means)

    def drawn(self, arm: int, counts: Integers, draws: Draws, rng: Generator) -> list[Floats]:
        shapes = np.broadcast_to(self.shapes, self.counts.shape)
        periods = zip(counts.tolist(), self.means[:, arm].tolist(), shapes[:, arm].tolist(), strict=True)
        return [draws(rng, mean, shape, count) if count else np.empty(0) for count, mean, shape in periods]


class OfflineData(Dataset):
    """The offline log of a K-armed bandit, which `reset` hands over as `info["offline_data"]`.

    `len(data)` is the number of arms, and `data[arm]` is that arm's samples as a read-only array. Simulated samples are
    drawn on first use, given their sample mean, so the log holds no true mean and stays small when pickled.
    """

    def __init__(self, recipe: Recipe) -> None:
        self.contents = recipe.counts, recipe.means, recipe.shapes, recipe.seed, recipe.in_time_order
        self._recipe = recipe
        self._drawn: dict[int, Floats] = {}

    @property
    def period_counts(self) -> Integers:
        """The number of samples, with one row per period and one column per arm. A log with no periods has one row."""
        return self._recipe.counts.copy()

    @property
    def period_means(self) -> Floats:
        """The sample means, with one row per period and one column per arm. A mean of no samples is 0."""
        return self._recipe.means.copy()

    @property
    def in_time_order(self) -> bool:
        """Whether the periods are dates or numbers, so that the last is the most recent."""
        return self._recipe.in_time_order

    def __len__(self) -> int:
        return int(self._recipe.counts.shape[1])

    def __getitem__(self, arm: int) -> Floats:
        arm = range(len(self))[arm]
        if arm not in self._drawn:
            recorded = self._recipe.recorded
            self._drawn[arm] = read_only(recorded(arm).view() if recorded else self._draw(arm))
        return self._drawn[arm]

    def __iter__(self) -> Iterator[Floats]:
        return (self[arm] for arm in range(len(self)))

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_drawn": {}}

    def __repr__(self) -> str:
        return f"OfflineData({len(self)} arms, {self._recipe.counts.sum():,} samples)"

    def transitions(self, max_rows: int | None = None) -> Transitions:
        counts = self._recipe.counts.sum(axis=0)
        rng = np.random.default_rng(self._recipe.seed)
        actions = np.sort(draw_cells(counts, listed_rows(int(counts.sum()), max_rows), rng))
        sizes = np.bincount(actions, minlength=len(self))
        rewards = np.concatenate([self._some(arm, int(size), rng) for arm, size in enumerate(sizes)])
        return pull_transitions(None, actions, rewards, np.full(len(actions), np.nan))

    def _some(self, arm: int, size: int, rng: Generator) -> Floats:
        """Of an arm's samples. Where there are too many to draw them all, these are new ones with the same means."""
        recipe = self._recipe
        counts = recipe.counts[:, arm]
        draws = DISTRIBUTIONS[recipe.reward_law].draws
        if size == 0:
            return np.empty(0)
        if counts.sum() <= MAX_LISTED or recipe.recorded or draws is None:
            return self[arm].take(np.sort(rng.choice(int(counts.sum()), size, replace=False)))
        sizes = np.bincount(draw_cells(counts, size, rng), minlength=len(counts))
        return np.concatenate(recipe.drawn(arm, sizes, draws, rng))

    def _draw(self, arm: int) -> Floats:
        recipe = self._recipe
        distribution = DISTRIBUTIONS[recipe.reward_law]
        total = recipe.counts[:, arm].sum()
        if total == 0:
            return np.empty(0)
        if distribution.draws is None:
            raise ValueError("the offline log has only counts and means, so it has no samples to give")
        whole_number(f"the offline samples to draw of arm {arm}", total, 0, MAX_SAMPLES)
        draws = distribution.given_mean or partial(_recentred, distribution.draws)
        parts = recipe.drawn(arm, recipe.counts[:, arm], draws, _arm_generator(recipe.seed, arm))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


def recipe_of(instance: Instance, real_log: Recipe | None, rng: Generator, seed: int) -> Recipe:
    samples = instance.offline_samples
    if real_log is None and samples:
        counts = np.array([[len(arm) for arm in samples]]) if instance.period_counts is None else instance.period_counts
        means = np.column_stack([_period_means(arm, sizes) for arm, sizes in zip(samples, counts.T, strict=True)])
        real_log = Recipe(counts, means, "empirical", recorded=samples.__getitem__)
    return _subsampled(real_log, instance.offline_counts, seed) if real_log else _simulated(instance, rng, seed)


def _simulated(instance: Instance, rng: Generator, seed: int) -> Recipe:
    """Draw the sample mean of each period and arm. The samples themselves are drawn on first use."""
    distribution = DISTRIBUTIONS[instance.reward_law]
    counts, means = _true_periods(instance)
    truth = Recipe(counts, means, instance.reward_law, distribution.shapes(means, instance.sigma), seed)
    if distribution.sample_means:
        sample_means = distribution.sample_means(rng, counts, means, truth.shapes)
        sample_means[counts == 0] = 0
        return Recipe(counts, sample_means, instance.reward_law, truth.shapes, seed)
    # These are the draws that the dataset will repeat, so an outlier shows in the samples as it does in their mean.
    assert distribution.draws is not None  # a simulated problem is never empirical
    whole_number(f"the size of a {instance.reward_law} log", counts.sum(), 0, MAX_DRAWN_AT_RESET)
    sample_means = np.zeros(counts.shape)
    for arm in range(counts.shape[1]):
        parts = truth.drawn(arm, counts[:, arm], distribution.draws, _arm_generator(seed, arm))
        sample_means[:, arm] = [part.mean() if len(part) else 0 for part in parts]
    return truth._replace(means=sample_means)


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


def _subsampled(log: Recipe, wanted: Integers, seed: int) -> Recipe:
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
            drawn = _arm_generator(seed, arm).multivariate_hypergeometric([*ones, *sizes - ones], wanted[arm])
            counts[:, arm] = drawn.reshape(2, -1).sum(axis=0)
            means[:, arm] = drawn[: len(sizes)] / np.maximum(counts[:, arm], 1)
        else:
            raise ValueError("offline_counts draws a subsample, which needs single rewards, or under 10⁹ of 0 and 1")
    recorded = partial(_picked, log.recorded, wanted, seed) if log.recorded else None
    return Recipe(counts, means, log.reward_law, seed=seed, recorded=recorded, in_time_order=log.in_time_order)


def _rows(size: int, wanted: int, seed: int, arm: int) -> Integers:
    return np.sort(_arm_generator(seed, arm).choice(size, wanted, replace=False, shuffle=False))


def _picked(recorded: Callable[[int], Floats], wanted: Integers, seed: int, arm: int) -> Floats:
    samples = recorded(arm)
    return samples[_rows(len(samples), wanted[arm], seed, arm)]


def _period_means(samples: Floats, counts: Integers) -> Floats:
    return np.array([part.mean() if len(part) else 0.0 for part in np.split(samples, counts.cumsum()[:-1])])


def _arm_generator(seed: int, arm: int) -> Generator:
    """The random stream of one arm's offline samples, so that arms can be drawn in any order."""
    return np.random.default_rng([seed, arm])


def _recentred(draws: Draws, rng: Generator, mean: float, shape: float, count: int) -> Floats:
    samples = draws(rng, mean, shape, count)
    samples += mean - samples.mean()
    return samples
