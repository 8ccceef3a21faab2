"""The reward distributions, in one table. The env calls `draw_reward` as it stands, and the engine compiles it."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.random import Generator

from offline_bandit_env.checks import MAX_MAGNITUDE, Floats, Integers, unknown_name

GAUSSIAN, BERNOULLI, EMPIRICAL, STUDENT_T, LOGNORMAL = range(5)


class Pool(NamedTuple):
    """Recorded rewards of all arms in one array; arm a's run from starts[a] to starts[a + 1]."""

    rewards: Floats
    starts: Integers


class TrueArms(NamedTuple):
    distribution: int  # its `code`
    means: Floats
    gaps: Floats
    shapes: Floats
    pool: Pool


Shapes: TypeAlias = float | Floats  # σ or a parameter derived from it; it broadcasts to the means
Draws: TypeAlias = Callable[[Generator, float, float, int], Floats]  # (rng, mean, shape, count)


class Distribution(NamedTuple):
    """The first two fields are enough for a location family, whose mean only shifts it."""

    code: int  # for `draw_reward`, as Numba cannot index a table of functions
    draws: Draws | None  # offline samples of that true mean; None if it cannot simulate a log
    # Samples whose own mean is the one given. By default `draws` are moved there, perhaps out of the support.
    given_mean: Draws | None = None
    # (rng, counts, true means, shapes): the means of samples, where these need not be drawn one by one.
    sample_means: Callable[[Generator, Integers, Floats, Shapes], Floats] | None = None
    shapes: Callable[[Floats, Shapes], Shapes] = lambda means, sigmas: sigmas  # what the functions above need of σ
    support: tuple[float, float] = (-MAX_MAGNITUDE, MAX_MAGNITUDE)  # of a mean
    sigma: float = 1.0  # the default
    sub_gaussian: bool = False


def draw_reward(arms: TrueArms, arm: int, rng: Generator) -> float:
    """One online reward. It takes the same draws from the generator whatever the arm, so that agents stay paired.

    It is compiled into every loop, where it may not allocate, as `rng.poisson` does.
    """
    mean = float(arms.means[arm])
    shape = float(arms.shapes[arm])
    if arms.distribution == GAUSSIAN:
        return mean + shape * rng.standard_normal()
    if arms.distribution == BERNOULLI:
        return 1.0 if rng.random() < mean else 0.0
    if arms.distribution == STUDENT_T:
        # Four degrees of freedom, scaled to a variance of 1. Their χ² is twice the sum of two exponentials.
        spread = math.sqrt(-math.log((1 - rng.random()) * (1 - rng.random())))
        return mean + shape * rng.standard_normal() / spread
    if arms.distribution == LOGNORMAL:
        return mean * math.exp(shape * (rng.standard_normal() - shape / 2))
    start = arms.pool.starts[arm]
    return float(arms.pool.rewards[start + int(rng.random() * (arms.pool.starts[arm + 1] - start))])


def _gaussian_means(rng: Generator, counts: Integers, means: Floats, sigmas: Shapes) -> Floats:
    return np.asarray(means + sigmas * rng.standard_normal(counts.shape) / np.sqrt(np.maximum(counts, 1.0)))


def _bernoulli_draws(rng: Generator, mean: float, sigma: float, count: int) -> Floats:
    return (rng.random(count) < mean).astype(float)


def _bernoulli_given_mean(rng: Generator, mean: float, sigma: float, count: int) -> Floats:
    samples = np.zeros(count)
    samples[rng.choice(count, round(mean * count), replace=False, shuffle=False)] = 1.0
    return samples


def _bernoulli_means(rng: Generator, counts: Integers, means: Floats, sigmas: Shapes) -> Floats:
    return np.asarray(rng.binomial(counts, means) / np.maximum(counts, 1))


def _student_draws(rng: Generator, mean: float, sigma: float, count: int) -> Floats:
    return mean + sigma / math.sqrt(2) * rng.standard_t(4, count)


def _lognormal_draws(rng: Generator, mean: float, sd_of_log: float, count: int) -> Floats:
    return mean * rng.lognormal(-sd_of_log * sd_of_log / 2, sd_of_log, count)


def _lognormal_given_mean(rng: Generator, mean: float, sd_of_log: float, count: int) -> Floats:
    samples = _lognormal_draws(rng, 1.0, sd_of_log, count)
    return np.asarray(samples * (mean / samples.mean()))


def _sds_of_log(means: Floats, sigmas: Shapes) -> Floats:
    return np.asarray(np.sqrt(np.log1p((sigmas / means) ** 2)))


DISTRIBUTIONS = {
    # Normal residuals are independent of their mean, so moving them gives the exact conditional distribution.
    "gaussian": Distribution(GAUSSIAN, Generator.normal, sample_means=_gaussian_means, sub_gaussian=True),
    "bernoulli": Distribution(
        BERNOULLI,
        _bernoulli_draws,
        given_mean=_bernoulli_given_mean,
        sample_means=_bernoulli_means,
        support=(0.0, 1.0),
        sigma=0.5,
        sub_gaussian=True,
    ),
    "empirical": Distribution(EMPIRICAL, None),
    "student-t": Distribution(STUDENT_T, _student_draws),
    "lognormal": Distribution(
        LOGNORMAL,
        _lognormal_draws,
        given_mean=_lognormal_given_mean,
        shapes=_sds_of_log,
        support=(1 / MAX_MAGNITUDE, MAX_MAGNITUDE),
    ),
}


def check_reward_law(name: object) -> str:
    if not isinstance(name, str) or name not in DISTRIBUTIONS:
        raise unknown_name("reward_law", name, [known for known, entry in DISTRIBUTIONS.items() if entry.draws])
    return name
