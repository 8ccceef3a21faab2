"""Cells added up into a `Log`: by arm, by period, and by every other column that the arms could be compared within."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from offline_bandit_env.checks import Floats, Integers
from offline_bandit_env.logs.cells import Cells, Names
from offline_bandit_env.logs.columns import Roles
from offline_bandit_env.logs.loading import HOUR, MAX_PERIODS
from offline_bandit_env.logs.log import Detail, Events, Log, Split, SplitKind
from offline_bandit_env.logs.options import NONE, ReadingOptions
from offline_bandit_env.logs.periods import day_of, hour_of, longer_periods, periods_between
from offline_bandit_env.logs.running import Steps
from offline_bandit_env.logs.sources import Table

MAX_PERIOD_CELLS = 5_000_000
TELLING_OUTCOMES = 10  # a label follows the reward if one of its values lacks this many expected outcomes of one kind
ARM_LABEL = 0.97  # a label names the arm if it gives it away for this share of the pulls


class Strata(NamedTuple):
    """The groups of rows within which arms are compared: the periods in time order, each split by any segments."""

    names: tuple[str, ...]
    periods: tuple[str, ...]  # of each stratum
    codes: Integers | None  # of each row; None if there is one stratum


class _Column(NamedTuple):
    heading: str
    kind: SplitKind
    values: Names


def add_up(table: Table, roles: Roles, cells: Cells, binary: bool, period_length: str | None) -> Log:
    """Reduce the rows to counts, means and standard deviations per arm, and to totals per period."""
    strata = _strata(table, roles, cells, period_length)
    is_ratio = roles.unit is not None and cells.counts is not None
    if is_ratio:
        cells = _linearised(cells, strata)
    period_counts, period_totals = _tabulate(cells, strata.codes, len(strata.names))
    counts = period_counts.sum(axis=0).astype(np.int64)
    means = period_totals.sum(axis=0) / np.maximum(counts, 1)
    squares = counts * means * (1 - means) if binary else _squares(cells, means)
    if cells.counts is None and not is_ratio:
        shape = "events"
    elif roles.reward_is == "total" and not is_ratio:
        shape = "totals"
    else:
        shape = "summary"
    has_events = shape == "events" and not (binary and cells.repeats is not None)
    detail = Detail(
        events=_events(cells, strata) if has_events else None,
        splits=tuple(_splits(table, roles, cells, strata, period_length)),
        whole_periods=strata.periods,
    )
    return Log(
        source=table.name,
        arms=cells.arms.names,
        counts=counts,
        means=means,
        sds=_sds(squares, counts),
        binary=binary,
        shape=shape,
        columns={role: table.columns[key] for role, key in vars(roles).items() if key in table.columns},
        periods=strata.names,
        period_counts=period_counts.astype(np.int64),
        period_totals=period_totals,
        doubts=tuple(table.doubts),
        detail=detail,
    )


def add_up_running_totals(
    table: Table, roles: Roles, cells: Cells, steps: Steps, binary: bool, options: ReadingOptions
) -> Log:
    """An arm's last rows are its whole log, and their growth from step to step gives the periods."""
    last_rows = cells.at(steps.ends_arm[steps.of_row])._replace(periods=None, splits={})
    whole = add_up(table, roles, last_rows, binary, None)
    if steps.lead and not cells.periods and options.period != NONE:
        roles = replace(roles, period=steps.lead)
        cells = cells._replace(periods=cells.splits[steps.lead].renamed(day_of))
    growth = cells.at(steps.first_row)._replace(
        rewards=steps.changes(steps.totals),
        counts=steps.changes(steps.counts),
        sds=None,
        splits={key: names.at(steps.first_row) for key, names in cells.splits.items()},
    )
    if growth.periods and options.since is not None:
        kept = periods_between(table.name, growth.periods.names, options.since, None)
        growth = growth.at(np.isin(growth.periods.names, kept)[growth.periods.codes])
        growth = growth._replace(periods=growth.periods.used() if growth.periods else None)
    log = add_up(table, roles, growth, binary, options.period_length)
    return log if binary else replace(log, sds=whole.sds)


