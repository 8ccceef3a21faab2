"""Keeping only the rows that the user asks for."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from offline_bandit_env.checks import unknown_name
from offline_bandit_env.logs.cells import EVERYTHING, TOTAL
from offline_bandit_env.logs.sources import Table, open_table


def filtered(table: Table, wanted: Mapping[str, list[str]]) -> Table:
    """Rows that have one of the values in each of the columns."""
    keep = pl.lit(True)
    for column, values in wanted.items():
        key = table.key_of(column, "where")
        kind = table.rows.collect_schema()[key]
        cells = _as_text(key)
        values = pl.Series(values, dtype=pl.String).str.strip_chars().str.normalize("NFC").to_list()
        if kind == pl.Boolean:
            values = [value.lower() for value in values]
        elif kind.is_float():  # pandas makes 7 into 7.0
            cells, values = cells.str.strip_suffix(".0"), [value.removesuffix(".0") for value in values]
        found = table.rows.select(cells.unique()).collect(engine="streaming").to_series()
        for value in values:
            if len(found) and value not in found:
                raise ValueError(f"{table.name}: {unknown_name(f'value of {column!r}', value, found.sort().head(999))}")
        keep &= cells.is_in(values)
    kept = table._replace(rows=table.rows.filter(keep), rescan=None)
    if kept.rows.head(1).collect().is_empty() and not table.rows.head(1).collect().is_empty():
        raise ValueError(f"{table.name}: no row meets every --where at once")
    return kept


def values_of(source: Any, column: str, wanted: Mapping[str, list[str]], sheet: str | None) -> list[str]:
    """A column's values in the rows that are wanted."""
    table = filtered(open_table(source, [column], sheet), wanted)
    key = table.key_of(column, "by")
    is_text = pl.selectors.string() & pl.selectors.by_name(table.columns)
    rows = table.rows.filter(pl.any_horizontal(pl.col(key).is_not_null(), is_text.str.strip_chars() != ""))
    rows = rows.filter(~pl.any_horizontal(False, is_text.str.contains(TOTAL).fill_null(False)))
    values = rows.select(_as_text(key).unique().sort()).collect(engine="streaming").to_series()
    return values.filter(~values.str.contains(EVERYTHING) & (values != table.columns[key])).to_list()


def _as_text(key: str) -> pl.Expr:
    return pl.col(key).cast(pl.String).fill_null("").str.strip_chars().str.normalize("NFC")
