"""Which column has which role. The headings choose, and the cells may only object, which ends in a question."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from offline_bandit_env.logs.options import (
    MAX_SEGMENTS,
    NONE,
    PERIOD_OPTIONS,
    MisfitError,
    ReadingOptions,
    conditions,
    flag,
    window_flags,
)
from offline_bandit_env.logs.periods import DATE, DIGITS_DATE, UNIX_SECONDS, WRITTEN_DATE, as_day
from offline_bandit_env.logs.tables import Table, are_digits, is_missing, to_number
from offline_bandit_env.logs.vocabulary import (
    PERCENT_WORDS,
    PERIOD_WORDS,
    REWARD_KINDS,
    Kind,
    is_loss,
    is_plain,
    kind_of,
    means_successes,
    names_arm,
    names_exposure,
    names_outcome,
    words_of,
)

SAMPLE_ROWS = 2_000
LARGE_COUNT = 30  # a number that describes one user, such as a household's size, is seldom this large
MAX_SPLITS = 12  # columns of times, and of labels, that are looked into
SUCCESS_HINT = (
    f"To count one value as 1 and all others as 0, give {flag('success', 'VALUE')}, or {flag('success', 'any')} for "
    "all but blanks"
)


class Column:
    """A column's heading, and its first cells as text."""

    def __init__(self, heading: str, cells: pl.Series) -> None:
        self.key = cells.name
        self.heading = heading
        self.words = words_of(heading)
        self.cells = cells
        self.filled = cells.to_frame().filter(~is_missing(pl.first())).to_series()
        n_dates = self.filled.str.contains(f"{DATE}|{DIGITS_DATE}|{WRITTEN_DATE}").sum()
        self.holds_dates = 2 * n_dates > len(self.filled)
        self.kind = Kind.TIME if self.holds_dates and kind_of(heading) == Kind.OTHER else kind_of(heading)

    @cached_property
    def numbers(self) -> pl.Series:
        """The cells as numbers, with either decimal mark, and null where they are none."""
        if are_digits(self.cells):
            return self.cells.cast(pl.Float64)
        return self.cells.to_frame().select(pl.coalesce(to_number(pl.first(), mark) for mark in ".,")).to_series()

    @cached_property
    def days(self) -> pl.Series:
        """The cells, with timestamps cut to their date."""
        return self.cells.to_frame().select(as_day(pl.first())).to_series()

    @property
    def is_index(self) -> bool:
        """Whether it only numbers the rows, as the first column that pandas saves does."""
        return not self.words or bool({"index", "unnamed"}.intersection(self.words))

    @property
    def is_named_id(self) -> bool:
        """True under user_id, and not under user_type."""
        return self.kind == Kind.ID and not self.is_index and kind_of(self.words[-1]) == Kind.ID

    @property
    def is_text(self) -> bool:
        """Whether most cells are neither blank nor numbers."""
        return 2 * self.numbers.count() < len(self.filled)

    @property
    def may_name_arms(self) -> bool:
        """Not so if it holds numbers, or one name in all rows."""
        is_constant = 1 < len(self.cells) < SAMPLE_ROWS and self.filled.n_unique() == 1
        return self.cells.is_empty() or (self.is_text and not is_constant)

    @property
    def is_whole(self) -> bool:
        """Whether there are numbers, and all are whole and not negative."""
        return self.numbers.count() > 0 and self._all((self.numbers >= 0) & (self.numbers % 1 == 0))

    @property
    def is_zero_or_one(self) -> bool:
        """Whether every number is 0 or 1."""
        return self._all(self.numbers.is_in([0.0, 1.0]))

    @property
    def holds_unix_times(self) -> bool:
        """Whether all numbers but 0 are times since 1970."""
        digits = self.numbers.filter(self.numbers != 0).cast(pl.Int64, strict=False).cast(pl.String)
        return len(digits) > 0 and self._all(digits.str.contains(UNIX_SECONDS).fill_null(False))

    @property
    def holds_excel_days(self) -> bool:
        """Whether all numbers are days since 1900, as a spreadsheet saves a date that has lost its format."""
        return self.numbers.count() > 0 and self._all(self.numbers.is_between(36_526, 73_050))

    def covers(self, reward: "Column") -> bool:
        """Whether no reward exceeds the number beside it."""
        return self._all(self.numbers >= reward.numbers)

    def _all(self, condition: pl.Series) -> bool:
        return not self.is_text and bool(condition.all())


