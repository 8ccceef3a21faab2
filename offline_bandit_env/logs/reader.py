"""From a table to a `Log`, step by step, or to the sites of a suite."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import polars as pl

from offline_bandit_env.checks import MAX_COUNT, MAX_MAGNITUDE, Floats
from offline_bandit_env.logs.cells import (
    HOUR,
    MAX_PERIOD_CELLS,
    MAX_PERIODS,
    between,
    check_limit,
    crossed,
    days_of,
    named_periods,
    names_of,
    read_cells,
    renamed,
    sizes_of,
    splits_of,
    tabulate,
)
from offline_bandit_env.logs.choices import (
    OPEN,
    distinct_values,
    doubt_late_conversions,
    filtered,
    with_conversions,
    with_successes,
)
from offline_bandit_env.logs.columns import LARGE_COUNT, Column, Roles, find_roles
from offline_bandit_env.logs.log import UNNAMED_PULLS, Detail, Events, Log, Split, SplitKind
from offline_bandit_env.logs.options import NONE, PERIOD_OPTIONS, MisfitError, ReadingOptions, conditions, flag
from offline_bandit_env.logs.overlaps import (
    doubt_repeated_ids,
    doubt_totals,
    merge_units,
    take_apart,
    without_subtotals,
)
from offline_bandit_env.logs.periods import as_hour, day_of, longer_periods
from offline_bandit_env.logs.tables import EVERYTHING, LINE, TOTAL, RawTable, open_table
from offline_bandit_env.logs.vocabulary import Heading, Kind

TELLING_OUTCOMES = 10  # a label follows the reward if one of its values lacks this many expected outcomes of one kind
ARM_LABEL = 0.97  # a label names the arm if it gives it away for this share of the pulls
MAX_SITE_ROWS = 50_000
# The columns of a table of sites, which has the same arms at several places or times.
_SITE_NAMES = ("problem", "site", "arm")
_SITE_RANGES = {"n": (0, MAX_COUNT), "mean": (-MAX_MAGNITUDE, MAX_MAGNITUDE), "sd": (0, MAX_MAGNITUDE)}
_SITE_HEADINGS = (*_SITE_NAMES, *_SITE_RANGES)
# By problem, site and arm, in the file's order: n, the mean and the sd.
Sites: TypeAlias = dict[str, dict[str, dict[str, tuple[float, float, float]]]]


def read_table(source: object, options: ReadingOptions) -> Log:
    """`read_log`, for a file or a frame."""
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
        log.detail.omitted_arms = _omitted_arms(whole, roles.arm, options, log)
        if has_window:
            log.detail.open_pulls = table.rows.select(pl.sum(OPEN)).collect().item()
    if has_window or success is not None:
        log.detail.is_gain = not Heading(f"{roles.reward.name} {success}").names_loss()
    return log


def values_of(source: object, column: str, wanted: Mapping[str, list[str]], sheet: str | None) -> list[str]:
    """A column's values in the rows that are wanted."""
    with open_table(source, [column], sheet) as table:
        return distinct_values(filtered(table, wanted), table.key_of(column, "by"))


def _read(table: RawTable, roles: Roles, options: ReadingOptions) -> Log:
    _check_fit(table, roles, options)
    if options.get("converted") is None and not roles.count:
        doubt_late_conversions(table, roles)
    cells = read_cells(table, roles, options)
    binary = _is_binary(table, roles, cells, options.get("reward_is"))
    if roles.count:
        cells = without_subtotals(table, roles, cells)
    if roles.period:  # only now, as a row with no period may have been a subtotal
        cells = cells.with_columns(named_periods(table, cells))
        remedy = f"Name another column with {flag('period')}, or give {flag('period', NONE)}"
        check_limit(table, "periods", len(names_of(cells["period"])), MAX_PERIODS, remedy)
    if roles.count:
        doubt_totals(table, roles, cells, options)
    elif options.get("unit") is None:
        doubt_repeated_ids(table, roles)
    if roles.unit:
        cells = merge_units(table, roles, cells, options.get("unit_reward"), binary)
        binary = "count" not in cells and _are_zero_or_one(cells["reward"])
    elif options.get("totals") == "running" and len(cells):
        growth, last_rows, unlike_running = take_apart(table, roles, cells)
        log = _add_up(table, roles, between(table, growth, options.get("since"), None), binary, options)
        log.detail.unlike_running = unlike_running
        return log if binary else replace(log, sds=_sds(last_rows, *tabulate(last_rows), binary))
    elif roles.count and not (roles.period or table.doubts or NONE in (options.get("period"), options.get("unit"))):
        cells = _with_appended_batches(cells)
    return _add_up(table, roles, cells, binary, options)


def _check_fit(table: RawTable, roles: Roles, options: ReadingOptions) -> None:
    for name in PERIOD_OPTIONS:
        if not roles.period and options.get(name) is not None:
            raise MisfitError(name, f"{table.name}: {flag(name)} needs {flag('period')}, the column of days or times")
    if options.get("totals") == "running" and not roles.count:
        raise MisfitError("totals", f"{table.name}: running totals need a count; name its column with {flag('count')}")
    if options.get("totals") == "running" and roles.unit:
        raise MisfitError("unit", f"{table.name}: {flag('unit')} cannot take running totals apart; keep the last rows")


