"""Whether a column of times or labels that nobody named as the period would change the answer."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from agents.live.stopping import contrast
from agents.live.tally import Tally
from offline_bandit_env import Log
from offline_bandit_env.logs.log import Split, aligned, quoted

MIN_PULLS_A_CELL = 5  # with fewer, the column counts rows and holds no periods
# In standard errors: how far periods must cut the leader's lead to put a winner, or the mere order, in doubt.
AGAINST_A_WINNER, AGAINST_THE_ORDER = 0.5, 3


def period_doubt(
    log: Log, arms: list[str], pooled: Tally, sigma: float | None, winner: Callable[[Tally], int | None]
) -> str | None:
    """Where shares and the base rate both moved, totals can favour the worse arm."""
    leader = pooled.leader(adjusted=False)
    for split in log.detail.splits:
        if pooled.sizes.sum() < MIN_PULLS_A_CELL * np.count_nonzero(split.counts):
            continue
        counts, totals = (aligned(log, table.astype(float), arms) for table in (split.counts, split.totals))
        apart = replace(pooled, periods=[*map(str, range(len(counts)))], counts=counts, totals=totals)
        overall, within = (contrast(tally, leader, sigma) for tally in (pooled, apart))
        if not split.is_time and not within.size[overall.size > 0].all():  # a label that only describes the arms
            continue
        cut = (overall.gap - within.gap) / np.sqrt(overall.noise)
        reversed_order = (within.gap < 0) & (cut * np.sqrt(within.size) > AGAINST_THE_ORDER)
        shaken = (cut * np.sqrt(overall.size) > AGAINST_A_WINNER).any() and winner(pooled) == leader != winner(apart)
        if reversed_order.any() or shaken:
            effect = "reverses the order" if (within.gap < 0).any() else "leaves no winner"
            return f"{log.source}: the totals favour {arms[leader]}, but {_advice(log, split, effect)}"
    return None


def _advice(log: Log, split: Split, effect: str) -> str:
    column = quoted(split.heading)
    if split.heading == log.columns.get("period"):
        return f"the arms' shares moved within the periods, and comparing day by day {effect}. Omit --period-length"
    if split.is_time:
        return f"the arms' shares moved over time, and --period {column} {effect}. Give that option"
    return (
        f"the arms' shares differ by {column}, and --period {column}, which compares within each, {effect}. Give that "
        "option, or keep one value with --where"
    )
