"""`read_log`, which loads Polars only when it has a table to read."""

import os
from datetime import date
from functools import cache
from typing import Any

from offline_bandit_env.logs.log import Log, in_longer_periods
from offline_bandit_env.logs.options import CHOICES, Where, conditions, window_of

_first_reader = cache(os.getpid)


def read_log(
    source: Any,
    *,
    arm: str | None = None,
    reward: str | None = None,
    count: str | None = None,
    period: str | None = None,
    reward_is: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    empty: str | None = None,
    totals: str | None = None,
    unit: str | None = None,
    where: Where | None = None,
    exposed: str | None = None,
    converted: str | None = None,
    window: float | None = None,
    as_of: str | date | None = None,
    period_length: str | None = None,
) -> Log:
    """Read a CSV, TSV, JSON Lines, Parquet or Excel file, or a pandas or Polars frame. A `Log` is returned as it is.

    - `source`: A path, a frame or a `Log`.
    - `arm`: The column of arm names.
    - `reward`: The column of rewards.
    - `count`: The column that counts a row's events, or "none" if each row is one.
    - `period`: The column of days or weeks.
    - `reward_is`: What the reward is beside a count: "total", "mean" or "percent".
    - `decimal`: The decimal mark, "." or ",".
    - `sheet`: The worksheet of an Excel file.
    - `empty`: What a blank reward is: "zero", or "skip" if it is unknown.
    - `totals`: "running" if a row includes the earlier periods, or "each" if it does not.
    - `unit`: The column of ids, whose rows are one pull each, or "none".
    - `where`: The rows to keep, as `{"device": "desktop"}`, `"device=desktop"` or a list of such texts.
    - `exposed`, `converted`, `window`: Two columns of times, and a number of days. The reward is 1 for a conversion
      within that many days of the exposure.
    - `as_of`: Rows whose window is still open at this time are left out. By default it is the file's latest.
    - `period_length`: "week" or "month", to group periods that are dates.

    An option is needed only where the file is ambiguous. An error or a warning then names it.
    """
    asked = {"arm": arm, "reward": reward, "count": count, "period": period, "unit": unit}
    choices = {
        "reward_is": reward_is,
        "decimal": decimal,
        "empty": empty,
        "totals": totals,
        "period_length": period_length,
    }
    late = window_of(exposed, converted, window, as_of)
    if isinstance(source, Log):
        other_period = period not in (None, source.columns.get("period"))
        if other_period or any([arm, reward, count, unit, sheet, where, late, *choices.values()]):
            raise ValueError("this log has been read already; give the columns to the read_log call that made it")
        return source
    for name, choice in choices.items():
        if choice is not None and choice not in CHOICES[name]:
            raise ValueError(f"{name} must be {' or '.join(map(repr, CHOICES[name]))}, not {choice!r}")
    if late and (reward or count not in (None, "none")):
        raise ValueError(
            "with --converted, each row is one pull and its times give the reward; give no reward or count"
        )
    if _first_reader() != os.getpid():
        raise ValueError(
            "Polars would hang here, as this process was forked from one that has read a log. Read it before the "
            "fork with read_log, and pass that Log; or start processes with the method 'spawn'"
        )
    from offline_bandit_env.logs.reader import read_table

    length = choices.pop("period_length")
    log = read_table(source, asked | {"converted": converted}, conditions(where), late, sheet, **choices)
    return in_longer_periods(log, length) if length else log