@dataclass(frozen=True)
class Roles:
    """The columns of a log."""

    arm: Column
    reward: Column
    count: Column | None
    period: Column | None
    unit: Column | None
    by: Column | None
    times: list[Column]  # every column that tells when, the most telling first
    others: list[Column]  # all but the arm, the reward and the times
    labels: Sequence[Column] = ()  # those that split an arm's rows, such as a device
    sd: Column | None = None
    variance: Column | None = None
    reward_is: str = "event"  # or "total", "mean" or "percent"

    @property
    def clock(self) -> Column | None:
        """The main column of times."""
        return self.period or next(iter(self.times), None)


def find_roles(table: Table, options: ReadingOptions) -> Roles:
    """Give each role the column that an option names, or else the only one whose heading fits."""
    columns, named = _sample(table, options)
    by = named.pop("by", None)
    free = _without(columns, *named.values())
    fixed = [table.key_of(name, "where") for name, kept in conditions(options.get("where")).items() if len(kept) == 1]
    arm = named.get("arm") or _arm(table, free, fixed, "reward" in named)
    free = _without(free, arm)
    count_is_open = options.get("count") is None and "unit" not in named
    has_count = "count" in named or (count_is_open and bool(_of_kind(free, Kind.COUNT)))
    reward = named.get("reward") or _only(table, "reward", _closest(_reward_candidates(free, has_count), "reward"))
    if not named.keys() & {"arm", "reward"}:
        _doubt_the_arm(table, arm, reward)
    if not has_count:
        _refuse_times(table, reward, "reward" in named)
    free = _without(columns, arm, reward, named.get("count"), named.get("unit"))
    count = _count(table, free, arm, reward) if count_is_open else named.get("count")
    times = _times(_without(free, count), columns)
    period = named.get("period")
    if options.get("period") is None:
        period = _default_period(_without(times, by), arm, count is not None)
    for name in PERIOD_OPTIONS:
        if period is None and options.get(name) is not None:
            raise MisfitError(name, f"{table.name}: {flag(name)} needs {flag('period')}, the column of days or times")
    others = _without(columns, arm, reward, *times)
    roles = Roles(arm, reward, count, period, named.get("unit"), None if by in (arm, period) else by, times, others)
    unused = [column for column in _without(free, count, period, *times) if column.words]
    if count is None:
        return replace(roles, labels=_labels_of_events(unused))
    sds = _of_kind(unused, Kind.SD)
    given = "mean" if options.get("success") is not None else options.get("reward_is")
    meaning = given or _meaning(table, columns, arm, reward, bool(sds))
    meaning = {"successes": "total", "rate": "mean"}.get(meaning, meaning)
    variances = [column for column in unused if column.words == ["variance"] and meaning == "mean" and not sds]
    return replace(
        roles,
        labels=_labels_of_totals(_without(unused, *variances), [arm, *filter(None, [period]), *times]),
        sd=sds[0] if len(sds) == 1 else None,
        variance=variances[0] if variances and reward.kind != Kind.RATE else None,
        reward_is=meaning,
    )


def _sample(table: Table, options: Mapping[str, object]) -> tuple[list[Column], dict[str, Column]]:
    """The columns whose cells can be text, and by role those that an option names."""
    keys = {}
    for role in ("arm", "reward", "count", "period", "unit", "by"):
        name = options.get(role)
        if name is not None and not (name == NONE and role in ("count", "unit", "period")):
            keys[role] = table.key_of(str(name), role)
    exclusive = [key for role, key in keys.items() if role != "by"]
    if len(set(exclusive)) < len(exclusive):
        raise ValueError(f"{table.name}: one column cannot have two roles")
    schema = table.rows.collect_schema()
    unfit = {key for key, kind in schema.items() if kind.is_nested() or kind in (pl.Duration, pl.Binary)}
    usable = [key for key in table.columns if key not in unfit or key in keys.values()]
    sample = table.rows.head(SAMPLE_ROWS).select(pl.col(usable).cast(pl.String, strict=False)).collect()
    columns = {key: Column(table.columns[key], sample[key]) for key in usable}
    if "period" in keys:
        columns[keys["period"]].kind = Kind.TIME
    return list(columns.values()), {role: columns[key] for role, key in keys.items()}


