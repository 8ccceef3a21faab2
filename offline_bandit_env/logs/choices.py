"""The options that change a table before it is read: the rows to keep, what is a success, and in what time."""

from collections.abc import Collection, Mapping
from datetime import datetime, timedelta

import polars as pl

from offline_bandit_env.checks import real_number, unknown_name
from offline_bandit_env.logs.columns import Column, Roles
from offline_bandit_env.logs.options import NONE, MisfitError, ReadingOptions, conditions, flag, window_flags
from offline_bandit_env.logs.periods import DATE, HAS_CLOCK, UNIX_SECONDS, as_time, is_day_first
from offline_bandit_env.logs.tables import LINE, OPEN, RawTable, is_missing, open_table
from offline_bandit_env.logs.vocabulary import EVERYTHING, TOTAL

QUIET_SPELL = timedelta(days=2)
_NEEDS_A_TIME = "needs a time such as 2026-03-02 09:00"


def filtered(table: RawTable, wanted: Mapping[str, list[str]]) -> RawTable:
    if not wanted:
        return table
    rows = table.rows.filter(_has_one_of(table, column, values, "where") for column, values in wanted.items())
    if rows.head(1).collect().is_empty() and not table.rows.head(1).collect().is_empty():
        raise ValueError(f"{table.name}: no row meets every {flag('where')} at once")
    return table._replace(rows=rows)


def values_of(source: object, column: str, wanted: Mapping[str, list[str]], sheet: str | None) -> list[str]:
    with open_table(source, [column], sheet) as table:
        return _distinct(filtered(table, wanted), table.key_of(column, "by"))


def omitted_arms(whole: RawTable, arm: Column, options: ReadingOptions, kept: Collection[str]) -> tuple[str, ...]:
    """The arms that an option left out by their name or their periods. Other conditions choose the experiment."""
    wanted = conditions(options.get("where"))
    others = {name: values for name, values in wanted.items() if whole.key_of(name, "where") != arm.key}
    if others == wanted and options.get("since") is None and options.get("until") is None:
        return ()
    return tuple(name for name in _distinct(filtered(whole, others), arm.key) if name and name not in kept)


def _distinct(table: RawTable, key: str) -> list[str]:
    rows = table.rows.filter(_is_entry(table, key) & ~table.has_label(TOTAL))
    values = rows.select(_tidy(table.text(key)).unique().sort()).collect(engine="streaming").to_series()
    return values.filter(~values.str.contains(EVERYTHING)).to_list()


def with_successes(table: RawTable, column: str, success: str) -> RawTable:
    key = table.key_of(column, "reward")
    text = _tidy(table.text(key))
    if success == "any":
        is_success = ~is_missing(text)
        if table.rows.select(is_success.all() & (pl.len() > 0)).collect(engine="streaming").item():
            raise MisfitError(f"{table.name}: no cell of {column!r} is blank, so all would be successes", "success")
    else:
        is_success = _has_one_of(table, column, [success], "success")
    # Blank rows and repeated headers must still be known as such.
    rewards = pl.when(_is_entry(table, key)).then(is_success.cast(pl.Int8).cast(pl.String)).otherwise(text)
    return table._replace(rows=table.rows.with_columns(rewards.alias(key)))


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
            raise MisfitError(error, option) if option == "success" else ValueError(error)
    return cells.is_in(wanted.to_list())


def _is_entry(table: RawTable, key: str) -> pl.Expr:
    typed = pl.selectors.by_name(table.columns) - pl.selectors.string()
    has_text = (text.str.strip_chars() != "" for text in table.texts())
    return pl.any_horizontal(False, typed.is_not_null(), *has_text) & (_tidy(table.text(key)) != table.columns[key])


def _tidy(text: pl.Expr) -> pl.Expr:
    return text.str.strip_chars().str.normalize("NFC")


def as_local_day(table: RawTable, times: Column, timezone: str) -> pl.Expr:
    """The date of each timestamp in that zone. A cell with no time of day keeps its date."""
    text = table.text(times.key).str.strip_chars()
    has_clock = text.str.contains(HAS_CLOCK)
    timestamps = table.rows.filter(has_clock).select(LINE, times.key).collect(engine="streaming")
    if len(times.cells) and timestamps.is_empty():
        raise MisfitError(f"{table.name}: {flag('timezone')} needs times of day; {times.name!r} has none", "timezone")
    time = as_time(text, is_day_first(table.name, timestamps.select(text).to_series()))
    table.refuse(timestamps, time.is_null(), f"with {flag('timezone')}, {times.name!r} {_NEEDS_A_TIME}", times.key)
    return pl.when(has_clock).then(time.dt.convert_time_zone(timezone).dt.date().cast(pl.String)).otherwise(text)


