"""The options that change a table before it is read: the rows to keep, what is a success, and in what time."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import cast

import polars as pl

from offline_bandit_env.checks import real_number, unknown_name
from offline_bandit_env.logs.columns import Column, Roles
from offline_bandit_env.logs.options import NONE, MisfitError, ReadingOptions, flag, window_flags
from offline_bandit_env.logs.periods import DATE, HAS_CLOCK, UNIX_SECONDS, YEAR_LAST, as_time, is_day_first
from offline_bandit_env.logs.tables import EVERYTHING, TOTAL, RawTable, is_missing

OPEN = "\0open"  # the column that marks a row whose window is still open
QUIET_SPELL = timedelta(days=2)


def filtered(table: RawTable, wanted: Mapping[str, list[str]]) -> RawTable:
    """Rows that have one of the values in each of the columns."""
    if not wanted:
        return table
    rows = table.rows.filter(_has_one_of(table, column, values, "where") for column, values in wanted.items())
    if rows.head(1).collect().is_empty() and not table.rows.head(1).collect().is_empty():
        raise ValueError(f"{table.name}: no row meets every {flag('where')} at once")
    return table._replace(rows=rows, rescan=None)


def distinct_values(table: RawTable, key: str) -> list[str]:
    """Sorted, and without those of blank rows, totals and repeated headers."""
    is_total = pl.any_horizontal(False, *(text.str.contains(TOTAL) for text in table.texts())).fill_null(False)
    rows = table.rows.filter(_is_filled(table) & ~is_total)
    values = rows.select(_tidy(table.text(key)).unique().sort()).collect(engine="streaming").to_series()
    return values.filter(~values.str.contains(EVERYTHING) & (values != table.columns[key])).to_list()


def with_successes(table: RawTable, column: str, success: str) -> RawTable:
    """The column becomes 1 where it has the value `success`, and 0 elsewhere."""
    key = table.key_of(column, "reward")
    text = _tidy(table.text(key))
    if success == "any":
        is_success = ~is_missing(text)
        if table.rows.select(is_success.all() & (pl.len() > 0)).collect(engine="streaming").item():
            raise MisfitError("success", f"{table.name}: no cell of {column!r} is blank, so all would be successes")
    else:
        is_success = _has_one_of(table, column, [success], "success")
    # Blank rows and repeated headers must still be known as such.
    is_data = _is_filled(table) & (text != table.columns[key])
    rewards = pl.when(is_data).then(is_success.cast(pl.Int8).cast(pl.String)).otherwise(text)
    return table._replace(rows=table.rows.with_columns(rewards.alias(key)), rescan=None)


def _has_one_of(table: RawTable, column: str, values: list[str], option: str) -> pl.Expr:
    """A value that the column lacks is refused, as it is most likely mistyped."""
    key = table.key_of(column, option)
    kind = table.rows.collect_schema()[key]
    cells = _tidy(table.text(key))
    wanted = pl.select(_tidy(pl.lit(pl.Series(values, dtype=pl.String)))).to_series()
    if kind == pl.Boolean or option == "success":
        cells = cells.str.to_lowercase()
        wanted = wanted.str.to_lowercase()
    if kind.is_float():
        wanted = wanted.str.strip_suffix(".0")
    found = table.rows.select(cells.unique()).collect(engine="streaming").to_series()
    for value in wanted:
        if len(found) and value not in found:
            error = f"{table.name}: {unknown_name(f'value of {column!r}', value, found.sort().head(999))}"
            raise MisfitError(option, error) if option == "success" else ValueError(error)
    return cells.is_in(wanted.to_list())


def _is_filled(table: RawTable) -> pl.Expr:
    typed = pl.selectors.by_name(table.columns) - pl.selectors.string()
    has_text = (text.str.strip_chars() != "" for text in table.texts())
    return pl.any_horizontal(False, typed.is_not_null(), *has_text).fill_null(False)


def _tidy(text: pl.Expr) -> pl.Expr:
    return text.fill_null("").str.strip_chars().str.normalize("NFC")


def as_local_day(table: RawTable, times: Column, timezone: str) -> pl.Expr:
    """The date of each timestamp in that zone. A cell with no time of day keeps its date."""
    try:
        pl.select(pl.datetime(2000, 1, 1, time_zone=timezone))
    except pl.exceptions.ComputeError:
        raise ValueError(f"unknown time zone {timezone!r}; write it as in America/Los_Angeles or UTC") from None
    text = table.text(times.key).fill_null("").str.strip_chars()
    has_clock = text.str.contains(HAS_CLOCK)
    timestamps = table.rows.filter(has_clock)
    if len(times.cells) and timestamps.head(1).collect().is_empty():
        problem = f"{flag('timezone')} needs times of day, and {times.name!r} has none"
        raise MisfitError("timezone", f"{table.name}: {problem}")
    dates = timestamps.select(text.str.extract(YEAR_LAST, 0).unique()).collect(engine="streaming").to_series()
    time = as_time(text, is_day_first(table.name, dates))
    problem = f"with {flag('timezone')}, {times.name!r} needs a time such as 2026-03-02 09:00"
    table.refuse(timestamps.filter(time.is_null()).head(1).collect(), has_clock, problem, times.key)
    return pl.when(has_clock).then(time.dt.convert_time_zone(timezone).dt.date().cast(pl.String)).otherwise(text)


def doubt_late_conversions(table: RawTable, roles: Roles) -> None:
    """A column that has a time just where there is a reward shows that rewards come late."""
    for column in roles.others if roles.times else []:
        has_time = column.cells.str.contains(f"{DATE}|{UNIX_SECONDS}").fill_null(False)
        if has_time.any() and not has_time.all() and (has_time == (roles.reward.numbers.fill_null(0) != 0)).all():
            window = window_flags(roles.times[0].name, column.name)
            table.doubt(
                f"{column.name!r} holds the times of conversions, so recent users may yet convert, which favours "
                f"the quicker arm. Give {window}, or {flag('converted', NONE)}"
            )
            return


def with_conversions(table: RawTable, options: ReadingOptions) -> RawTable:
    """The column of conversion times becomes 1 where they lie within the window, and the column OPEN is added."""
    days = real_number("window", options["window"], 1e-6, 10_000)
    exposed_key = table.key_of(str(options["exposed"]), "converted")
    converted_key = table.key_of(str(options["converted"]), "converted")
    if exposed_key == converted_key:
        raise ValueError(f"{table.name}: {flag('exposed')} and {flag('converted')} must be different columns")
    times = pl.col(exposed_key, converted_key).cast(pl.String).str.strip_chars()
    is_header = (pl.col(exposed_key) == table.columns[exposed_key]).fill_null(False)
    is_blank = pl.all_horizontal(map(is_missing, [times, *table.texts()]))
    rows = table.rows.with_columns(times).filter(~(is_header | is_blank)).collect(engine="streaming")
    given = None if options.get("as_of") is None else str(options["as_of"])
    written = pl.concat([rows[exposed_key], rows[converted_key], pl.Series([given], dtype=pl.String)])
    day_first = is_day_first(table.name, written)
    for name, key in [("exposed", exposed_key), ("converted", converted_key)]:
        rows = rows.with_columns(as_time(pl.col(key), day_first).alias(name))
        is_needed = (name == "exposed") | ~is_missing(pl.col(key))
        problem = f"{table.columns[key]!r} needs a time such as 2026-03-02 09:00"
        table.refuse(rows, pl.col(name).is_null() & is_needed, problem, key)
    exposed = pl.col("exposed")
    converted = pl.col("converted")
    table.refuse(rows, converted < exposed, "the conversion comes before its exposure", converted_key)
    as_of = _as_of(table, rows, given, timedelta(days), day_first)
    deadline = exposed + timedelta(days)
    reward = (converted <= deadline).fill_null(False).cast(pl.Float64)
    is_open = deadline > pl.lit(as_of, rows.schema["exposed"])
    rows = rows.with_columns(reward.alias(converted_key), is_open.alias(OPEN))
    if rows[OPEN].any():
        table.warn(
            f"{rows[OPEN].sum():,} of {len(rows):,} rows are left out, as their {days:g}-day window is still open at "
            f"{as_of:%Y-%m-%d %H:%M}"
        )
    return table._replace(rows=rows.drop("exposed", "converted").lazy(), rescan=None)


def _as_of(
    table: RawTable, rows: pl.DataFrame, given: str | None, window: timedelta, day_first: bool
) -> datetime | None:
    """The time of the export. One that is too late would count recent users as if their windows had closed."""
    times = pl.concat([rows["exposed"], rows["converted"]])
    latest = cast(datetime | None, times.max())
    if given is None:
        before = cast(datetime | None, times.filter(times < latest).max()) if latest else None
        if latest and before and latest - before > max(4 * window, QUIET_SPELL):
            problem = f"its latest time, {latest:%Y-%m-%d}, lies far after all others, and closes every window"
            table.doubt(f"{problem}. Give {flag('as_of')}, the time of the export")
        return latest
    as_of: datetime | None = pl.select(as_time(pl.lit(given), day_first)).item()
    if as_of is None:
        raise ValueError(f"{flag('as_of')} needs a time such as 2026-03-02 09:00, not {given!r}")
    if latest and as_of - latest > QUIET_SPELL and (rows["exposed"] > latest - window).any():
        table.warn(f"it ends on {latest:%Y-%m-%d}, long before {flag('as_of')}. Give the time of the export")
    return as_of
