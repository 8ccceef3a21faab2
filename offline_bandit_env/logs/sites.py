"""A suite's table of sites, which has the same arms at several places or times."""

from pathlib import Path
from typing import TypeAlias

import numpy as np
import polars as pl

from offline_bandit_env.checks import MAX_COUNT, MAX_MAGNITUDE
from offline_bandit_env.logs.log import Log
from offline_bandit_env.logs.options import flag
from offline_bandit_env.logs.tables import LINE, RawTable, open_table
from offline_bandit_env.logs.vocabulary import EVERYTHING, TOTAL

MAX_SITE_ROWS = 50_000
_NAMES = ("problem", "site", "arm")
_RANGES = {"n": (0, MAX_COUNT), "mean": (-MAX_MAGNITUDE, MAX_MAGNITUDE), "sd": (0, MAX_MAGNITUDE)}
_HEADINGS = (*_NAMES, *_RANGES)
# By problem, site and arm, in the file's order: n, the mean and the sd.
Sites: TypeAlias = dict[str, dict[str, dict[str, tuple[float, float, float]]]]


def names_sites(source: object, sheet: str | None) -> bool:
    with open_table(source, _HEADINGS, sheet) as table:
        return any(heading.casefold() in ("problem", "site") for heading in table.columns.values())


def read_sites(source: object, sheet: str | None, decimal: str | None) -> tuple[str, Sites]:
    with open_table(source, _HEADINGS, sheet) as table:
        headings = [heading.casefold() for heading in table.columns.values()]
        if missing := " or ".join(repr(name) for name in _HEADINGS if name not in headings):
            remedy = f"A suite needs {', '.join(_HEADINGS)}. For a log of days or weeks, give {flag('period')}"
            raise ValueError(f"{table.name} has no column {missing}. {remedy}")
        keys = {name: table.key_of(name, name) for name in _HEADINGS}
        rows = table.cells(list(keys.values()), MAX_SITE_ROWS).rename({key: name for name, key in keys.items()})
        rows = _without_total_sites(table, rows.with_columns(pl.col(_NAMES).str.normalize("NFC")))
        rows = table.numbers(rows, {name: keys[name] for name in _RANGES}, decimal, whole=["n"])
    for name, (low, high) in _RANGES.items():
        # No rewards have no mean, and one has no spread.
        is_needed = pl.lit(True) if name == "n" else pl.col("n") > (1 if name == "sd" else 0)
        table.refuse(rows, pl.col(name).is_null() & is_needed, f"the column {name!r} needs a number")
        table.refuse(rows, ~pl.col(name).is_between(low, high), f"{name} must be from {low:g} to {high:g}", name)
    table.refuse(rows, pl.col("n") % 1 != 0, "n must be a whole number", "n")
    sites: Sites = {}
    for line, problem, site, arm, count, mean, sd in rows.rows():
        arms = sites.setdefault(problem, {}).setdefault(site, {})
        if arm in arms:
            raise ValueError(f"{table.at(line)}: the arm {arm!r} of the site {site!r} in {problem!r} has a second row")
        arms[arm] = count, mean or 0.0, sd or 0.0
    return table.name, sites


def _without_total_sites(table: RawTable, rows: pl.DataFrame) -> pl.DataFrame:
    """In the log, a total would give the truth away."""
    is_total = pl.any_horizontal(pl.col("site", "arm").str.contains(label) for label in (TOTAL, EVERYTHING))
    is_total |= pl.col("problem").str.contains(TOTAL) & (pl.col("site") == "")
    for name in _NAMES:
        table.refuse(rows, (pl.col(name) == "") & ~is_total, f"has no {name}")
    totals = rows.filter(is_total)
    if len(totals):
        table.warn(f"totals are left out, {len(totals):,} in all", totals[LINE][0])
    return rows.filter(~is_total)


def sites_of(log: Log) -> Sites:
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
