"""Rows that share an id, such as a user's events. Counted apart, they overstate the evidence."""

import warnings

import numpy as np
import polars as pl

from offline_bandit_env.logs.cells import Cells, Names, as_id
from offline_bandit_env.logs.columns import Columns, Roles
from offline_bandit_env.logs.log import quoted
from offline_bandit_env.logs.periods import time_order
from offline_bandit_env.logs.sources import Table
from offline_bandit_env.logs.vocabulary import Kind, is_plain

CROSSING = 0.05  # the share of repeated ids that may meet a second arm, if ids were assigned whole
NAMELESS_REPEATS = 20


def doubt_repeated_ids(table: Table, columns: Columns, roles: Roles) -> None:
    """A column named as an id is read whole. Any other text must show in the first rows that it acts as one."""
    named, others = columns.id_candidates(roles)
    for key in [*named, *others]:
        heading, source = table.columns[key], table.rows if key in named else columns.sample.lazy()
        ids = source.select(id=as_id(key, heading), arm=pl.col(roles.arm).hash()).drop_nulls()
        ids_read = ids.collect(engine="streaming")
        rows, distinct = len(ids_read), ids_read["id"].n_unique()
        if distinct == rows or distinct <= (arms := ids_read["arm"].n_unique()):
            continue
        repeats = min(distinct, rows - distinct)
        within_arms = arms > 1 and ids_read.n_unique() - distinct <= CROSSING * repeats
        many = 2 * distinct >= rows or (distinct**2 >= rows and is_plain(heading, Kind.ID))
        if (within_arms or many) if key in named else (within_arms and repeats >= NAMELESS_REPEATS):
            table.doubt(
                f"ids repeat in {heading!r}, yet each row is counted as a pull. Give --unit {quoted(heading)} to count "
                "each id once, or --unit none"
            )
            return


def merge_units(table: Table, cells: Cells, binary: bool) -> Cells:
    """One row for each id, in its earliest period. Rewards add up, and those of 0 and 1 count once."""
    periods = cells.periods or Names(("",), np.zeros(len(cells.rewards), dtype=np.int32))
    order = np.array(time_order(periods.names) or range(len(periods.names)), dtype=np.int32)
    rows = {"id": cells.units, "arm": cells.arms.codes, "reward": cells.rewards, "rank": order.argsort()[periods.codes]}
    reward = pl.max("reward") if binary else pl.sum("reward")
    merged = pl.DataFrame(rows).group_by("id", "arm", maintain_order=True).agg(reward, pl.min("rank"))
    if crossed := merged.filter(pl.col("id").is_duplicated())["id"].n_unique():
        warnings.warn(f"{table.name}: {crossed:,} of the ids met several arms, and count once in each", stacklevel=4)
    first = cells.periods and Names(periods.names, order[merged["rank"].to_numpy()])
    return Cells(Names(cells.arms.names, merged["arm"].to_numpy()), first, merged["reward"].to_numpy())