def _without(columns: Iterable[Column], *taken: Column | None) -> list[Column]:
    return [column for column in columns if column not in taken]


def _of_kind(columns: Iterable[Column], *kinds: Kind) -> list[Column]:
    return [column for column in columns if column.kind in kinds]


def _plain(columns: Iterable[Column], *kinds: Kind) -> list[Column]:
    return [column for column in columns if is_plain(column.heading, *kinds)]


def _repeats(*columns: Column) -> bool:
    """Whether two rows agree in all these columns."""
    return bool(pl.DataFrame([column.cells for column in columns]).drop_nulls().is_duplicated().any())


def _listed(headings: Iterable[str]) -> str:
    return ", ".join(map(repr, list(headings)[:30]))


def _closest(candidates: list[Column], role: str) -> list[Column]:
    """A heading that is the role's own name has no rival."""
    return [column for column in candidates if column.words == [role]] or candidates


def _only(table: Table, role: str, candidates: Sequence[Column]) -> Column:
    if len(candidates) == 1:
        return candidates[0]
    cause = f"the {role} could be" if candidates else f"no column looks like the {role}; the columns are"
    listed = _listed([column.heading for column in candidates] or table.columns.values())
    raise ValueError(f"{table.name}: {cause} {listed}. Pick one with {flag(role)} ({role}= in Python)")


def _arm(table: Table, free: Sequence[Column], fixed: Sequence[str], has_reward: bool) -> Column:
    """`fixed` has the keys of the columns that were filtered to one value. Such a column is the last choice."""
    candidates = _arm_candidates(free)
    varied = [column for column in free if column.key not in fixed]
    if any(column in varied for column in candidates):
        candidates = _closest([column for column in candidates if column in varied], "arm")
    else:
        candidates += [column for column in _arm_candidates(varied) if column.is_text or column.kind != Kind.OTHER]
    if len(candidates) == 1 and candidates[0].kind == Kind.OTHER and not candidates[0].may_name_arms:
        candidates = []
    rest = _without(free, *_of_kind(free, Kind.TIME, Kind.ID))
    are_alike = max(Counter(column.kind for column in rest).values(), default=0) > 1
    are_numbers = all(column.numbers.count() and not column.is_text for column in rest)
    if len(candidates) != 1 and not has_reward and are_alike and are_numbers:
        raise ValueError(f"{table.name}: {_like_arms(rest)}. If a column names the arms, give {flag('arm')}")
    return _only(table, "arm", candidates)


def _arm_candidates(free: Sequence[Column]) -> list[Column]:
    named = _of_kind(free, Kind.ARM)
    if _plain(named, Kind.ARM):
        return [column for column in named if names_arm(column.heading)]
    named += _of_kind(free, Kind.MAYBE_ARM)
    unknown = _of_kind(free, Kind.OTHER)
    if free and free[0].cells.is_empty():  # an export that has no rows yet cannot be misread
        return [*named, *unknown][:1]
    if named:
        return [*named, *(column for column in unknown if column.is_text)]
    return [column for column in unknown if column.is_text or not names_outcome(column.heading)]


def _doubt_the_arm(table: Table, arm: Column, reward: Column) -> None:
    """Under control,treatment both columns hold rewards, though one has an arm's name."""
    if arm.is_text or not arm.numbers.count() or reward.kind != Kind.OTHER or arm.words == ["arm"]:
        return
    # Arms are numbered from the start, or are a few amounts such as prices.
    n_arms = arm.numbers.n_unique()
    are_few = arm.is_whole and 2 * n_arms <= len(arm.cells) and ((arm.numbers <= 1).any() or n_arms <= 5)
    if not are_few or (arm.is_zero_or_one and reward.is_zero_or_one):
        table.doubt(f"{_like_arms([arm, reward])}. If {arm.heading!r} does name the arms, give {flag('arm')}")


def _like_arms(columns: Sequence[Column]) -> str:
    return (
        f"each column looks like an arm: {_listed(column.heading for column in columns)}. A log needs a row for each "
        f"reward, with its arm beside it, as in 'arm,reward' above '{columns[0].heading},1'"
    )


