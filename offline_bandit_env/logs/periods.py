"""Periods: timestamps cut to their date, and labels put in time order."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import Any

# Polars reads these as well, so a file and a live experiment cut alike.
UNIX_SECONDS = r"^(1\d{9})(?:\d{3}){0,3}(?:\.\d+)?$"  # or thousandths of them, down to nanoseconds
TIME_OF_DAY = r"(\d)(?:T\d\d.*|,?\s+(?:at )?\d{1,2}:\d\d.*)$"
EXCEL_TIME = r"^([45]\d{4})\.\d+$"  # days since 1900, and a fraction for the time of day
DATE = r"^(\d{4}-\d\d-\d\d|\d{4}[/.]\d\d?[/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d)\b"


def day_of(period: object) -> str:
    """The date of a timestamp in any usual form. Other periods stay as they are."""
    text = str(period)
    if seconds := re.match(UNIX_SECONDS, text):
        return str(datetime.fromtimestamp(int(seconds[1]), UTC).date())
    text = re.sub(EXCEL_TIME, r"\1", text.removesuffix(".0") if isinstance(period, float) else text)
    return re.sub(TIME_OF_DAY, r"\1", text)


def time_order(periods: Sequence[str]) -> list[int] | None:
    """The positions of numbers or dates from the earliest on; None for other labels."""
    keys = _numbers(periods) or _numeric_dates(periods) or _written_dates(periods)
    return sorted(range(len(periods)), key=keys.__getitem__) if keys else None


def dates_of(periods: Sequence[str]) -> list[date]:
    """Empty unless every period is a date."""
    if all(re.fullmatch(r"[45]\d{4}", period) for period in periods):
        return [date(1899, 12, 30) + timedelta(int(period)) for period in periods]  # as Excel counts days
    is_short_number = any(re.fullmatch(r"\d{1,7}", period) for period in periods)
    return [] if is_short_number else _numeric_dates(periods) or _written_dates(periods)


def _numbers(periods: Sequence[str]) -> list[Any]:
    if all(re.fullmatch(r"\d+|\d{4}[-/. ]?[QW]?\d+([-/.]\d+)?", period) for period in periods):
        return [[int(part) for part in re.findall(r"\d+", period)] for period in periods]
    if all(re.fullmatch(r"-?\d+([.,]\d+)?", period) for period in periods):
        return [float(period.replace(",", ".")) for period in periods]
    return []


def _numeric_dates(periods: Sequence[str]) -> list[Any]:
    if not all(re.fullmatch(r"\d\d?[-/.]\d\d?[-/.](\d\d){1,2}", period) for period in periods):
        return []
    parts, readings = [[int(part) for part in re.findall(r"\d+", period)] for period in periods], []
    for month, day in [(1, 0), (0, 1)]:
        with suppress(ValueError):
            readings.append(
                [date(part[2] if part[2] > 99 else 2000 + part[2], part[month], part[day]) for part in parts]
            )
    # Where both day-first and month-first are dates, the wrong one scatters them over the year.
    return min(readings, key=lambda days: max(days) - min(days), default=[])


def _written_dates(periods: Sequence[str]) -> list[Any]:
    """Such as 3 March 2026. Without a year, December may come before January or after it."""
    from dateutil.parser import parse

    with suppress(ValueError, OverflowError):
        days = [parse(period, default=datetime.min).date() for period in periods]
        return days if all(day.year > 1 for day in days) else []
    return []
