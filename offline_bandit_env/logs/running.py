"""Running totals, where each row includes the periods before it: noticing them, and taking them apart."""

import re
from typing import NamedTuple

import numpy as np

from offline_bandit_env.checks import Floats, Integers
from offline_bandit_env.logs.cells import PART, Cells
from offline_bandit_env.logs.options import MisfitError
from offline_bandit_env.logs.periods import day_of, time_order
from offline_bandit_env.logs.sources import Table

# Traffic that rises in nearly every step passes for running totals once it grows this much, or for this long.
GROWTH, STEPS = 1.5, 5
FALLS = 0.05  # the share of steps that may be corrections


class Steps(NamedTuple):
    """The rows of one arm at one time, added up. They are sorted by arm, and then by time."""

    of_row: Integers
    first_row: Integers
    starts_arm: np.ndarray
    counts: Floats
    totals: Floats

    def changes(self, values: Floats) -> Floats:
        return np.where(self.starts_arm, values, np.diff(values, prepend=0))

    @property
    def ends_arm(self) -> np.ndarray:
        return np.roll(self.starts_arm, -1)


def look_running(cells: Cells, totals: Floats, exact: bool) -> bool:
    """`exact` says that the totals come from no rounded means."""
    orders = _orders(cells, totals)
    # Rows that no known time orders may be segments, which rise by chance.
    least = 3 if cells.times is None else len(orders)
    for steps in orders:
        later, arms = ~steps.starts_arm, steps.starts_arm.sum()
        counts, rewards = steps.changes(steps.counts)[later], steps.changes(steps.totals)[later]
        falls = (counts < 0) | (exact & (steps.totals[later] >= 0) & (rewards < 0))
        longest = np.diff(np.flatnonzero(steps.starts_arm), append=len(later)).max(initial=1) - 1
        if not arms or longest < least or falls.mean() > FALLS or (counts > 0).mean() <= 0.5:
            continue
        if longest >= STEPS or steps.counts[steps.ends_arm].sum() >= GROWTH * steps.counts[steps.starts_arm].sum():
            return True
    return False


def take_apart(table: Table, cells: Cells, totals: Floats) -> Steps:
    """The steps of a log that is said to hold running totals."""
    problems = []
    for steps in _orders(cells, totals):
        fewer_rows = steps.changes(np.bincount(steps.of_row).astype(float)) < 0
        for wrong, cause in [(steps.changes(steps.counts) < 0, "a smaller count"), (fewer_rows, "fewer rows")]:
            if wrong.any() and cells.lines is not None:
                place = table.at(cells.lines[steps.first_row[wrong.argmax()]])
                problems.append(f"{place}: this arm has {cause} than before, which running totals cannot have")
                break
        else:
            return steps
    raise MisfitError("totals", problems[0] + ("" if cells.times else ". Name the column of times with --period"))


def _orders(cells: Cells, totals: Floats) -> list[Steps]:
    """The one order that the times give, or else those that the file allows."""
    if cells.times is None:
        return [_steps(cells, totals, np.arange(len(totals)))]
    days = [day_of(name.partition(PART)[0]) for name in cells.times.names]
    distinct = list(dict.fromkeys(days))
    order = time_order(distinct)
    rank = {distinct[position]: rank for rank, position in enumerate(order or range(len(distinct)))}
    keys = [(rank[day], *map(int, re.findall(r"\d+", name))) for day, name in zip(days, cells.times.names, strict=True)]
    times = np.argsort(sorted(range(len(keys)), key=keys.__getitem__))[cells.times.codes]
    return [_steps(cells, totals, times), *([] if order else [_steps(cells, totals, len(keys) - times)])]


def _steps(cells: Cells, totals: Floats, times: Integers) -> Steps:
    keys = cells.arms.codes.astype(np.int64) * (times.max(initial=0) + 1) + times
    _, first_row, of_row = np.unique(keys, return_index=True, return_inverse=True)
    starts_arm = np.diff(cells.arms.codes[first_row], prepend=-1) != 0
    counts, totals = (np.bincount(of_row, values).astype(float) for values in (cells.counts, totals))
    return Steps(of_row, first_row, starts_arm, counts, totals)
