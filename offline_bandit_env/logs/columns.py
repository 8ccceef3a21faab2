"""Which column has which role. Headings choose, and cells may only object, but dates tell when under any heading."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from offline_bandit_env.logs.options import MAX_SEGMENTS, NONE, ReadingOptions, conditions, flag, window_flags
from offline_bandit_env.logs.periods import DATE, DIGITS_DATE, UNIX_SECONDS, WRITTEN_DATE, as_day
from offline_bandit_env.logs.tables import SUCCESS_HINT, RawTable, is_missing, numbers_in
from offline_bandit_env.logs.vocabulary import MISSING, REWARD_KINDS, Heading, Kind

SAMPLE_ROWS = 2_000
LARGE_COUNT = 30  # a number that describes one user, such as a household's size, is seldom this large
EXCEL_DAYS = 36_526, 73_050  # a date from 2000 to 2099, as a spreadsheet saves one that has lost its format
MAX_SPLITS = 12  # columns of times, and of labels, that are looked into


class Column(Heading):
    def __init__(self, name: str, cells: pl.Series) -> None:
        super().__init__(name)
        self.key = cells.name
        self.cells = cells
        self.filled = cells.to_frame().filter(~is_missing(pl.first())).to_series()
        self.days = cells.to_frame().select(as_day(pl.first())).to_series()  # with timestamps cut to their date
        self.numbers = numbers_in(cells)
        self.holds_text = 2 * self.numbers.count() < len(self.filled)
        self.holds_zeros_and_ones = not self.holds_text and self.numbers.is_in([0.0, 1.0]).all()
        self.holds_whole_numbers = self.holds_only((self.numbers >= 0) & (self.numbers % 1 == 0))
        self.holds_excel_days = self.holds_only(self.numbers.is_between(*EXCEL_DAYS))
        digits = self.numbers.filter(self.numbers != 0).cast(pl.Int64, strict=False).cast(pl.String)
        self.holds_unix_times = self.holds_only(digits.str.contains(UNIX_SECONDS).fill_null(False))
        self.holds_dates = 2 * self.filled.str.contains(f"{DATE}|{DIGITS_DATE}|{WRITTEN_DATE}").sum() > len(self.filled)
        if self.holds_dates and (self.kind == Kind.OTHER or (self.kind == Kind.COUNT and self.holds_text)):  # sent_on
            self.kind = Kind.TIME

    def ids(self) -> pl.Expr:
        """For the whole table, a number for each id, and null for a blank or a repeated header."""
        text = pl.col(self.key).cast(pl.String).str.strip_chars()
        return pl.when(~text.is_in([self.name, *MISSING, *map(str.upper, MISSING), "None", "NaN"])).then(text.hash())

    def holds_only(self, condition: pl.Series) -> bool:
        return not self.holds_text and bool(condition.any() and condition.all())


@dataclass
class Roles:
    arm: Column
    reward: Column
    count: Column | None
    period: Column | None
    unit: Column | None
    by: Column | None
    times: list[Column]  # every column that tells when, with the period first
    others: list[Column]  # all but the arm, the reward and the times
    labels: Sequence[Column] = ()  # those that split an arm's rows, such as a device
    sd: Column | None = None
    variance: Column | None = None
    reward_is: str = "event"  # or "total", "mean" or "percent"


def find_roles(table: RawTable, options: ReadingOptions) -> Roles:
    columns, named = _sample(table, options)
    by = named.pop("by", None)
    free = _without(columns, *named.values())
    if not named.keys() & {"arm", "reward"}:
        _refuse_a_column_for_each_arm(table, free)
    arm = named.get("arm") or _arm(table, free, options)
    count_is_open = options.get("count") is None and "unit" not in named
    has_count = "count" in named or (count_is_open and bool(_of_kind(free, Kind.COUNT)))
    reward = named.get("reward") or _only(table, "reward", _reward_candidates(_without(free, arm), has_count))
    if not has_count:
        _refuse_times(table, reward, "reward" in named)
    free = _without(columns, arm, reward, named.get("count"), named.get("unit"))
    count = _count(table, free, arm, reward) if count_is_open else named.get("count")
    times = _times(_without(free, count), n_rows=max(len(column.filled) for column in columns))
    period = named.get("period") if options.get("period") else _default_period(_without(times, by), arm, count)
    steps = [time for time in times if time.cells.n_unique() > 1]
    if count and steps and options.get("totals") == "running" and not (period or options.get("period")):
        period = _only(table, "period", steps)
    times = [period, *_without(times, period)] if period else times
    others = _without(columns, arm, reward, *times)
    roles = Roles(arm, reward, count, period, named.get("unit"), None if by in (arm, period) else by, times, others)
    unused = [column for column in _without(free, count, *times) if column.words]
    if count:
        sds = _of_kind(unused, Kind.SD)
        given = "mean" if options.get("success") is not None else options.get("reward_is")
        meaning = given or _meaning(table, columns, arm, reward, bool(sds))
        roles.reward_is = {"successes": "total", "rate": "mean"}.get(meaning, meaning)
        roles.sd = sds[0] if len(sds) == 1 else None
        if roles.reward_is == "mean" and reward.kind != Kind.RATE and not sds:
            roles.variance = next((column for column in unused if column.words == ["variance"]), None)
    roles.labels = _labels(roles, [column for column in unused if not (count and column.words == ["variance"])])
    return roles


def _sample(table: RawTable, options: Mapping[str, object]) -> tuple[list[Column], dict[str, Column]]:
    keys: dict[str, str] = {}
    for role in ("arm", "reward", "count", "period", "unit", "by"):
        name = options.get(role)
        if name is not None and not (name == NONE and role in ("count", "unit", "period")):
            key = table.key_of(str(name), role)
            if role != "by" and key in keys.values():
                raise ValueError(f"{table.name}: one column cannot have two roles")
            keys[role] = key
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


def _repeats(*columns: Column) -> bool:
    return bool(pl.DataFrame([column.cells for column in columns]).drop_nulls().is_duplicated().any())


def _listed(columns: Sequence[Column]) -> str:
    return ", ".join(repr(column.name) for column in columns[:30])


def _only(table: RawTable, role: str, candidates: Sequence[Column], prefer_exact: bool = True) -> Column:
    best = [column for column in candidates if prefer_exact and column.words == [role]] or candidates
    if len(best) == 1:
        return best[0]
    choices = _listed(candidates) or f"any of {', '.join(map(repr, table.columns.values())):.600}"
    raise ValueError(f"{table.name}: the {role} could be {choices}. Pick one with {flag(role)} ({role}= in Python)")


def _refuse_a_column_for_each_arm(table: RawTable, free: Sequence[Column]) -> None:
    """Under control,treatment both columns hold rewards, though one has an arm's name."""
    if any(column.names_outcome() or column.words == ["arm"] for column in free):
        return
    suspects = [column for column in _of_kind(free, Kind.OTHER, Kind.ARM, Kind.MAYBE_ARM) if not column.holds_text]
    has_arm_names = _without(_of_kind(free, Kind.ARM, Kind.MAYBE_ARM), *suspects)
    if len(suspects) > 1 and len(suspects[0].cells) and not has_arm_names:
        shape = f"A log needs a row for each reward, as in 'arm,reward' above '{suspects[0].name},1'"
        remedy = f"If one names the arms, give {flag('arm')}"
        raise ValueError(f"{table.name}: each column looks like an arm: {_listed(suspects)}. {remedy}. {shape}")