def _are_zero_or_one(rewards: pl.Series) -> bool:
    return all(((part == 0) | (part == 1)).all() for part in (rewards.head(1000), rewards))  # the first is quick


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
    if "sd" in cells and cells["sd"].is_finite().any():
        bernoulli_sds = (rates * (1 - rates) * counts / (counts - 1).clip(1)).sqrt()
        return bool(((cells["sd"] - bernoulli_sds).abs() <= 0.005 + 0.05 * bernoulli_sds).all())
    is_frequency_table = roles.reward_is == "mean" and _are_zero_or_one(rates)
    return is_frequency_table or reward_is == "percent" or roles.reward.names_successes()


def _omitted_arms(whole: RawTable, arm: Column, options: ReadingOptions, log: Log) -> tuple[str, ...]:
    """The arms that an option left out by their name or their periods. Other conditions choose the experiment."""
    wanted = conditions(options.get("where"))
    others = {name: values for name, values in wanted.items() if whole.key_of(name, "where") != arm.key}
    if others == wanted and options.get("since") is None and options.get("until") is None:
        return ()
    return tuple(name for name in distinct_values(filtered(whole, others), arm.key) if name and name not in log.arms)


def _with_appended_batches(cells: pl.DataFrame) -> pl.DataFrame:
    """Totals that were appended without their dates. A period begins wherever an arm comes again."""
    is_frequency_table = ((cells["reward"] == 0) | (cells["reward"] == cells["count"])).all()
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
    """Reduce the rows to counts, means and standard deviations per arm, and to totals per period."""
    names, periods, strata = _strata(table, roles, cells, options.get("period_length"))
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
    counts = period_counts.sum(axis=0).astype(np.int64)
    counter = roles.unit or roles.count
    counters = [counter] if counter else [column for column in roles.others if column.names_id()]
    detail = Detail(
        options=options,
        events=_events(cells, strata) if shape == "events" and not (binary and "repeats" in cells) else None,
        splits=tuple(_splits(table, roles, cells, strata, options.get("period_length"))),
        whole_periods=periods,
        is_gain=roles.reward.names_gain(),
        pulls_are=next(filter(None, map(Column.counts, counters)), UNNAMED_PULLS),
    )
    return Log(
        source=table.name,
        arms=names_of(cells["arm"]),
        counts=counts,
        means=period_totals.sum(axis=0) / np.maximum(counts, 1),
        sds=_sds(cells, period_counts, period_totals, binary),
        binary=binary,
        shape=shape,
        columns={role: column.name for role, column in vars(roles).items() if isinstance(column, Column)},
        periods=names,
        period_counts=period_counts.astype(np.int64),
        period_totals=period_totals,
        doubts=tuple(table.doubts),
        detail=detail,
    )


