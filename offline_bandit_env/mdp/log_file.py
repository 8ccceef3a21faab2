"""A file of transitions as columns of numbers. It may be saved in any way that a bandit's log may."""

import os
from collections.abc import Callable, Collection

import polars as pl

from offline_bandit_env.checks import Floats, Integers
from offline_bandit_env.logs.tables import LINE, open_table


def read_columns(
    path: str | os.PathLike[str], known: Collection[str], used: Callable[[Collection[str]], list[str]]
) -> tuple[dict[str, Floats], Integers, Callable[[int], str]]:
    """The `used` columns by heading, each row's line, and a line's name. `known` headings help to find the header."""
    with open_table(path, known) as table:
        headings = used(table.columns.values())
        keys = {key: key for key, heading in table.columns.items() if heading in headings}
        rows = table.numbers(table.cells(list(keys)), keys, if_unclear="Give a frame")
    columns = {table.columns[key]: rows[key].to_numpy() for key in keys}
    return columns, rows[LINE].cast(pl.Int64).to_numpy(), table.at
