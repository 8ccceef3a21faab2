"""Times and periods: timestamps read and cut to their date, and labels put in time order."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import TYPE_CHECKING

from offline_bandit_env.checks import unknown_name
from offline_bandit_env.logs.options import Cutoff, MisfitError, flag

if TYPE_CHECKING:  # a live experiment cuts its periods without loading Polars
    import polars as pl

UNIX_SECONDS = r"^(1\d{9})(?:\d{3}){0,3}(?:\.\d+)?$"  # or thousandths of them, down to nanoseconds
TIME_OF_DAY = r"(\d)(?:T\d\d.*|,?\s+(?:at )?\d{1,2}:\d\d.*)$"
EXCEL_TIME = r"^([45]\d{4})\.\d+$"  # days since 1900, and a fraction for the time of day
DATE = r"^\s*(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d)(\b|T)"
DIGITS_DATE = r"^20\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\.0)?$"  # such as 20260301
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_ENGLISH_MONTH = f"{_MONTH}(r?uary|ch|il|e|y|ust|t|t?ember|ober)?"
# A word that only starts as a month does, as in Market 1, needs a day before it or a year after it.
WRITTEN_DATE = rf"(?i)^\W*(\w+,? )?({_ENGLISH_MONTH}\W+\d|\d\d?\W+{_MONTH}[a-z]*\W+\d|{_MONTH}[a-z]*\W+\d{{4}})"
_YEAR_LAST = r"^(\d\d?)([-/.])(\d\d?)[-/.](\d{4})"
HAS_CLOCK = f"{UNIX_SECONDS}|{TIME_OF_DAY}|{EXCEL_TIME}"
_CLOCKS = (" %H:%M:%S%.f", " %H:%M:%S%.f%#z", " %H:%M", " %H:%M%#z", " %I:%M:%S %p", " %I:%M %p", "")


def day_of(period: object) -> str:
    """The date of a timestamp in any usual form. Other periods stay as they are."""
    text = str(period)
    if seconds := re.match(UNIX_SECONDS, text):
        return str(datetime.fromtimestamp(int(seconds[1]), UTC).date())
    text = re.sub(EXCEL_TIME, r"\1", text.removesuffix(".0") if isinstance(period, float) else text)
    return re.sub(TIME_OF_DAY, r"\1", text)


def as_day(text: "pl.Expr") -> "pl.Expr":
    cut = text.str.replace(EXCEL_TIME, "${1}").str.replace(TIME_OF_DAY, "${1}")
    return _from_unix_time(text).dt.date().cast(str).fill_null(cut)


def as_hour(text: "pl.Expr") -> "pl.Expr":
    """A name for the hour of each timestamp. Other periods stay as they are."""
    return _from_unix_time(text).dt.strftime("%F %H").fill_null(text.str.replace(r":\d\d(:\d\d([.,]\d+)?)?", ""))


def as_time(text: "pl.Expr", day_first: bool) -> "pl.Expr":
    """Null where the text is no time. One with no zone is taken as UTC."""
    text = text.str.replace(_YEAR_LAST, "${4}-${3}-${1}" if day_first else "${4}-${1}-${3}")
    text = text.str.replace(r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:T|,?\s+|$)", "${1}-${2}-${3} ")
    text = text.str.replace(r"\s*(Z|UTC)?$", "")
    time = _from_unix_time(text).dt.replace_time_zone("UTC")
    for clock in _CLOCKS:
        time = time.fill_null(text.str.to_datetime(f"%Y-%m-%d{clock}", time_unit="us", time_zone="UTC", strict=False))
    return time


def _from_unix_time(text: "pl.Expr") -> "pl.Expr":
    return text.str.extract(UNIX_SECONDS).str.to_datetime("%s", time_unit="us")


def is_day_first(source: str, times: "pl.Series") -> bool:
    """Whether dates that end in the year start with the day. It raises if none of them settles it."""
    first, mark, second, _ = times.str.extract_groups(_YEAR_LAST).struct.unnest().drop_nulls()
    if (first.cast(int) > 12).any() or (mark == ".").all():
        return True
    if not (second.cast(int) > 12).any():
        raise ValueError(f"{source}: cannot tell whether the day or the month comes first; write dates as 2026-03-02")
    return False


def sorted_by_time(periods: Sequence[str]) -> list[str]:
    keys: Sequence[tuple[float, ...] | date] = _numbers(periods) or _dates(periods)
    return sorted(periods, key=dict(zip(periods, keys, strict=True)).__getitem__) if keys else list(periods)


def are_in_time_order(periods: Sequence[str]) -> bool:
    return bool(_numbers(periods) or _dates(periods)) and sorted_by_time(list(dict.fromkeys(periods))) == list(periods)


def dates_of(periods: Sequence[str]) -> list[date]:
    if all(re.fullmatch(r"[45]\d{4}", period) for period in periods):
        return [date(1899, 12, 30) + timedelta(int(period)) for period in periods]  # as Excel counts days
    is_short_number = any(re.fullmatch(r"\d{1,7}", period) for period in periods)
    return [] if is_short_number else _dates(periods)


def longer_periods(source: str, periods: Sequence[str], length: str) -> dict[str, str]:
    """The week or the month of each date. A week is named by its Monday, and a month by its first day."""
    days = dates_of(periods)
    if not days:
        raise MisfitError(f"{source}: {flag('period_length')} needs dates, such as 2026-03-02", "period_length")
    if length == "month":
        _check_days_or_months(source, periods)
    starts = [day - timedelta(day.weekday() if length == "week" else day.day - 1) for day in days]
    return dict(zip(periods, map(str, starts), strict=True))


def periods_between(source: str, periods: Sequence[str], since: Cutoff, until: Cutoff) -> list[str]:
    """Those from `since` to `until`, both included. Labels that are no dates or numbers keep the file's order."""
    ordered = sorted_by_time(periods)
    start = 0 if since is None else _places(source, ordered, "since", day_of(since).strip())[0]
    end = len(ordered) if until is None else _places(source, ordered, "until", day_of(until).strip())[1]
    if ordered and start >= end:
        problem = f"{flag('since')} and {flag('until')} leave no period"
        raise MisfitError(f"{source}: {problem}; the log runs from {ordered[0]} to {ordered[-1]}", "since")
    return ordered[start:end]


