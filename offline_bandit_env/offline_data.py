"""The warm-start dataset, kept as a recipe until someone asks for its samples."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from offline_bandit_env.checks import Floats, Integers
from offline_bandit_env.instance import Instance
from offline_bandit_env.laws import LAWS

MAX_SAMPLES = 250_000_000


class OfflineData:
    """`len()` is the number of arms, and `[arm]` is that arm's offline samples as a read-only array.

    Simulated samples are drawn on first use, given their sample mean. The object therefore holds no true
    mean, and pickles to a few hundred bytes whatever the counts.
    """

    def __init__(
        self,
        counts: Integers,
        sample_means: Floats,
        reward_law: str,
        sigma: float,
        seed: int = 0,
        recorded: Callable[[int], Floats] | None = None,
    ) -> None:
        self._counts = counts.copy()
        self._sample_means = sample_means.copy()
        self._reward_law = reward_law
        self._sigma = sigma
        self._seed = seed
        self._recorded = recorded
        self._drawn: dict[int, Floats] = {}

    def __len__(self) -> int:
        return len(self._counts)

    def __getitem__(self, arm: int) -> Floats:
        arm = range(len(self))[arm]
        if arm not in self._drawn:
            samples = self._draw(arm) if self._recorded is None else self._recorded(arm).view()
            samples.setflags(write=False)
            self._drawn[arm] = samples
        return self._drawn[arm]

    def __iter__(self) -> Iterator[Floats]:
        return (self[arm] for arm in range(len(self)))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, OfflineData):
            return NotImplemented
        return self._recipe == other._recipe

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_drawn": {}}

    def __repr__(self) -> str:
        return f"OfflineData({len(self)} arms, {self._counts.sum():,} samples)"

    @property
    def _recipe(self) -> tuple[object, ...]:
        return self._counts.tolist(), self._sample_means.tolist(), self._reward_law, self._sigma, self._seed

    def _draw(self, arm: int) -> Floats:
        count, mean = int(self._counts[arm]), self._sample_means[arm]
        if count == 0:
            return np.empty(0)
        if (samples := LAWS[self._reward_law].samples) is None:
            raise ValueError("the offline log has only counts and means, so it has no samples to give")
        if count > MAX_SAMPLES:
            raise ValueError(f"arm {arm} has {count:,} offline samples; the limit to draw is {MAX_SAMPLES:,}")
        return samples(np.random.default_rng([self._seed, arm]), count, mean, self._sigma)


def draw_sample_means(instance: Instance, rng: np.random.Generator) -> Floats:
    """The mean of each arm's offline samples, 0.0 where it has none."""
    counts = instance.offline_counts
    draw: Any = LAWS[instance.reward_law].sample_means
    sample_means: Floats = draw(rng, counts, instance.offline_means, instance.sigma)
    sample_means[counts == 0] = 0
    return sample_means
