"""From a file or a frame to a `Log`: choose the rows, find the columns, read the cells, check them and add them up."""

import unicodedata
import warnings
from collections import defaultdict
from dataclasses import replace

import numpy as np
import polars as pl

from offline_bandit_env.checks import Floats
from offline_bandit_env.logs.aggregation import add_up, add_up_running_totals
from offline_bandit_env.logs.cells import NO_PERIOD, Cells, Names, read_cells
from offline_bandit_env.logs.columns import LARGE_COUNT, Columns, Roles
from offline_bandit_env.logs.conversions import OPEN, doubt_late_conversions, with_conversions, with_waiting_arms
from offline_bandit_env.logs.loading import MAX_PERIODS
from offline_bandit_env.logs.log import UNNAMED_PULLS, Log
from offline_bandit_env.logs.options import NONE, MisfitError, ReadingOptions, conditions
from offline_bandit_env.logs.overlaps import doubt_copies, without_subtotals
from offline_bandit_env.logs.running import look_running, take_apart
from offline_bandit_env.logs.sources import Table, open_table
from offline_bandit_env.logs.units import doubt_repeated_ids, doubt_rows_of_units, merge_units
from offline_bandit_env.logs.vocabulary import Kind, counted_by, is_gain, is_loss, kind_of, means_successes
from offline_bandit_env.logs.where import distinct_values, filtered, with_successes

_RUNNING = "Give --totals running if each row includes the earlier periods, or --totals each"


def read_table(source: object, options: ReadingOptions) -> Log:
    """Read a file or a frame, and turn any error of Polars or the file system into a `ValueError`."""
    try:
        return _read(source, options)
    except (pl.exceptions.PolarsError, OSError) as error:
        name = "the DataFrame" if hasattr(source, "columns") else source
        cause = str(error).splitlines()[0]
        hint = ""
        if "malformed" in cause or '`"' in cause:
            hint = ". Is a quotation mark left open?"
        elif "utf-8" in cause.lower():
            hint = ". Save a file this large as UTF-8"
        raise ValueError(f"{name} cannot be read: {cause}{hint}") from error


def _read(source: object, options: ReadingOptions) -> Log:
    wanted = conditions(options.where)
    named = [options.arm, options.reward, options.count, options.period, options.unit, options.converted, options.by]
    whole = open_table(source, [str(name) for name in (*named, *wanted) if name], options.sheet)
    window = options.conversion_window
    if window:
        whole = with_conversions(whole, window)
        options = replace(options, exposed=None, window=None, as_of=None, converted="none")
        options = replace(options, reward=window.converted, count="none")
    elif options.success is not None:
        whole = with_successes(whole, str(options.reward), str(options.success))
    table = filtered(whole, wanted) if wanted else whole

    columns = Columns(table, [table.key_of(name, "where") for name, values in wanted.items() if len(values) == 1])
    roles = columns.roles(options)
    _check_totals(table, columns, roles, options.totals)
    if window:
        cells = read_cells(table._replace(rows=table.rows.filter(~pl.col(OPEN))), roles, columns.sample, options)
        cells = cells._replace(arms=with_waiting_arms(cells.arms, table, roles))
    else:
        if options.converted is None and not roles.count:
            doubt_late_conversions(table, columns, roles)
        cells = read_cells(table, roles, columns.sample, options)
    _warn_of_near_twins(table, cells.arms.names)

    binary = _is_binary(table, roles, cells, options.reward_is)
    if roles.count and len(cells.rewards):
        log = _from_totals(table, columns, roles, cells, binary, options)
    else:
        log = _from_events(table, columns, roles, cells, binary, options)
    if window:
        log.detail.open_pulls = table.rows.select(pl.sum(OPEN)).collect().item()
    log.detail.omitted_arms = _omitted_arms(whole, roles, options, log)
    heading = table.columns[roles.reward]
    counts_successes = window is not None or options.success is not None
    log.detail.is_gain = not is_loss(f"{heading} {options.success}") if counts_successes else is_gain(heading)
    log.detail.pulls_are = _what_pulls_are(table, columns, roles)
    return log


def _what_pulls_are(table: Table, columns: Columns, roles: Roles) -> str:
    keys = [roles.unit or roles.count] if roles.unit or roles.count else columns.id_candidates(roles)[0]
    return next(filter(None, (counted_by(table.columns[str(key)]) for key in keys)), UNNAMED_PULLS)


def _check_totals(table: Table, columns: Columns, roles: Roles, totals: str | None) -> None:
    if totals is None and columns.are_named_running(roles):
        raise ValueError(f"{table.name}: the headings speak of running totals. {_RUNNING}")
    if totals == "running" and not roles.count:
        raise MisfitError("totals", f"{table.name}: running totals need a count; name its column with --count")
    if totals == "running" and roles.unit:
        raise MisfitError("unit", f"{table.name}: --unit cannot take running totals apart; keep each id's last row")


def _from_events(
    table: Table, columns: Columns, roles: Roles, cells: Cells, binary: bool, options: ReadingOptions
) -> Log:
    if roles.unit:
        cells = merge_units(table, roles, cells, options.unit_reward, default="max" if binary else "sum")
        binary = _are_zero_or_one(cells.rewards)
    elif options.unit is None:
        doubt_repeated_ids(table, columns, roles)
    return add_up(table, roles, cells, binary, options.period_length)


