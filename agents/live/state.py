"""All that an experiment knows, the changes that can be made to it, and its stored form."""

import json
import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from agents.live.analysis import AnalysisSet
from agents.live.settings import VERDICT_AGENT, Settings, distinct_names
from agents.live.shares import agent_shares, with_floor
from agents.live.statistics import Statistics, capped, noise_variances
from agents.storage import check_format, to_json, upgraded_spec
from offline_bandit_env import Log, checks
from offline_bandit_env.checks import BiasBound, Floats, unknown_name, whole_number
from offline_bandit_env.logs.log import UNKNOWN_NOISE, UNNAMED_PULLS
from offline_bandit_env.logs.periods import dates_of, day_of

EXPERIMENT_FORMAT = "offline-bandit-experiment"
EXPERIMENT_VERSION = 4
UNNAMED_METRIC = "the mean reward"
LONGEST_PAUSE = 366  # days
LARGEST_BINARY_SD = 0.5
TELLING_SUCCESSES = 30  # so many show that the rewards are 0 and 1
# Single rewards can change the shares after each one, and a period must hold enough of them to compare the arms.
SINGLE_REWARDS_PER_ARM = 25
PERIOD_GROWTH = 0.005  # and this share of all the rewards, so that the periods stay few
EXPECTED_PULLS = 10  # an arm that should have had this many pulls, and has no record, is still to be recorded
_PLAIN_FIELDS = {"doubts": list, "left_out": int, "metric": str, "pulls_are": str, "assumes_successes": bool}


@dataclass
class OpenPeriod:
    """The latest period. Arms can be compared only while their shares stand still, so it ends when those change."""

    name: str | None = None  # as the user gave it, which may be ""; None before the first record
    shares: dict[str, float] | None = None  # those handed out last before it began
    arms: list[str] = field(default_factory=list)  # those with a record, the latest last
    pulls: int = 0

    def ends_before(self, arm: str, count: int, shares: Mapping[str, float] | None, online: Statistics) -> bool:
        """Whether a record with this period's name begins a new one. `shares` are the latest that were handed out."""
        enough = max(SINGLE_REWARDS_PER_ARM * len(online.squares), PERIOD_GROWTH * online.counts.sum())
        if count == 1 and self.pulls < enough:
            return False
        if not self.name and arm in self.arms[:-1]:
            return True  # the next round of records, whoever set its shares
        if shares == self.shares:
            return False
        if self.name or self.shares is None:
            return arm in self.arms and len(self.arms) > 1
        # The shares may have been worked out between two records of one batch.
        expected = [name for name, share in self.shares.items() if share * self.pulls >= EXPECTED_PULLS]
        awaited = [name for name in expected if name not in self.arms]
        return not awaited or (arm not in awaited and len(self.arms) > 1)