def _arm(table: RawTable, free: Sequence[Column], options: ReadingOptions) -> Column:
    """A plain heading settles it, unless its column was filtered to one value. Any other must have no rival."""
    fixed = [table.key_of(name, "where") for name, kept in conditions(options.get("where")).items() if len(kept) == 1]
    varied = [column for column in _of_kind(free, Kind.ARM) if column.key not in fixed]
    if any(column.is_plain(Kind.ARM) for column in varied):
        return _only(table, "arm", [column for column in varied if column.names_arm()])
    named = _of_kind(free, Kind.ARM, Kind.MAYBE_ARM)
    unknown = _of_kind(free, Kind.OTHER)
    if (named or unknown) and free[0].cells.is_empty():  # an export that has no rows yet cannot be misread
        return [*named, *unknown][0]
    rivals = [column for column in unknown if column.holds_text or not (named or column.names_outcome())]
    if not named and len(rivals) == 1:  # the one heading that is left, unless it stands above numbers or one name
        is_constant = rivals[0].filled.n_unique() == 1 < len(rivals[0].cells) < SAMPLE_ROWS
        rivals = rivals if rivals[0].holds_text and not is_constant else []
    return _only(table, "arm", [*named, *rivals], prefer_exact=False)


def _reward_candidates(free: Sequence[Column], has_count: bool) -> list[Column]:
    candidates = _of_kind(free, *REWARD_KINDS)
    sums = _of_kind(free, Kind.SUCCESS, Kind.AMOUNT)
    if has_count and len(sums) == 1 and not _of_kind(free, Kind.REWARD, Kind.MEAN):
        return sums  # a rate beside it is only its rounded copy
    if not (sums or any(column.is_plain(*REWARD_KINDS, Kind.COUNT) for column in candidates)):
        # No heading settles it, so any other is a rival, down to time_on_page.
        durations = [time for time in _of_kind(free, Kind.TIME) if not (time.holds_text or time.is_plain(Kind.TIME))]
        candidates += [*_of_kind(free, Kind.OTHER), *durations]
    numeric = [column for column in candidates if not column.holds_text]
    return numeric if any(column.names_outcome() for column in numeric) else candidates


