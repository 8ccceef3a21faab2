"""One bandit problem: the truth that agents never see."""

import math
from collections.abc import Sequence, Sized
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from offline_bandit_env import checks
from offline_bandit_env.checks import MAX_ARMS, MAX_MAGNITUDE, Floats, Integers, per_arm, read_only
from offline_bandit_env.distributions import DISTRIBUTIONS, check_reward_law


@dataclass(frozen=True, init=False, eq=False)
class Instance:
    """One K-armed bandit problem, with its true means, offline log and bias bound.

    Give it to the env as `scenario`, or read it from `env.unwrapped.instance`. Each argument is also a read-only
    attribute. Samples or periods imply `offline_means` and `offline_counts`. With none of these, there is no log.

    Args:
        online_means: The true mean reward per arm, for at least two arms.
        offline_means: The true mean per arm behind the log.
        offline_counts: The number of offline samples, as one count for all arms or one per arm.
        bias_bound: The bound V on the distance between an arm's two true means: one number, or one per arm.
        arms: The arms' names. With None, they are numbered from 0.
        reward_law: The reward distribution, which is "gaussian", "bernoulli", "student-t" or "lognormal".
        sigma: A reward's standard deviation σ: one number, or one per arm. None means 1, or 0.5 for Bernoulli rewards.
        offline_samples: A list of logged rewards per arm, which are handed over in place of simulated ones.
        period_counts: The log's sizes, with one row per period and one column per arm. Samples are cut in their order.
        period_means: The true means behind the log, in the same layout.
    """

    online_means: Floats
    offline_means: Floats
    offline_counts: Integers
    bias_bound: Floats
    arms: tuple[str, ...]
    reward_law: str
    sigma: float | Floats
    offline_samples: tuple[Floats, ...] | None = field(default=None, repr=False)
    period_counts: Integers | None = field(default=None, repr=False)
    period_means: Floats | None = field(default=None, repr=False)

    def __init__(
        self,
        online_means: ArrayLike,
        offline_means: ArrayLike | None = None,
        offline_counts: ArrayLike | None = None,
        bias_bound: ArrayLike | Sequence[float | str] = math.inf,
        arms: Sequence[str] | None = None,
        reward_law: str = "gaussian",
        sigma: ArrayLike | None = None,
        *,
        offline_samples: Sequence[ArrayLike] | None = None,
        period_counts: ArrayLike | None = None,
        period_means: ArrayLike | None = None,
    ) -> None:
        low, high = DISTRIBUTIONS[check_reward_law(reward_law)].support
        n_arms = count_arms(online_means)
        samples = None if offline_samples is None else _read_samples(offline_samples, n_arms, reward_law)
        counts = None if offline_counts is None else checks.counts_per_arm(offline_counts, n_arms)
        if period_counts is not None:
            period_counts = checks.whole_numbers("period_counts", _by_period("period_counts", period_counts, n_arms))
        if period_means is not None:
            period_means = checks.within("period_means", _by_period("period_means", period_means, n_arms), low, high)
        if implied := _implied_log(samples, period_counts, period_means):
            counts = checks.counts_per_arm(implied[0], n_arms) if counts is None else counts
            offline_means = implied[1].clip(low, high) if offline_means is None else offline_means
        elif offline_means is None and (counts is None or not counts.any()):
            counts = np.zeros(n_arms, dtype=np.int64)
            offline_means = online_means
        elif offline_means is None or counts is None:
            raise ValueError("a simulated log needs offline_means and offline_counts; give both, or neither")
        if samples:
            check_subsample(counts, np.array([len(arm) for arm in samples]), range(n_arms))
        prefix = f"{reward_law.capitalize()} " if low > -MAX_MAGNITUDE else ""
        vars(self).update(
            online_means=read_only(per_arm(f"{prefix}online_means", online_means, n_arms, low, high)),
            offline_means=read_only(per_arm(f"{prefix}offline_means", offline_means, n_arms, low, high)),
            offline_counts=read_only(counts),
            bias_bound=read_only(per_arm("bias_bound", bias_bound, n_arms, 0, math.inf, shared=True)),
            arms=checks.check_names(arms, n_arms),
            reward_law=reward_law,
            sigma=_sigmas(sigma, n_arms, reward_law),
            offline_samples=samples,
            period_counts=period_counts,
            period_means=period_means,
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Instance) and checks.plain(vars(self)) == checks.plain(vars(other))

    @property
    def sizes(self) -> dict[str, int]:
        return {"n_arms": len(self.arms)}

    @property
    def gaps(self) -> Floats:
        """The suboptimality gap per arm, which is the best online mean minus the arm's own."""
        return np.asarray(self.online_means.max() - self.online_means)

    @property
    def shifts(self) -> Floats:
        """The bias of the log per arm, which is the true offline mean minus the true online mean."""
        return self.offline_means - self.online_means

    @property
    def invalid_arms(self) -> tuple[str, ...]:
        """The names of the arms that have offline samples and whose bias exceeds their bias bound."""
        # The slack absorbs rounding: abs(0.5 - 0.8) is above 0.3.
        slack = 1e-12 * (np.abs(self.online_means) + np.abs(self.offline_means))
        invalid = (np.abs(self.shifts) > self.bias_bound + slack) & (self.offline_counts > 0)
        return tuple(self.arms[arm] for arm in np.flatnonzero(invalid))


