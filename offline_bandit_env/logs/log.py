"""A log, added up by arm."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from offline_bandit_env.checks import Floats, Integers


class Events(NamedTuple):
    """One entry a row, in the file's order."""

    arms: NDArray[np.integer[Any]]
    rewards: Floats


class ByTime(NamedTuple):
    """The log by a column of times that nobody named as the period."""

    heading: str
    counts: Floats  # a row a period, a column an arm
    totals: Floats


@dataclass(frozen=True, eq=False)
class Log:
    """What `read_log` found. Arrays hold one value an arm, in the order of `arms`."""

    source: str  # the file's path, or "the DataFrame"
    arms: tuple[str, ...]
    counts: Integers
    means: Floats  # 0.0 where the count is 0
    sds: Floats  # sample standard deviations; NaN where the log cannot give one
    binary: bool  # every reward is 0 or 1
    shape: str  # "events", "totals" or "summary"
    columns: dict[str, str]  # the column that was read for each role
    periods: tuple[str, ...] = field(repr=False)  # one nameless period, unless a period column was read
    period_counts: Integers = field(repr=False)  # a row a period, a column an arm
    period_totals: Floats = field(repr=False)
    doubts: tuple[str, ...] = ()  # readings that an option has yet to settle; until then no winner is named
    _events: Events | None = field(default=None, repr=False)
    _by_time: ByTime | None = field(default=None, repr=False)

    @property
    def noise_sd(self) -> float:
        """The standard deviation of a reward about its arm's mean, pooled over arms. NaN if unknown."""
        known = np.isfinite(self.sds) & (self.counts > 1)
        if not known.any():
            return np.nan
        return float(np.sqrt(np.average(self.sds[known] ** 2, weights=self.counts[known] - 1)))

    @cached_property
    def _samples(self) -> dict[str, Floats] | None:
        if self._events is None:
            return None
        by_arm = self._events.rewards[np.argsort(self._events.arms, kind="stable")]
        return dict(zip(self.arms, np.split(by_arm, np.cumsum(self.counts))[:-1], strict=True))


def aligned(log: Log, values: NDArray[Any], arms: tuple[str, ...] | list[str]) -> NDArray[Any]:
    """`values`, whose last axis follows `log.arms`, in the order of `arms`. An arm that the log lacks gets 0."""
    place = {arm: position for position, arm in enumerate(log.arms)}
    padded = np.concatenate([values, np.zeros((*values.shape[:-1], 1), dtype=values.dtype)], axis=-1)
    return padded[..., [place.get(arm, -1) for arm in arms]]


def quoted(value: str) -> str:
    """As one would type it after an option."""
    return value if re.fullmatch(r"[\w,.=-]+", value) else f'"{value}"'