def _strata(
    table: RawTable, roles: Roles, cells: pl.DataFrame, length: str | None
) -> tuple[tuple[str, ...], tuple[str, ...], list[pl.Series]]:
    """The groups of rows within which arms are compared: the periods in time order, each split by any segments.

    It gives their names, their periods, and the column that tells them apart, if there is need of one.
    """
    periods: tuple[str, ...] = ("",)
    columns = []
    if "period" in cells:
        days = renamed(cells["period"], names_of(cells["period"]))
        if length and len(cells):
            days = renamed(days, longer_periods(table.name, names_of(days), length))
        periods = names_of(days)
        columns = [days]
    names = periods
    if roles.by and roles.by.key in cells:
        segments = names_of(cells[roles.by.key])
        used, codes = np.unique(crossed(*columns, cells[roles.by.key]), return_inverse=True)
        pairs = [(periods[pair // len(segments)], segments[pair % len(segments)] or "(blank)") for pair in used]
        periods = tuple(period for period, _ in pairs)
        names = tuple(", ".join(filter(None, pair)) for pair in pairs)
        columns = [pl.Series(used.astype(str), dtype=pl.Enum(used.astype(str))).gather(codes)]
    if len(names) * len(names_of(cells["arm"])) > MAX_PERIOD_CELLS:
        raise ValueError(f"{table.name}: periods times arms is above the limit of {MAX_PERIOD_CELLS:,}")
    return names, periods, columns


def _sds(cells: pl.DataFrame, period_counts: Floats, period_totals: Floats, binary: bool) -> Floats:
    """From each arm's squared deviations: between its rows, and within those that hold many events."""
    counts = period_counts.sum(axis=0)
    means = period_totals.sum(axis=0) / np.maximum(counts, 1)
    squares = counts * means * (1 - means)
    if not binary:
        arms = crossed(cells["arm"])
        sizes = sizes_of(cells)
        deviations = means[arms]
        deviations -= (cells["reward"] / cells["count"].clip(1) if "count" in cells else cells["reward"]).to_numpy()
        deviations *= deviations if sizes is None else deviations * sizes
        if sizes is not None and "count" in cells:
            variances = cells["sd"].to_numpy() ** 2 if "sd" in cells else np.nan
            deviations += np.where(sizes > 1, (sizes - 1) * variances, 0)
        squares = np.bincount(arms, deviations, len(means))
    return np.asarray(np.sqrt(np.where(counts > 1, squares / np.maximum(counts - 1, 1), np.nan)))


def _events(cells: pl.DataFrame, strata: Sequence[pl.Series]) -> Events:
    # NumPy sorts small integers in linear time.
    order = strata[0].to_physical().to_numpy().argsort(kind="stable") if strata else slice(None)
    arms = cells["arm"].to_physical().to_numpy()[order].astype(np.int16)
    rewards = cells["reward"].to_numpy()[order]
    if "repeats" in cells:
        return Events(arms.repeat(cells["repeats"][order]), rewards.repeat(cells["repeats"][order]))
    return Events(arms, rewards)


def _splits(
    table: RawTable, roles: Roles, cells: pl.DataFrame, strata: Sequence[pl.Series], length: str | None
) -> Iterator[Split]:
    """The totals by every other column that the arms could be compared within."""

    def fits(*columns: pl.Series) -> bool:
        sizes = [len(names_of(column)) for column in (*columns, *strata, cells["arm"])]
        return math.prod(sizes[: len(columns)]) <= MAX_PERIODS and math.prod(sizes) <= MAX_PERIOD_CELLS

    singles = [(kind, column) for kind, column in _other_columns(roles, cells, length) if fits(column)]
    # Two columns may together explain a lead that neither does alone.
    joint = [column for kind, column in singles if kind == "time"][:1]
    for kind, column in singles:
        if kind == "label" and fits(*joint, column) and not _names_the_arm(column, cells):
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
    taken = [column.key for column in (roles.period, roles.by) if column]
    for key in splits_of(cells):
        if key in (*taken, HOUR):
            continue
        if any(time.key == key for time in roles.times):
            yield "time", days_of(cells[key])
        elif "count" in cells or not _follows_the_reward(cells[key], cells):
            yield "label", cells[key]
    if roles.clock and HOUR in cells:
        yield "hour", cells[HOUR].alias(roles.clock.key)
    elif roles.clock and roles.clock.key in cells:
        times = names_of(cells[roles.clock.key])
        if day_of(times[0]) != times[0]:
            hours = pl.select(as_hour(pl.lit(pl.Series(times)))).to_series()
            hours = hours.cast(pl.Enum(hours.unique(maintain_order=True))).alias(roles.clock.key)
            yield "hour", hours.gather(cells[roles.clock.key].to_physical())


def _names_the_arm(label: pl.Series, cells: pl.DataFrame) -> bool:
    """As the page that an arm shows does, or nearly so."""
    counts, _ = tabulate(cells, label)
    return bool(counts.max(axis=1).sum() >= ARM_LABEL * counts.sum())


def _follows_the_reward(label: pl.Series, cells: pl.DataFrame) -> bool:
    """A label such as the means of payment comes after the pull, so arms must not be compared within it."""
    counts, totals = tabulate(cells.with_columns(pl.col("reward") != 0), label)
    pulls = counts.sum(axis=1)
    rewarded = totals.sum(axis=1)
    expected = pulls * rewarded.sum() / pulls.sum()
    never = (rewarded == 0) & (expected > TELLING_OUTCOMES)
    always = (rewarded == pulls) & (pulls - expected > TELLING_OUTCOMES)
    return bool((never | always).any())


def names_sites(source: object, sheet: str | None) -> bool:
    """Whether the table is meant as one of sites, and not as a log."""
    with open_table(source, _SITE_HEADINGS, sheet) as table:
        return any(heading.casefold() in ("problem", "site") for heading in table.columns.values())


def read_sites(source: object, sheet: str | None, decimal: str | None) -> tuple[str, Sites]:
    """The table's name for messages, and its numbers."""
    with open_table(source, _SITE_HEADINGS, sheet) as table:
        headings = [heading.casefold() for heading in table.columns.values()]
        missing = [name for name in _SITE_HEADINGS if name not in headings]
        if missing:
            raise ValueError(
                f"{table.name} has no column {' or '.join(map(repr, missing))}. A suite needs "
                f"{', '.join(_SITE_HEADINGS)}, and this table has {', '.join(table.columns.values()):.200}. "
                f"For a log of days or weeks, give {flag('period')}"
            )
        keys = {name: table.key_of(name, name) for name in _SITE_HEADINGS}
        rows = table.cells(list(keys.values()), MAX_SITE_ROWS).rename({key: name for name, key in keys.items()})
        rows = _without_total_sites(table, rows.with_columns(pl.col(_SITE_NAMES).str.normalize("NFC")))
        rows = table.numbers(rows, {name: keys[name] for name in _SITE_RANGES}, decimal, whole=["n"])
    for name, (low, high) in _SITE_RANGES.items():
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
    for name in _SITE_NAMES:
        table.refuse(rows, (pl.col(name) == "") & ~is_total, f"has no {name}")
    totals = rows.filter(is_total)
    if len(totals):
        table.warn(f"totals are left out, {len(totals):,} in all", totals[LINE][0])
    return rows.filter(~is_total)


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
