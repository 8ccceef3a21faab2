"""A suite's table of labelled rows, each of which belongs to a domain. Its other columns are features."""

import unicodedata
from typing import NamedTuple

import numpy as np
import polars as pl

from offline_bandit_env.checks import MAX_MAGNITUDE, Floats
from offline_bandit_env.contextual.problem import MAX_CONTEXTS, MAX_CONTEXTUAL_ARMS, MAX_FEATURES, MAX_TABLE_ENTRIES
from offline_bandit_env.logs.tables import RawTable, is_missing, numbers_in, open_table
from offline_bandit_env.logs.vocabulary import Heading

MAX_CATEGORIES = 50  # of a column of text
MAX_DOMAINS = 400
ROW_NUMBERS = "", "Unnamed: 0"  # the headings under which pandas and R write them, as the first column


class LabelledTable(NamedTuple):
    features: Floats
    labels: list[str]
    domains: list[str]


def read_domains(source: object, domain: str, label: str, sheet: str | None, decimal: str | None) -> LabelledTable:
    with open_table(source, [domain, label], sheet) as table:
        named = table.key_of(domain, "domain"), table.key_of(label, "label")
        if named[0] == named[1]:
            raise ValueError(f"the domain and the label must be different columns, not both {label!r}")
        rows = table.cells(list(table.columns), min(MAX_CONTEXTS, MAX_TABLE_ENTRIES // len(table.columns)))
    keys = [key for key in table.columns if key not in named and _is_feature(table, rows[key])]
    if not keys or rows.is_empty():
        raise ValueError(f"{table.name} needs rows, and a feature beside the columns {domain!r} and {label!r}")
    for key in [*named, *keys]:
        # Among words, "none" is one more.
        is_gap = is_missing(pl.col(key)) & (pl.col(key).str.to_lowercase() != "none")
        _refuse_gaps(table, rows, key, is_gap)
    quantities = [key for key in keys if _holds_quantities(rows[key])]
    rows = table.numbers(rows, {key: key for key in quantities}, decimal)
    columns = []
    for key in keys:
        columns += [_quantity(table, rows, key)] if key in quantities else _one_hot(table, rows[key])
        table.check_limit("features, once text is encoded,", len(columns), MAX_FEATURES, "Leave some columns out")
    domains = _names(table, rows[named[0]], MAX_DOMAINS)
    labels = _names(table, rows[named[1]], MAX_CONTEXTUAL_ARMS, "A label names a class. Cut a quantity into levels")
    return LabelledTable(np.column_stack(columns), labels.to_list(), domains.to_list())


def _is_feature(table: RawTable, cells: pl.Series) -> bool:
    """Ids are none, as one that was given after sorting would tell the label. Nor are free text and an empty column."""
    heading = table.columns[cells.name]
    if cells.name == next(iter(table.columns)) and heading in ROW_NUMBERS:
        return False
    if cells.n_unique() <= MAX_CATEGORIES:
        return bool(heading or (cells != "").any())
    is_serial = (numbers_in(cells).sort().diff() == 1).all()
    if Heading(heading).names_id() or is_serial or not _holds_quantities(cells):
        table.warn(f"left out the column {heading!r}, as it holds ids, or text with over {MAX_CATEGORIES} values")
        return False
    return True


def _refuse_gaps(table: RawTable, rows: pl.DataFrame, key: str, is_gap: pl.Expr) -> None:
    table.refuse(rows, is_gap, f"the column {table.columns[key]!r} has no value", remedy="Fill it in, or drop the row")


def _holds_quantities(cells: pl.Series) -> bool:
    """If most cells are numbers, a word among them is a fault, and no category."""
    has_digit = cells.str.contains(r"\d")
    return bool(2 * numbers_in(cells.filter(has_digit)).count() > len(cells))


def _quantity(table: RawTable, rows: pl.DataFrame, key: str) -> Floats:
    _refuse_gaps(table, rows, key, pl.col(key).is_null())
    problem = f"the column {table.columns[key]!r} is beyond the limit of ±{MAX_MAGNITUDE:g}"
    table.refuse(rows, pl.col(key).abs() > MAX_MAGNITUDE, problem, key)
    return rows[key].to_numpy()


def _one_hot(table: RawTable, cells: pl.Series) -> list[Floats]:
    """Two values need one column, in which "no" and "false" are 0."""
    names = _names(table, cells, MAX_CATEGORIES)
    values = sorted(names.unique(), key=lambda name: (name.casefold(), name))
    return [(names == value).to_numpy().astype(float) for value in (values[1:] if len(values) == 2 else values)]


def _names(table: RawTable, cells: pl.Series, limit: int, remedy: str = "Is it the right column?") -> pl.Series:
    names = cells.str.normalize("NFC").str.replace(r"^(-?\d+)[.,]0$", "${1}")  # a spreadsheet makes 7.0 into 7
    table.check_limit(f"values in the column {table.columns[cells.name]!r}", names.n_unique(), limit, remedy)
    spellings: dict[str, str] = {}
    for name in names.unique(maintain_order=True):
        other = spellings.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
        if other != name and len(name) > 1:  # a lone letter is a code, whose case may count
            column = table.columns[cells.name]
            remedy = "Spell them alike or apart"
            raise ValueError(f"{table.name}: the column {column!r} has {other!r} and {name!r}. {remedy}")
    return names
