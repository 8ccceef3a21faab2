"""Parse the loaded columns of numbers, with the decimal mark that the table shows."""

from collections.abc import Collection

import polars as pl

from offline_bandit_env.checks import MAX_MAGNITUDE
from offline_bandit_env.logs.columns import SUCCESS_HINT, Roles
from offline_bandit_env.logs.loading import NUMBER_ROLES
from offline_bandit_env.logs.numbers import are_digits, decimal_mark_shown, is_missing, reads_either_way, to_number
from offline_bandit_env.logs.sources import Table
from offline_bandit_env.logs.vocabulary import Kind, kind_of


def parse_numbers(table: Table, roles: Roles, rows: pl.DataFrame, decimal: str | None) -> pl.DataFrame:
    """The rows with their text cells as numbers. A cell that is neither blank nor a number is refused."""
    texts = [role for role in NUMBER_ROLES if role in rows and rows[role].dtype == pl.String]
    plain = rows.lazy().select(pl.col(texts).cast(pl.Float64, strict=False)).collect(engine="streaming")
    # Most columns are plain numbers. Only for the rest is each distinct cell looked at.
    styled = [role for role in texts if plain[role].null_count() > rows[role].null_count()]
    may_have_groups = decimal == "," or table.separator == ";" or roles.count
    if styled or (may_have_groups and not all(are_digits(rows[role]) for role in texts)):
        distinct = {role: rows[role].drop_nulls().unique() for role in texts}
        decimal = decimal or _decimal_mark(table, roles, rows, distinct)
        for role, cells in distinct.items():
            read = cells.to_frame("cell").with_columns(value=to_number(pl.col("cell"), decimal))
            unreadable = read.filter(pl.col("value").is_null() & ~is_missing(pl.col("cell")))["cell"]
            problem = f"the column {table.columns[getattr(roles, role)]!r} needs a number"
            remedy = SUCCESS_HINT if role == "reward" else ""
            table.refuse(rows, pl.col(role).is_in(unreadable.implode()), problem, role, remedy)
            plain = plain.with_columns(
                rows[role].replace_strict(read["cell"], read["value"], default=None, return_dtype=pl.Float64)
            )
    rows = rows.with_columns(plain[role].fill_nan(None) for role in texts)
    problem = f"the column {table.columns[roles.reward]!r} is beyond the limit of ±{MAX_MAGNITUDE:g}"
    table.refuse(rows, ~pl.col("reward").is_between(-MAX_MAGNITUDE, MAX_MAGNITUDE), problem, "reward")
    return rows


def _decimal_mark(table: Table, roles: Roles, rows: pl.DataFrame, distinct: dict[str, pl.Series]) -> str:
    successes = roles.reward_is == "total" and kind_of(table.columns[roles.reward]) == Kind.SUCCESS
    whole = {"count": True, "reward": successes, "sd": False, "variance": False}
    shown = decimal_mark_shown((cells, whole[role]) for role, cells in distinct.items())
    if shown:
        return shown
    refuse_ambiguous_marks(table, rows, distinct.keys())
    return "."


def refuse_ambiguous_marks(table: Table, rows: pl.DataFrame, columns: Collection[str]) -> None:
    """Raise an error at a number whose mark may be decimal, or may group thousands."""
    # 1,234 could always be either. 1.234 could be a thousand only where semicolons hint at such a locale.
    marks = [",", "."] if table.separator == ";" else [","]
    for mark in marks:
        problem = f"cannot tell whether {mark!r} is a decimal mark; give --decimal . or --decimal ,"
        for column in columns:
            table.refuse(rows, reads_either_way(pl.col(column), mark), problem, column)