def count_arms(online_means: object) -> int:
    if isinstance(online_means, str) or not isinstance(online_means, Sized):
        raise ValueError(f"online_means must be a list with one value per arm, not {online_means!r:.80}")
    return checks.whole_number("the number of arms", len(online_means), 2, MAX_ARMS)


def largest_sigma(instance: Instance) -> float:
    return instance.sigma if isinstance(instance.sigma, float) else float(instance.sigma.max())


def pooled_means(period_counts: Integers, period_means: Floats) -> Floats:
    return np.asarray((period_counts * period_means).sum(axis=0) / np.maximum(period_counts.sum(axis=0), 1))


def check_subsample(counts: Integers, sizes: Integers, arms: Sequence[object]) -> None:
    for arm, count, size in zip(arms, counts.tolist(), sizes.tolist(), strict=True):
        if count > size:
            raise ValueError(f"offline_counts asks for {count:,} samples of arm {arm!r}, whose log has {size:,}")


def _sigmas(sigma: object, n_arms: int, reward_law: str) -> float | Floats:
    if sigma is None:
        return DISTRIBUTIONS[reward_law].sigma
    if isinstance(sigma, str) or not np.iterable(sigma):
        return checks.check_sigma(sigma)
    if reward_law in ("bernoulli", "empirical"):
        raise ValueError(f"sigma must be one number for {reward_law} rewards, whose spread it does not set")
    return read_only(per_arm("sigma", sigma, n_arms, 1 / MAX_MAGNITUDE, MAX_MAGNITUDE))


def _by_period(name: str, table: object, n_arms: int) -> Floats:
    return checks.shaped(name, table, ("periods", "arms"), arms=n_arms)


def _read_samples(given: object, n_arms: int, reward_law: str) -> tuple[Floats, ...]:
    rows = list(given) if np.iterable(given) and not hasattr(given, "items") else []
    if len(rows) != n_arms or not all(map(np.iterable, rows)):
        raise ValueError(f"offline_samples must be a list of lists, one for each of {n_arms} arms, not {given!r:.80}")
    samples = tuple(checks.numbers(f"offline_samples[{arm}]", row, ("samples",)) for arm, row in enumerate(rows))
    if reward_law == "bernoulli" and not np.isin(np.concatenate(samples), (0, 1)).all():
        raise ValueError("offline_samples must hold only 0 and 1 for Bernoulli rewards")
    return samples


def _implied_log(
    samples: tuple[Floats, ...] | None, period_counts: Integers | None, period_means: Floats | None
) -> tuple[Integers, Floats] | None:
    """Each arm's count and mean, if samples or periods were given. These must agree with each other."""
    if period_means is not None:
        if samples is not None:
            raise ValueError("period_means cannot be given beside offline_samples, which set them")
        n_periods = checks.whole_number("the number of periods", len(period_means), 1, checks.MAX_COUNT)
        if period_counts is None or len(period_counts) != n_periods:
            raise ValueError(f"period_means has {n_periods} rows, and needs period_counts with as many")
        return period_counts.sum(axis=0), pooled_means(period_counts, period_means)
    if samples is None:
        if period_counts is not None:
            raise ValueError("period_counts needs period_means or offline_samples")
        return None
    sizes = np.array([len(arm) for arm in samples])
    counts = sizes if period_counts is None else period_counts.sum(axis=0)
    if (counts != sizes).any():
        raise ValueError(f"period_counts add up to {counts.tolist()}, but offline_samples has {sizes.tolist()}")
    return sizes, np.array([arm.sum() for arm in samples]) / np.maximum(sizes, 1)
