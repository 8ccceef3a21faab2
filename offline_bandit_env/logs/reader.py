"""From a table to a `Log`: choose the rows, find the columns, read the cells, check them and add them up."""

import itertools
import math
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from offline_bandit_env.checks import Floats
from offline_bandit_env.logs.cells import (
    HOUR,
    MAX_PERIOD_CELLS,
    MAX_PERIODS,
    between,
    crossed,
    named_periods,
    names_of,
    read_cells,
    renamed,
    sizes_of,
    splits_of,
    tabulate,
)
from offline_bandit_env.logs.choices import OPEN, distinct_values, filtered, with_conversions, with_successes
from offline_bandit_env.logs.columns import LARGE_COUNT, Column, Roles, find_roles
from offline_bandit_env.logs.log import UNNAMED_PULLS, Detail, Events, Log, Split, SplitKind
from offline_bandit_env.logs.options import NONE, MisfitError, ReadingOptions, conditions, flag, window_flags
from offline_bandit_env.logs.overlaps import (
    doubt_copies,
    doubt_repeated_ids,
    doubt_rows_of_units,
    look_running,
    merge_units,
    take_apart,
    without_subtotals,
)
from offline_bandit_env.logs.periods import DATE, UNIX_SECONDS, as_hour, day_of, longer_periods
from offline_bandit_env.logs.tables import Table, open_table
from offline_bandit_env.logs.vocabulary import CUMULATIVE_WORDS, Kind, counted_by, is_gain, is_loss, means_successes

TELLING_OUTCOMES = 10  # a label follows the reward if one of its values lacks this many expected outcomes of one kind
ARM_LABEL = 0.97  # a label names the arm if it gives it away for this share of the pulls
_RUNNING = f"Give {flag('totals', 'running')} if each row includes the earlier periods, or {flag('totals', 'each')}"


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
        _check_totals(table, roles, options.get("totals"))
        if options.get("converted") is None and not roles.count:
            _doubt_late_conversions(table, roles)
        cells = read_cells(table, roles, options)
        _warn_of_near_twins(table, names_of(cells["arm"]))
        binary = _is_binary(table, roles, cells, options.get("reward_is"))
        if roles.count and len(cells):
            log = _from_totals(table, roles, roles.count, cells, binary, options)
        else:
            log = _from_events(table, roles, cells, binary, options)
        log.detail.omitted_arms = _omitted_arms(whole, roles.arm, options, log)
        if has_window:
            log.detail.open_pulls = table.rows.select(pl.sum(OPEN)).collect().item()
    heading = roles.reward.heading
    log.detail.is_gain = not is_loss(f"{heading} {success}") if has_window or success is not None else is_gain(heading)
    pulls = roles.unit or roles.count
    counters = [pulls] if pulls else [column for column in roles.others if column.is_named_id]
    log.detail.pulls_are = next(filter(None, (counted_by(column.heading) for column in counters)), UNNAMED_PULLS)
    return log


def values_of(source: object, column: str, wanted: Mapping[str, list[str]], sheet: str | None) -> list[str]:
    """A column's values in the rows that are wanted."""
    with open_table(source, [column], sheet) as table:
        return distinct_values(filtered(table, wanted), table.key_of(column, "by"))


def _check_totals(table: Table, roles: Roles, totals: str | None) -> None:
    is_named_running = roles.count and CUMULATIVE_WORDS & {*roles.reward.words, *roles.count.words}
    if totals is None and is_named_running and roles.arm.filled.is_duplicated().any():
        raise ValueError(f"{table.name}: the headings speak of running totals. {_RUNNING}")
    if totals == "running" and not roles.count:
        raise MisfitError("totals", f"{table.name}: running totals need a count; name its column with {flag('count')}")
    if totals == "running" and roles.unit:
        problem = f"{flag('unit')} cannot take running totals apart; keep each id's last row"
        raise MisfitError("unit", f"{table.name}: {problem}")


def _doubt_late_conversions(table: Table, roles: Roles) -> None:
    """A column that has a time just where there is a reward shows that rewards come late."""
    for column in roles.others if roles.times else []:
        has_time = column.cells.str.contains(f"{DATE}|{UNIX_SECONDS}").fill_null(False)
        if has_time.any() and not has_time.all() and (has_time == (roles.reward.numbers.fill_null(0) != 0)).all():
            window = window_flags(roles.times[0].heading, column.heading)
            table.doubt(
                f"{column.heading!r} holds the times of conversions, so recent users may yet convert, which favours "
                f"the quicker arm. Give {window}, or {flag('converted', NONE)}"
            )
            return