def doubt_conversions(table: RawTable, roles: Roles) -> None:
    """A column that has a time just where there is a reward shows that rewards come late."""
    for column in roles.others if roles.times else []:
        has_time = column.cells.str.contains(f"{DATE}|{UNIX_SECONDS}").fill_null(False)
        if has_time.any() and not has_time.all() and (has_time == (roles.reward.numbers.fill_null(0) != 0)).all():
            exposed = max(roles.times, key=lambda time: time.holds_dates)
            problem = "holds the times of conversions, so recent users may yet convert, which favours the quicker arm"
            remedy = f"Give {window_flags(exposed.name, column.name)}, or {flag('converted', NONE)}"
            table.doubt(f"{column.name!r} {problem}. {remedy}")
            return


def with_conversions(table: RawTable, options: ReadingOptions) -> RawTable:
    days = real_number("window", options["window"], 1e-6, 10_000)
    exposed_key = table.key_of(str(options["exposed"]), "converted")
    converted_key = table.key_of(str(options["converted"]), "converted")
    if exposed_key == converted_key:
        raise ValueError(f"{table.name}: {flag('exposed')} and {flag('converted')} must be different columns")
    times = pl.col(exposed_key, converted_key).cast(pl.String).str.strip_chars()
    is_header = pl.col(exposed_key).eq_missing(table.columns[exposed_key])
    is_blank = pl.all_horizontal(map(is_missing, [times, *table.texts()]))
    rows = table.rows.with_columns(times).filter(~(is_header | is_blank)).collect(engine="streaming")
    given = None if options.get("as_of") is None else str(options["as_of"])
    written = pl.concat([rows[exposed_key], rows[converted_key], pl.Series([given], dtype=pl.String)])
    day_first = is_day_first(table.name, written)
    for name, key in [("exposed", exposed_key), ("converted", converted_key)]:
        rows = rows.with_columns(as_time(pl.col(key), day_first).alias(name))
        is_needed = (name == "exposed") | ~is_missing(pl.col(key))
        table.refuse(rows, pl.col(name).is_null() & is_needed, f"{table.columns[key]!r} {_NEEDS_A_TIME}", key)
    table.refuse(rows, pl.col("converted") < pl.col("exposed"), "the conversion comes before its exposure")
    as_of = pl.select(as_time(pl.lit(given, pl.String), day_first)).item()
    if given is not None and as_of is None:
        raise ValueError(f"{flag('as_of')} {_NEEDS_A_TIME}, not {given!r}")
    as_of = _time_of_export(table, rows, as_of, timedelta(days))
    deadline = pl.col("exposed") + timedelta(days)
    reward = (pl.col("converted") <= deadline).fill_null(False).cast(pl.Float64)
    is_open = deadline > pl.lit(as_of, rows.schema["exposed"])
    rows = rows.with_columns(reward.alias(converted_key), is_open.alias(OPEN))
    if rows[OPEN].any():
        reason = f"their {days:g}-day window is still open at {as_of:%Y-%m-%d %H:%M}"
        table.warn(f"{rows[OPEN].sum():,} of {len(rows):,} rows are left out, as {reason}")
    return table._replace(rows=rows.drop("exposed", "converted").lazy())


def _time_of_export(table: RawTable, rows: pl.DataFrame, given: datetime | None, window: timedelta) -> datetime | None:
    """One that is too late would count recent users as if their windows had closed."""
    last_two: list[datetime] = pl.concat([rows["exposed"], rows["converted"]]).drop_nulls().unique().top_k(2).to_list()
    latest = max(last_two, default=None)
    if latest and not given and latest - min(last_two) > max(4 * window, QUIET_SPELL):
        problem = f"its latest time, {latest:%Y-%m-%d}, lies far after all others, and closes every window"
        table.doubt(f"{problem}. Give {flag('as_of')}, the time of the export")
    if latest and given and given - latest > QUIET_SPELL and (rows["exposed"] > latest - window).any():
        table.warn(f"it ends on {latest:%Y-%m-%d}, long before {flag('as_of')}. Give the time of the export")
    return given or latest
