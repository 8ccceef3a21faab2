"""Reading logs as people save them. Polars is loaded only when there is a table to read."""

import os
import warnings
from functools import cache
from pathlib import Path
from typing import Unpack, cast

from offline_bandit_env.logs.log import Log
from offline_bandit_env.logs.options import DEPENDENTS, NONE, MisfitError, ReadingOptions, check_options, flag

# Two logs often differ in these, so each need fit only one of them.
_FOR_EITHER = frozenset({"totals", "unit", "where", "converted", "timezone", "success"})
_first_reader = cache(os.getpid)


def read_log(source: object, **options: Unpack[ReadingOptions]) -> Log:
    """Read a log of rewards from a file or a data frame, and summarise it by arm.

    A row may be one event, a total such as a day's clicks and views, or a summary with a count and a mean. Columns are
    found by their headings. Where those leave the reading open, an error or a warning names the option to give.

    Args:
        source: A CSV, TSV, JSON Lines, Parquet or Excel file, a pandas or Polars frame, or a `Log` to return as it is.
        **options: Such as the columns `arm`, `reward`, `count` and `period`. The manual's page on log files has all.

    Raises:
        ValueError: If the table is malformed, or is too ambiguous to read without a further option.
    """
    check_options(options)
    if isinstance(source, Log):
        harmless = {"period": source.columns.get("period", NONE), "converted": NONE}
        if any(value and value != harmless.get(name) for name, value in options.items()):
            raise ValueError("this log has been read already; give the columns to the read_log call that made it")
        return source
    if _first_reader() != os.getpid():
        remedy = "Read it before the fork with read_log, and pass that Log; or start processes with the method 'spawn'"
        raise ValueError(f"Polars would hang here, as this process was forked from one that has read a log. {remedy}")
    from offline_bandit_env.logs.reader import read_table

    return read_table(source, options)


def read_pair(offline: Path | None, online: Path | None, options: ReadingOptions) -> tuple[Log | None, Log | None]:
    """An old log and a new one, with one set of options. `period` and `totals` may have two values, as OLD,NEW."""
    if not (offline and online):
        first, comma, second = str(options.get("totals")).partition(",")
        if comma:  # one file of options serves commands that read one log, and those that read both
            options = options | {"totals": first if offline else second}
        old = _read_leniently(offline, options, may_lack={"period"}, lacked=set()) if offline else None
        return old, read_log(online, **options) if online else None
    for_old = options | {"since": None, "until": None}
    for_new = options.copy()
    either = set(_FOR_EITHER)
    for name in ("totals", "period"):
        first, comma, second = str(options.get(name)).partition(",")
        if comma:
            for_old[name] = first
            for_new[name] = second or NONE
            either.discard(name)
    lacked: set[str] = set()
    new = _read_leniently(online, for_new, either, lacked)
    old = _read_leniently(offline, for_old, either | {"period", "period_length", "by"}, lacked)
    if "totals" in either - lacked and old.detail.unlike_running != new.detail.unlike_running:
        daily, choice = (old, "each,running") if old.detail.unlike_running else (new, "running,each")
        remedy = f"Say what the old log and the new one hold, with {flag('totals', choice, 'running,running')}"
        raise ValueError(f"{daily.source} does not look like running totals. {remedy}")
    return old, new


def _read_leniently(file: Path, options: ReadingOptions, may_lack: set[str], lacked: set[str]) -> Log:
    """An option of `may_lack` that does not fit the file is left out and added to `lacked`, unless it is there."""
    try:
        return read_log(file, **options)
    except MisfitError as error:
        if error.option not in may_lack - lacked:
            raise
        if error.option != "by":  # an old log is not expected to have the segments
            warnings.warn(f"{flag(error.option)} is not applied to {file.name}. {error}", stacklevel=3)
        lacked.add(error.option)
        left_out = dict.fromkeys([error.option, *DEPENDENTS.get(error.option, ())])
        return _read_leniently(file, cast(ReadingOptions, options | left_out), may_lack, lacked)
