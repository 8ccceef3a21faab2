"""Reading logs as people save them. Polars is loaded only when there is a table to read."""

import os
import warnings
from functools import cache
from pathlib import Path
from typing import Unpack, cast

from offline_bandit_env.logs.log import Log
from offline_bandit_env.logs.options import (
    NONE,
    PERIOD_OPTIONS,
    WINDOW_OPTIONS,
    MisfitError,
    ReadingOptions,
    check_options,
    flag,
)

# Two logs often differ in these, so each need fit only one of them.
_FOR_EITHER = frozenset({"totals", "unit", "where", "converted", "timezone", "success"})
# The options that go when another is not applied.
_DEPENDENTS = {"converted": WINDOW_OPTIONS, "period": PERIOD_OPTIONS, "unit": ("unit_reward",)}
_first_reader = cache(os.getpid)


def read_log(source: object, **options: Unpack[ReadingOptions]) -> Log:
    """Read a log of rewards from a file or a data frame, and summarise it by arm.

    A row may be one event, a total such as a day's clicks and views, or a summary with a count and a mean. Columns are
    found by their headings. Where those leave the reading open, an error or a warning names the option to give.

    Args:
        source: The path of a CSV, TSV, JSON Lines, Parquet or Excel file, or a pandas or Polars data frame. A `Log` is
            returned as it is.
        **options: The reading options, such as the columns `arm`, `reward`, `count` and `period`. The manual's page on
            log files explains each, and so does `offline-bandit inspect --help`.

    Raises:
        ValueError: If the table is malformed, or is too ambiguous to read without a further option.

    Example:
        >>> import polars as pl
        >>> from offline_bandit_env import read_log
        >>> frame = pl.DataFrame({"variant": ["A", "B"], "visitors": [1000, 1000], "clicks": [30, 42]})
        >>> log = read_log(frame, arm="variant", reward="clicks", count="visitors")
        >>> log.arms, log.means
        (('A', 'B'), array([0.03 , 0.042]))
    """
    check_options(options)
    if isinstance(source, Log):
        harmless = {"period": source.columns.get("period", NONE), "converted": NONE}
        if any(value and value != harmless.get(name) for name, value in options.items()):
            raise ValueError("this log has been read already; give the columns to the read_log call that made it")
        return source
    if _first_reader() != os.getpid():
        raise ValueError(
            "Polars would hang here, as this process was forked from one that has read a log. Read it before the "
            "fork with read_log, and pass that Log; or start processes with the method 'spawn'"
        )
    from offline_bandit_env.logs.reader import read_table

    return read_table(source, options)


def read_pair(offline: Path | None, online: Path | None, options: ReadingOptions) -> tuple[Log | None, Log | None]:
    """An old log and a new one, with one set of options. The old one may always lack the period."""
    if offline and online:
        return _read_both(offline, online, options)
    old = _read_leniently(offline, options, may_lack={"period"}, lacked=set()) if offline else None
    new = read_log(online, **options) if online else None
    return old, new


def _read_both(offline: Path, online: Path, options: ReadingOptions) -> tuple[Log, Log]:
    """`period` and `totals` may have two values, as OLD,NEW. `since` and `until` are for the new log alone."""
    for_old = options | {"since": None, "until": None}
    for_new = options.copy()
    either = set(_FOR_EITHER)
    lacked: set[str] = set()
    totals = options.get("totals") or ""
    if "," in totals:
        for_old["totals"], for_new["totals"] = totals.split(",", 1)
        either.remove("totals")
    try:
        new = _read_leniently(online, for_new, either, lacked)
    except MisfitError as error:
        for_old["period"], comma, period = (options.get("period") or "").partition(",")
        if error.option != "period" or not comma:  # a heading may have a comma, so the whole was tried first
            raise
        new = _read_leniently(online, for_new | {"period": period or NONE}, either, lacked)
    old = _read_leniently(offline, for_old, either | {"period", "period_length", "by"}, lacked)
    if "totals" in either - lacked and old.detail.unlike_running != new.detail.unlike_running:
        daily, choice = (old, "each,running") if old.detail.unlike_running else (new, "running,each")
        raise ValueError(
            f"{daily.source} does not look like running totals. Say what the old log and the new one hold, with "
            f"{flag('totals', choice, 'running,running')}"
        )
    return old, new


def _read_leniently(file: Path, options: ReadingOptions, may_lack: set[str], lacked: set[str]) -> Log:
    """An option of `may_lack` that does not fit the file is left out and added to `lacked`, unless it is there."""
    try:
        return read_log(file, **options)
    except MisfitError as error:
        if error.option not in may_lack - lacked:
            raise
        if error.option != "by":  # an old log is not expected to have the segments
            warnings.warn(f"{flag(error.option)} is not applied to {file.name}. {error}", stacklevel=4)
        lacked.add(error.option)
        left_out = dict.fromkeys([error.option, *_DEPENDENTS.get(error.option, ())])
        return _read_leniently(file, cast(ReadingOptions, options | left_out), may_lack, lacked)
