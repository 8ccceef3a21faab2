"""The reward laws, in one table. The env calls a law's `reward` as it stands, and the engine compiles it."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.random import Generator

from offline_bandit_env.checks import MAX_MAGNITUDE, Floats, Integers, unknown_name


class Pool(NamedTuple):
    """Recorded rewards of all arms in one array; arm a's run from starts[a] to starts[a + 1]."""

    rewards: Floats
    starts: Integers

    @classmethod
    def of(cls, samples: Sequence[Floats]) -> "Pool":
        # Sorted, so that a lucky round is lucky on every arm and agents stay paired.
        return cls(np.concatenate([np.sort(arm) for arm in samples]), np.cumsum([0, *map(len, samples)]))


class Arms(NamedTuple):
    """The truth that online rewards are drawn from."""

    law: int  # its place in LAWS
    means: Floats
    gaps: Floats
    shapes: Floats
    pool: Pool


Reward: TypeAlias = Callable[[Arms, int, Generator], float]


class Law(NamedTuple):
    # One online reward. It takes the same draws from the generator whatever the arm, so that agents stay paired.
    reward: Reward
    # (rng, count, mean, shape): offline samples whose mean is exactly `mean`. None if the law simulates no log.
    samples: Callable[[Generator, int, float, float], Floats] | None
    # (rng, counts, true means, shapes): the means of offline samples. Those of a count of 0 are dropped.
    sample_means: Callable[[Generator, Integers, Floats, Floats], Floats] | None
    support: tuple[float, float] = (-MAX_MAGNITUDE, MAX_MAGNITUDE)  # of a mean
    sigma: float = 1.0  # the default


def _gaussian(arms: Arms, arm: int, rng: Generator) -> float:
    return float(arms.means[arm] + arms.shapes[arm] * rng.standard_normal())


def _gaussian_samples(rng: Generator, count: int, mean: float, sigma: float) -> Floats:
    # Normal residuals are independent of their mean, so recentring gives the exact conditional law.
    samples = rng.normal(0.0, sigma, count)
    samples += mean - samples.mean()
    return samples


def _gaussian_means(rng: Generator, counts: Integers, means: Floats, sigmas: Floats) -> Floats:
    return np.asarray(means + sigmas * rng.standard_normal(len(counts)) / np.sqrt(np.maximum(counts, 1)))


def _bernoulli(arms: Arms, arm: int, rng: Generator) -> float:
    return 1.0 if rng.random() < arms.means[arm] else 0.0


def _bernoulli_samples(rng: Generator, count: int, mean: float, sigma: float) -> Floats:
    samples = np.zeros(count)
    samples[rng.choice(count, round(mean * count), replace=False, shuffle=False)] = 1.0
    return samples


def _bernoulli_means(rng: Generator, counts: Integers, means: Floats, sigmas: Floats) -> Floats:
    return np.asarray(rng.binomial(counts, means) / np.maximum(counts, 1))


def _empirical(arms: Arms, arm: int, rng: Generator) -> float:
    start = arms.pool.starts[arm]
    return float(arms.pool.rewards[start + int(rng.random() * (arms.pool.starts[arm + 1] - start))])


LAWS = {
    "gaussian": Law(_gaussian, _gaussian_samples, _gaussian_means),
    "bernoulli": Law(_bernoulli, _bernoulli_samples, _bernoulli_means, support=(0.0, 1.0), sigma=0.5),
    "empirical": Law(_empirical, None, None),
}


def check_reward_law(name: object) -> str:
    if not isinstance(name, str) or name not in LAWS:
        raise unknown_name("reward_law", name, [known for known, law in LAWS.items() if law.samples])
    return name


def _either(others: Reward, entry: tuple[int, Law]) -> Reward:
    place, own = entry[0], entry[1].reward

    def reward(arms: Arms, arm: int, rng: Generator) -> float:
        return own(arms, arm, rng) if arms.law == place else others(arms, arm, rng)

    return reward


# One function for all laws, so that a policy is compiled once.
draw_reward = reduce(_either, reversed([*enumerate(LAWS.values())][:-1]), [*LAWS.values()][-1].reward)
