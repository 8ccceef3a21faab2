"""The cells of a log: its data rows, loaded within the limits and checked.

They are a frame with the columns "arm", "reward" and LINE, and where the log has them "period", "count", "sd" and
"unit". Beside a count, the reward is the row's total. "repeats" says how many equal events a row stands for. The
columns that split the rows further keep their keys. Names are of the type `Enum`, the periods' once `named_periods`
has checked them.
"""

import unicodedata
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import polars as pl

from offline_bandit_env.checks import MAX_ARMS, MAX_COUNT, MAX_MAGNITUDE, Floats, Integers
from offline_bandit_env.logs.choices import OPEN, as_local_day
from offline_bandit_env.logs.columns import SAMPLE_ROWS, SUCCESS_HINT, Column, Roles
from offline_bandit_env.logs.options import NONE, Period, ReadingOptions, flag
from offline_bandit_env.logs.periods import as_day, as_hour, day_of, periods_between, sorted_by_time
from offline_bandit_env.logs.tables import (
    EVERYTHING,
    LINE,
    MAX_TABLE_ROWS,
    OVERFLOW,
    SPLIT_ROW,
    TOTAL,
    RawTable,
    is_missing,
    where_cell,
)
from offline_bandit_env.logs.vocabulary import Kind

MAX_PERIODS = 5_000
MAX_PERIOD_CELLS = 5_000_000  # periods times arms
MANY_BLANKS = 0.05  # from this share of the pulls on, what a blank means may decide the winner
HOUR = "hour"  # for events, whose times are cut to their date, the column with the hours of the main one


def read_cells(table: RawTable, roles: Roles, options: ReadingOptions) -> pl.DataFrame:
    """Load the columns that have a role, drop the rows that are no data, and parse the rest."""
    numeric = {"reward": roles.reward, "count": roles.count, "sd": roles.sd, "variance": roles.variance}
    numbers = {role: column.key for role, column in numeric.items() if column}
    names = _name_columns(table, roles, options.get("timezone"))
    rows = _load_quickly(table, roles, names, numbers, options.get("decimal"))
    check_limit(table, "rows", _n_rows(rows), MAX_TABLE_ROWS, "Add it up by arm first")
    table.refuse(rows, pl.col(OVERFLOW), SPLIT_ROW)
    rows = _drop_non_data(table, roles, rows)
    # Running totals need the periods before the first one that is kept.
    since = None if options.get("totals") == "running" else options.get("since")
    rows = between(table, rows, since, options.get("until"))
    whole = ["count"] if roles.count else []
    if roles.reward_is == "total" and roles.reward.kind == Kind.SUCCESS:
        whole.append("reward")
    rows = table.numbers(rows, numbers, options.get("decimal"), whole, reward=SUCCESS_HINT)
    problem = f"the column {roles.reward.name!r} is beyond the limit of ±{MAX_MAGNITUDE:g}"
    table.refuse(rows, ~pl.col("reward").is_between(-MAX_MAGNITUDE, MAX_MAGNITUDE), problem, "reward")
    if roles.count:
        rows = _with_checked_counts(table, roles, rows)
    rows = _settle_blanks(table, roles, rows, options.get("empty"))
    if roles.count and roles.reward_is != "total":
        rows = rows.with_columns(pl.col("reward") * pl.col("count"))
    rows = rows.with_columns(tidied(rows["arm"]))
    check_limit(table, "arms", len(names_of(rows["arm"])), MAX_ARMS)
    _warn_of_near_twins(table, names_of(rows["arm"]))
    if OPEN in rows:  # an arm whose windows are all open has no rewards yet, and is still an arm
        rows = rows.filter(~pl.col(OPEN))
    if roles.by:
        check_limit(table, "segments", len(_categories(rows[roles.by.key])), MAX_PERIODS)
    keys = [key for key in names if key not in ("arm", "period")]
    splits = [tidied(rows[key]) for key in keys if roles.count or len(_categories(rows[key])) <= MAX_PERIODS]
    return rows.drop(keys).with_columns(split for split in splits if len(names_of(split)) > 1)


