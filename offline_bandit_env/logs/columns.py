"""Which column is the arm, the reward and the count. Where two readings are plausible, it asks."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import polars as pl

from offline_bandit_env.logs.numbers import is_missing
from offline_bandit_env.logs.options import MAX_SEGMENTS, NONE, MisfitError, ReadingOptions, flag_of
from offline_bandit_env.logs.sample import Sample
from offline_bandit_env.logs.sources import Table
from offline_bandit_env.logs.times import as_day
from offline_bandit_env.logs.vocabulary import (
    ARM_NOUNS,
    COVARIATE_WORDS,
    CUMULATIVE_WORDS,
    PERCENT_WORDS,
    PERIOD_WORDS,
    REWARD_KINDS,
    Kind,
    is_loss,
    is_plain,
    kind_of,
    means_successes,
    names_exposure,
    words_of,
)

SAMPLE_ROWS = 2_000
MANY_IDS = 25
LARGE_COUNT = 30  # a number that describes one user, such as a household's size, is seldom this large
MAX_SPLITS = 12  # columns of times, and of labels, that are looked into
SUCCESS_HINT = "To count one value as 1 and all others as 0, give --success VALUE, or --success any for all but blanks"
# Days from 2000 to 2100 as Excel counts them, and as digits such as 20260301.
_DAYS_AS_NUMBERS = (36_526, 73_050), (20_000_101, 21_000_101)


@dataclass(frozen=True)
class Roles:
    """Keys of the table's columns."""

    arm: str
    reward: str
    count: str | None
    period: str | None
    unit: str | None
    by: str | None
    sd: str | None = None
    variance: str | None = None
    reward_is: str = "event"  # or "total", "mean" or "percent"
    times: tuple[str, ...] = ()  # every column that tells when, the most telling first
    labels: tuple[str, ...] = ()  # the other columns that split an arm's rows, such as a device

    @property
    def clock(self) -> str | None:
        """The main column of times."""
        return self.period or next(iter(self.times), None)


