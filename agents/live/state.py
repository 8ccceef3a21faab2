"""An experiment's settings and counts, the changes that can be made to them, and the part that inference reads."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from agents.live.batches import OpenPeriod
from agents.live.settings import Settings, day_numbers
from agents.live.statistics import Statistics
from agents.live.tails import capped
from offline_bandit_env import Log
from offline_bandit_env.checks import (
    MAX_COUNT,
    BiasBound,
    Floats,
    real_number,
    resolve_bound,
    unknown_name,
    whole_number,
)
from offline_bandit_env.logs.log import UNNAMED_PULLS
from offline_bandit_env.logs.periods import day_of

LONGEST_PAUSE = 366  # days
LARGEST_BINARY_SD = 0.5
TELLING_SUCCESSES = 30  # so many show that the rewards are 0 and 1
UNNAMED_METRIC = "the mean reward"


class AnalysisSet(NamedTuple):
    """What inference reads: the arms in play, in the periods whose window has closed."""

    settings: Settings
    arms: list[str]
    removed: list[str]
    bound: Floats  # V, per arm
    offline: Statistics  # mirrored if the goal is "min", so that higher is always better
    online: Statistics  # likewise
    raw_offline: Statistics  # never mirrored
    raw_online: Statistics
    pulled: Statistics  # `raw_online`, with the periods whose window is open
    alpha: float  # the share of α that the arms in play have
    offline_alpha: float  # the same, for a verdict from the old log alone
    assumes_successes: bool

    @property
    def control(self) -> int:
        """The arm that lifts are measured from: the one given, else the one named control, else the first."""
        if self.settings.control:
            return self.arms.index(self.settings.control)
        return next((arm for arm, name in enumerate(self.arms) if name.casefold() == "control"), 0)

    @property
    def open_pulls(self) -> int:
        """How many pulls are left out because their window is open."""
        return int(self.pulled.sizes.sum() - self.raw_online.sizes.sum())


@dataclass
class State:
    """All that an experiment knows. A method that refuses its arguments changes nothing."""

    settings: Settings
    arms: list[str]  # with the removed ones
    offline: Statistics
    online: Statistics
    bound: Floats  # V, per arm
    doubts: list[str]  # those found when the logs were given
    removed: list[str] = field(default_factory=list)
    left_out: int = 0  # rows of the online log whose window was open when it was read
    metric: str = UNNAMED_METRIC
    pulls_are: str = UNNAMED_PULLS
    salt: list[object] | None = None  # of the keys; None if the experiment cannot assign by key
    assumes_successes: bool = False  # whether a whole total was taken as a number of successes, unasked
    open_period: OpenPeriod = field(default_factory=OpenPeriod)
    latest_shares: dict[str, float] | None = None  # the last that were handed out

    def __post_init__(self) -> None:
        if self.settings.control is not None and self.settings.control not in self.arms:
            raise unknown_name("control", self.settings.control, self.arms)

    @classmethod
    def of_logs(
        cls, settings: Settings, arms: list[str], old: Log | None, new: Log | None, bias_bound: BiasBound | None
    ) -> "State":
        """The state that an offline and an online log give, either of which may be missing."""
        offline = Statistics.of(capped(old, settings.cap), arms)
        online = Statistics.of(capped(new, settings.cap), arms)
        if isinstance(bias_bound, Mapping) and old:  # it may name arms of the log that are out of play
            bias_bound = {arm: bound for arm, bound in bias_bound.items() if arm in arms or arm not in old.arms}
        settings.check_room_for(len(arms))
        bound = resolve_bound(math.inf if bias_bound is None else bias_bound, arms, offline.means)
        doubts = [doubt for log in (old, new) if log for doubt in log.doubts]
        state = cls(settings, arms, offline, online, bound, doubts)
        described = new if new and new.arms else old or new
        if described:
            state.metric = _metric_of(described)
            state.pulls_are = described.detail.pulls_are
        if settings.name:
            state.salt = [settings.seed, settings.name]
        state.infer_reward_type()
        if new and new.detail.open_pulls is not None:
            if settings.window is not None:
                raise ValueError(
                    "the online log was read with a window, and holds only closed ones; give no second window"
                )
            state.left_out = new.detail.open_pulls
        return state

    @property
    def arms_in_play(self) -> list[str]:
        """Those that have not been removed."""
        return [arm for arm in self.arms if arm not in self.removed]

    def known_arm(self, arm: object) -> str:
        """The arm's name as text, or an error if there is no such arm."""
        if str(arm) not in self.arms:
            raise unknown_name("arm", arm, self.arms)
        return str(arm)

    def infer_reward_type(self) -> None:
        """Online rewards that have all been 0 or 1 so far are not binary, if the old log or σ says otherwise."""
        sigma = self.settings.sigma
        if not self.offline.could_be_rates or (sigma is not None and sigma > LARGEST_BINARY_SD):
            self.online.binary = False

    def analysis_set(self) -> AnalysisSet:
        """The counts as inference needs them, valid until the state changes."""
        settings = self.settings
        arms = self.arms_in_play
        in_play = [arm not in self.removed for arm in self.arms]
        offline = self.offline.of_arms(in_play)
        pulled = self.online.of_arms(in_play)
        online = pulled if settings.window is None else _closed_periods(pulled, settings.window)
        return AnalysisSet(
            settings=settings,
            arms=arms,
            removed=self.removed,
            bound=self.bound[in_play],
            offline=offline.mirrored() if settings.minimises else offline,
            online=online.mirrored() if settings.minimises else online,
            raw_offline=offline,
            raw_online=online,
            pulled=pulled,
            # Arms are left out after a look at the data, so α stays shared among all that had traffic.
            alpha=settings.alpha * len(arms) / len({*self.arms, *self.online.omitted_arms}),
            offline_alpha=settings.alpha * len(arms) / len({*self.arms, *self.offline.omitted_arms}),
            assumes_successes=self.assumes_successes and self.online.binary,
        )

    def record(
        self, arm: str, reward: float | None, period: Hashable, count: int, mean: float | None, sd: float | None
    ) -> None:
        """Check and add one reward or a batch, as `Experiment.record` describes."""
        arm = self.known_arm(arm)
        count = whole_number("count", count, 0, MAX_COUNT)
        if mean is not None and (reward is not None or sd is None):
            raise ValueError("mean takes the place of the reward, and needs sd beside it")
        if reward is None and count == 0:
            reward = 0
        total = _checked_reward(reward) if mean is None else count * real_number("mean", mean)
        if sd is not None:
            sd = real_number("sd", sd, 0)
        if count > 1:
            sd = self._batch_sd(total, count, sd)
        if count == 0 or (count > 1 and sd is None):
            whole_number(f"the successes in {count:,} pulls", total, 0, count)
        if count == 1:
            total = min(total, self.settings.largest_reward)
        is_guess = count > 1 and sd is None and total > 0 and not self._has_successes()
        self._add(arm, period, total, count, sd)
        self.assumes_successes |= is_guess

    def record_successes(self, arm: str, successes: int, period: Hashable, count: int) -> None:
        """Check and add a batch of rewards that are known to be 0 and 1."""
        arm = self.known_arm(arm)
        count = whole_number("count", count, 0, MAX_COUNT)
        self._check_cap(1.0 if successes else 0.0)
        self._add(arm, period, whole_number(f"the successes in {count:,} pulls", successes, 0, count), count, None)

    def record_late(self, arm: str, reward: float, period: Hashable, count: int) -> bool:
        """Check and add late conversions, as `Experiment.record_late` describes. Returns whether anything changed."""
        if self.settings.window is None:
            raise ValueError("late conversions favour the quicker arm, unless the experiment has window=DAYS")
        position = self.arms.index(self.known_arm(arm))
        day = day_of(period)
        reward = min(_checked_reward(reward), self.settings.largest_reward)
        count = whole_number("count", count, 0, MAX_COUNT)
        if not self.online.can_convert(day, position, count):
            raise ValueError(f"the arm {arm!r} has too few pulls in the period {day!r} that could still convert")
        if reward == 0 or count == 0:
            return False
        self.online.add_late(day, position, reward, count)
        return True

    def add_arm(self, arm: str) -> None:
        """Add an arm with no data and no bias bound, or bring back a removed one."""
        name = str(arm)
        if name in self.arms_in_play:
            raise ValueError(f"there is already an arm {arm!r}")
        self.settings.check_room_for(len(self.arms_in_play) + 1)
        self.open_period = OpenPeriod()  # the arm had no part in it
        if name in self.removed:
            self.removed.remove(name)
        else:
            self.arms.append(name)
            self.bound = np.append(self.bound, math.inf)
            self.offline.add_arm()
            self.online.add_arm()

    def remove_arm(self, arm: str) -> None:
        """Take an arm out of play, and keep its counts."""
        name = self.known_arm(arm)
        if name in self.removed:
            raise ValueError(f"the arm {arm!r} has been removed already")
        if name == self.settings.control:
            raise ValueError(f"the arm {arm!r} is the control, which lifts are measured from")
        if len(self.arms_in_play) == 2:
            raise ValueError(f"without the arm {arm!r} only one would be left, and an experiment needs two")
        self.removed.append(name)

    def _batch_sd(self, total: float, count: int, sd: float | None) -> float | None:
        """The standard deviation of a batch's rewards, or None if they are successes and failures."""
        if sd is None and not self.online.binary:
            sd = 0.0 if total == 0 else self.settings.sigma
            if sd is None:
                raise ValueError(
                    f"this experiment's rewards are not all 0 or 1, so {total:g} in {count:,} pulls is no number of "
                    "successes; give sd, the standard deviation of those rewards"
                )
        if total or sd:
            self._check_cap(1.0 if sd is None else math.inf)
        return sd

    def _has_successes(self) -> bool:
        return any(log.binary and log.totals.sum() >= TELLING_SUCCESSES for log in (self.offline, self.online))

    def _check_cap(self, largest_possible: float) -> None:
        if self.settings.largest_reward < largest_possible:
            raise ValueError("a batch cannot be capped. Record single rewards, or cap them yourself and give no cap")

    def _add(self, arm: str, period: Hashable, total: float, count: int, sd: float | None) -> None:
        day = "" if period is None else day_of(period)
        if self.settings.window is not None:  # a late conversion must find its pull, so a day stays whole
            if day not in self.online.periods:
                self._begin_day(day)
        elif count:
            day = self._period_for(day, arm, count)
        if count:
            self.online.add(day, self.arms.index(arm), total, count, sd)

    def _period_for(self, name: str, arm: str, count: int) -> str:
        """The name of the row that takes this record. It begins a new row if the open period has ended."""
        periods = self.online.periods
        if name == self.open_period.name:
            begins = self.open_period.ends_before(arm, count, self.latest_shares, self.online)
        elif name and name in periods:
            return name
        else:
            begins = True
        if begins:
            self.open_period = OpenPeriod(name, self.latest_shares)
            self.online.add_row(name or f"batch {len(periods) + 1}")
        self.open_period.add(arm, count)
        return periods[-1]

    def _begin_day(self, day: str) -> None:
        """Even with no pulls, a new day closes the window of an old one."""
        *earlier, today = day_numbers([*self.online.periods, day])
        if today > max(earlier, default=today) + LONGEST_PAUSE:
            raise ValueError(f"the period {day} lies over a year after all others, and would close every window")
        self.online.row_of(day)


def _metric_of(log: Log) -> str:
    """By the heading of its rewards."""
    if "converted" in log.columns:
        return "the conversion rate"
    if "reward" not in log.columns or log.columns["reward"].casefold() in ("reward", "mean"):
        return UNNAMED_METRIC
    return f"the {'rate' if log.binary else 'mean'} of {log.columns['reward']}"


def _closed_periods(statistics: Statistics, window: int) -> Statistics:
    """A day's last user has had the whole window once the day after its end has begun."""
    days = day_numbers(statistics.periods)
    today = max(days, default=0)
    return statistics.of_periods([row for row, day in enumerate(days) if today - day > window])


def _checked_reward(reward: object) -> float:
    if isinstance(reward, bool | np.bool_):
        return float(reward)
    return real_number("the reward", reward)