def _strata(table: Table, roles: Roles, cells: Cells, period_length: str | None) -> Strata:
    strata = Strata(("",), ("",), None)
    if cells.periods:
        periods = cells.periods.in_time_order()
        if period_length and periods.names:
            longer = dict(zip(periods.names, longer_periods(table.name, periods.names, period_length), strict=True))
            periods = periods.renamed(longer.__getitem__).in_time_order()
        strata = Strata(periods.names, periods.names, periods.codes.astype(np.int64))
    if roles.by in cells.splits:
        segments = cells.splits[str(roles.by)]
        pairs, codes = np.unique(_crossed(strata.codes, segments), return_inverse=True)
        of_period, of_segment = np.divmod(pairs, len(segments.names))
        whole = tuple(strata.periods[period] for period in of_period)
        values = (segments.names[segment] or "(blank)" for segment in of_segment)
        names = tuple(f"{period}, {value}" if period else value for period, value in zip(whole, values, strict=True))
        strata = Strata(names, whole, codes)
    if len(strata.names) * len(cells.arms.names) > MAX_PERIOD_CELLS:
        raise ValueError(f"{table.name}: periods times arms is above the limit of {MAX_PERIOD_CELLS:,}")
    return strata


def _crossed(groups: Integers | None, values: Names) -> Integers:
    """A number for each pair of a group and a value."""
    codes = values.codes.astype(np.int64, copy=False)
    return codes if groups is None else groups * len(values.names) + codes


def _tabulate(cells: Cells, groups: Integers | None, n_groups: int) -> tuple[Floats, Floats]:
    """The counts and the total rewards, with one row per group and one column per arm."""
    shape = n_groups, len(cells.arms.names)
    cell_of_row = _crossed(groups, cells.arms)
    counts = np.bincount(cell_of_row, cells.sizes, shape[0] * shape[1])
    totals = np.bincount(cell_of_row, cells.totals, shape[0] * shape[1])
    return counts.reshape(shape).astype(float), totals.reshape(shape).astype(float)


def _linearised(cells: Cells, strata: Strata) -> Cells:
    """The delta method for a ratio of totals, such as clicks per view, as one reward for each unit.

    In each stratum and arm, the rewards' mean is the ratio, and their standard error is that of the ratio.
    """
    cell = _crossed(strata.codes, cells.arms)
    denominators = np.bincount(cell, cells.counts)[cell]
    ratios = np.bincount(cell, cells.rewards)[cell] / denominators
    residuals = cells.rewards - ratios * np.asarray(cells.counts)
    return cells._replace(rewards=ratios + residuals * np.bincount(cell)[cell] / denominators, counts=None)


def _squares(cells: Cells, means: Floats) -> Floats:
    """Each arm's sum of squared deviations: between its rows, and within those that hold many events."""
    deviations = means[cells.arms.codes]
    deviations -= cells.rewards if cells.counts is None else cells.rewards / np.maximum(cells.counts, 1)
    deviations *= deviations
    if cells.sizes is not None:
        deviations *= cells.sizes
    if cells.counts is not None:
        variances = np.nan if cells.sds is None else cells.sds**2
        deviations += np.where(cells.counts > 1, (cells.counts - 1) * variances, 0)
    return np.bincount(cells.arms.codes, deviations, len(means)).astype(float)


def _sds(squares: Floats, counts: Integers) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(np.sqrt(np.where(counts > 1, squares / (counts - 1), np.nan)))