def _name_columns(table: RawTable, roles: Roles, timezone: str | None) -> dict[str, pl.Expr]:
    """The arm, the period, and by key the columns that split the rows further."""
    names = {"arm": table.text(roles.arm.key)}
    clock = roles.clock
    if clock and not roles.count and (clock.days != clock.cells).any():
        time = table.text(clock.key).fill_null("")
        names[HOUR] = time.str.head(13) if _is_iso(clock) else as_hour(time)
    if roles.period:
        period = table.text(roles.period.key).fill_null("")
        names["period"] = as_local_day(table, roles.period, timezone) if timezone else as_day(period)
        if roles.count:
            names[roles.period.key] = period
    for column in roles.times:
        time = table.text(column.key).fill_null("")
        if roles.count:
            names[column.key] = time
        elif 2 * column.days.n_unique() <= len(column.cells):
            names[column.key] = time.str.head(10) if _is_iso(column) else as_day(time)
    for column in filter(None, [*roles.labels, roles.by]):
        names.setdefault(column.key, table.text(column.key).fill_null(""))
    return names


def _is_iso(times: Column) -> bool:
    """ISO times are cut by their length, which is many times as quick."""
    return bool(times.cells.str.contains(r"^\d{4}-\d\d-\d\d(.\d\d:|$)").all())