@dataclass
class ExperimentState:
    """A method that refuses its arguments changes nothing. The fields' names are part of the stored format."""

    settings: Settings
    arms: list[str]  # with the removed ones
    offline: Statistics
    online: Statistics
    bias_bound: Floats
    doubts: list[str]  # those found when the logs were given
    salt: list[object] | None  # of the keys; None if the experiment cannot assign by key
    removed: list[str] = field(default_factory=list)
    left_out: int = 0  # rows of the online log whose window was open when it was read
    metric: str = UNNAMED_METRIC
    pulls_are: str = UNNAMED_PULLS
    assumes_successes: bool = False  # whether a whole total was taken as a number of successes, unasked
    open_period: OpenPeriod = field(default_factory=OpenPeriod)
    shares: dict[str, float] | None = None  # the last that were handed out

    def __post_init__(self) -> None:
        self.settings.check_room_for(len(self.arms_in_play))
        if self.settings.control is not None and self.settings.control not in self.arms:
            raise unknown_name("control", self.settings.control, self.arms)
        # Online rewards that have all been 0 or 1 so far are not binary, if the old log or σ says otherwise.
        if not self.offline.could_be_rates or (self.settings.sigma or 0) > LARGEST_BINARY_SD:
            self.online.binary = False

    @classmethod
    def of_logs(
        cls, settings: Settings, arms: list[str], old: Log | None, new: Log | None, bias_bound: BiasBound | None
    ) -> "ExperimentState":
        offline = Statistics.of(capped(old, settings.cap), arms)
        online = Statistics.of(capped(new, settings.cap), arms)
        if isinstance(bias_bound, Mapping) and old:  # it may name arms of the log that are out of play
            bias_bound = {arm: bound for arm, bound in bias_bound.items() if arm in arms or arm not in old.arms}
        bound = checks.resolve_bound(math.inf if bias_bound is None else bias_bound, arms, offline.means)
        doubts = [doubt for log in (old, new) if log for doubt in log.doubts]
        salt: list[object] | None = [settings.seed, settings.name] if settings.name else None
        state = cls(settings, arms, offline, online, bound, doubts, salt)
        if described := new if new and new.arms else old or new:
            state.metric = _metric_of(described)
            state.pulls_are = described.detail.pulls_are
        if new and new.detail.open_pulls is not None:
            if settings.window is not None:
                raise ValueError("the online log was read with a window, so give no second window")
            state.left_out = new.detail.open_pulls
        lacks_sds = np.isnan([offline.squares, online.squares]).any()
        if lacks_sds and np.isnan(noise_variances([offline, online], settings.sigma)).any():
            raise ValueError(UNKNOWN_NOISE)
        return state

    @property
    def arms_in_play(self) -> list[str]:
        return [arm for arm in self.arms if arm not in self.removed]

    def known_arm(self, arm: object) -> str:
        if str(arm) not in self.arms:
            raise unknown_name("arm", arm, self.arms)
        return str(arm)

    def analysis_set(self) -> AnalysisSet:
        in_play = np.array([arm not in self.removed for arm in self.arms])
        offline = self.offline.of_arms(in_play)
        pulled = self.online.of_arms(in_play)
        for statistics in (offline, pulled):
            statistics.omitted_arms = statistics.omitted_arms + self.removed
        online = pulled
        if self.settings.window is not None:  # a day's last user has had all of it once the day after its end has begun
            days = np.array(_day_numbers(pulled.periods))
            online = pulled.of_periods(days.max(initial=0) - days > self.settings.window)
        return AnalysisSet(
            settings=self.settings,
            arms=self.arms_in_play,
            bound=self.bias_bound[in_play],
            offline=offline.oriented(self.settings.goal),
            online=online.oriented(self.settings.goal),
            raw_online=online,
            pulled=pulled,
            assumes_successes=self.assumes_successes and self.online.binary,
        )

    def record(self, arm: str, period: Hashable, total: float, count: int, sd: float | None, is_binary: bool) -> None:
        """Add `count` rewards that sum to `total`. `is_binary` says that they are known to be 0 and 1."""
        arm = self.known_arm(arm)
        if count > 1 and sd is None and not (is_binary or self.online.binary):
            sd = self.settings.sigma if total else 0.0
            if sd is None:
                raise ValueError(f"this experiment's rewards are not all 0 or 1, so give sd beside the total {total:g}")
        are_successes = is_binary or count == 0 or (count > 1 and sd is None)
        if are_successes:
            whole_number(f"the successes in {count:,} pulls", total, 0, count)
        cap = self.settings.cap or math.inf
        if count == 1:
            total = min(total, cap)
        elif (total or sd) and cap < (1 if are_successes else math.inf):
            raise ValueError("a batch cannot be capped. Record single rewards, or cap them yourself and give no cap")
        day = "" if period is None else day_of(period)
        if self.settings.window is not None:
            self._begin_day(day)
        elif count:
            day = self._period_for(day, arm, count)
        if are_successes and total and not is_binary:
            known = max(log.binary * log.totals.sum() for log in (self.offline, self.online))
            self.assumes_successes |= bool(known < TELLING_SUCCESSES)
        if count:
            self.online.add(day, self.arms.index(arm), total, count, sd)

    def add_arm(self, arm: str) -> None:
        (name,) = distinct_names([arm])
        if name in self.arms_in_play:
            raise ValueError(f"there is already an arm {arm!r}")
        self.settings.check_room_for(len(self.arms_in_play) + 1)
        self.open_period = OpenPeriod()  # the arm had no part in it
        if name in self.removed:
            self.removed.remove(name)
        else:
            self.arms.append(name)
            self.bias_bound = np.append(self.bias_bound, math.inf)
            self.offline.add_arm()
            self.online.add_arm()

    def _begin_day(self, day: str) -> None:
        """A day stays whole, as a late conversion must find its pull. Even with no pulls, it closes a window."""
        if day not in self.online.periods:
            *earlier, today = _day_numbers([*self.online.periods, day])
            if today > max(earlier, default=today) + LONGEST_PAUSE:
                raise ValueError(f"the period {day} lies over a year after all others, and would close every window")
            self.online.add_row(day)

    def _period_for(self, name: str, arm: str, count: int) -> str:
        """The name of the row that takes this record. It begins a new row if the open period has ended."""
        periods = self.online.periods
        is_open = name == self.open_period.name
        if name and not is_open and name in periods:
            return name
        if not is_open or self.open_period.ends_before(arm, count, self.shares, self.online):
            self.open_period = OpenPeriod(name, self.shares)
            self.online.add_row(name or f"batch {len(periods) + 1}")
        self.open_period.arms = [other for other in self.open_period.arms if other != arm] + [arm]
        self.open_period.pulls += count
        return periods[-1]

    def dumps(self, shares: Mapping[str, float]) -> str:
        """As JSON. The shares go with it, so that a worker can assign users without working them out."""
        document = {"format": EXPERIMENT_FORMAT, "version": EXPERIMENT_VERSION} | vars(self)
        document.update(settings=self.settings._asdict(), offline=vars(self.offline), online=vars(self.online))
        return to_json(document | {"open_period": vars(self.open_period), "shares": list(shares.values())})


