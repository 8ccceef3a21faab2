"""A table of the same arms at several sites or times, with the columns problem, site, arm, n, mean and sd."""

import unicodedata
import warnings
from pathlib import Path
from typing import TypeAlias

import numpy as np
import polars as pl

from offline_bandit_env.checks import MAX_COUNT, MAX_MAGNITUDE
from offline_bandit_env.logs.decimals import refuse_ambiguous_marks
from offline_bandit_env.logs.loading import EVERYTHING, TOTAL
from offline_bandit_env.logs.log import Log
from offline_bandit_env.logs.numbers import decimal_mark_shown, is_missing, to_number
from offline_bandit_env.logs.sources import LINE, OVERFLOW, Table, open_table

NAMES = ("problem", "site", "arm")
NUMBERS = ("n", "mean", "sd")
MAX_ROWS = 50_000
# By problem, site and arm, in the file's order: n, the mean and the sd.
Sites: TypeAlias = dict[str, dict[str, dict[str, tuple[float, float, float]]]]


def read_sites(source: object, sheet: str | None, decimal: str | None) -> tuple[str, Sites]:
    """The table's name for messages, and its numbers."""
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}")
    try:
        table = open_table(source, NAMES + NUMBERS, sheet)
        rows = _with_numbers(table, _cells(table), decimal)
    except pl.exceptions.PolarsError as error:
        name = "the DataFrame" if hasattr(source, "columns") else source
        raise ValueError(f"{name} cannot be read: {str(error).splitlines()[0]}") from error
    sites: Sites = {}
    for line, *names, count, mean, sd in rows.select(LINE, *NAMES, *NUMBERS).rows():
        problem, site, arm = (unicodedata.normalize("NFC", name) for name in names)
        arms = sites.setdefault(problem, {}).setdefault(site, {})
        if arm in arms:
            raise ValueError(f"{table.at(line)}: the arm {arm!r} of the site {site!r} in {problem!r} has a second row")
        arms[arm] = count, mean or 0.0, sd or 0.0
    return table.name, sites


def names_sites(source: object, sheet: str | None) -> bool:
    """Whether the table is meant as one of sites, and not as a log."""
    headings = open_table(source, NAMES + NUMBERS, sheet).columns.values()
    return any(heading.casefold() in ("problem", "site") for heading in headings)


def sites_of(log: Log) -> Sites:
    """A log's periods as the sites of one problem."""
    means = log.period_totals / np.maximum(log.period_counts, 1)
    within = log.sds**2 * (log.counts - 1) - (log.period_counts * (means - log.means) ** 2).sum(axis=0)
    variances = means * (1 - means) if log.binary else within.clip(0) / np.maximum(log.counts - len(means), 1)
    sds = np.sqrt(variances)
    if np.isnan(sds[..., log.counts > 1]).any():
        raise ValueError(f"{log.source} does not show how much one reward varies; add an sd column")
    if log.doubts:
        raise ValueError(f"a doubtful reading would spoil the scores. {log.doubts[0]}")
    cells = np.stack(np.broadcast_arrays(log.period_counts, means, np.nan_to_num(sds)), axis=-1).tolist()
    periods = zip(log.periods, cells, strict=True)
    return {Path(log.source).stem: {site: dict(zip(log.arms, arms, strict=True)) for site, arms in periods}}


def _cells(table: Table) -> pl.DataFrame:
    headings = [heading.casefold() for heading in table.columns.values()]
    missing = [name for name in NAMES + NUMBERS if name not in headings]
    if missing:
        raise ValueError(
            f"{table.name} has no column {' or '.join(map(repr, missing))}. A suite needs "
            f"{', '.join(NAMES + NUMBERS)}, and this table has {', '.join(table.columns.values()):.200}. "
            "For a log of days or weeks, give --period"
        )
    keys = {name: table.key_of(name, name) for name in NAMES + NUMBERS} | {OVERFLOW: OVERFLOW}
    texts = [pl.col(key).cast(pl.String).str.strip_chars().fill_null("").alias(name) for name, key in keys.items()]
    rows = table.rows.head(MAX_ROWS + 1).select(LINE, *texts).collect()
    if len(rows) > MAX_ROWS:
        raise ValueError(f"{table.name} has more rows than the limit of {MAX_ROWS:,}")
    rows = rows.filter(pl.any_horizontal(pl.col(NAMES + NUMBERS) != ""))
    table.refuse(rows, pl.col(OVERFLOW) != "", "has more cells than the header; is a separator in a cell unquoted?")
    is_total = pl.any_horizontal(pl.col("site", "arm").str.contains(label) for label in (TOTAL, EVERYTHING))
    is_total |= pl.col("problem").str.contains(TOTAL) & (pl.col("site") == "")
    for name in NAMES:
        table.refuse(rows, (pl.col(name) == "") & ~is_total, f"has no {name}")
    totals = rows.filter(is_total)
    if len(totals):  # in the log, a total would give the truth away
        warnings.warn(f"{table.at(totals[LINE][0])}: totals are left out, {len(totals):,} in all", stacklevel=5)
    return rows.filter(~is_total)


def _with_numbers(table: Table, rows: pl.DataFrame, decimal: str | None) -> pl.DataFrame:
    decimal = decimal or decimal_mark_shown((rows[name], name == "n") for name in NUMBERS)
    for name in NUMBERS:
        cell = pl.col(name)
        value = to_number(pl.col(name), decimal or ".")
        if not decimal:
            refuse_ambiguous_marks(table, rows, [name])
        # No rewards have no mean, and one has no spread.
        is_needed = pl.lit(True) if name == "n" else pl.col("n") > (1 if name == "sd" else 0)
        unreadable = value.is_null() & (is_needed | ~is_missing(cell))
        table.refuse(rows, unreadable, f"the column {name!r} needs a number", name)
        low, high = {"n": (0, MAX_COUNT), "mean": (-MAX_MAGNITUDE, MAX_MAGNITUDE), "sd": (0, MAX_MAGNITUDE)}[name]
        table.refuse(rows, ~value.is_between(low, high), f"{name} must be from {low:g} to {high:g}", name)
        rows = rows.with_columns(value.alias(name))
    table.refuse(rows, pl.col("n") % 1 != 0, "n must be a whole number", "n")
    return rows
