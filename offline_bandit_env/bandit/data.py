"""The warm-start dataset, kept as a recipe until someone asks for its samples."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from offline_bandit_env.checks import Floats, Integers
from offline_bandit_env.data import MAX_LISTED, Transitions, bandit_transitions, draw_cells, listed_rows
from offline_bandit_env.distributions import DISTRIBUTIONS, Draws, Shapes

MAX_SAMPLES = 250_000_000


class Recipe(NamedTuple):
    """All that fixes a dataset. The tables have one row per period and one column per arm."""

    counts: Integers
    means: Floats  # of the samples, and 0.0 where there are none
    reward_law: str
    shapes: Shapes = 1.0  # for the distribution; it broadcasts to the tables
    seed: int = 0
    recorded: Callable[[int], Floats] | None = None  # an arm's real samples, period after period
    in_time_order: bool = False


class OfflineData:
    """The offline log of a K-armed bandit, which `reset` hands over as `info["offline_data"]`.

    `len(data)` is the number of arms, and `data[arm]` is that arm's samples as a read-only array. Simulated samples are
    drawn on first use, given their sample mean. The object therefore holds no true mean, and a simulated log stays
    small when pickled.
    """

    def __init__(self, recipe: Recipe) -> None:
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

    def transitions(self, max_rows: int | None = None) -> Transitions:
        """List the log in the form that reinforcement learning libraries take.

        Args:
            max_rows: The largest number of rows to return. A larger log is subsampled at random. None lists it all.

        Returns:
            One row per sample, ordered by arm. The observations are constant, and the propensities are NaN.

        Raises:
            ValueError: If the log has more than 10 million rows and `max_rows` is None.
        """
        counts = self._recipe.counts.sum(axis=0)
        rng = np.random.default_rng(self._recipe.seed)
        actions = np.sort(draw_cells(counts, listed_rows(int(counts.sum()), max_rows), rng))
        sizes = np.bincount(actions, minlength=len(self))
        rewards = [self._some(arm, int(size), rng) for arm, size in enumerate(sizes)]
        return bandit_transitions(None, actions, np.concatenate(rewards), np.full(len(actions), np.nan))

    @property
    def contents(self) -> tuple[Floats | Integers, ...]:
        """The arrays that tell this log from another."""
        return self._recipe.counts, self._recipe.means, np.array([int(self.in_time_order)])

    def __len__(self) -> int:
        return int(self._recipe.counts.shape[1])

    def __getitem__(self, arm: int) -> Floats:
        arm = range(len(self))[arm]
        if arm not in self._drawn:
            samples = self._draw(arm) if self._recipe.recorded is None else self._recipe.recorded(arm).view()
            samples.setflags(write=False)
            self._drawn[arm] = samples
        return self._drawn[arm]

    def __iter__(self) -> Iterator[Floats]:
        return (self[arm] for arm in range(len(self)))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, OfflineData):
            return NotImplemented
        mine, theirs = self._recipe, other._recipe
        names = [name for name in Recipe._fields if name != "recorded"]  # functions cannot be compared
        return all(np.array_equal(getattr(mine, name), getattr(theirs, name)) for name in names)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_drawn": {}}

    def __repr__(self) -> str:
        return f"OfflineData({len(self)} arms, {self._recipe.counts.sum():,} samples)"

    def _some(self, arm: int, size: int, rng: np.random.Generator) -> Floats:
        """Of an arm's samples. Where there are too many to draw them all, these are new ones with the same means."""
        recipe = self._recipe
        counts = recipe.counts[:, arm]
        draws = DISTRIBUTIONS[recipe.reward_law].draws
        if size == 0:
            return np.empty(0)
        if counts.sum() <= MAX_LISTED or recipe.recorded or draws is None:
            return self[arm].take(np.sort(rng.choice(int(counts.sum()), size, replace=False)))
        sizes = np.bincount(draw_cells(counts, size, rng), minlength=len(counts))
        cells = cells_of(arm, recipe.counts, recipe.means, recipe.shapes)
        return np.concatenate(
            [draws(rng, int(size), mean, shape) for size, (_, mean, shape) in zip(sizes, cells, strict=True)]
        )

    def _draw(self, arm: int) -> Floats:
        recipe = self._recipe
        distribution = DISTRIBUTIONS[recipe.reward_law]
        total = recipe.counts[:, arm].sum()
        if total == 0:
            return np.empty(0)
        if distribution.draws is None:
            raise ValueError("the offline log has only counts and means, so it has no samples to give")
        if total > MAX_SAMPLES:
            raise ValueError(f"arm {arm} has {total:,} offline samples; the limit to draw is {MAX_SAMPLES:,}")
        rng = arm_generator(recipe.seed, arm)
        draws = distribution.given_mean or partial(_recentred, distribution.draws)
        cells = cells_of(arm, recipe.counts, recipe.means, recipe.shapes)
        parts = [draws(rng, count, mean, shape) for count, mean, shape in cells if count]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


def arm_generator(seed: int, arm: int) -> np.random.Generator:
    """The random stream of one arm's offline samples, so that arms can be drawn in any order."""
    return np.random.default_rng([seed, arm])


def cells_of(arm: int, counts: Integers, means: Floats, shapes: Shapes) -> Iterator[tuple[int, float, float]]:
    """An arm's count, mean and shape in each period."""
    shapes = np.broadcast_to(shapes, counts.shape)
    return zip(counts[:, arm].tolist(), means[:, arm].tolist(), shapes[:, arm].tolist(), strict=True)


def _recentred(draws: Draws, rng: np.random.Generator, count: int, mean: float, shape: float) -> Floats:
    samples = draws(rng, count, mean, shape)
    samples += mean - samples.mean()
    return samples
