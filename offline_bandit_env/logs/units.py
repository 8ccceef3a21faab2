"""Rows that share an id, such as a user's events. Counted apart, they overstate the evidence."""

import warnings

import numpy as np
import polars as pl

from offline_bandit_env.logs.cells import Cells, Names, as_id
from offline_bandit_env.logs.columns import MANY_IDS, Columns, Roles
from offline_bandit_env.logs.log import quoted
from offline_bandit_env.logs.periods import time_order
from offline_bandit_env.logs.sources import Table
from offline_bandit_env.logs.vocabulary import Kind, is_plain

CROSSING = 0.05  # the share of repeated ids that may meet a second arm, if ids were assigned whole
TELLING_CROSSINGS = 10  # an unnamed column must lack at least this many crossings that chance would bring


def doubt_repeated_ids(table: Table, columns: Columns, roles: Roles) -> None:
    """A column that is not named as an id must act as one: many values, each of which keeps to one arm."""
    named, others = columns.id_candidates(roles)
    for key in [*named, *others]:
        heading = table.columns[key]
        ids = table.rows.select(id=as_id(key, heading), arm=pl.col(roles.arm).hash()).drop_nulls()
        ids_read = ids.collect(engine="streaming")
        rows, distinct = len(ids_read), ids_read["id"].n_unique()
        if distinct == rows or distinct <= len(shares := ids_read["arm"].unique_counts() / rows):
            continue
        repeats, crossings = min(distinct, rows - distinct), ids_read.n_unique() - distinct
        within_arms = len(shares) > 1 and crossings <= CROSSING * repeats
        if key in named:
            suspect = within_arms or 2 * distinct >= rows or (distinct**2 >= rows and is_plain(heading, Kind.ID))
        else:
            by_chance = repeats * (1 - float((shares**2).sum()))
            suspect = (
                within_arms and distinct >= MANY_IDS * len(shares) and by_chance >= TELLING_CROSSINGS + 4 * crossings
            )
        if suspect:
            table.doubt(
                f"ids repeat in {heading!r}, yet each row is counted as a pull. Give --unit {quoted(heading)} to count "
                "each id once, or --unit none"
            )
            return


def merge_units(table: Table, cells: Cells, binary: bool) -> Cells:
    """One row for each id, in its earliest period. Rewards add up, and those of 0 and 1 count once."""
    times = cells.splits | ({"period": cells.periods} if cells.periods else {})
    orders = {
        key: np.array(time_order(names) or range(len(names)), dtype=np.int32) for key, (names, _) in times.items()
    }
    ranks = {key: order.argsort()[times[key].codes] for key, order in orders.items()}
    rows = pl.DataFrame({"id": cells.units, "arm": cells.arms.codes, "reward": cells.rewards, **ranks})
    reward = pl.max("reward") if binary else pl.sum("reward")
    merged = rows.group_by("id", "arm", maintain_order=True).agg(reward, *map(pl.min, ranks))
    if crossed := merged.filter(pl.col("id").is_duplicated())["id"].n_unique():
        warnings.warn(f"{table.name}: {crossed:,} of the ids met several arms, and count once in each", stacklevel=4)
    first = {key: Names(times[key].names, order[merged[key].to_numpy()]) for key, order in orders.items()}
    arms = Names(cells.arms.names, merged["arm"].to_numpy())
    return Cells(arms, first.pop("period", None), first, merged["reward"].to_numpy())