def _warn_of_near_twins(table: Table, arms: Sequence[str]) -> None:
    spellings: dict[str, str] = {}
    for arm in arms:
        twin = spellings.setdefault(unicodedata.normalize("NFKC", arm).casefold().rstrip(".,;"), arm)
        if twin != arm:
            table.warn(f"{twin!r} and {arm!r} are read as different arms")
            return


def _are_zero_or_one(rewards: Floats) -> bool:
    return all(((part == 0) | (part == 1)).all() for part in (rewards[:1000], rewards))  # the first is quick


def _is_binary(table: Table, roles: Roles, cells: pl.DataFrame, reward_is: str | None) -> bool:
    """Whole totals may be sums of money, unless a heading, an option or a standard deviation says otherwise."""
    rewards = cells["reward"].to_numpy()
    if not roles.count:
        return _are_zero_or_one(rewards)
    counts = cells["count"].to_numpy()
    rates = rewards / np.maximum(counts, 1)
    is_rate = roles.reward.kind == Kind.RATE or reward_is in ("rate", "percent")
    misfits = (rates < 0) | (rates > 1) | ~(is_rate | np.isclose(rewards, rewards.round(), rtol=0, atol=1e-6))
    if reward_is in ("successes", "rate"):
        problem = (
            f"{roles.reward.heading!r} cannot come from rewards of 0 and 1, as {flag('reward_is', reward_is)} says"
        )
        table.refuse(cells, pl.lit(pl.Series(misfits)), problem)
        return True
    if misfits.any():
        if is_rate and reward_is is None:
            table.doubt(f"a rate is outside [0, 1]. Give {flag('reward_is', 'percent', 'mean')} if it is right")
        return False
    if "sd" in cells and cells["sd"].is_finite().any():
        sds = cells["sd"].to_numpy()
        bernoulli_sds = np.sqrt(rates * (1 - rates) * counts / np.maximum(counts - 1, 1))
        return bool(np.isclose(sds, bernoulli_sds, rtol=0.05, atol=0.005)[np.isfinite(sds)].all())
    is_frequency_table = roles.reward_is == "mean" and _are_zero_or_one(rates)
    return is_frequency_table or reward_is == "percent" or means_successes(roles.reward.heading)


def _omitted_arms(whole: Table, arm: Column, options: ReadingOptions, log: Log) -> tuple[str, ...]:
    """The arms that an option left out by their name or their periods. Other conditions choose the experiment."""
    wanted = conditions(options.get("where"))
    others = {name: values for name, values in wanted.items() if whole.key_of(name, "where") != arm.key}
    if others == wanted and options.get("since") is None and options.get("until") is None:
        return ()
    return tuple(name for name in distinct_values(filtered(whole, others), arm.key) if name and name not in log.arms)


def _from_events(table: Table, roles: Roles, cells: pl.DataFrame, binary: bool, options: ReadingOptions) -> Log:
    if roles.period:
        cells = cells.with_columns(named_periods(table, cells))
    if roles.unit:
        cells = merge_units(table, roles, cells, options.get("unit_reward"), default="max" if binary else "sum")
        binary = _are_zero_or_one(cells["reward"].to_numpy())
    elif options.get("unit") is None:
        doubt_repeated_ids(table, roles)
    return _add_up(table, roles, cells, binary, options)


def _from_totals(
    table: Table, roles: Roles, count: Column, cells: pl.DataFrame, binary: bool, options: ReadingOptions
) -> Log:
    timed = {column.key: column for column in (roles.period, *roles.times) if column}
    times = [key for key in splits_of(cells) if key in timed]
    exact = roles.reward_is == "total"
    cells = without_subtotals(table, cells, times, exact)
    if roles.period:  # a row with no period may have been a subtotal
        cells = cells.with_columns(named_periods(table, cells))
    if roles.unit:
        cells = merge_units(table, roles, cells, options.get("unit_reward"), default=None)
        binary = "count" not in cells and _are_zero_or_one(cells["reward"].to_numpy())
        return _add_up(table, roles, cells, binary, options)
    seem_running = options.get("totals") != "each" and look_running(cells, times, exact)
    if options.get("totals") == "running":
        lead, growth, last_rows = take_apart(table, cells, times)
        if lead and not roles.period and options.get("period") != NONE:
            roles = replace(roles, period=timed[lead])
            growth = growth.with_columns(period=_days(growth[lead]))
        growth = between(table, growth, options.get("since"), None)
        if options.get("since") is not None:
            growth = growth.with_columns(named_periods(table, growth))
        log = _add_up(table, roles, growth, binary, options)
        log.detail.unlike_running = not seem_running and len(last_rows) < len(cells)
        return log if binary else replace(log, sds=_sds(last_rows, *tabulate(last_rows), binary))
    if options.get("unit") is None:
        doubt_rows_of_units(table, roles, count, cells)
    if seem_running:
        table.doubt(f"the rows look like running totals, yet they are added up. {_RUNNING}")
    elif options.get("totals") is None and times:
        doubt_copies(table, cells)
    if not (roles.period or splits_of(cells) or table.doubts or NONE in (options.get("period"), options.get("unit"))):
        cells = _with_appended_batches(cells)
    return _add_up(table, roles, cells, binary, options)


