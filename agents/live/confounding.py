"""Whether a column of times that nobody named as the period would change the answer."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from agents.live.stopping import contrast
from agents.live.tally import Tally
from offline_bandit_env import Log
from offline_bandit_env.logs.log import aligned, quoted

MIN_PULLS_A_CELL = 5  # with fewer, the column counts rows and holds no periods
# In standard errors: how far periods must cut the leader's lead to put a winner, or the mere order, in doubt.
AGAINST_A_WINNER, AGAINST_THE_ORDER = 0.5, 3


def period_doubt(
    log: Log, arms: list[str], pooled: Tally, sigma: float | None, winner: Callable[[Tally], int | None]
) -> str | None:
    """Where shares and the base rate both moved, totals can favour the worse arm."""
    if log.detail.by_time is None or pooled.sizes.sum() < MIN_PULLS_A_CELL * np.count_nonzero(
        log.detail.by_time.counts
    ):
        return None
    heading, counts, totals = log.detail.by_time
    counts, totals = (aligned(log, table.astype(float), arms) for table in (counts, totals))
    by_time = replace(pooled, periods=[*map(str, range(len(counts)))], counts=counts, totals=totals)
    leader = int(np.where(pooled.sizes > 0, pooled.means, -np.inf).argmax())
    overall, within = (contrast(tally, leader, sigma) for tally in (pooled, by_time))
    cut = (overall.gap - within.gap) / np.sqrt(overall.noise)
    reversed_order = (within.gap < 0) & (cut * np.sqrt(within.size) > AGAINST_THE_ORDER)
    shaken = (cut * np.sqrt(overall.size) > AGAINST_A_WINNER).any() and winner(pooled) == leader != winner(by_time)
    if not (reversed_order.any() or shaken):
        return None
    effect = "reverses the order" if (within.gap < 0).any() else "leaves no winner"
    return (
        f"{log.source}: the totals favour {arms[leader]}, but the arms' shares moved over time, and --period "
        f"{quoted(heading)} {effect}. Give that option"
    )
