"""The samples and the periods that a user gives an `Instance`, checked against each other."""

import os
from collections.abc import Iterable, Sequence, Sized
from typing import NamedTuple

import numpy as np

from offline_bandit_env.checks import MAX_MAGNITUDE, Floats, Integers, per_arm, whole_counts
from offline_bandit_env.distributions import DISTRIBUTIONS
from offline_bandit_env.logs.log import Log


class GivenLog(NamedTuple):
    """The checked samples and periods. What was neither given nor implied is None."""

    samples: tuple[Floats, ...] | None
    period_counts: Integers | None
    period_means: Floats | None
    counts: Integers | None  # what those imply for each arm
    means: Floats | None


def checked_log(
    n_arms: int, reward_law: str, given_samples: object, given_counts: object, given_means: object
) -> GivenLog:
    """Check `offline_samples`, `period_counts` and `period_means`, and derive the counts and means per arm."""
    samples = period_counts = period_means = counts = means = None
    low, high = DISTRIBUTIONS[reward_law].support
    if given_samples is not None and given_means is not None:
        raise ValueError("period_means cannot be given beside offline_samples, which set them")
    if given_counts is not None:
        rows = _rows("period_counts", given_counts)
        period_counts = np.array([whole_counts(name, row, n_arms) for name, row in rows])
        period_counts.setflags(write=False)
        counts = period_counts.sum(axis=0)
    if given_means is not None:
        rows = _rows("period_means", given_means)
        period_means = np.array([per_arm(name, row, n_arms, low, high) for name, row in rows])
        period_means.setflags(write=False)
        if period_counts is None or len(period_counts) != len(period_means):
            raise ValueError(f"period_means has {len(period_means)} rows, and needs period_counts with as many")
        means = pooled_means(period_counts, period_means).clip(low, high)
    if given_samples is not None:
        samples = tuple(_samples(name, row, reward_law) for name, row in _rows("offline_samples", given_samples))
        if len(samples) != n_arms:
            raise ValueError(f"offline_samples has length {len(samples)}, but there are {n_arms} arms")
        sizes = np.array([len(arm) for arm in samples])
        if counts is not None and (counts != sizes).any():
            raise ValueError(f"period_counts add up to {counts.tolist()}, but offline_samples has {sizes.tolist()}")
        counts = sizes
        means = (np.array([arm.sum() for arm in samples]) / np.maximum(sizes, 1)).clip(low, high)
    elif period_counts is not None and period_means is None:
        raise ValueError("period_counts needs period_means or offline_samples")
    return GivenLog(samples, period_counts, period_means, counts, means)


def pooled_means(period_counts: Integers, period_means: Floats) -> Floats:
    """Each arm's mean over all periods, and 0.0 where it has no samples."""
    return np.asarray((period_counts * period_means).sum(axis=0) / np.maximum(period_counts.sum(axis=0), 1))


def check_subsample(counts: Integers, sizes: Integers, arms: Sequence[str] | None = None) -> None:
    """Refuse to take more samples of an arm than its log has."""
    too_many = counts > sizes
    if too_many.any():
        arm = int(too_many.argmax())
        name = arm if arms is None else repr(arms[arm])
        raise ValueError(f"offline_counts asks for {counts[arm]:,} samples of arm {name}, whose log has {sizes[arm]:,}")


def _rows(name: str, table: object) -> list[tuple[str, Iterable[object]]]:
    """Each row, with its name for messages."""
    rows = []
    if np.iterable(table) and not isinstance(table, str) and not hasattr(table, "items"):
        rows = list(table)
    if not rows or not all(map(np.iterable, rows)):
        raise ValueError(f"{name} must be a list of lists, not {table!r:.80}")
    return [(f"{name}[{position}]", row) for position, row in enumerate(rows)]


def _samples(name: str, values: Iterable[object], reward_law: str) -> Floats:
    values = values if isinstance(values, Sized) else list(values)
    samples = per_arm(name, values, len(values), -MAX_MAGNITUDE, MAX_MAGNITUDE)
    if reward_law == "bernoulli" and not np.isin(samples, (0, 1)).all():
        raise ValueError(f"{name} must hold only 0 and 1 for Bernoulli rewards")
    samples.setflags(write=False)
    return samples


def log_name(source: object) -> str:
    """What results and messages call a log: its path, or "the DataFrame"."""
    if isinstance(source, Log):
        return source.source
    return str(source) if isinstance(source, str | os.PathLike) else "the DataFrame"