class Columns:
    """A table's headings, and a look at its first rows."""

    def __init__(self, table: Table, fixed: Collection[str] = ()) -> None:
        """The rows were filtered to one value of each column in `fixed`."""
        self._table = table
        self._fixed = fixed
        self._kinds = {key: kind_of(heading) for key, heading in table.columns.items()}
        schema = table.rows.collect_schema()
        keys = [
            key for key in table.columns if not schema[key].is_nested() and schema[key] not in (pl.Duration, pl.Binary)
        ]
        self.sample = table.rows.head(SAMPLE_ROWS).select(pl.col(keys).cast(pl.String, strict=False)).collect()
        self._cells = Sample(self.sample)
        for key in self._of_kind(keys, Kind.OTHER):
            if self._cells.holds_dates(key):
                self._kinds[key] = Kind.TIME

    def roles(self, options: ReadingOptions) -> Roles:
        """Give each role its column: the one that an option names, or else the only plausible one."""
        found = self._named_columns(options)
        free = [key for key in self.sample.columns if key not in found.values()]
        arm = found.get("arm") or self._arm(free, found.get("reward"))
        free = [key for key in free if key != arm]
        count_is_open = options.count is None and "unit" not in found
        has_count = "count" in found or (count_is_open and bool(self._of_kind(free, Kind.COUNT)))
        reward = found.get("reward") or self._only("reward", self._reward_candidates(free, has_count))
        if not found.keys() & {"arm", "reward"}:
            self._doubt_the_arm(arm, reward)
        free = [key for key in self.sample.columns if key not in (arm, reward, found.get("count"), found.get("unit"))]
        if not has_count:
            self._refuse_times(reward, guessed="reward" not in found)
        count = self._count(free, arm, reward) if count_is_open else found.get("count")
        by = None if options.by is None else self._table.key_of(options.by, "by")
        times = self._times([key for key in free if key != count])
        period = found.get("period")
        if options.period is None:
            period = self._default_period([key for key in times if key != by], arm, count is not None)
        if period is None and options.needing_periods:
            name = options.needing_periods[0]
            raise MisfitError(name, f"{self._table.name}: {flag_of(name)} needs --period, the column of days or times")
        roles = Roles(
            arm=arm,
            reward=reward,
            count=count,
            period=period,
            unit=found.get("unit"),
            by=None if by in (arm, period) else by,
            times=times,
        )
        others = [key for key in free if key not in (count, roles.period, *roles.times) and self._words(key)]
        if count is None:
            return replace(roles, labels=self._labels_of_events(others))
        return self._beside_a_count(roles, others, "mean" if options.success is not None else options.reward_is)

    def _named_columns(self, options: ReadingOptions) -> dict[str, str]:
        """The key of each role that the user gave a column."""
        found = {}
        for role in ("arm", "reward", "count", "period", "unit"):
            name = getattr(options, role)
            if name is not None and not (name == NONE and role in ("count", "unit", "period")):
                found[role] = self._table.key_of(name, role)
        if len(set(found.values())) < len(found):
            raise ValueError(f"{self._table.name}: one column cannot have two roles")
        if "period" in found:
            self._kinds[found["period"]] = Kind.TIME
        return found

    def _labels_of_events(self, others: Sequence[str]) -> tuple[str, ...]:
        texts = [key for key in others if self._cells.values(key) is None and self._kinds[key] != Kind.TIME]
        most = min(MAX_SEGMENTS, len(self.sample) / 2)
        few = [key for key in (*texts, *self._codes(others)) if self.sample[key].n_unique() <= most]
        return tuple(few[:MAX_SPLITS])

    def _codes(self, keys: Sequence[str]) -> list[str]:
        """The columns of numbers that may stand for labels, as their headings name no outcome."""
        keys = [key for key in keys if self._kinds[key] not in (Kind.SD, Kind.COUNT, *REWARD_KINDS)]
        return self._cells.numeric([key for key in keys if not is_loss(self._table.columns[key])])

    def _labels_of_totals(self, roles: Roles, others: Sequence[str]) -> list[str]:
        """A column of numbers is a label if it is needed to tell the rows apart. Others are further metrics."""
        gappy_times = self._plain(self._of_kind(others, Kind.TIME), Kind.TIME)
        labels = [key for key in others if self._cells.values(key) is None or key in gappy_times]
        known = list(dict.fromkeys(filter(None, [roles.arm, roles.period, *roles.times])))
        for key in self._codes([key for key in others if key not in labels]):
            is_few = self.sample[key].n_unique() <= len(self.sample) / 2 + 1
            if is_few and self.sample.n_unique([*known, *labels, key]) > self.sample.n_unique([*known, *labels]):
                labels.append(key)
        return labels

    def _beside_a_count(self, roles: Roles, others: Sequence[str], reward_is: str | None) -> Roles:
        sds = self._of_kind(others, Kind.SD)
        meaning = reward_is or self._meaning(roles.arm, roles.reward, str(roles.count), bool(sds))
        meaning = {"successes": "total", "rate": "mean"}.get(meaning, meaning)
        variances = [key for key in others if self._words(key) == ["variance"] and meaning == "mean" and not sds]
        labels = self._labels_of_totals(roles, [key for key in others if key not in variances])
        return replace(
            roles,
            sd=sds[0] if len(sds) == 1 else None,
            variance=variances[0] if variances and self._kinds[roles.reward] != Kind.RATE else None,
            reward_is=meaning,
            labels=tuple(labels[:MAX_SPLITS]),
        )

    def are_named_running(self, roles: Roles) -> bool:
        """Whether the heading of the reward or the count has a word such as "cumulative"."""
        words = {word for key in (roles.reward, roles.count) if key for word in self._words(key)}
        return bool(roles.count and CUMULATIVE_WORDS & words) and self._cells.repeats(roles.arm)

    def id_candidates(self, roles: Roles) -> tuple[list[str], list[str]]:
        """The unused columns that are named as ids, and the others that have many names or whole numbers."""
        free = [key for key in self.sample.columns if key not in (roles.arm, roles.reward, *roles.times)]
        free = [key for key in free if self._words(key) and not {"index", "unnamed"} & set(self._words(key))]
        named = [key for key in self._of_kind(free, Kind.ID) if kind_of(self._words(key)[-1]) == Kind.ID]
        others = [
            key for key in free if key not in named and (self._cells.values(key) is None or self._cells.is_whole(key))
        ]
        # A panel that is sorted by person shows few ids at first, in long runs.
        runs = self.sample.select(pl.col(others).rle_id().max())
        distinct = {key: self.sample[key].n_unique() for key in others}
        return named, [
            key for key in others if distinct[key] >= MANY_IDS or (distinct[key] > 2 and distinct[key] > runs[key][0])
        ]

    def _times(self, free: Sequence[str]) -> tuple[str, ...]:
        """A time with blanks, such as that of a conversion, follows the reward and is no period."""
        rows = int(self.sample.select(pl.any_horizontal(~is_missing(pl.all())).sum()).item())
        free = [key for key in free if len(self._cells.filled(key)) >= max(0.9 * rows - 2, 1)]
        dates = [key for key in free if self._cells.holds_dates(key)]
        named = [key for key in self._of_kind(free, Kind.TIME) if key not in dates]
        named = [key for key in named if self._plain([key], Kind.TIME) or not self._is_measured(key)]
        return (*dates, *named)[:MAX_SPLITS]

    def _default_period(self, times: Sequence[str], arm: str, has_count: bool) -> str | None:
        """The only column of dates or, failing that, the only one that numbers the days or weeks."""
        if len(self.sample) < SAMPLE_ROWS:  # a date that every row has, such as that of the export, is the last choice
            times = [key for key in times if self._cells.filled(key).n_unique() > 1] or times
        dates = [key for key in times if self._cells.holds_dates(key) or self._cells.holds_unix_times(key)]
        plain = self._plain(times, Kind.TIME)
        dates += [key for key in plain if self._cells.holds_excel_days(key)]
        candidates = dates or [key for key in plain if PERIOD_WORDS & set(self._words(key))]
        if len(candidates) > 1:  # such as date, beside signup_date
            candidates = [key for key in candidates if key in plain]
        if len(candidates) != 1:
            return None
        (key,) = candidates
        n_days = self.sample.select(as_day(pl.col(key)).drop_nulls().n_unique()).item()
        if has_count:  # with one row for each arm, a date may only say when that arm was made
            return key if n_days == 1 or self._cells.repeats(arm) else None
        # Any other date of single events is only checked, as it may follow the outcome, or be too rare to compare in.
        return key if names_exposure(self._table.columns[key]) and 2 * n_days <= len(self.sample) else None

    def _is_measured(self, key: str) -> bool:
        """Whether a column with a time in its name holds numbers such as time_on_page."""
        return self._cells.values(key) is not None and not self._cells.holds_unix_times(key)

    def _refuse_times(self, reward: str, guessed: bool) -> None:
        kind = self._kinds[reward]
        values = self._cells.values(reward)
        unix = (guessed or kind == Kind.TIME) and kind != Kind.AMOUNT and self._cells.holds_unix_times(reward)
        days = (
            values is not None
            and values.count()
            and any(values.is_between(low, high).all() for low, high in _DAYS_AS_NUMBERS)
        )
        if unix or (days and guessed and kind == Kind.TIME):
            raise ValueError(
                f"{self._table.name}: {self._table.columns[reward]!r} holds times, and a time is no reward. "
                "Name a column of rewards with --reward. For times of conversion, give --exposed, --converted "
                f"and --window. {SUCCESS_HINT}"
            )

    def _arm(self, free: Sequence[str], reward: str | None) -> str:
        candidates = self._arm_candidates([key for key in free if key not in self._fixed], reward)
        if not candidates:
            candidates = self._arm_candidates(free, reward)
        values = [key for key in free if self._kinds[key] not in (Kind.TIME, Kind.ID)]
        alike = max(Counter(self._kinds[key] for key in values).values(), default=0) > 1
        if (
            reward is None
            and len(self.sample)
            and len(candidates) != 1
            and alike
            and self._cells.numeric(values) == values
        ):
            raise ValueError(f"{self._table.name}: {self._as_arms(values)}. If a column names the arms, give --arm")
        return self._only("arm", candidates)

    def _doubt_the_arm(self, arm: str, reward: str) -> None:
        """Under control,treatment both columns hold rewards, though one has an arm's name."""
        names = self._cells.values(arm)
        if names is None or not names.count() or self._kinds[reward] != Kind.OTHER or self._words(arm) == ["arm"]:
            return
        # Arms are numbered from the start, or are a few amounts such as prices.
        few = (
            self._cells.is_whole(arm)
            and 2 * names.n_unique() <= len(names)
            and ((names <= 1).any() or names.n_unique() <= 5)
        )
        if not few or (self._cells.zero_or_one(arm) and self._cells.zero_or_one(reward)):
            heading = self._table.columns[arm]
            self._table.doubt(f"{self._as_arms([arm, reward])}. If {heading!r} does name the arms, give --arm")

    def _as_arms(self, keys: Sequence[str]) -> str:
        return (
            f"each column looks like an arm: {self._listed(keys)}. A log needs a row for each reward, with its arm "
            f"beside it, as in 'arm,reward' above '{self._table.columns[keys[0]]},1'"
        )

    def _only(self, role: str, candidates: Sequence[str]) -> str:
        exact = [key for key in candidates if self._words(key) == [role]]
        best = exact if exact else candidates
        if len(best) == 1:
            return best[0]
        cause = f"the {role} could be" if candidates else f"no column looks like the {role}; the columns are"
        listed = self._listed(candidates or list(self._table.columns))
        raise ValueError(f"{self._table.name}: {cause} {listed}. Pick one with --{role} ({role}= in Python)")

    def _listed(self, keys: Sequence[str]) -> str:
        return ", ".join(repr(self._table.columns[key]) for key in keys[:30])

    def _of_kind(self, keys: Sequence[str], *kinds: Kind) -> list[str]:
        return [key for key in keys if self._kinds[key] in kinds]

    def _words(self, key: str) -> list[str]:
        return words_of(self._table.columns[key])

    def _plain(self, keys: Sequence[str], *kinds: Kind) -> list[str]:
        return [key for key in keys if is_plain(self._table.columns[key], *kinds)]

    def _arm_candidates(self, free: Sequence[str], reward: str | None) -> list[str]:
        named = self._of_kind(free, Kind.ARM)
        plain = self._plain(named, Kind.ARM)
        if plain:  # age_group is no rival to variant, but trial_action is
            rivals = [key for key in named if self._words(key)[-1] in ARM_NOUNS]
            return list(dict.fromkeys([*plain, *(key for key in rivals if self._words(key)[0] not in COVARIATE_WORDS)]))
        named += self._of_kind(free, Kind.MAYBE_ARM)
        unnamed = self._of_kind(free, Kind.OTHER)
        if self.sample.is_empty():  # an export that has no rows yet cannot be misread
            return [*named, *unnamed][:1]
        texts = [key for key in unnamed if self._cells.values(key) is None]
        if named or not texts:
            return [*named, *texts]
        if 1 < len(self.sample) < SAMPLE_ROWS and all(self._cells.filled(key).n_unique() == 1 for key in texts):
            return []
        if reward is None and not self._of_kind(free, *REWARD_KINDS):
            return texts
        codes = [key for key in self._codes(unnamed) if self._cells.is_whole(key)]
        few = [key for key in codes if 1 < self._cells.filled(key).n_unique() <= len(self.sample) / 2]
        return [*texts, *few]

    def _reward_candidates(self, free: Sequence[str], has_count: bool) -> list[str]:
        named = self._of_kind(free, *REWARD_KINDS)
        sums = self._of_kind(named, Kind.SUCCESS, Kind.AMOUNT)
        if has_count and len(sums) == 1 and not self._of_kind(named, Kind.REWARD, Kind.MEAN):
            return sums  # a rate beside it is only its rounded copy
        if sums or self._plain(named, *REWARD_KINDS, Kind.COUNT):
            numeric = self._cells.numeric(named)
        else:  # no name settles it, so every number is a candidate, down to time_on_page
            times = self._of_kind(free, Kind.TIME)
            durations = [key for key in times if key not in self._plain(times, Kind.TIME)]
            numeric = self._cells.numeric([*named, *self._of_kind(free, Kind.OTHER), *durations])
        return numeric if numeric else named

    def _count(self, free: Sequence[str], arm: str, reward: str) -> str | None:
        """Taking totals for events, or events for totals, would give wrong means with no sign of it."""
        named = self._of_kind(free, Kind.COUNT)
        is_mean = self._kinds[reward] in (Kind.RATE, Kind.MEAN)
        if self._plain(named, Kind.COUNT):
            is_sure = is_mean or not self._looks_like_events(free, arm, reward)
        else:  # emails_sent counts a row's events, and household_size does not
            is_sure = bool(named) and self._is_table_of_successes(free, arm, reward)
        if is_sure:
            return self._only("count", named)
        wholes = [key for key in self._of_kind(free, Kind.OTHER, Kind.SUCCESS) if self._cells.is_whole(key)]
        if not (named or is_mean):
            times = self._of_kind(free, Kind.TIME)
            one_row_each = not self._cells.repeats(arm) or any(
                self._cells.repeats(key) and not self._cells.repeats(arm, key) for key in times
            )
            wholes = [
                key
                for key in wholes
                if one_row_each or (self._cells.is_whole(reward) and self._cells.covers(key, reward))
            ]
            if self._cells.zero_or_one(reward) or not wholes:
                return None
        doubts = named
        if not named:
            doubts = [key for key in wholes if self._cells.covers(key, reward) or not self._cells.is_whole(reward)]
        listed = f" ({self._listed(doubts)})" if doubts else ""
        raise ValueError(
            f"{self._table.name}: is a row one event, or many? If many, name the column that counts them with "
            f"--count{listed}; if one, give --count {NONE} (count= in Python)"
        )

    def _is_table_of_successes(self, free: Sequence[str], arm: str, reward: str) -> bool:
        """Successes or their rate, beside large counts or in one row for each arm, time and label."""
        if self._kinds[reward] not in (Kind.SUCCESS, Kind.RATE) or self._looks_like_events(free, arm, reward):
            return False
        counts = self._cells.values(self._of_kind(free, Kind.COUNT)[0])
        return not self._cells.repeats(arm, *self._times_and_texts(free)) or (
            counts is not None and bool((counts >= LARGE_COUNT).all())
        )

    def _looks_like_events(self, free: Sequence[str], arm: str, reward: str) -> bool:
        """Whether a column such as `sessions` may describe a user, and not count the row's events."""
        if not self._cells.repeats(arm) or self._is_frequency_table(arm, reward):
            return False
        has_ids = any(self._words(key) and "unnamed" not in self._words(key) for key in self._of_kind(free, Kind.ID))
        return self._cells.zero_or_one(reward) or has_ids or not self._times_and_texts(free)

    def _times_and_texts(self, free: Sequence[str]) -> list[str]:
        return [key for key in free if self._kinds[key] == Kind.TIME or self._cells.values(key) is None]

    def _is_frequency_table(self, arm: str, reward: str) -> bool:
        """One row per arm and outcome, as GROUP BY makes."""
        named = [key for key in self.sample.columns if self._kinds[key] != Kind.ID]
        counted = any(
            words in (["n"], ["len"], ["size"], ["users"]) or words[-1] == "count" for words in map(self._words, named)
        )
        return len(named) == 3 and counted and self._cells.zero_or_one(reward) and not self._cells.repeats(arm, reward)

    def _meaning(self, arm: str, reward: str, count: str, has_sd: bool) -> str:
        """What the reward is beside a count: a total, a mean, or a mean in percent."""
        heading = self._table.columns[reward]
        kind = self._kinds[reward]
        values = self._cells.values(reward)
        if values is None or not values.count():
            return "total"  # nothing to misread, and a bad cell gets its own error
        shares = bool(values.is_between(0, 1).all())
        choices = "total", "mean"
        if PERCENT_WORDS & set(self._words(reward)) and not self.sample[reward].str.contains("%").any():
            if not shares:
                return "percent"
            choices = "percent", "mean"
        elif kind in (Kind.RATE, Kind.MEAN):
            return "mean"
        elif self._cells.zero_or_one(reward) and self._cells.repeats(arm):
            if self._is_frequency_table(arm, reward):
                return "mean"
        elif {"total", "sum"} & set(self._words(reward)) or (means_successes(heading) and self._cells.is_whole(reward)):
            return "total"
        elif shares and not self._cells.is_whole(reward):
            return self._assume(heading, "mean")
        elif not has_sd and (
            kind in (Kind.SUCCESS, Kind.AMOUNT) or (self._cells.is_whole(reward) and self._cells.covers(count, reward))
        ):
            return self._assume(heading, "total")
        raise ValueError(
            f"{self._table.name}: {heading!r} could be read two ways. "
            f"Give --reward-is {choices[0]} or --reward-is {choices[1]} (reward_is= in Python)"
        )

    def _assume(self, heading: str, meaning: str) -> str:
        other = "mean" if meaning == "total" else "total"
        if_binary = f", or {'successes' if meaning == 'total' else 'rate'} if each reward is 0 or 1"
        self._table.doubt(
            f"{heading!r} is read as each row's {meaning}. Give --reward-is {meaning} or {other}{if_binary}"
        )
        return meaning