def _events(cells: Cells, strata: Strata) -> Events:
    arms = cells.arms.codes
    rewards = cells.rewards
    repeats = cells.repeats
    if strata.codes is not None:
        narrow = strata.codes.astype(np.min_scalar_type(len(strata.names)))  # NumPy sorts small integers in linear time
        order = narrow.argsort(kind="stable")
        arms = arms[order]
        rewards = rewards[order]
        repeats = None if repeats is None else repeats[order]
    return Events(arms, rewards) if repeats is None else Events(arms.repeat(repeats), rewards.repeat(repeats))


def _splits(table: Table, roles: Roles, cells: Cells, strata: Strata, period_length: str | None) -> Iterator[Split]:
    columns = [column for column in _other_columns(table, roles, cells, period_length) if _fits(column, strata, cells)]
    joint = _joint_column(columns, strata, cells)
    if joint is not None:
        columns.append(joint)
    for heading, kind, values in columns:
        counts, totals = _tabulate(cells, _crossed(strata.codes, values), len(strata.names) * len(values.names))
        used = np.flatnonzero(counts.any(axis=1))
        of_stratum, of_value = np.divmod(used, len(values.names))
        if len(used) > len(np.unique(of_stratum)):
            yield Split(heading, kind, values.names, of_value, of_stratum, counts[used], totals[used])


def _other_columns(table: Table, roles: Roles, cells: Cells, period_length: str | None) -> Iterator[_Column]:
    if period_length and roles.period and cells.periods:
        yield _Column(table.columns[roles.period], "day", cells.periods)
    for key, values in cells.splits.items():
        if key in (roles.period, roles.by, HOUR):
            continue
        if key in roles.times:
            yield _Column(table.columns[key], "time", values.renamed(day_of).in_time_order())
        elif cells.counts is not None or not _follows_the_reward(values, cells):
            yield _Column(table.columns[key], "label", values)
    times = cells.splits.get(HOUR if HOUR in cells.splits else str(roles.clock))
    if times and (HOUR in cells.splits or day_of(times.names[0]) != times.names[0]):
        yield _Column(table.columns[str(roles.clock)], "hour", times.renamed(hour_of))


def _fits(column: _Column, strata: Strata, cells: Cells) -> bool:
    n_values = len(column.values.names)
    return n_values <= MAX_PERIODS and n_values * len(strata.names) * len(cells.arms.names) <= MAX_PERIOD_CELLS


def _joint_column(columns: list[_Column], strata: Strata, cells: Cells) -> _Column | None:
    """Two columns may together explain a lead that neither does alone."""
    parts = [column for column in columns if column.kind == "time"][:1]
    for column in columns:
        fits = math.prod(len(part.values.names) for part in (*parts, column)) <= MAX_PERIODS
        if column.kind == "label" and fits and _has_several_arms(column.values, cells):
            parts.append(column)
    if len(parts) < 2:
        return None
    codes = None
    for part in parts:
        codes = _crossed(codes, part.values)
    names = tuple(map(", ".join, itertools.product(*(part.values.names for part in parts))))
    joint = _Column(" and ".join(part.heading for part in parts), "joint", Names(names, np.asarray(codes)))
    return joint if _fits(joint, strata, cells) else None


def _has_several_arms(label: Names, cells: Cells) -> bool:
    """Not so if the label all but names the arm, as the page that it shows does."""
    counts, _ = _tabulate(cells, label.codes.astype(np.int64), len(label.names))
    return bool(counts.max(axis=1).sum() < ARM_LABEL * counts.sum())


def _follows_the_reward(label: Names, cells: Cells) -> bool:
    """A label such as the means of payment comes after the pull, so arms must not be compared within it."""
    pulls = np.bincount(label.codes, cells.sizes)
    rewarded = np.bincount(label.codes, (cells.rewards != 0) * (1 if cells.sizes is None else cells.sizes))
    expected = pulls * rewarded.sum() / pulls.sum()
    never = (rewarded == 0) & (expected > TELLING_OUTCOMES)
    always = (rewarded == pulls) & (pulls - expected > TELLING_OUTCOMES)
    return bool((never | always).any())