def _places(source: str, ordered: list[str], option: str, bound: str) -> tuple[int, int]:
    """How many periods lie before the bound, and how many lie before it or on it."""
    if bound in ordered:
        return ordered.index(bound), ordered.index(bound) + 1
    days = dates_of(ordered)
    if days and not (re.fullmatch(r"\d{4}-\d\d-\d\d", bound) and dates_of([bound])):
        raise ValueError(f"{source}: {flag(option)} needs a date such as 2026-03-02, not {bound!r}")
    _check_days_or_months(source, ordered)
    if keys := _numbers([*map(str, days or ordered), bound]):
        return bisect_left(keys[:-1], keys[-1]), bisect_right(keys[:-1], keys[-1])
    raise ValueError(f"{source}: {unknown_name(f'period for {flag(option)}', bound, ordered)}")


def _check_days_or_months(source: str, periods: Sequence[str]) -> None:
    """1/1/2026 to 6/1/2026 are six days of January, or six months."""
    if any(days != _dates(periods) and all(day.day == 1 for day in days) for days in _date_readings(periods)):
        problem = f"cannot tell whether {periods[0]} to {periods[-1]} are days or months"
        raise ValueError(f"{source}: {problem}; write dates as 2026-03-01")


def _numbers(periods: Sequence[str]) -> list[tuple[float, ...]]:
    """Sort keys, such as (2026, 9) for 2026-W09. Empty unless every period is made of numbers."""
    if all(re.fullmatch(r"\d+|\d{4}[-/. ]?[QW]?\d+([-/.]\d+)?", period) for period in periods):
        return [tuple(int(part) for part in re.findall(r"\d+", period)) for period in periods]
    if all(re.fullmatch(r"-?\d+([.,]\d+)?", period) for period in periods):
        return [(float(period.replace(",", ".")),) for period in periods]
    return []


def _dates(periods: Sequence[str]) -> list[date]:
    """Empty unless all have a year, without which December may come before January or after it."""
    from dateutil.parser import parse

    readings = _date_readings(periods)
    if readings:  # where both day-first and month-first are dates, the wrong one scatters them over the year
        return min(readings, key=lambda days: max(days) - min(days))
    with suppress(ValueError, OverflowError):
        days = [parse(period, default=datetime.min).date() for period in periods]
        return days if all(day.year > 1 for day in days) else []
    return []


def _date_readings(periods: Sequence[str]) -> list[list[date]]:
    """Dates that end in the year, read day-first and month-first, as far as either is possible."""
    if not periods or not all(re.fullmatch(r"\d\d?[-/.]\d\d?[-/.](\d\d){1,2}", period) for period in periods):
        return []
    parts = [[int(part) for part in re.findall(r"\d+", period)] for period in periods]
    readings = []
    for month, day in [(1, 0), (0, 1)]:
        with suppress(ValueError):
            readings.append([date(part[2] + 2000 * (part[2] < 100), part[month], part[day]) for part in parts])
    return readings