def _reward_candidates(free: Sequence[Column], has_count: bool) -> list[Column]:
    named = _of_kind(free, *REWARD_KINDS)
    sums = _of_kind(named, Kind.SUCCESS, Kind.AMOUNT)
    if has_count and len(sums) == 1 and not _of_kind(named, Kind.REWARD, Kind.MEAN):
        return sums  # a rate beside it is only its rounded copy
    candidates = named
    if not (sums or _plain(named, *REWARD_KINDS, Kind.COUNT)):  # then any other is a rival, down to time_on_page
        durations = [time for time in _of_kind(free, Kind.TIME) if not (time.is_text or _plain([time], Kind.TIME))]
        candidates = [*named, *_of_kind(free, Kind.OTHER), *durations]
    numeric = [column for column in candidates if not column.is_text]
    return numeric if any(names_outcome(column.heading) for column in numeric) else candidates


def _refuse_times(table: Table, reward: Column, is_named: bool) -> None:
    is_time = reward.kind == Kind.TIME
    is_unix = (is_time or not is_named) and reward.kind != Kind.AMOUNT and reward.holds_unix_times
    if is_unix or (is_time and not is_named and (reward.holds_excel_days or reward.holds_dates)):
        raise ValueError(
            f"{table.name}: {reward.heading!r} holds times, and a time is no reward. Name a column of rewards with "
            f"{flag('reward')}. For times of conversion, give {window_flags('COLUMN', reward.heading)}. {SUCCESS_HINT}"
        )


def _count(table: Table, free: Sequence[Column], arm: Column, reward: Column) -> Column | None:
    """Taking totals for events, or events for totals, would give wrong means with no sign of it."""
    candidates = _of_kind(free, Kind.COUNT)
    if candidates and _counts_events(candidates, free, arm, reward):
        return _only(table, "count", _closest(candidates, "count"))
    if not candidates:
        wholes = [column for column in _of_kind(free, Kind.OTHER, Kind.SUCCESS) if column.is_whole]
        candidates = [column for column in wholes if column.covers(reward) or not reward.is_whole]
        times = _of_kind(free, Kind.TIME)
        one_row_each = not _repeats(arm) or any(_repeats(time) and not _repeats(arm, time) for time in times)
        may_be_totals = bool(wholes) if one_row_each else reward.is_whole and bool(candidates)
        if reward.kind not in (Kind.RATE, Kind.MEAN) and (reward.is_zero_or_one or not may_be_totals):
            return None
    listed = f" ({_listed(column.heading for column in candidates)})" if candidates else ""
    raise ValueError(
        f"{table.name}: is a row one event, or many? If many, name the column that counts them with "
        f"{flag('count')}{listed}; if one, give {flag('count', NONE)} (count= in Python)"
    )


def _counts_events(counts: Sequence[Column], free: Sequence[Column], arm: Column, reward: Column) -> bool:
    """Whether nothing suggests that a column such as `sessions` describes a user, and does not count a row's events."""
    splitting = [column for column in free if column.kind == Kind.TIME or column.is_text]
    has_ids = any(column.words and "unnamed" not in column.words for column in _of_kind(free, Kind.ID))
    may_be_events = _repeats(arm) and (reward.is_zero_or_one or has_ids or not splitting)
    may_be_events = may_be_events and not _is_frequency_table([arm, reward, *free], arm, reward)
    if _plain(counts, Kind.COUNT):
        return reward.kind in (Kind.RATE, Kind.MEAN) or not may_be_events
    # Such as emails_sent, or household_size.
    are_large = not counts[0].is_text and (counts[0].numbers >= LARGE_COUNT).all()
    return (
        reward.kind in (Kind.SUCCESS, Kind.RATE) and not may_be_events and (are_large or not _repeats(arm, *splitting))
    )


def _is_frequency_table(columns: Sequence[Column], arm: Column, reward: Column) -> bool:
    """One row per arm and outcome, as GROUP BY makes."""
    headings = [column.words for column in columns if column.kind != Kind.ID]
    is_counted = any(words in (["n"], ["len"], ["size"], ["users"]) or words[-1] == "count" for words in headings)
    return len(headings) == 3 and is_counted and reward.is_zero_or_one and not _repeats(arm, reward)