def _load_quickly(
    table: RawTable, roles: Roles, names: dict[str, pl.Expr], numbers: dict[str, str], decimal: str | None
) -> pl.DataFrame:
    """A long list of events gets one of two shortcuts, where its first rows allow."""
    if len(roles.arm.cells) == SAMPLE_ROWS:
        first_arms = table.rows.head(5 * MAX_ARMS).select(pl.col(roles.arm.key).n_unique()).collect().item()
        check_limit(table, "arms", first_arms // 2, MAX_ARMS)  # spellings may yet be merged
        if not (roles.count or roles.unit) and roles.reward.holds_zeros_and_ones():
            return _load(table, roles, names, numbers, collapse=True)
        if not roles.count and table.rescan and table.separator != ";" and decimal != ",":
            with suppress(pl.exceptions.ComputeError):  # some cell is not a plain number
                return _load(table._replace(rows=table.rescan(roles.reward.key)), roles, names, numbers)
    return _load(table, roles, names, numbers)


def _load(
    table: RawTable, roles: Roles, names: dict[str, pl.Expr], numbers: dict[str, str], collapse: bool = False
) -> pl.DataFrame:
    schema = table.rows.collect_schema()
    others = {OPEN: pl.col(OPEN)} if OPEN in schema else {}
    for role, key in numbers.items():
        is_typed = schema[key].is_numeric() or schema[key] == pl.Boolean
        others[role] = pl.col(key).cast(pl.Float64).fill_nan(None) if is_typed else pl.col(key).cast(pl.String)
    if roles.unit:  # a row with no id stands alone
        others["unit"] = roles.unit.ids().fill_null(pl.col(LINE).cast(pl.UInt64))
    if roles.count:
        for name, pattern in [("is_total", TOTAL), ("is_everything", EVERYTHING)]:
            matches = [text.str.contains(pattern).fill_null(False) for text in table.texts()]
            # A label on every row only says that the export was not split by it.
            others[name] = pl.any_horizontal(False, *(match & ~match.all() for match in matches))
    rows = table.rows.head(MAX_TABLE_ROWS + 1).select(LINE, OVERFLOW, **names, **others)
    if collapse:
        # Millions of 0/1 events collapse into a few distinct rows, at the speed of the scan.
        rows = rows.group_by(OVERFLOW, *names, *others).agg(pl.col(LINE).min(), repeats=pl.len()).sort(LINE)
    coded = [pl.col(name).cast(pl.Categorical(pl.Categories.random())) for name in names]
    return rows.with_columns(*coded, pl.col(OVERFLOW).str.strip_chars() != "").collect(engine="streaming")


def _warn_of_near_twins(table: RawTable, arms: Sequence[str]) -> None:
    spellings: dict[str, str] = {}
    for arm in arms:
        twin = spellings.setdefault(unicodedata.normalize("NFKC", arm).casefold().rstrip(".,;"), arm)
        if twin != arm:
            table.warn(f"{twin!r} and {arm!r} are read as different arms")
            return


def check_limit(table: RawTable, what: str, found: int, limit: int, remedy: str = "Is it the right column?") -> None:
    """Refuse a table with too many arms, periods, segments or rows."""
    if found > limit:
        raise ValueError(f"{table.name} has more {what} than the limit of {limit:,}. {remedy}")


def _drop_non_data(table: RawTable, roles: Roles, rows: pl.DataFrame) -> pl.DataFrame:
    """Blank rows, repeated headers, total rows, and rows with no arm."""
    no_arm = pl.col("arm").is_null() | _where_name(rows["arm"], r"^\s*$")
    names = set(_categories(rows["arm"]))
    subtotals = [name for name in names if name.lower().endswith(" total") and name[: -len(" total")] in names]
    if subtotals:
        rows = rows.filter(~pl.col("arm").cast(pl.String).is_in(subtotals).fill_null(False))
    named_total = _where_name(rows["arm"], TOTAL)
    if roles.count:
        rows = _skip(table, rows.filter(~pl.col("is_total")), pl.col("is_everything"), "a label such as All")
    elif _n_rows(rows.filter(named_total)) == 1:  # many such events are an arm
        rows = _skip(table, rows, named_total, "a total for an arm")
    reward = pl.col("reward").cast(pl.String)
    header = _where_name(rows["arm"], rf"^\W*{pl.escape_regex(roles.arm.name)}\W*$")
    if len(rows.filter(header | no_arm)):
        repeated = header & (reward.str.strip_chars() == roles.reward.name).fill_null(False)
        rows = rows.filter(~(repeated | (no_arm & is_missing(reward))))
    return _skip(table, rows, no_arm, "no arm")


def between(table: RawTable, rows: pl.DataFrame, since: Period | None, until: Period | None) -> pl.DataFrame:
    """The rows of the periods from `since` to `until`."""
    if (since is None and until is None) or rows.is_empty():
        return rows
    periods = named_periods(table, rows)
    kept = rows.filter(periods.is_in(periods_between(table.name, names_of(periods), since, until)))
    return kept.with_columns(tidied(kept["period"]))


def named_periods(table: RawTable, rows: pl.DataFrame) -> pl.Series:
    """The column of periods, in which no row may lack one."""
    table.refuse(
        rows, _where_name(rows["period"], r"^\s*$"), f"has no period. Fill it in, or give {flag('period', NONE)}"
    )
    return tidied(rows["period"])


def _with_checked_counts(table: RawTable, roles: Roles, rows: pl.DataFrame) -> pl.DataFrame:
    """Rows of many pulls, with percentages as shares and any variance as a standard deviation."""
    wrong = (pl.col("count") < 0) | (pl.col("count") > MAX_COUNT) | (pl.col("count") % 1 != 0)
    table.refuse(rows, wrong, f"the count must be a whole number from 0 to the limit of {MAX_COUNT:,}", "count")
    table.refuse(rows, (pl.col("count") == 0) & (pl.col("reward") != 0), "has a reward but a count of 0")
    rows = _skip(table, rows, pl.col("count").is_null(), "no count")
    if roles.reward.kind == Kind.SUCCESS:
        table.refuse(rows, pl.col("reward") < 0, f"{roles.reward.name!r} cannot be negative", "reward")
    if "variance" in rows:
        table.refuse(rows, pl.col("variance") < 0, "the variance is negative", "variance")
        rows = rows.with_columns(sd=pl.col("variance").sqrt())
    if "sd" in rows:
        rows = rows.with_columns(sd=pl.when(pl.col("count") > 1).then("sd"))
        table.refuse(rows, pl.col("sd") < 0, "the standard deviation is negative", "sd")
    if roles.reward_is == "percent":
        rows = rows.with_columns(pl.col(name) / 100 for name in ("reward", "sd") if name in rows)
    return rows


def _settle_blanks(table: RawTable, roles: Roles, rows: pl.DataFrame, empty: str | None) -> pl.DataFrame:
    """A blank reward may be one that is unknown, or a zero that a join or a report left out."""
    reward = pl.col("reward")
    given = reward.filter(pl.col("count") > 0) if roles.count else reward
    blank = reward.is_null() & (pl.col("count") > 0) if roles.count else reward.is_null()
    blanks = rows.filter(blank)
    if empty == "zero" or blanks.is_empty():
        return rows.with_columns(reward.fill_null(0.0))
    advice = f"Give {flag('empty', 'zero')} if a blank is 0, or {flag('empty', 'skip')} if it is unknown"
    if len(blanks) == len(rows):
        raise ValueError(f"{table.name}: every row has no reward. Give {flag('empty', 'zero')} if a blank is 0")
    if empty is None:
        has_zeros, all_ones = rows.select(zeros=(given == 0).any(), ones=(given == 1).all()).row(0)
        if all_ones and not roles.count:
            raise ValueError(f"{table.name}: every reward is 1 or blank. {advice}")
        report = table.doubt if not has_zeros or _blanks_matter(rows, blank) else table.warn
        report(f"{_which(table, blanks)} no reward{'' if has_zeros else ', and no reward is 0'}; left out. {advice}")
    return rows.filter(~blank).with_columns(reward.fill_null(0.0))


def _blanks_matter(rows: pl.DataFrame, blank: pl.Expr) -> bool:
    """Whether they are many, or as zeros would move a gap between arms by a fair part of its standard error."""
    size = next((pl.col(name) for name in ("count", "repeats") if name in rows), pl.col("arm").is_not_null())
    if rows.select(size.filter(blank).sum() > MANY_BLANKS * size.sum()).item():
        return True
    if "count" in rows:  # no spread is known yet
        return False
    reward = pl.col("reward")
    known = size.filter(~blank).sum()
    mean = (size * reward).sum() / known
    error = ((size * (reward - mean) ** 2).sum()).sqrt() / known
    arms = rows.group_by("arm").agg(shift=mean * (1 - known / size.sum()), error=error).drop_nans()
    return bool(arms.select(pl.max("shift") - pl.min("shift") > pl.median("error") * 0.7).item())


def _skip(table: RawTable, rows: pl.DataFrame, unusable: pl.Expr, lack: str) -> pl.DataFrame:
    skipped = rows.filter(unusable)
    if skipped.is_empty():
        return rows
    if len(skipped) == len(rows):
        raise ValueError(f"{table.name}: every row has {lack}")
    table.warn(f"{_which(table, skipped)} {lack}; left out")
    return rows.filter(~unusable)


def _which(table: RawTable, rows: pl.DataFrame) -> str:
    first = f"{table.unit} {rows[LINE][0]:,}"
    return f"1 row, {first}, has" if _n_rows(rows) == 1 else f"{_n_rows(rows):,} rows, from {first} on, have"


def _n_rows(rows: pl.DataFrame) -> int:
    return int(rows["repeats"].sum()) if "repeats" in rows else len(rows)


def _where_name(column: pl.Series, pattern: str) -> pl.Expr:
    return where_cell(_categories(column).alias(column.name), pl.first().str.contains(pattern))


def _categories(column: pl.Series) -> pl.Series:
    if isinstance(column.dtype, pl.Categorical):
        return pl.Series(column.dtype.categories.to_series(), dtype=pl.String)
    assert isinstance(column.dtype, pl.Enum)
    return column.dtype.categories


def names_of(column: pl.Series) -> tuple[str, ...]:
    """The names that a column may hold, in their order."""
    return tuple(_categories(column))


def tidied(column: pl.Series) -> pl.Series:
    """With only the names that rows have, in order of first appearance, and without outer spaces or quotes."""
    names = _categories(column).str.normalize("NFC").str.strip_chars().str.replace(r'^"(.*)"$', "${1}")
    codes = column.to_physical()
    # The first rows nearly always show every name, which spares a pass over all of them.
    used = codes.head(SAMPLE_ROWS).unique(maintain_order=True)
    if len(used) < len(names):
        used = codes.unique(maintain_order=True)
    kind = pl.Enum(names.gather(used).unique(maintain_order=True))
    return names.cast(kind, strict=False).gather(codes).alias(column.name)


def renamed(column: pl.Series, names: Sequence[str]) -> pl.Series:
    """With these names in place of its own, and in time order. Names that become equal are merged."""
    kind = pl.Enum(sorted_by_time(list(dict.fromkeys(names))))
    return pl.Series(column.name, names, kind).gather(column.to_physical())


def days_of(times: pl.Series) -> pl.Series:
    """With timestamps cut to their date, in time order."""
    return renamed(times, [day_of(name) for name in names_of(times)])


def splits_of(cells: pl.DataFrame) -> list[str]:
    """The columns of times and labels, each of which holds several values."""
    return [key for key, kind in cells.schema.items() if kind == pl.Enum and key not in ("arm", "period")]


def crossed(*columns: pl.Series) -> Integers:
    """A number for each combination of the columns' names, in the order of `itertools.product`."""
    codes = columns[0].to_physical().to_numpy().astype(np.int64)
    for column in columns[1:]:
        codes *= len(_categories(column))
        codes += column.to_physical().to_numpy()
    return codes


def sizes_of(cells: pl.DataFrame) -> Floats | None:
    """The pulls of each row, or None if each is one."""
    return next((cells[name].to_numpy() for name in ("count", "repeats") if name in cells), None)


def tabulate(cells: pl.DataFrame, *columns: pl.Series) -> tuple[Floats, Floats]:
    """The counts and the total rewards, with a row for each combination of names, and a column for each arm."""
    shape = int(np.prod([len(_categories(column)) for column in columns])), len(_categories(cells["arm"]))
    places = crossed(*columns, cells["arm"])
    totals = cells["reward"] * cells["repeats"] if "repeats" in cells else cells["reward"]
    counts = np.bincount(places, sizes_of(cells), shape[0] * shape[1])
    sums = np.bincount(places, totals.to_numpy(), shape[0] * shape[1])
    return counts.reshape(shape).astype(float), sums.reshape(shape).astype(float)