def _refuse_times(table: RawTable, reward: Column, is_named: bool) -> None:
    is_time = reward.kind == Kind.TIME
    is_unix = (is_time or not is_named) and reward.kind != Kind.AMOUNT and reward.holds_unix_times
    if is_unix or (is_time and not is_named and (reward.holds_excel_days or reward.holds_dates)):
        remedy = f"Name the rewards with {flag('reward')}. For conversions, give {window_flags('COLUMN', reward.name)}"
        raise ValueError(f"{table.name}: {reward.name!r} holds times, which are no rewards. {remedy}. {SUCCESS_HINT}")


def _count(table: RawTable, free: Sequence[Column], arm: Column, reward: Column) -> Column | None:
    """Taking totals for events, or events for totals, would give wrong means with no sign of it."""
    candidates = _of_kind(free, Kind.COUNT)
    if candidates and _counts_events(candidates, free, arm, reward):
        return _only(table, "count", candidates)
    if not candidates:
        wholes = [column for column in _of_kind(free, Kind.OTHER, Kind.SUCCESS) if column.holds_whole_numbers]
        is_whole = reward.holds_whole_numbers
        candidates = [column for column in wholes if not is_whole or (column.numbers >= reward.numbers).all()]
        times = _of_kind(free, Kind.TIME)
        one_row_each = not _repeats(arm) or any(_repeats(time) and not _repeats(arm, time) for time in times)
        may_be_totals = wholes if one_row_each else is_whole and candidates
        if reward.kind not in (Kind.RATE, Kind.MEAN) and (reward.holds_zeros_and_ones or not may_be_totals):
            return None
    listed = f" ({_listed(candidates)})" if candidates else ""
    remedy = f"If many, name the column of counts with {flag('count')}{listed}; if one, give {flag('count', NONE)}"
    raise ValueError(f"{table.name}: is a row one event, or many? {remedy} (count= in Python)")


def _counts_events(counts: Sequence[Column], free: Sequence[Column], arm: Column, reward: Column) -> bool:
    """Whether nothing suggests that a column such as `sessions` describes a user, and does not count a row's events."""
    splitting = [column for column in free if column.kind == Kind.TIME or column.holds_text]
    has_ids = any(column.words and not column.has("unnamed") for column in _of_kind(free, Kind.ID))
    may_be_events = (reward.holds_zeros_and_ones or has_ids or not splitting) and _repeats(arm)
    are_totals = not may_be_events or _is_frequency_table([arm, reward, *free], arm, reward)
    if any(count.is_plain(Kind.COUNT) for count in counts):
        return are_totals or reward.kind in (Kind.RATE, Kind.MEAN)
    are_large = counts[0].holds_only(counts[0].numbers >= LARGE_COUNT)  # as emails_sent is, and household_size is not
    return are_totals and reward.kind in (Kind.SUCCESS, Kind.RATE) and (are_large or not _repeats(arm, *splitting))


def _is_frequency_table(columns: Sequence[Column], arm: Column, reward: Column) -> bool:
    """One row per arm and outcome, as GROUP BY makes."""
    headings = [column.words for column in columns if column.kind != Kind.ID]
    is_counted = any(words in (["n"], ["len"], ["size"], ["users"]) or words[-1] == "count" for words in headings)
    return len(headings) == 3 and is_counted and reward.holds_zeros_and_ones and not _repeats(arm, reward)


