"""A file of transitions as columns of numbers. It may be saved in any way that a bandit's log may."""

import os
from collections.abc import Callable, Collection

import polars as pl

from offline_bandit_env.checks import Floats, Integers
from offline_bandit_env.logs.numbers import decimal_mark_shown, is_missing, reads_either_way, to_number
from offline_bandit_env.logs.sources import LINE, OVERFLOW, open_table


def read_columns(
    path: str | os.PathLike[str], known: Collection[str], used: Callable[[Collection[str]], list[str]]
) -> tuple[dict[str, Floats], Integers, Callable[[int], str]]:
    """The `used` columns by heading, each row's line, and a line's name. `known` headings help to find the header."""
    table = open_table(path, known, None)
    headings = used(table.columns.values())
    keys = [key for key, heading in table.columns.items() if heading in headings]
    try:
        rows = table.rows.with_columns(pl.col(keys).cast(pl.String)).collect()
    except pl.exceptions.PolarsError as error:
        raise ValueError(f"{table.name} cannot be read as columns of numbers: {str(error).splitlines()[0]}") from error
    rows = rows.filter(~pl.all_horizontal(is_missing(pl.col(keys))))
    table.refuse(rows, ~is_missing(pl.col(OVERFLOW)), "has more cells than the header")
    shown = decimal_mark_shown((rows[key].unique(), False) for key in keys)
    columns = {}
    for key in keys:
        heading = table.columns[key]
        cells = rows[key].unique().to_frame()
        values = rows[key].replace_strict(cells[key], cells.select(to_number(pl.col(key), shown or ".")).to_series())
        is_wrong = pl.lit(values).is_null() & ~is_missing(pl.col(key))
        table.refuse(rows, is_wrong, f"the column {heading!r} needs a number", key)
        if not shown:
            is_unclear = reads_either_way(pl.col(key), ",." if table.separator == ";" else ",")
            table.refuse(rows, is_unclear, "cannot tell a decimal mark from one between thousands", key, "Give a frame")
        columns[heading] = values.cast(pl.Float64).to_numpy()
    return columns, rows[LINE].cast(pl.Int64).to_numpy(), table.at
