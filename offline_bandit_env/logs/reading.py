"""`read_log`, which loads Polars only when it has a table to read."""

import os
from datetime import date
from functools import cache

from offline_bandit_env.logs.log import Log
from offline_bandit_env.logs.options import NONE, Period, ReadingOptions, Where

_first_reader = cache(os.getpid)


def read_log(
    source: object,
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
    since: Period | None = None,
    until: Period | None = None,
    timezone: str | None = None,
    by: str | None = None,
    unit_reward: str | None = None,
    success: str | int | None = None,
) -> Log:
    """Read a log of rewards from a file or a data frame, and summarise it by arm.

    A row may be one event, a total such as a day's clicks and views, or a summary with a count and a mean. Columns are
    found by their names, so an option is needed only where the file is ambiguous. An error or a warning then names that
    option.

    Args:
        source: The path of a CSV, TSV, JSON Lines, Parquet or Excel file, or a pandas or Polars data frame. A `Log` is
            returned as it is.
        arm: The column of arm names.
        reward: The column of rewards.
        count: The column with the number of events in a row, or "none" if each row is one event.
        period: The column of periods, such as days or weeks. Timestamps are cut to their date. With None, it is the
            only column of dates, or one with a heading such as day or week. With "none", the log is one period.
        reward_is: What the reward is beside a count, which is "successes", "rate" or "percent" for rewards of 0 and 1,
            and "total" or "mean" for any rewards.
        decimal: The decimal mark, "." or ",".
        sheet: The name of the worksheet in an Excel file.
        empty: "zero" if a blank reward is 0, or "skip" if it is unknown. With None, its row is left out with a warning.
        totals: "running" if each row is cumulative over the earlier periods, or "each" if it is not.
        unit: The column that identifies the unit of randomisation, such as a user, or "none". The rows of one unit
            count as one pull. Beside a count, the mean is a ratio metric, such as clicks per view, and its variance
            comes from the units by the delta method.
        where: The rows to keep, as `{"device": "desktop"}`, "device=desktop" or a list of such strings.
        exposed: The column of exposure times, for delayed conversions. It needs `converted` and `window`.
        converted: The column of conversion times, which is blank where there was no conversion.
        window: The attribution window in days. The reward is 1 for a conversion within this time of the exposure.
        as_of: The time of the export. Rows whose window is still open then are left out. None means the latest time in
            the file.
        period_length: "week" or "month", to group periods that are dates. A week starts on Monday.
        since: The first period to keep, such as "2026-05-04".
        until: The last period to keep.
        timezone: The time zone in which timestamps are cut to dates, such as "America/Los_Angeles". A time with no zone
            is then taken as UTC.
        by: A column of segments to stratify by, such as devices. Arms are then compared within each period and segment,
            which guards against Simpson's paradox.
        unit_reward: How to combine the rewards of one unit, which is "sum", "mean" or "max". None means "max" for
            rewards of 0 and 1, and "sum" otherwise. It needs `unit`.
        success: The value in the `reward` column that counts as 1, while all others count as 0. "any" stands for every
            value that is not blank.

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
    options = ReadingOptions(
        arm=arm,
        reward=reward,
        count=count,
        period=period,
        reward_is=reward_is,
        decimal=decimal,
        sheet=sheet,
        empty=empty,
        totals=totals,
        unit=unit,
        where=where,
        exposed=exposed,
        converted=converted,
        window=window,
        as_of=as_of,
        period_length=period_length,
        since=since,
        until=until,
        timezone=timezone,
        by=by,
        unit_reward=unit_reward,
        success=success,
    )
    if isinstance(source, Log):
        harmless = {"period": source.columns.get("period", NONE), "converted": NONE}
        if any(value and value != harmless.get(name) for name, value in vars(options).items()):
            raise ValueError("this log has been read already; give the columns to the read_log call that made it")
        return source
    if _first_reader() != os.getpid():
        raise ValueError(
            "Polars would hang here, as this process was forked from one that has read a log. Read it before the "
            "fork with read_log, and pass that Log; or start processes with the method 'spawn'"
        )
    from offline_bandit_env.logs.reader import read_table

    return read_table(source, options)
