"""What the first rows of a table show about each column's cells."""

from collections.abc import Sequence

import polars as pl

from offline_bandit_env.logs.numbers import are_digits, is_missing, to_number
from offline_bandit_env.logs.periods import DATE, DIGITS_DATE, UNIX_SECONDS, WRITTEN_DATE


class Sample:
    """Rows whose cells are text. Each method takes the keys of columns."""

    def __init__(self, rows: pl.DataFrame) -> None:
        self._rows = rows
        self._numbers: dict[str, pl.Series | None] = {}

    def values(self, key: str) -> pl.Series | None:
        """The sampled cells as numbers, or None for a column that is mostly text."""
        if key not in self._numbers and are_digits(self._rows[key]):
            self._numbers[key] = self._rows[key].cast(pl.Float64)
        elif key not in self._numbers:
            cell = pl.col(key)
            read = self._rows.select(
                value=pl.coalesce(to_number(cell, "."), to_number(cell, ",")), filled=~is_missing(cell)
            )
            self._numbers[key] = read["value"] if 2 * read["value"].count() >= read["filled"].sum() else None
        return self._numbers[key]

    def filled(self, key: str) -> pl.Series:
        """The cells that are not blank."""
        return self._rows.select(pl.col(key).filter(~is_missing(pl.col(key))))[key]

    def repeats(self, *keys: str) -> bool:
        """Whether two rows agree in all these columns."""
        return bool(self._rows.select(keys).drop_nulls().is_duplicated().any())

    def zero_or_one(self, key: str) -> bool:
        """Whether every number is 0 or 1."""
        values = self.values(key)
        return values is not None and bool(values.drop_nulls().is_in([0.0, 1.0]).all())

    def is_whole(self, key: str) -> bool:
        """Whether there are numbers, and all are whole and not negative."""
        values = self.values(key)
        return values is not None and values.count() > 0 and bool(((values >= 0) & (values % 1 == 0)).all())

    def covers(self, count: str, reward: str) -> bool:
        """Whether no reward exceeds the count beside it."""
        counts = self.values(count)
        rewards = self.values(reward)
        return counts is not None and rewards is not None and bool((counts >= rewards).all())

    def holds_dates(self, key: str) -> bool:
        """Whether most cells begin with a date."""
        cells = self.filled(key)
        return bool(2 * cells.str.contains(f"{DATE}|{DIGITS_DATE}|{WRITTEN_DATE}").sum() > len(cells))

    def holds_excel_days(self, key: str) -> bool:
        """Whether all numbers are days since 1900, as a spreadsheet saves a date that has lost its format."""
        values = self.values(key)
        return values is not None and bool(values.is_between(40_000, 60_000).all())

    def holds_unix_times(self, key: str) -> bool:
        """Whether all numbers but 0 are times since 1970."""
        values = self.values(key)
        if values is None:
            return False
        nonzero = values.filter(values != 0)
        texts = nonzero.cast(pl.Int64, strict=False).cast(pl.String)
        return len(texts) > 0 and bool(texts.str.contains(UNIX_SECONDS).fill_null(False).all())

    def numeric(self, keys: Sequence[str]) -> list[str]:
        """Those that hold numbers."""
        return [key for key in keys if self.values(key) is not None]