def _meaning(table: Table, columns: Sequence[Column], arm: Column, reward: Column, has_sd: bool) -> str:
    """What the reward is beside a count: a total, a mean, or a mean in percent."""
    if reward.is_text or not reward.numbers.count():
        return "total"  # nothing to misread, and a bad cell gets its own error
    are_shares = reward.numbers.is_between(0, 1).all()
    choices = "total", "mean"
    if PERCENT_WORDS.intersection(reward.words) and not reward.cells.str.contains("%").any():
        if not are_shares:
            return "percent"
        choices = "percent", "mean"
    elif reward.kind in (Kind.RATE, Kind.MEAN):
        return "mean"
    elif reward.is_zero_or_one and _repeats(arm):
        if _is_frequency_table(columns, arm, reward):
            return "mean"
    elif {"total", "sum"}.intersection(reward.words) or (means_successes(reward.heading) and reward.is_whole):
        return "total"
    elif reward.kind in (Kind.SUCCESS, Kind.AMOUNT) and not has_sd and (reward.is_whole or not are_shares):
        table.doubt(
            f"{reward.heading!r} is read as each row's total. Give {flag('reward_is', 'total')} or mean, or successes "
            "if each reward is 0 or 1"
        )
        return "total"
    raise ValueError(
        f"{table.name}: {reward.heading!r} could be read two ways. Give {flag('reward_is', *choices)} (reward_is= in "
        "Python), or successes or rate if each reward is 0 or 1"
    )


def _times(free: Sequence[Column], columns: Sequence[Column]) -> list[Column]:
    """A time with blanks, such as that of a conversion, follows the reward and is no period. Nor is time_on_page."""
    n_rows = max(len(column.filled) for column in columns)
    full = [column for column in free if len(column.filled) >= max(0.9 * n_rows - 2, 1)]
    dates = [column for column in full if column.holds_dates]
    named = _without(_of_kind(full, Kind.TIME), *dates)
    named = [time for time in named if _plain([time], Kind.TIME) or time.is_text or time.holds_unix_times]
    return [*dates, *named][:MAX_SPLITS]


def _default_period(times: Sequence[Column], arm: Column, has_count: bool) -> Column | None:
    """The only column of dates or, failing that, the only one that numbers the days or weeks."""
    if len(arm.cells) < SAMPLE_ROWS:  # a date that every row has, such as that of the export, is the last choice
        times = [time for time in times if time.filled.n_unique() > 1] or times
    plain = _plain(times, Kind.TIME)
    dates = [time for time in times if time.holds_dates or time.holds_unix_times]
    dates += [time for time in plain if time.holds_excel_days]
    candidates = dates or [time for time in plain if PERIOD_WORDS.intersection(time.words)]
    if len(candidates) > 1:  # such as date, beside signup_date
        candidates = _plain(candidates, Kind.TIME)
    if len(candidates) != 1:
        return None
    (time,) = candidates
    n_days = time.days.drop_nulls().n_unique()
    if has_count:  # with one row for each arm, a date may only say when that arm was made
        return time if n_days == 1 or _repeats(arm) else None
    # Any other date of single events is only checked, as it may follow the outcome, or be too rare to compare in.
    return time if names_exposure(time.heading) and 2 * n_days <= len(time.cells) else None


def _codes(columns: Sequence[Column]) -> list[Column]:
    """The columns of numbers that may stand for labels, as their headings name no outcome."""
    unnamed = _without(columns, *_of_kind(columns, Kind.SD, Kind.COUNT, *REWARD_KINDS))
    return [column for column in unnamed if not (is_loss(column.heading) or column.is_text)]


def _labels_of_events(unused: Sequence[Column]) -> list[Column]:
    texts = [column for column in unused if column.is_text and column.kind != Kind.TIME]
    labels = [*texts, *_codes(unused)]
    return [label for label in labels if label.cells.n_unique() <= min(MAX_SEGMENTS, len(label.cells) / 2)][:MAX_SPLITS]


def _labels_of_totals(unused: Sequence[Column], known: Sequence[Column]) -> list[Column]:
    """A column of numbers is a label if it is needed to tell the rows apart. Others are further metrics."""

    def n_groups(*columns: Column) -> int:
        return pl.DataFrame({column.key: column.cells for column in [*known, *columns]}).n_unique()

    gappy_times = _plain(_of_kind(unused, Kind.TIME), Kind.TIME)
    labels = [column for column in unused if column.is_text or column in gappy_times]
    for code in _codes(_without(unused, *labels)):
        if code.cells.n_unique() <= len(code.cells) / 2 + 1 and n_groups(*labels, code) > n_groups(*labels):
            labels.append(code)
    return labels[:MAX_SPLITS]
