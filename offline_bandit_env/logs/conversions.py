"""Rewards from two columns of times: a pull earns 1 if its conversion came within a window of its exposure."""

import warnings
from datetime import datetime, timedelta

import numpy as np
import polars as pl

from offline_bandit_env.logs.cells import Names
from offline_bandit_env.logs.columns import Columns, Roles
from offline_bandit_env.logs.log import quoted
from offline_bandit_env.logs.numbers import is_missing, to_number
from offline_bandit_env.logs.options import Window
from offline_bandit_env.logs.periods import DATE, UNIX_SECONDS
from offline_bandit_env.logs.sources import Table
from offline_bandit_env.logs.times import as_time, is_day_first

OPEN = "\0open"
QUIET_SPELL = timedelta(days=2)


def with_conversions(table: Table, window: Window) -> Table:
    """The column of conversion times becomes one of 0 and 1, and the column OPEN marks the windows still open."""
    exposed_key = table.key_of(window.exposed, "converted")
    converted_key = table.key_of(window.converted, "converted")
    if exposed_key == converted_key:
        raise ValueError(f"{table.name}: --exposed and --converted must be different columns")
    texts = pl.col(exposed_key, converted_key).cast(pl.String).str.strip_chars()
    rows = table.rows.with_columns(texts).collect(engine="streaming")
    is_header = (pl.col(exposed_key) == table.columns[exposed_key]).fill_null(False)
    is_blank = pl.all_horizontal(is_missing(pl.col(key)) for key in table.columns if rows.schema[key] == pl.String)
    rows = rows.filter(~(is_header | is_blank))
    times = pl.concat([rows[exposed_key], rows[converted_key], pl.Series([window.as_of], dtype=pl.String)])
    day_first = is_day_first(table, times)
    rows = rows.with_columns(
        exposed=as_time(pl.col(exposed_key), day_first), converted=as_time(pl.col(converted_key), day_first)
    )
    exposed = pl.col("exposed")
    converted = pl.col("converted")
    unreadable = {
        exposed_key: exposed.is_null(),
        converted_key: converted.is_null() & ~is_missing(pl.col(converted_key)),
    }
    for key, wrong in unreadable.items():
        table.refuse(rows, wrong, f"{table.columns[key]!r} needs a time such as 2026-03-02 09:00", key)
    table.refuse(rows, converted < exposed, "the conversion comes before its exposure", converted_key)
    as_of = _as_of(table, rows, window, day_first)
    deadline = exposed + timedelta(days=window.days)
    reward = (converted <= deadline).fill_null(False).cast(pl.Float64)
    is_open = deadline > pl.lit(as_of, rows.schema["exposed"])
    rows = rows.with_columns(reward.alias(converted_key), is_open.alias(OPEN))
    still_open = rows[OPEN].sum()
    if still_open:
        warnings.warn(
            f"{table.name}: {still_open:,} of {len(rows):,} rows are left out, as their {window.days:g}-day window is "
            f"still open at {as_of:%Y-%m-%d %H:%M}",
            stacklevel=4,
        )
    return table._replace(rows=rows.drop("exposed", "converted").lazy(), rescan=None)


def with_waiting_arms(arms: Names, whole: Table, roles: Roles) -> Names:
    """In the order of the whole file. An arm whose windows are all open has no rewards yet, and is still an arm."""
    cells = pl.col(roles.arm).cast(pl.String).str.strip_chars().str.normalize("NFC")
    if whole.rows.collect_schema()[roles.arm].is_float():  # pandas makes 7 into 7.0
        cells = cells.str.strip_suffix(".0")
    listed = whole.rows.select(
        cells.str.replace(r'^"(.*)"$', "${1}").drop_nulls().unique(maintain_order=True)
    ).collect()
    names = dict.fromkeys([*filter(None, listed.to_series()), *arms.names])
    places = {name: place for place, name in enumerate(names)}
    return Names(tuple(names), np.array([places[name] for name in arms.names], dtype=int)[arms.codes])


def doubt_late_conversions(table: Table, columns: Columns, roles: Roles) -> None:
    """A column that has a time just where there is a reward shows that rewards come late."""
    if not roles.times:
        return
    sample = columns.sample
    rewarded = (to_number(pl.col(roles.reward), ".") != 0).fill_null(False)
    for key in [key for key in sample.columns if key not in (roles.reward, *roles.times)]:
        has_time = pl.col(key).str.contains(f"{DATE}|{UNIX_SECONDS}").fill_null(False)
        if sample.select((has_time == rewarded).all() & has_time.any() & ~has_time.all()).item():
            exposed = quoted(table.columns[roles.times[0]])
            converted = quoted(table.columns[key])
            table.doubt(
                f"{converted} holds the times of conversions, so recent users may yet convert, which favours the "
                f"quicker arm. Give --exposed {exposed} --converted {converted} --window DAYS, or --converted none"
            )
            return


def _as_of(table: Table, rows: pl.DataFrame, window: Window, day_first: bool) -> datetime | None:
    """The time of the export. One that is too late would count recent users as if their windows had closed."""
    times = pl.concat([rows["exposed"], rows["converted"]]).drop_nulls()
    length = timedelta(days=window.days)
    latest = _latest(times)
    if window.as_of is None:
        before = _latest(times.filter(times < latest)) if latest else None
        if latest and before and latest - before > max(4 * length, QUIET_SPELL):
            table.doubt(
                f"its latest time, {latest:%Y-%m-%d}, lies far after all others, and closes every window. Give "
                "--as-of, the time of the export"
            )
        return latest
    as_of: datetime | None = pl.select(as_time(pl.lit(window.as_of), day_first)).item()
    if as_of is None:
        raise ValueError(f"--as-of needs a time such as 2026-03-02 09:00, not {window.as_of!r}")
    if latest and as_of - latest > QUIET_SPELL and (rows["exposed"] > latest - length).any():
        warnings.warn(
            f"{table.name} ends on {latest:%Y-%m-%d}, long before --as-of. If it was exported then, give that time",
            stacklevel=5,
        )
    return as_of


def _latest(times: pl.Series) -> datetime | None:
    latest = times.max()
    return latest if isinstance(latest, datetime) else None
