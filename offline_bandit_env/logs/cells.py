"""The cells of a log: its data rows, loaded within the limits and checked.

They are a frame with the columns "arm", "reward" and LINE, and where the log has them "period", "unit" and HOUR. Beside
"count" and "sd", the reward is the row's total. "repeats" says how many equal events a row stands for. The columns that
split the rows further keep their keys. Names are of the type `Enum`, the periods' once `with_periods` has checked them.
"""

import math
from collections.abc import Callable

import numpy as np
import polars as pl

from offline_bandit_env.checks import MAX_ARMS, MAX_COUNT, MAX_MAGNITUDE, Floats, Integers
from offline_bandit_env.logs.choices import as_local_day
from offline_bandit_env.logs.columns import SAMPLE_ROWS, Roles
from offline_bandit_env.logs.log import MAX_PERIOD_CELLS, MAX_PERIODS
from offline_bandit_env.logs.options import NONE, Cutoff, ReadingOptions, flag
from offline_bandit_env.logs.periods import as_day, as_hour, longer_periods, periods_between, sorted_by_time
from offline_bandit_env.logs.tables import HOUR, LINE, MAX_TABLE_ROWS, OPEN, OVERFLOW, SPLIT_ROW, RawTable, is_missing
from offline_bandit_env.logs.vocabulary import EVERYTHING, TOTAL, Kind

MANY_BLANKS = 0.05  # from this share of the pulls on, what a blank means may decide the winner
TELLING_SHIFT = 0.7  # and so it may if blanks as zeros would move a gap by this many of an arm's standard errors
_BLANK = r"^\s*$"


def read_cells(table: RawTable, roles: Roles, options: ReadingOptions) -> pl.DataFrame:
    numeric = {"reward": roles.reward, "count": roles.count, "sd": roles.sd, "variance": roles.variance}
    numbers = {role: column.key for role, column in numeric.items() if column}
    names = _name_columns(table, roles, options.get("timezone"))
    rows = _load(table, roles, names, numbers)
    rows = _drop_non_data(table, roles, rows)
    # Running totals need the periods before the first one that is kept.
    since = None if options.get("totals") == "running" else options.get("since")
    if since is not None or options.get("until") is not None:
        rows = with_periods(table, rows, since, options.get("until"))
    whole = ["count"] if roles.count else []
    if roles.reward_is == "total" and roles.reward.kind == Kind.SUCCESS:
        whole.append("reward")
    rows = table.numbers(rows, numbers, options.get("decimal"), whole)
    problem = f"the column {roles.reward.name!r} is beyond the limit of ±{MAX_MAGNITUDE:g}"
    table.refuse(rows, ~pl.col("reward").is_between(-MAX_MAGNITUDE, MAX_MAGNITUDE), problem, "reward")
    if roles.count:
        rows = _with_checked_counts(table, roles, rows)
    rows = _settle_blanks(table, roles, rows, options.get("empty"))
    if roles.count and roles.reward_is != "total":
        rows = rows.with_columns(pl.col("reward") * pl.col("count"))
    rows = rows.with_columns(_tidied(rows["arm"]))
    table.check_limit("arms", len(names_of(rows["arm"])), MAX_ARMS)
    _warn_of_near_twins(table, _categories(rows["arm"]))
    if OPEN in rows:  # an arm whose windows are all open has no rewards yet, and is still an arm
        rows = rows.filter(~pl.col(OPEN))
    if roles.by:
        table.check_limit("segments", len(_categories(rows[roles.by.key])), MAX_PERIODS)
    keys = [key for key in names if key not in ("arm", "period")]
    splits = [_tidied(rows[key]) for key in keys if roles.count or len(_categories(rows[key])) <= MAX_PERIODS]
    return rows.drop(keys).with_columns(split for split in splits if len(names_of(split)) > 1)


