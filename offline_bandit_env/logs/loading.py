"""Load the columns of a table that have a role, within the limits and by the quickest way that fits."""

from contextlib import suppress

import polars as pl

from offline_bandit_env.checks import MAX_ARMS
from offline_bandit_env.logs.columns import SAMPLE_ROWS, Roles
from offline_bandit_env.logs.numbers import MISSING, to_number
from offline_bandit_env.logs.options import ReadingOptions
from offline_bandit_env.logs.sources import LINE, OVERFLOW, Table
from offline_bandit_env.logs.times import as_day, as_hour, as_local_day

MAX_ROWS = 50_000_000
MAX_PERIODS = 5_000
HOUR = "hour"
TOTAL = r"(?i)^\s*(grand |sub-?)?(totals?|sum|summe|gesamt|gesamtergebnis)\s*:?\s*$"
EVERYTHING = r"(?i)^\s*(\(?all\)?|overall|total:.+)\s*$"  # most often a total too
NUMBER_ROLES = ("reward", "count", "sd", "variance")


def load_rows(table: Table, roles: Roles, sample: pl.DataFrame, options: ReadingOptions) -> pl.DataFrame:
    """A long list of events gets one of two shortcuts, where its first rows allow."""
    names = _name_columns(table, roles, sample, options.timezone)
    if len(sample) < SAMPLE_ROWS:
        return _load(table, roles, names)
    first_arms = table.rows.head(5 * MAX_ARMS).select(pl.col(roles.arm).n_unique()).collect().item()
    check_limit(table, "arms", first_arms, 2 * MAX_ARMS)
    if not (roles.count or roles.unit) and _is_binary(sample[roles.reward]):
        return _load(table, roles, names, collapse=True)
    if not roles.count and table.rescan and table.separator != ";" and options.decimal != ",":
        with suppress(pl.exceptions.ComputeError):  # some cell is not a plain number
            return _load(table._replace(rows=table.rescan(roles.reward)), roles, names)
    return _load(table, roles, names)


def _name_columns(table: Table, roles: Roles, sample: pl.DataFrame, timezone: str | None) -> dict[str, pl.Expr]:
    """The arm, the period, and by key the columns that split the rows further."""
    schema = table.rows.collect_schema()

    def as_name(key: str) -> pl.Expr:
        text = pl.col(key).cast(pl.String)
        return text.str.strip_suffix(".0") if schema[key].is_float() else text  # pandas makes 7 into 7.0

    names = {"arm": as_name(roles.arm)}
    if roles.clock and not roles.count:
        time = as_name(roles.clock).fill_null("")
        if sample.select((as_day(time) != time).any()).item():
            names[HOUR] = time.str.head(13) if _is_iso(sample, roles.clock) else as_hour(time)
    if roles.period:
        period = as_name(roles.period).fill_null("")
        names["period"] = as_local_day(table, roles.period, period, timezone) if timezone else as_day(period)
        if roles.count:
            names[roles.period] = period
    for key in roles.times:
        time = as_name(key).fill_null("")
        day = time.str.head(10) if _is_iso(sample, key) else as_day(time)
        if roles.count:
            names.setdefault(key, time)
        elif 2 * sample.select(day.n_unique()).item() <= len(sample):
            names.setdefault(key, day)
    for key in filter(None, [*roles.labels, roles.by]):
        names.setdefault(key, as_name(key).fill_null(""))
    return names


def _is_iso(sample: pl.DataFrame, key: str) -> bool:
    """ISO times are cut by their length, which is many times as quick."""
    return bool(sample[key].str.contains(r"^\d{4}-\d\d-\d\d(.\d\d:|$)").all())


def _load(table: Table, roles: Roles, names: dict[str, pl.Expr], collapse: bool = False) -> pl.DataFrame:
    schema = table.rows.collect_schema()

    def as_number(key: str) -> pl.Expr:
        typed = schema[key].is_numeric() or schema[key] == pl.Boolean
        return pl.col(key).cast(pl.Float64).fill_nan(None) if typed else pl.col(key).cast(pl.String)

    keys = {role: getattr(roles, role) for role in NUMBER_ROLES}
    others = {role: as_number(key) for role, key in keys.items() if key}
    if roles.unit:  # a row with no id stands alone
        others["unit"] = as_id(roles.unit, table.columns[roles.unit]).fill_null(pl.col(LINE).cast(pl.UInt64))
    if roles.count:
        labels = [pl.col(key) for key in table.columns if schema[key] == pl.String]
        for flag, pattern in [("is_total", TOTAL), ("is_everything", EVERYTHING)]:
            matches = [label.str.contains(pattern).fill_null(False) for label in labels]
            # A label on every row only says that the export was not split by it.
            others[flag] = pl.any_horizontal(False, *(match & ~match.all() for match in matches))
    rows = table.rows.head(MAX_ROWS + 1).select(LINE, OVERFLOW, **names, **others)
    if collapse:
        # Millions of 0/1 events collapse into a few distinct rows, at the speed of the scan.
        rows = rows.group_by(OVERFLOW, *names, *others).agg(pl.col(LINE).min(), repeats=pl.len()).sort(LINE)
    coded = [pl.col(name).cast(pl.Categorical(pl.Categories.random())) for name in names]
    overflow = pl.when(pl.col(OVERFLOW).str.strip_chars() != "").then(True).alias(OVERFLOW)
    loaded = rows.with_columns(*coded, overflow).collect(engine="streaming")
    check_limit(table, "rows", row_count(loaded), MAX_ROWS)
    return loaded


def _is_binary(cells: pl.Series) -> bool:
    values = cells.unique().to_frame("cell").select(to_number(pl.col("cell"), "."))
    return bool(values.to_series().drop_nulls().is_in([0.0, 1.0]).all())


def as_id(key: str, heading: str) -> pl.Expr:
    """A number for each id, and null for a blank or a repeated header."""
    text = pl.col(key).cast(pl.String).str.strip_chars()
    return pl.when(~text.is_in(["", heading, *MISSING, *map(str.upper, MISSING), "None", "NaN"])).then(text.hash())


def check_limit(table: Table, what: str, found: int, tolerated: int) -> None:
    """Refuse a table with more arms, periods, segments or rows than are tolerated."""
    if found > tolerated:
        limit = {"arms": MAX_ARMS, "periods": MAX_PERIODS, "segments": MAX_PERIODS, "rows": MAX_ROWS}[what]
        hints = {
            "rows": "Add it up by arm first",
            "periods": "Name another column with --period, or give --period none",
        }
        hint = hints.get(what, "Is it the right column?")
        raise ValueError(f"{table.name} has more {what} than the limit of {limit:,}. {hint}")


def row_count(rows: pl.DataFrame) -> int:
    """The rows of the file that these stand for."""
    return int(rows["repeats"].sum()) if "repeats" in rows else len(rows)
