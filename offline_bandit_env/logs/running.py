"""Running totals, where each row includes the periods before it: noticing them, and taking them apart."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaln, xlog1py, xlogy

from offline_bandit_env.checks import Floats, Integers
from offline_bandit_env.logs.cells import Cells
from offline_bandit_env.logs.options import MisfitError
from offline_bandit_env.logs.periods import day_of, time_order
from offline_bandit_env.logs.sources import Table

# Traffic that rises in nearly every step passes for running totals once it lasts this long, or grows this much.
STEPS = 5
GROWTH = 1.25
FALLS = 0.05  # the share of steps that may be corrections
ODDS = 100  # separate periods give a likelihood ratio this high in at most one table of 100


class Steps(NamedTuple):
    """The rows of one arm at one time, added up. They are sorted by arm, and then by time."""

    lead: str | None  # the column of times that orders them
    first_row: Integers
    of_row: Integers
    starts_arm: NDArray[np.bool_]
    counts: Floats
    totals: Floats

    def changes(self, values: Floats) -> Floats:
        """Each step's increase over the arm's previous step. An arm's first step keeps its value."""
        return np.where(self.starts_arm, values, np.diff(values, prepend=0))

    @property
    def ends_arm(self) -> NDArray[np.bool_]:
        """True at the last step of each arm."""
        return np.roll(self.starts_arm, -1)


def look_running(cells: Cells, times: Sequence[str], exact: bool) -> bool:
    """`times` has the keys of the columns of times. `exact` says that the totals come from no rounded means."""
    return any(_looks_running(steps, exact, least) for steps, least in _orders(cells, times))


def take_apart(table: Table, cells: Cells, times: Sequence[str]) -> Steps:
    """The steps of a log that is said to hold running totals, less those that a later step corrects downwards."""
    if times:
        cells = cells._replace(arms=cells.arms._replace(codes=_series(cells, times)))
    problems = []
    orders = [steps for steps, _ in _orders(cells, times)]
    for steps in orders:
        fewer_rows = steps.changes(np.bincount(steps.of_row).astype(float)) < 0
        for wrong, cause in [(steps.changes(steps.counts) < 0, "a smaller count"), (fewer_rows, "fewer rows")]:
            if wrong.any() and cells.lines is not None:
                place = table.at(cells.lines[steps.first_row[wrong.argmax()]])
                problems.append(f"{place}: this arm has {cause} than before, which running totals cannot have")
                break
        else:
            return steps
    for steps in orders:
        if (steps.changes(np.bincount(steps.of_row).astype(float)) >= 0).all() and _looks_running(steps, False, STEPS):
            return _less_corrected(steps)
    raise MisfitError("totals", problems[0] + ("" if times else ". Name the column of times with --period"))


def _series(cells: Cells, times: Sequence[str]) -> Integers:
    """Each segment of an arm runs up totals of its own. A label that follows the time, such as a weekday, is none."""
    moments = [cells.splits[key].codes for key in times]
    segments = [cells.arms.codes]
    for label in (names.codes for key, names in cells.splits.items() if key not in times):
        if _distinct([*moments, *segments, label]).max() > _distinct([*moments, *segments]).max():
            segments.append(label)
    return _distinct(segments)


def _distinct(columns: Sequence[NDArray[np.integer]]) -> Integers:
    """A number from 0 on for each different row."""
    return np.unique(np.column_stack(columns), axis=0, return_inverse=True)[1].ravel()