def load_state(text: str | bytes) -> ExperimentState:
    try:
        document = json.loads(text)
        check_format(document, EXPERIMENT_FORMAT, EXPERIMENT_VERSION)
        document = upgrade(document)
        state = _state_of(document)
        shares = checks.per_arm("shares", document["shares"], len(state.arms_in_play), 0, 1)
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"cannot read the experiment: {error}") from error
    state.shares = dict(zip(state.arms_in_play, shares.tolist(), strict=True))
    return state


def upgrade(document: dict[str, Any]) -> dict[str, Any]:
    version = document["version"]
    if version == EXPERIMENT_VERSION:
        return document
    settings = {"aim": "reward", "guard": False} | document["settings"]
    if settings["aim"] == "winner" and not settings["agent"].startswith(VERDICT_AGENT):
        settings["agent"] = VERDICT_AGENT
    settings["agent"] = upgraded_spec(settings["agent"], version)
    upgraded = {"doubts": [], "removed": [], "left_out": 0, "metric": UNNAMED_METRIC} | document
    upgraded.update(settings=settings, pulls_are=UNNAMED_PULLS, assumes_successes=False, open_period={})
    upgraded["salt"] = [settings[key] for key in ("seed", "name") if settings.get(key) is not None]
    for log in ("offline", "online"):
        unknown = {"largest": [None] * len(document["arms"]), "omitted_arms": []}
        upgraded[log] = unknown | document[log] | {"may_be_negative": not document[log]["binary"]}
    if version == 1:  # it stored no shares, and knew no limit for arms with no data
        upgraded["shares"] = with_floor(agent_shares(_state_of(upgraded).analysis_set()), settings["min_share"])
    return upgraded


def _state_of(document: Mapping[str, Any]) -> ExperimentState:
    arms = distinct_names(document["arms"])
    settings = Settings(**document["settings"])
    return ExperimentState(
        settings=settings._replace(cap=settings.cap and float(settings.cap)).checked(),  # JSON holds infinity as text
        arms=arms,
        offline=_statistics(document["offline"], len(arms)),
        online=_statistics(document["online"], len(arms)),
        bias_bound=checks.per_arm("bias_bound", document["bias_bound"], len(arms), 0, math.inf),
        salt=document["salt"],
        removed=distinct_names(document["removed"]),
        open_period=OpenPeriod(**document["open_period"]),
        **{name: plain_type(document[name]) for name, plain_type in _PLAIN_FIELDS.items()},
    )


def _statistics(fields: Mapping[str, Any], n_arms: int) -> Statistics:
    table = len(fields["periods"]), n_arms
    shapes = {"counts": table, "totals": table, "squares": (n_arms,), "largest": (n_arms,)}
    arrays = {name: np.array(fields[name], dtype=float).reshape(shape) for name, shape in shapes.items()}
    found = Statistics(**{**fields, **arrays, "omitted_arms": list(fields["omitted_arms"])})
    if not np.isfinite(found.counts + found.totals).all() or (found.counts < 0).any() or (found.squares < 0).any():
        raise ValueError("counts and totals must be finite, and counts and sums of squares not negative")
    return found


def _metric_of(log: Log) -> str:
    if log.detail.open_pulls is not None:
        return "the conversion rate"
    if "reward" not in log.columns or log.columns["reward"].casefold() in ("reward", "mean"):
        return UNNAMED_METRIC
    return f"the {'rate' if log.binary else 'mean'} of {log.columns['reward']}"


def _day_numbers(periods: list[str]) -> list[int]:
    """Each period as a number of days, so that their differences can be compared with a window."""
    if all(period.isdecimal() for period in periods):
        return [int(period) for period in periods]
    if days := dates_of(periods):
        return [day.toordinal() for day in days]
    raise ValueError(f"with a window, every period must be a date, or every one a day's number; got {periods[-3:]!r}")
