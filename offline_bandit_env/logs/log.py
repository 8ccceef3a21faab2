"""A log, added up by arm."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from offline_bandit_env.checks import Floats, Integers, ScalarT, check_goal
from offline_bandit_env.logs.options import ReadingOptions, flag

MAX_PERIODS = 5_000
MAX_PERIOD_CELLS = 5_000_000  # periods times arms
UNNAMED_PULLS = "observations"
UNKNOWN_NOISE = (
    "the rewards are not known to be 0 or 1, and the log does not show how much one varies; "
    f"add an sd column, or give sigma, the standard deviation of one reward ({flag('sigma')}). If each reward is 0 or "
    f"1, give {flag('reward_is', 'successes')} beside totals, or {flag('reward_is', 'rate')} beside means"
)


class Events(NamedTuple):
    """One entry per row, period after period, and within a period in the file's order."""

    arms: NDArray[np.integer]
    rewards: Floats


# Hours, the days within longer periods, another column of times, one of labels, or several columns together.
SplitKind: TypeAlias = Literal["hour", "day", "time", "label", "joint"]


class Split(NamedTuple):
    """The log's periods, each split further by a column. The arrays have one row per part."""

    heading: str
    kind: SplitKind
    values: tuple[str, ...]  # of the column; times are in order
    of_value: Integers  # the part's place in `values`
    of_period: Integers  # its place in the log's periods
    counts: Floats  # with one column per arm
    totals: Floats


@dataclass(eq=False)
class Detail:
    """What the env and a live experiment need of a log, beyond its public fields."""

    options: ReadingOptions = field(default_factory=lambda: ReadingOptions())  # those that it was read with
    events: Events | None = None
    splits: tuple[Split, ...] = ()
    whole_periods: tuple[str, ...] = ()  # the log's periods without their segments, so that a name may repeat
    omitted_arms: tuple[str, ...] = ()  # those of the file that an option left out
    unlike_running: bool = False  # read as running totals, which the rows do not look like
    is_gain: bool = True  # whether its headings show that higher is better
    pulls_are: str = UNNAMED_PULLS  # such as visitors or emails
    open_pulls: int | None = None  # rows left out as their window was open; None if it was read with no window

    @cached_property
    def samples(self) -> list[Floats]:
        if self.events is None:
            return []
        codes, rewards = self.events
        return np.split(rewards[np.argsort(codes, kind="stable")], np.cumsum(np.bincount(codes)))[:-1]


@dataclass(frozen=True, eq=False)
class Log:
    """A log of rewards, as `read_log` returns it. An array has one value per arm, in the order of `arms`."""

    source: str  #: The file's path, or "the DataFrame".
    arms: tuple[str, ...]  #: The arms' names.
    counts: Integers  #: The number of rewards.
    means: Floats  #: The mean reward, or 0 if there are none.
    sds: Floats  #: The sample standard deviation of the rewards, or NaN if the log does not give it.
    binary: bool  #: Whether every reward is 0 or 1.
    shape: str  #: The kind of rows that were read, which is "events", "totals" or "summary".
    columns: dict[str, str]  #: The name of the column that was read for each role, such as "arm" or "reward".
    periods: tuple[str, ...] = field(repr=False)  #: The periods' names. A log with none has one, named "".
    period_counts: Integers = field(repr=False)  #: The counts, with a row per period and a column per arm.
    period_totals: Floats = field(repr=False)  #: The sum of the rewards, in the same layout.
    doubts: tuple[str, ...] = ()  #: Warnings that the file may have been misread, which withhold any winner.
    detail: Detail = field(default_factory=Detail, repr=False)

    @property
    def noise_sd(self) -> float:
        """The standard deviation of a reward around its arm's mean, pooled over the arms, or NaN if it is unknown."""
        known = np.isfinite(self.sds) & (self.counts > 1)
        if not known.any():
            return np.nan
        return float(np.sqrt(np.average(self.sds[known] ** 2, weights=self.counts[known] - 1)))


def samples_of(log: Log, arm: str) -> Floats:
    is_pulled = arm in log.arms and log.counts[log.arms.index(arm)]
    return log.detail.samples[log.arms.index(arm)] if is_pulled else np.empty(0)


def goal_for(goal: str | None, *logs: Log | None) -> str:
    """The goal that was given. Without one it is "max", if the logs' headings show that higher is better."""
    if goal is not None:
        return check_goal(goal)
    for log in logs:
        if log and log.arms and not log.detail.is_gain:
            question = f"is more of {log.columns['reward']!r} better, or less?"
            raise ValueError(f"{log.source}: {question} Give {flag('goal', 'max', 'min')} (goal= in Python)")
    return "max"


def mirrored(log: Log) -> Log:
    """With each reward x turned into 1 − x, so that the lowest arm becomes the highest and rates stay rates."""
    events = log.detail.events
    if events is not None:
        events = events._replace(rewards=1 - events.rewards)
    splits = tuple(split._replace(totals=split.counts - split.totals) for split in log.detail.splits)
    means = np.where(log.counts > 0, 1 - log.means, 0.0)
    totals = log.period_counts - log.period_totals
    return replace(log, means=means, period_totals=totals, detail=replace(log.detail, events=events, splits=splits))


def aligned(log: Log, values: NDArray[ScalarT], arms: tuple[str, ...] | list[str]) -> NDArray[ScalarT]:
    """`values`, whose last axis follows `log.arms`, in the order of `arms`. An arm that the log lacks gets 0."""
    place = {arm: position for position, arm in enumerate(log.arms)}
    padded = np.concatenate([values, np.zeros((*values.shape[:-1], 1), dtype=values.dtype)], axis=-1)
    return padded[..., [place.get(arm, -1) for arm in arms]]