def _name_columns(table: RawTable, roles: Roles, timezone: str | None) -> dict[str, pl.Expr]:
    names = {"arm": table.text(roles.arm.key)}
    for column in roles.times:
        time = table.text(column.key)
        # ISO times are cut by their length, which is many times as quick.
        not_iso = pl.when(~time.str.contains(r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d|$)")).then(time)
        day = as_day(not_iso).fill_null(time.str.head(10))
        if column is roles.times[0] and (column.days != column.cells).any():
            names[HOUR] = as_hour(not_iso).fill_null(time.str.head(13))
        if column is roles.period:
            names["period"] = as_local_day(table, column, timezone) if timezone else day
        if roles.count:
            names[column.key] = time
        elif column is not roles.period and 2 * column.days.n_unique() <= len(column.cells):
            names[column.key] = day
    for column in filter(None, [*roles.labels, roles.by]):
        names.setdefault(column.key, table.text(column.key))
    return names


def _load(table: RawTable, roles: Roles, names: dict[str, pl.Expr], numbers: dict[str, str]) -> pl.DataFrame:
    schema = table.rows.collect_schema()
    others = {OPEN: pl.col(OPEN)} if OPEN in schema else {}
    for role, key in numbers.items():
        is_typed = schema[key].is_numeric() or schema[key] == pl.Boolean
        others[role] = pl.col(key).cast(pl.Float64).fill_nan(None) if is_typed else pl.col(key).cast(pl.String)
    if roles.unit:  # a row with no id stands alone
        others["unit"] = roles.unit.ids().fill_null(pl.col(LINE).cast(pl.UInt64))
    if roles.count:
        others["is_total"] = table.has_label(TOTAL)
        others["is_everything"] = table.has_label(EVERYTHING)
    query = table.rows.head(MAX_TABLE_ROWS + 1).select(LINE, OVERFLOW, **names, **others)
    if len(roles.arm.cells) == SAMPLE_ROWS:
        first_arms = table.rows.head(5 * MAX_ARMS).select(pl.col(roles.arm.key).n_unique()).collect().item()
        table.check_limit("arms", first_arms // 2, MAX_ARMS)  # spellings may yet be merged
        if not (roles.count or roles.unit) and roles.reward.holds_zeros_and_ones:
            # Millions of 0/1 events collapse into a few distinct rows, at the speed of the scan.
            query = query.group_by(OVERFLOW, *names, *others).agg(pl.col(LINE).min(), repeats=pl.len()).sort(LINE)
    coded = [pl.col(name).cast(pl.Categorical(pl.Categories.random())) for name in names]
    rows = query.with_columns(*coded, pl.col(OVERFLOW).str.strip_chars() != "").collect(engine="streaming")
    table.check_limit("rows", _n_rows(rows), MAX_TABLE_ROWS, "Add it up by arm first")
    table.refuse(rows, pl.col(OVERFLOW), SPLIT_ROW)
    return rows


def _warn_of_near_twins(table: RawTable, arms: pl.Series) -> None:
    folded = arms.str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".,;")
    for spelling in folded.filter(folded.is_duplicated()).head(1):
        first, second, *_ = arms.filter(folded == spelling)
        table.warn(f"{first!r} and {second!r} are read as different arms")


def _drop_non_data(table: RawTable, roles: Roles, rows: pl.DataFrame) -> pl.DataFrame:
    no_arm = _where_name(rows["arm"], _BLANK)
    names = set(names_of(rows["arm"]))
    if subtotals := [name for name in names if name.lower().endswith(" total") and name[: -len(" total")] in names]:
        rows = rows.filter(~pl.col("arm").is_in(subtotals))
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


def with_periods(table: RawTable, rows: pl.DataFrame, since: Cutoff = None, until: Cutoff = None) -> pl.DataFrame:
    """The rows from `since` to `until`, with their periods tidied. No row may lack one."""
    is_blank = _where_name(rows["period"], _BLANK)
    table.refuse(rows, is_blank, f"has no period. Fill it in, or give {flag('period', NONE)}")
    periods = _tidied(rows["period"])
    if len(rows) and (since, until) != (None, None):
        rows = rows.filter(periods.is_in(periods_between(table.name, names_of(periods), since, until)))
        periods = _tidied(rows["period"])
    remedy = f"Name another column with {flag('period')}, or give {flag('period', NONE)}"
    table.check_limit("periods", len(_categories(periods)), MAX_PERIODS, remedy)
    return rows.with_columns(periods)


def _with_checked_counts(table: RawTable, roles: Roles, rows: pl.DataFrame) -> pl.DataFrame:
    wrong = (pl.col("count") < 0) | (pl.col("count") > MAX_COUNT) | (pl.col("count") % 1 != 0)
    table.refuse(rows, wrong, f"the count must be a whole number from 0 to the limit of {MAX_COUNT:,}", "count")
    table.refuse(rows, (pl.col("count") == 0) & (pl.col("reward") != 0), "has a reward but a count of 0")
    rows = _skip(table, rows, pl.col("count").is_null(), "no count")
    if roles.reward.kind == Kind.SUCCESS:
        table.refuse(rows, pl.col("reward") < 0, f"{roles.reward.name!r} cannot be negative", "reward")
    if roles.variance:
        table.refuse(rows, pl.col("variance") < 0, "the variance is negative", "variance")
        rows = rows.with_columns(sd=pl.col("variance").sqrt())
    rows = rows.with_columns(sd=pl.when(pl.col("count") > 1).then("sd" if "sd" in rows else np.nan))
    table.refuse(rows, pl.col("sd") < 0, "the standard deviation is negative", "sd")
    return rows.with_columns(pl.col("reward", "sd") / 100) if roles.reward_is == "percent" else rows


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
    return bool(arms.select(pl.max("shift") - pl.min("shift") > TELLING_SHIFT * pl.median("error")).item())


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
    names = _categories(column)
    matches = names.filter(names.str.contains(pattern)).to_list()
    return pl.col(column.name).is_in(matches) if matches else pl.lit(False)


def _categories(column: pl.Series) -> pl.Series:
    kind = column.dtype
    assert isinstance(kind, pl.Categorical | pl.Enum)
    return kind.categories if isinstance(kind, pl.Enum) else pl.Series(kind.categories.to_series(), dtype=pl.String)


def names_of(column: pl.Series) -> tuple[str, ...]:
    return tuple(_categories(column))


def _tidied(column: pl.Series) -> pl.Series:
    names = _categories(column).str.normalize("NFC").str.strip_chars().str.replace(r'^"(.*)"$', "${1}")
    codes = column.to_physical()
    # The first rows nearly always show every name, which spares a pass over all of them.
    used = codes.head(SAMPLE_ROWS).unique(maintain_order=True)
    if len(used) < len(names):
        used = codes.unique(maintain_order=True)
    kind = pl.Enum(names.gather(used).unique(maintain_order=True))
    return names.cast(kind, strict=False).gather(codes).alias(column.name)


def by_time(column: pl.Series, rename: Callable[[str], str] = str) -> pl.Series:
    """With its names changed, and put in time order. Those that become equal are merged."""
    names = [rename(name) for name in names_of(column)]
    kind = pl.Enum(sorted_by_time(list(dict.fromkeys(names))))
    return pl.Series(column.name, names, kind).gather(column.to_physical())


def strata_of(
    table: RawTable, roles: Roles, cells: pl.DataFrame, length: str | None
) -> tuple[tuple[str, ...], tuple[str, ...], list[pl.Series]]:
    """The groups of rows within which arms are compared: the periods in time order, each split by any segments.

    It gives their names, their periods, and the column that tells them apart, if there is need of one.
    """
    columns = [by_time(cells["period"])] if "period" in cells else []
    if length and len(cells):
        columns = [by_time(columns[0], longer_periods(table.name, names_of(columns[0]), length).__getitem__)]
    periods = names_of(columns[0]) if columns else ("",)
    names = periods
    if roles.by and roles.by.key in cells:
        segments = names_of(cells[roles.by.key])
        used, codes = np.unique(_crossed(*columns, cells[roles.by.key]), return_inverse=True)
        pairs = [(periods[pair // len(segments)], segments[pair % len(segments)] or "(blank)") for pair in used]
        periods = tuple(period for period, _ in pairs)
        names = tuple(", ".join(filter(None, pair)) for pair in pairs)
        columns = [pl.Series(used.astype(str), dtype=pl.Enum(used.astype(str))).gather(codes)]
    table.check_limit("periods times arms", len(names) * len(names_of(cells["arm"])), MAX_PERIOD_CELLS)
    return names, periods, columns


def splits_of(cells: pl.DataFrame) -> list[str]:
    return [key for key, kind in cells.schema.items() if kind == pl.Enum and key not in ("arm", "period", HOUR)]


def _crossed(*columns: pl.Series) -> Integers:
    """A number for each combination of the columns' names, in the order of `itertools.product`."""
    codes = columns[0].to_physical().to_numpy().astype(np.int64)
    for column in columns[1:]:
        codes *= len(_categories(column))
        codes += column.to_physical().to_numpy()
    return codes


def tabulate(cells: pl.DataFrame, *columns: pl.Series) -> tuple[Floats, Floats]:
    """The counts and the total rewards, with a row for each combination of names, and a column for each arm."""
    shape = math.prod(len(_categories(column)) for column in columns), len(_categories(cells["arm"]))
    places = _crossed(*columns, cells["arm"])
    totals = cells["reward"] * cells["repeats"] if "repeats" in cells else cells["reward"]
    sizes = next((cells[name].to_numpy() for name in ("count", "repeats") if name in cells), None)
    counts = np.bincount(places, sizes, shape[0] * shape[1])
    sums = np.bincount(places, totals.to_numpy(), shape[0] * shape[1])
    return counts.reshape(shape).astype(float), sums.reshape(shape).astype(float)
