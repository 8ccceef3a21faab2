"""Online rewards as a function of the arm and one number of noise a round.

The env calls `draw_noise` and `reward_of` as they stand, and the benchmark compiles them.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from offline_bandit_env.checks import Floats, Integers
from offline_bandit_env.instance import Instance

GAUSSIAN, BERNOULLI, EMPIRICAL = range(3)
_LAWS = {"gaussian": GAUSSIAN, "bernoulli": BERNOULLI, "empirical": EMPIRICAL}


class Pool(NamedTuple):
    """Recorded rewards of all arms in one array; arm a's run from starts[a] to starts[a + 1]."""

    rewards: Floats
    starts: Integers

    @classmethod
    def of(cls, samples: Sequence[Floats]) -> "Pool":
        # Sorted, so that a lucky round is lucky on every arm and agents stay paired.
        return cls(np.concatenate([np.sort(arm) for arm in samples]), np.cumsum([0, *map(len, samples)]))


_NO_POOL = Pool(np.empty(0), np.empty(0, dtype=np.int64))


class RewardModel(NamedTuple):
    law: int
    means: Floats
    gaps: Floats
    sigma: float
    pool: Pool

    @classmethod
    def of(cls, instance: Instance, pool: Pool | None) -> "RewardModel":
        law = _LAWS[instance.reward_law]
        return cls(law, instance.online_means.copy(), instance.gaps, instance.sigma, pool or _NO_POOL)


def draw_noise(model: RewardModel, rng: np.random.Generator, rounds: int | None) -> Any:
    """The next rounds' noise, or for None one float. The stream is the same however it is cut into blocks."""
    return rng.standard_normal(rounds) if model.law == GAUSSIAN else rng.random(rounds)


def reward_of(model: RewardModel, arm: int, noise: float) -> float:
    if model.law == GAUSSIAN:
        return float(model.means[arm] + model.sigma * noise)
    if model.law == BERNOULLI:
        return 1.0 if noise < model.means[arm] else 0.0
    start = model.pool.starts[arm]
    return float(model.pool.rewards[start + int(noise * (model.pool.starts[arm + 1] - start))])