def _looks_running(steps: Steps, exact: bool, least_steps: int) -> bool:
    later = ~steps.starts_arm
    starts = np.flatnonzero(steps.starts_arm)
    counts = steps.changes(steps.counts)
    rewards = steps.changes(steps.totals)
    falls = later & ((counts < 0) | (exact & (steps.totals >= 0) & (rewards < 0)))
    longest = np.diff(starts, append=len(later)).max(initial=1) - 1
    if longest < least_steps or (counts[later] > 0).mean() <= 0.5:
        return False
    # The first period is often a part of one, so growth is measured from the second.
    seconds = np.minimum(starts + 1, np.flatnonzero(steps.ends_arm))
    growth = steps.counts[steps.ends_arm].sum() / max(steps.counts[seconds if longest > 1 else starts].sum(), 1)
    if falls[later].mean() > FALLS:
        return bool(longest >= STEPS and growth >= 2 and np.add.reduceat(falls, starts).max() == 1)
    if longest >= STEPS or growth >= (GROWTH if longest > 1 else GROWTH**2):
        return True
    return exact and _log_odds_of_running(steps) > np.log(ODDS)


def _log_odds_of_running(steps: Steps) -> float:
    """For successes: running totals follow each other far more closely than separate periods would."""
    later = ~steps.starts_arm
    arm = np.cumsum(steps.starts_arm) - 1
    rate = (steps.totals / np.maximum(steps.counts, 1))[steps.ends_arm][arm][later]

    def log_likelihood(counts: Floats, successes: Floats) -> float:
        n = counts[later]
        k = successes[later]
        if ((k < 0) | (k > n) | (k % 1 != 0)).any():
            return np.nan
        return float((xlogy(k, rate) + xlog1py(n - k, -rate) - np.log1p(n) - betaln(n - k + 1, k + 1)).sum())

    as_running = log_likelihood(steps.changes(steps.counts), steps.changes(steps.totals))
    return as_running - log_likelihood(steps.counts, steps.totals)


def _less_corrected(steps: Steps) -> Steps:
    """A step above a later one is set back to the last that stands, so its period gets no pulls."""
    arm = np.cumsum(steps.starts_arm)
    heights = steps.counts + arm * (steps.counts.max() + 1)
    stands = heights <= np.minimum.accumulate(heights[::-1])[::-1]
    last = np.maximum.accumulate(np.where(stands, np.arange(len(arm)), 0))
    known = stands[last] & (arm[last] == arm)
    return steps._replace(counts=steps.counts[last] * known, totals=steps.totals[last] * known)


def _orders(cells: Cells, times: Sequence[str]) -> Iterator[tuple[Steps, int]]:
    """Each order that a column of times allows, and the steps that an arm needs for it to tell anything."""
    if not times:  # rows that no time orders may be segments, which rise by chance
        yield _steps(cells, None, np.arange(len(cells.rewards))), 3
    by_digits = {
        key: _ranks([[int(part) for part in re.findall(r"\d+", name)] for name in cells.splits[key].names])
        for key in times
    }
    for lead in times:
        days = [day_of(name) for name in cells.splits[lead].names]
        distinct = list(dict.fromkeys(days))
        order = time_order(distinct)
        as_written = range(len(distinct))
        within_a_day = [by_digits[key][cells.splits[key].codes] for key in dict.fromkeys([lead, *times])]
        candidates = [order] if order else [as_written, as_written[::-1], ()]
        for positions in candidates:
            rank = {distinct[position]: rank for rank, position in enumerate(positions)}
            first = np.array([rank.get(day, 0) for day in days])[cells.splits[lead].codes]
            places = _distinct([first, *within_a_day, cells.splits[lead].codes])
            yield _steps(cells, lead, places), 1 if order else 2


def _ranks(keys: Sequence[list[int]]) -> Integers:
    rank = {key: place for place, key in enumerate(sorted(set(map(tuple, keys))))}
    return np.array([rank[tuple(key)] for key in keys])


def _steps(cells: Cells, lead: str | None, times: Integers) -> Steps:
    keys = cells.arms.codes.astype(np.int64) * (times.max(initial=0) + 1) + times
    _, first_row, of_row = np.unique(keys, return_index=True, return_inverse=True)
    starts_arm = np.diff(cells.arms.codes[first_row], prepend=-1) != 0
    counts = np.bincount(of_row, cells.counts).astype(float)
    totals = np.bincount(of_row, cells.rewards).astype(float)
    return Steps(lead, first_row, of_row, starts_arm, counts, totals)