def _with_appended_batches(cells: pl.DataFrame) -> pl.DataFrame:
    """Totals that were appended without their dates. A period begins wherever an arm comes again."""
    is_frequency_table = ((cells["reward"] == 0) | (cells["reward"] == cells["count"])).all()
    if is_frequency_table or np.median(cells["count"].to_numpy()) < LARGE_COUNT or len(cells) > MAX_PERIODS:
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


def _add_up(table: Table, roles: Roles, cells: pl.DataFrame, binary: bool, options: ReadingOptions) -> Log:
    """Reduce the rows to counts, means and standard deviations per arm, and to totals per period."""
    names, periods, strata = _strata(table, roles, cells, options.get("period_length"))
    shape = "events"
    if "count" in cells:
        shape = "totals" if roles.reward_is == "total" and not roles.unit else "summary"
    if "count" in cells and roles.unit:
        cells = _linearised(cells, strata)
    period_counts, period_totals = tabulate(cells, *strata)
    counts = period_counts.sum(axis=0).astype(np.int64)
    has_events = shape == "events" and not (binary and "repeats" in cells)
    events = _events(cells, strata) if has_events else None
    splits = tuple(_splits(table, roles, cells, strata, options.get("period_length")))
    return Log(
        source=table.name,
        arms=names_of(cells["arm"]),
        counts=counts,
        means=period_totals.sum(axis=0) / np.maximum(counts, 1),
        sds=_sds(cells, period_counts, period_totals, binary),
        binary=binary,
        shape=shape,
        columns={role: column.heading for role, column in vars(roles).items() if isinstance(column, Column)},
        periods=names,
        period_counts=period_counts.astype(np.int64),
        period_totals=period_totals,
        doubts=tuple(table.doubts),
        detail=Detail(options=options, events=events, splits=splits, whole_periods=periods),
    )


def _strata(
    table: Table, roles: Roles, cells: pl.DataFrame, length: str | None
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


def _linearised(cells: pl.DataFrame, strata: Sequence[pl.Series]) -> pl.DataFrame:
    """The delta method for a ratio of totals, such as clicks per view, as one reward for each unit.

    In each stratum and arm, the rewards' mean is the ratio, and their standard error is that of the ratio.
    """
    ratio = pl.sum("reward") / pl.sum("count")
    linear = ratio + (pl.col("reward") - ratio * pl.col("count")) / pl.mean("count")
    return cells.with_columns(reward=linear.over("arm", *strata)).drop("count")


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
    rows = cells.select(pl.col("arm").to_physical().cast(pl.Int16), "reward", pl.col("^repeats$"))
    if strata:  # NumPy sorts small integers in linear time
        rows = rows[strata[0].to_physical().to_numpy().argsort(kind="stable")]
    arms = rows["arm"].to_numpy()
    rewards = rows["reward"].to_numpy()
    if "repeats" in rows:
        return Events(arms.repeat(rows["repeats"]), rewards.repeat(rows["repeats"]))
    return Events(arms, rewards)


def _days(times: pl.Series) -> pl.Series:
    return renamed(times, [day_of(name) for name in names_of(times)])


def _splits(
    table: Table, roles: Roles, cells: pl.DataFrame, strata: Sequence[pl.Series], length: str | None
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
            yield "time", _days(cells[key])
        elif "count" in cells or not _follows_the_reward(cells[key], cells):
            yield "label", cells[key]
    if roles.clock and HOUR in cells:
        yield "hour", cells[HOUR].alias(roles.clock.key)
    elif roles.clock and roles.clock.key in cells:
        times = names_of(cells[roles.clock.key])
        if day_of(times[0]) != times[0]:
            hours = pl.select(as_hour(pl.lit(pl.Series(times)))).to_series()
            yield "hour", renamed(cells[roles.clock.key], hours.to_list())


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
