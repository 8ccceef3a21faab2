"""From a table to a `Log`, step by step."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from offline_bandit_env.checks import Floats
from offline_bandit_env.logs.cells import by_time, names_of, read_cells, splits_of, strata_of, tabulate, with_periods
from offline_bandit_env.logs.choices import doubt_conversions, filtered, omitted_arms, with_conversions, with_successes
from offline_bandit_env.logs.columns import LARGE_COUNT, Column, Roles, find_roles
from offline_bandit_env.logs.log import MAX_PERIOD_CELLS, MAX_PERIODS, Detail, Events, Log, Split, SplitKind
from offline_bandit_env.logs.options import NONE, PERIOD_OPTIONS, MisfitError, ReadingOptions, conditions, flag
from offline_bandit_env.logs.overlaps import doubt_overlaps, merge_units, take_apart, without_subtotals
from offline_bandit_env.logs.periods import day_of
from offline_bandit_env.logs.tables import HOUR, OPEN, RawTable, open_table
from offline_bandit_env.logs.vocabulary import Heading, Kind

TELLING_OUTCOMES = 10  # a label follows the reward if one of its values lacks this many expected outcomes of one kind
ARM_LABEL = 0.97  # a label names the arm if it gives it away for this share of the pulls


def read_table(source: object, options: ReadingOptions) -> Log:
    wanted = conditions(options.get("where"))
    named = [options.get(role) for role in ("arm", "reward", "count", "period", "unit", "converted", "by")]
    with open_table(source, [str(name) for name in (*named, *wanted) if name], options.get("sheet")) as whole:
        has_window = options.get("window") is not None
        success = options.get("success")
        if has_window:
            whole = with_conversions(whole, options)
        elif success is not None:
            whole = with_successes(whole, str(options["reward"]), str(success))
        table = filtered(whole, wanted)
        roles = find_roles(table, options | {"reward": options["converted"], "count": NONE} if has_window else options)
        log = _read(table, roles, options)
        log.detail.omitted_arms = omitted_arms(whole, roles.arm, options, log.arms)
        if has_window:
            log.detail.open_pulls = table.rows.select(pl.sum(OPEN)).collect().item()
    if has_window or success is not None:
        log.detail.is_gain = not Heading(f"{roles.reward.name} {success}").names_loss()
    return log


def _read(table: RawTable, roles: Roles, options: ReadingOptions) -> Log:
    _check_fit(table, roles, options)
    if options.get("converted") is None and not roles.count:
        doubt_conversions(table, roles)
    cells = read_cells(table, roles, options)
    binary = _is_binary(table, roles, cells, options.get("reward_is"))
    if roles.count:
        cells = without_subtotals(table, roles, cells)
    elif "repeats" in cells and not binary:  # a late row was neither 0 nor 1, so each reward is needed after all
        cells = cells[np.arange(len(cells)).repeat(cells["repeats"])].drop("repeats")
    if roles.period:  # only now, as a row with no period may have been a subtotal
        cells = with_periods(table, cells)
    doubt_overlaps(table, roles, cells, options)
    if roles.unit:
        cells = merge_units(table, roles, cells, options.get("unit_reward"), binary)
        binary = "count" not in cells and _are_zero_or_one(cells["reward"])
    elif options.get("totals") == "running" and len(cells):
        growth, last_rows, unlike_running = take_apart(table, roles, cells)
        if options.get("since") is not None:
            growth = with_periods(table, growth, options["since"])
        log = _add_up(table, roles, growth, binary, options)
        log.detail.unlike_running = unlike_running
        return log if binary else replace(log, sds=_add_up(table, roles, last_rows, binary, options).sds)
    elif roles.count and not (roles.period or table.doubts or NONE in (options.get("period"), options.get("unit"))):
        cells = _with_appended_batches(cells)
    return _add_up(table, roles, cells, binary, options)


def _check_fit(table: RawTable, roles: Roles, options: ReadingOptions) -> None:
    for name in PERIOD_OPTIONS:
        if not roles.period and options.get(name) is not None:
            raise MisfitError(f"{table.name}: {flag(name)} needs {flag('period')}, the column of days or times", name)
    if options.get("totals") == "running" and not roles.count:
        raise MisfitError(f"{table.name}: running totals need a count; name its column with {flag('count')}", "totals")
    if options.get("totals") == "running" and roles.unit:
        raise MisfitError(f"{table.name}: {flag('unit')} cannot take running totals apart; keep the last rows", "unit")


def _are_zero_or_one(rewards: pl.Series) -> bool:
    return ((rewards == 0) | (rewards == 1)).all()


def _is_binary(table: RawTable, roles: Roles, cells: pl.DataFrame, reward_is: str | None) -> bool:
    """Whole totals may be sums of money, unless a heading, an option or a standard deviation says otherwise."""
    if not roles.count:
        return _are_zero_or_one(cells["reward"])
    counts = cells["count"]
    rates = cells["reward"] / counts.clip(1)
    is_rate = roles.reward.kind == Kind.RATE or reward_is in ("rate", "percent")
    is_whole = (cells["reward"] - cells["reward"].round()).abs() <= 1e-6
    misfits = ~(rates.is_between(0, 1) & (is_whole | is_rate))
    if reward_is in ("successes", "rate"):
        problem = f"{roles.reward.name!r} cannot come from rewards of 0 and 1, as {flag('reward_is', reward_is)} says"
        table.refuse(cells, pl.lit(misfits), problem)
        return True
    if misfits.any():
        if is_rate and reward_is is None:
            table.doubt(f"a rate is outside [0, 1]. Give {flag('reward_is', 'percent', 'mean')} if it is right")
        return False
    if cells["sd"].is_finite().any():
        bernoulli_sds = (rates * (1 - rates) * counts / (counts - 1).clip(1)).sqrt()
        return bool(((cells["sd"] - bernoulli_sds).abs() <= 0.005 + 0.05 * bernoulli_sds).all())
    is_frequency_table = roles.reward_is == "mean" and _are_zero_or_one(rates)
    return is_frequency_table or reward_is == "percent" or roles.reward.names_successes()


def _with_appended_batches(cells: pl.DataFrame) -> pl.DataFrame:
    """Totals that were appended without their dates. A period begins wherever an arm comes again."""
    is_frequency_table = _are_zero_or_one(cells["reward"] / cells["count"].clip(1))
    if is_frequency_table or splits_of(cells) or len(cells) > MAX_PERIODS or np.median(cells["count"]) < LARGE_COUNT:
        return cells
    batches: list[list[str]] = [[]]
    for arm in cells["arm"]:
        if arm in batches[-1]:
            batches.append([])
        batches[-1].append(arm)
    if len(batches) < 2 or min(len(batch) for batch in batches[:2]) < 2:  # the rows are sorted by arm
        return cells
    periods = [str(number) for number, batch in enumerate(batches, start=1) for _ in batch]
    return cells.with_columns(period=pl.Series(periods, dtype=pl.Enum(list(dict.fromkeys(periods)))))


def _add_up(table: RawTable, roles: Roles, cells: pl.DataFrame, binary: bool, options: ReadingOptions) -> Log:
    names, periods, strata = strata_of(table, roles, cells, options.get("period_length"))
    shape = "events"
    if "count" in cells:
        shape = "totals" if roles.reward_is == "total" and not roles.unit else "summary"
    if "count" in cells and roles.unit:
        # The delta method for a ratio of totals, such as clicks per view. In each stratum and arm, the mean of these
        # rewards is the ratio, and their standard error is that of the ratio.
        ratio = pl.sum("reward") / pl.sum("count")
        linearised = ratio + (pl.col("reward") - ratio * pl.col("count")) / pl.mean("count")
        cells = cells.with_columns(reward=linearised.over("arm", *strata)).drop("count")
    period_counts, period_totals = tabulate(cells, *strata)
    counts = period_counts.sum(axis=0)
    means = period_totals.sum(axis=0) / np.maximum(counts, 1)
    detail = Detail(options, whole_periods=periods, is_gain=roles.reward.names_gain())
    detail.splits = tuple(_splits(table, roles, cells, strata, options.get("period_length")))
    counter = roles.unit or roles.count
    counters = [counter] if counter else [column for column in roles.others if column.names_id()]
    detail.pulls_are = next(filter(None, map(Column.counts, counters)), detail.pulls_are)
    if shape == "events" and "repeats" not in cells:
        # NumPy sorts small integers in linear time.
        order = strata[0].to_physical().to_numpy().argsort(kind="stable") if strata else slice(None)
        arms = cells["arm"].to_physical().to_numpy().astype(np.int16)
        detail.events = Events(arms[order], cells["reward"].to_numpy()[order])
    return Log(
        source=table.name,
        arms=names_of(cells["arm"]),
        counts=counts.astype(np.int64),
        means=means,
        sds=_sds(cells, counts, means, binary),
        binary=binary,
        shape=shape,
        columns={role: column.name for role, column in vars(roles).items() if isinstance(column, Column)},
        periods=names,
        period_counts=period_counts.astype(np.int64),
        period_totals=period_totals,
        doubts=tuple(table.doubts),
        detail=detail,
    )


def _sds(cells: pl.DataFrame, counts: Floats, means: Floats, binary: bool) -> Floats:
    squares = counts * means * (1 - means)
    if not binary:
        arms = cells["arm"].to_physical().to_numpy()
        if "count" in cells:
            sizes, totals, sds = cells.select("count", "reward", "sd").to_numpy().T
            within = np.where(sizes > 1, (sizes - 1) * sds**2, 0)
            deviations = sizes * (totals / np.maximum(sizes, 1) - means[arms]) ** 2 + within
        else:
            deviations = (means[arms] - cells["reward"].to_numpy()) ** 2
        squares = np.bincount(arms, deviations, len(means)).astype(float)
    return np.asarray(np.sqrt(np.where(counts > 1, squares / np.maximum(counts - 1, 1), np.nan)))


def _splits(
    table: RawTable, roles: Roles, cells: pl.DataFrame, strata: Sequence[pl.Series], length: str | None
) -> Iterator[Split]:
    def fits(*columns: pl.Series) -> bool:
        sizes = [len(names_of(column)) for column in (*columns, *strata, cells["arm"])]
        return math.prod(sizes[: len(columns)]) <= MAX_PERIODS and math.prod(sizes) <= MAX_PERIOD_CELLS

    singles = [(kind, column) for kind, column in _other_columns(roles, cells, length) if fits(column)]
    # Two columns may together explain a lead that neither does alone.
    joint = [column for kind, column in singles if kind == "time"][:1]
    for kind, column in singles:
        if kind == "label" and fits(*joint, column):
            counts, _ = tabulate(cells, column)
            if counts.max(axis=1).sum() < ARM_LABEL * counts.sum():  # else it names the arm, as the page shown does
                joint.append(column)
    groups: list[tuple[SplitKind, list[pl.Series]]] = [(kind, [column]) for kind, column in singles]
    if len(joint) > 1:
        groups.append(("joint", joint))
    for kind, columns in groups:
        values = tuple(map(", ".join, itertools.product(*map(names_of, columns))))
        counts, totals = tabulate(cells, *strata, *columns)
        used = np.flatnonzero(counts.any(axis=1))
        of_stratum, of_value = np.divmod(used, len(values))
        if len(used) > len(np.unique(of_stratum)):
            heading = " and ".join(table.columns[column.name] for column in columns)
            yield Split(heading, kind, values, of_value, of_stratum, counts[used], totals[used])


def _other_columns(roles: Roles, cells: pl.DataFrame, length: str | None) -> Iterator[tuple[SplitKind, pl.Series]]:
    if length and roles.period:
        yield "day", cells["period"].alias(roles.period.key)
    times = [time.key for time in roles.times]
    taken = [column.key for column in (roles.period, roles.by) if column]
    for key in splits_of(cells.drop(taken, strict=False)):
        if key in times:
            yield "time", by_time(cells[key], day_of)
        elif "count" in cells or not _follows_the_reward(cells[key], cells):
            yield "label", cells[key]
    if HOUR in cells:
        yield "hour", cells[HOUR].alias(roles.times[0].key)


def _follows_the_reward(label: pl.Series, cells: pl.DataFrame) -> bool:
    """A label such as the means of payment comes after the pull, so arms must not be compared within it."""
    counts, totals = tabulate(cells.with_columns(pl.col("reward") != 0), label)
    pulls = counts.sum(axis=1)
    rewarded = totals.sum(axis=1)
    expected = pulls * rewarded.sum() / pulls.sum()
    never = (rewarded == 0) & (expected > TELLING_OUTCOMES)
    always = (rewarded == pulls) & (pulls - expected > TELLING_OUTCOMES)
    return bool((never | always).any())