def _from_totals(
    table: Table, columns: Columns, roles: Roles, cells: Cells, binary: bool, options: ReadingOptions
) -> Log:
    times = [key for key in cells.splits if key in (roles.period, *roles.times)]
    exact = roles.reward_is == "total"
    cells = cells.at(without_subtotals(table, cells, times, exact))
    if cells.periods:
        periods = cells.periods.used()
        if "" in periods.names and cells.lines is not None:
            raise ValueError(f"{table.at(cells.lines[periods.codes == periods.names.index('')][0])}: {NO_PERIOD}")
        cells = cells._replace(periods=periods)
    if roles.unit:
        cells = merge_units(table, roles, cells, options.unit_reward, default=None)
        binary = cells.counts is None and _are_zero_or_one(cells.rewards)
        return add_up(table, roles, cells, binary, options.period_length)
    seem_running = options.totals != "each" and look_running(cells, times, exact)
    if options.totals == "running":
        steps = take_apart(table, cells, times)
        log = add_up_running_totals(table, roles, cells, steps, binary, options)
        log.detail.unlike_running = not (seem_running or steps.starts_arm.all())
        return log
    if options.unit is None:
        doubt_rows_of_units(table, columns, roles, cells)
    if seem_running:
        table.doubt(f"the rows look like running totals, yet they are added up. {_RUNNING}")
    elif options.totals is None and times:
        doubt_copies(table, cells)
    if not (cells.periods or cells.splits or table.doubts or NONE in (options.period, options.unit)):
        cells = cells._replace(periods=_appended_batches(cells))
    return add_up(table, roles, cells, binary, options.period_length)


def _appended_batches(cells: Cells) -> Names | None:
    """The periods of totals that were appended without their dates. One begins wherever an arm comes again."""
    counts = np.asarray(cells.counts)
    is_frequency_table = ((cells.rewards == 0) | (cells.rewards == counts)).all()
    if is_frequency_table or np.median(counts) < LARGE_COUNT or len(counts) > MAX_PERIODS:
        return None
    batches: list[list[int]] = [[]]
    for arm in cells.arms.codes.tolist():
        if arm in batches[-1]:
            batches.append([])
        batches[-1].append(arm)
    if len(batches) < 2 or min(len(batch) for batch in batches[:2]) < 2:  # the rows are sorted by arm
        return None
    numbers = np.arange(len(batches))
    return Names(tuple(map(str, numbers + 1)), numbers.repeat([len(batch) for batch in batches]))


def _omitted_arms(whole: Table, roles: Roles, options: ReadingOptions, log: Log) -> tuple[str, ...]:
    """The arms that an option left out by their name or their periods. Other conditions choose the experiment."""
    wanted = conditions(options.where)
    others = {name: values for name, values in wanted.items() if whole.key_of(name, "where") != roles.arm}
    if others == wanted and options.since is None and options.until is None:
        return ()
    arms = distinct_values(filtered(whole, others), roles.arm)
    return tuple(arm for arm in arms if arm and arm not in log.arms and arm.removesuffix(".0") not in log.arms)


def _are_zero_or_one(rewards: Floats) -> bool:
    return all(((part == 0) | (part == 1)).all() for part in (rewards[:1000], rewards))  # the first is quick


def _is_binary(table: Table, roles: Roles, cells: Cells, reward_is: str | None) -> bool:
    """Whole totals may be sums of money, unless a heading, an option or a standard deviation says otherwise."""
    counts = cells.counts
    if counts is None:
        return _are_zero_or_one(cells.rewards)
    heading = table.columns[roles.reward]
    is_rate = kind_of(heading) == Kind.RATE or reward_is in ("rate", "percent")
    rates = cells.rewards / np.maximum(counts, 1)
    is_whole = np.isclose(cells.rewards, cells.rewards.round(), rtol=0, atol=1e-6)
    misfits = (rates < 0) | (rates > 1) | ~(is_whole | is_rate)
    if reward_is in ("successes", "rate"):
        if misfits.any() and cells.lines is not None:
            problem = f"{heading!r} cannot come from rewards of 0 and 1, as --reward-is {reward_is} says"
            raise ValueError(f"{table.at(cells.lines[misfits.argmax()])}: {problem}")
        return True
    if misfits.any():
        if is_rate and reward_is is None:
            table.doubt("a rate is outside [0, 1]. Give --reward-is percent, or --reward-is mean if it is right")
        return False
    if cells.sds is not None:
        known = np.isfinite(cells.sds) & (counts > 1)
        bernoulli_sds = np.sqrt(rates * (1 - rates) * counts / np.maximum(counts - 1, 1))
        if known.any():
            return bool(np.allclose(cells.sds[known], bernoulli_sds[known], rtol=0.05, atol=0.005))
    is_frequency_table = roles.reward_is == "mean" and _are_zero_or_one(rates)
    return is_frequency_table or reward_is == "percent" or means_successes(heading)


def _warn_of_near_twins(table: Table, arms: tuple[str, ...]) -> None:
    spellings = defaultdict(list)
    for arm in arms:
        spellings[unicodedata.normalize("NFKC", arm).casefold().rstrip(".,;")].append(arm)
    twins = next((names for names in spellings.values() if len(names) > 1), None)
    if twins:
        warnings.warn(f"{table.name}: {twins[0]!r} and {twins[1]!r} are read as different arms", stacklevel=3)