def _meaning(table: RawTable, columns: Sequence[Column], arm: Column, reward: Column, has_sd: bool) -> str:
    """What the reward is beside a count: a total, a mean, or a mean in percent."""
    if reward.holds_text or not reward.numbers.count():
        return "total"  # nothing to misread, and a bad cell gets its own error
    are_shares = reward.numbers.is_between(0, 1).all()
    is_whole = reward.holds_whole_numbers
    choices = "total", "mean"
    if reward.has("% pct percent percentage") and not reward.cells.str.contains("%").any():
        if not are_shares:
            return "percent"
        choices = "percent", "mean"
    elif reward.kind in (Kind.RATE, Kind.MEAN):
        return "mean"
    elif reward.holds_zeros_and_ones and _repeats(arm):
        if _is_frequency_table(columns, arm, reward):
            return "mean"
    elif reward.has("total sum") or (reward.names_successes() and is_whole):
        return "total"
    elif reward.kind in (Kind.SUCCESS, Kind.AMOUNT) and not has_sd and (is_whole or not are_shares):
        remedy = f"Give {flag('reward_is', 'total')} or mean, or successes if each reward is 0 or 1"
        table.doubt(f"{reward.name!r} is read as each row's total. {remedy}")
        return "total"
    remedy = f"Give {flag('reward_is', *choices)} (reward_is= in Python), or successes or rate if each reward is 0 or 1"
    raise ValueError(f"{table.name}: {reward.name!r} could be read two ways. {remedy}")


def _times(free: Sequence[Column], n_rows: int) -> list[Column]:
    """A time with blanks, such as that of a conversion, follows the reward and is no period. Nor is time_on_page."""
    full = [column for column in free if len(column.filled) >= max(0.9 * n_rows - 2, 1)]
    dates = [column for column in full if column.holds_dates]
    named = _without(_of_kind(full, Kind.TIME), *dates)
    named = [time for time in named if time.is_plain(Kind.TIME) or time.holds_text or time.holds_unix_times]
    return [*dates, *named][:MAX_SPLITS]


def _default_period(times: Sequence[Column], arm: Column, count: Column | None) -> Column | None:
    if len(arm.cells) < SAMPLE_ROWS:  # a date that every row has, such as that of the export, is the last choice
        times = [time for time in times if time.filled.n_unique() > 1] or times
    plain = [time for time in times if time.is_plain(Kind.TIME)]
    dates = [time for time in times if time.holds_dates or time.holds_unix_times]
    dates += [time for time in _without(plain, *dates) if time.holds_excel_days]
    candidates = dates or [time for time in plain if time.has("date datum day week month quarter period")]
    if len(candidates) > 1:  # such as date, beside signup_date
        candidates = [time for time in candidates if time in plain]
    if len(candidates) != 1:
        return None
    (time,) = candidates
    if count:  # with one row for each arm, a date may only say when that arm was made
        return time if _repeats(arm) or time.days.drop_nulls().n_unique() == 1 else None
    # Any other date of single events is only checked, as it may follow the outcome, or be too rare to compare in.
    return time if time.names_exposure() and 2 * time.days.drop_nulls().n_unique() <= len(time.cells) else None


def _labels(roles: Roles, unused: Sequence[Column]) -> list[Column]:
    """Of events, the columns with few values. Of totals, those that tell rows apart, and are no further metrics."""
    texts = [column for column in unused if column.holds_text]
    metrics = _of_kind(unused, Kind.SD, Kind.COUNT, *REWARD_KINDS)
    codes = [column for column in _without(unused, *texts, *metrics) if not column.names_loss()]
    half = len(roles.arm.cells) / 2
    if not roles.count:
        labels = [*_without(texts, *_of_kind(texts, Kind.TIME)), *codes]
        return [label for label in labels if label.cells.n_unique() <= min(MAX_SEGMENTS, half)][:MAX_SPLITS]

    def n_groups(*columns: Column) -> int:
        return pl.DataFrame({column.key: column.cells for column in (roles.arm, *roles.times, *columns)}).n_unique()

    gappy_times = [time for time in _of_kind(unused, Kind.TIME) if time.is_plain(Kind.TIME)]
    labels = [column for column in unused if column in texts or column in gappy_times]
    for code in codes:
        if code.cells.n_unique() <= half + 1 and n_groups(*labels, code) > n_groups(*labels):
            labels.append(code)
    return labels[:MAX_SPLITS]
