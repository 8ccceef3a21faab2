"""From a file or a frame to counts, means and spreads by arm."""

import unicodedata
import warnings
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from offline_bandit_env.checks import Floats
from offline_bandit_env.logs.cells import MAX_PERIODS, Cells, Names, read_cells
from offline_bandit_env.logs.columns import Columns, Roles
from offline_bandit_env.logs.conversions import OPEN, doubt_late_conversions, with_conversions, with_waiting_arms
from offline_bandit_env.logs.log import Detail, Events, Log, Split
from offline_bandit_env.logs.options import MisfitError, Window
from offline_bandit_env.logs.overlaps import doubt_copies, without_subtotals
from offline_bandit_env.logs.periods import day_of, time_order
from offline_bandit_env.logs.running import look_running, take_apart
from offline_bandit_env.logs.sources import Table, open_table
from offline_bandit_env.logs.units import doubt_repeated_ids, merge_units
from offline_bandit_env.logs.vocabulary import Kind, kind_of
from offline_bandit_env.logs.where import filtered

MAX_PERIOD_CELLS = 5_000_000
_RUNNING = "Give --totals running if each row includes the earlier periods, or --totals each"


def read_table(
    source: Any,
    asked: dict[str, str | None],
    wanted: dict[str, list[str]],
    late: Window | None,
    sheet: str | None,
    reward_is: str | None,
    decimal: str | None,
    empty: str | None,
    totals: str | None,
) -> Log:
    """`asked` has the columns that the user named, by role, and `wanted` the values to keep, by column."""
    try:
        table = open_table(source, [str(name) for name in (*asked.values(), *wanted) if name], sheet)
        converted = asked.pop("converted")
        if late:
            table, asked = with_conversions(table, late), asked | {"reward": late.converted, "count": "none"}
        table = filtered(table, wanted) if wanted else table
        columns = Columns(table, [table.key_of(name, "where") for name, values in wanted.items() if len(values) == 1])
        roles = columns.roles(asked, reward_is)
        if totals is None and columns.are_named_running(roles):
            raise ValueError(f"{table.name}: the headings speak of running totals. {_RUNNING}")
        if totals == "running" and not roles.count:
            raise MisfitError("totals", f"{table.name}: running totals need a count; name its column with --count")
        whole = table
        if late:
            table = table._replace(rows=table.rows.filter(~pl.col(OPEN)))
        elif converted is None and not roles.count:
            doubt_late_conversions(table, columns, roles)
        cells = read_cells(table, roles, columns.sample, decimal, empty)
        if late:
            cells = cells._replace(arms=with_waiting_arms(cells.arms, whole, roles))
        binary = _is_binary(table, roles, cells, ask=reward_is is None)
        if roles.unit:
            cells = merge_units(table, cells, binary)
        elif asked["unit"] is None and not roles.count:
            doubt_repeated_ids(table, columns, roles)
    except (pl.exceptions.PolarsError, OSError) as error:
        name = "the DataFrame" if hasattr(source, "columns") else source
        cause = str(error).splitlines()[0]
        hint = ". Save a file this large as UTF-8" if "utf-8" in cause.lower() else ""
        hint = ". Is a quotation mark left open?" if "malformed" in cause or '`"' in cause else hint
        raise ValueError(f"{name} cannot be read: {cause}{hint}") from error
    _warn_of_near_twins(table, cells.arms.names)
    if roles.count and len(cells.rewards):
        times = [key for key in cells.splits if key in (roles.period, *roles.times)]
        exact = roles.reward_is == "total"
        cells = cells.at(without_subtotals(table, cells, times, _totals(roles, cells), exact))
        running = totals != "each" and look_running(cells, times, _totals(roles, cells), exact)
        if totals == "running":
            return _from_running_totals(table, roles, cells, times, binary, running)
        if running:
            table.doubt(f"the rows look like running totals, yet they are added up. {_RUNNING}")
        elif totals is None and times:
            doubt_copies(table, cells)
    log = _add_up(table, roles, cells, binary)
    log.detail.open_pulls = whole.rows.select(pl.sum(OPEN)).collect().item() if late else None
    return log


def _totals(roles: Roles, cells: Cells) -> Floats:
    sizes = cells.counts if roles.count else cells.repeats
    return cells.rewards if sizes is None or roles.reward_is == "total" else cells.rewards * sizes


def _by_period(table: Table, arms: Names, periods: Names | None, sizes: Any, totals: Floats) -> dict[str, Any]:
    """The three fields of a `Log` that go by period."""
    names, n_arms = periods.names if periods else ("",), len(arms.names)
    if len(names) * n_arms > MAX_PERIOD_CELLS:
        raise ValueError(f"{table.name}: periods times arms is above the limit of {MAX_PERIOD_CELLS:,}")
    cell_of_row = arms.codes + n_arms * periods.codes.astype(np.intp) if periods else arms.codes
    order = time_order(names) or list(range(len(names)))
    counts, sums = (
        np.bincount(cell_of_row, weights, len(names) * n_arms).reshape(len(names), n_arms)[order]
        for weights in (sizes, totals)
    )
    return {
        "periods": tuple(names[position] for position in order),
        "period_counts": counts.astype(np.int64),
        "period_totals": sums.astype(np.float64),
    }


def _add_up(table: Table, roles: Roles, cells: Cells, binary: bool) -> Log:
    codes, repeats = cells.arms.codes, cells.repeats
    arms = cells.arms._replace(codes=codes.astype(np.intp))
    sizes, totals = cells.counts if roles.count else repeats, _totals(roles, cells)
    by_period, splits = _by_period(table, arms, cells.periods, sizes, totals), []
    for key, names in {} if roles.period else cells.splits.items():
        if len((days := _days(names)).names) <= min(MAX_PERIODS, MAX_PERIOD_CELLS / len(arms.names)):
            _, *tables = _by_period(table, arms, days, sizes, totals).values()
            splits.append(Split(table.columns[key], key in roles.times, *tables))
    counts = by_period["period_counts"].sum(axis=0)
    means = by_period["period_totals"].sum(axis=0) / np.maximum(counts, 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        squares = counts * means * (1 - means) if binary else _squares(cells, arms.codes, totals, sizes, means)
        sds = np.sqrt(np.where(counts > 1, squares / (counts - 1), np.nan))
    events = None
    if not roles.count and not (binary and repeats is not None):
        events = _events(cells, by_period["periods"])
    return Log(
        table.name,
        arms.names,
        counts,
        means,
        sds,
        binary,
        {"event": "events", "total": "totals"}.get(roles.reward_is, "summary"),
        {role: table.columns[key] for role, key in vars(roles).items() if key in table.columns},
        **by_period,
        doubts=tuple(table.doubts),
        detail=Detail(events, tuple(splits)),
    )


def _events(cells: Cells, periods: tuple[str, ...]) -> Events:
    if cells.periods:
        rank = {name: position for position, name in enumerate(periods)}
        ranks = np.array([rank[name] for name in cells.periods.names], dtype=np.int16)
        cells = cells.at(ranks[cells.periods.codes].argsort(kind="stable"))
    codes, rewards, repeats = cells.arms.codes, cells.rewards, cells.repeats
    return Events(codes, rewards) if repeats is None else Events(codes.repeat(repeats), rewards.repeat(repeats))


def _days(times: Names) -> Names:
    places: dict[str, int] = {}
    codes = np.array([places.setdefault(day_of(name), len(places)) for name in times.names])
    return times if len(places) == len(codes) else Names(tuple(places), codes[times.codes])


def _from_running_totals(
    table: Table, roles: Roles, cells: Cells, times: list[str], binary: bool, look_it: bool
) -> Log:
    """An arm's last rows are its whole log, and their growth from step to step gives the periods."""
    steps = take_apart(table, cells, times, _totals(roles, cells))
    whole, periods = cells.at(steps.ends_arm[steps.of_row])._replace(periods=None, splits={}), cells.periods
    if steps.lead and not periods:
        roles, periods = replace(roles, period=steps.lead), _days(cells.splits[steps.lead])
    arms, periods = cells.arms.at(steps.first_row), periods and periods.at(steps.first_row)
    by_period = _by_period(table, arms, periods, steps.changes(steps.counts), steps.changes(steps.totals))
    detail = Detail(unlike_running=not (look_it or steps.starts_arm.all()))
    return replace(_add_up(table, roles, whole, binary), **by_period, detail=detail)


def _squares(cells: Cells, arm_of_row: Any, totals: Floats, sizes: Any, means: Floats) -> Any:
    """Each arm's sum of squared deviations: between its rows, and within those that hold many events."""
    deviations = means[arm_of_row]
    deviations -= totals if sizes is None else totals / np.maximum(sizes, 1)
    deviations *= deviations
    if sizes is not None:
        deviations *= sizes
    if cells.counts is not None:
        deviations += np.where(sizes > 1, (sizes - 1) * (np.nan if cells.sds is None else cells.sds**2), 0)
    return np.bincount(arm_of_row, deviations, len(means))


def _is_binary(table: Table, roles: Roles, cells: Cells, ask: bool) -> bool:
    rewards, counts, kind = cells.rewards, cells.counts, kind_of(table.columns[roles.reward])
    if counts is None:
        return all(((part == 0) | (part == 1)).all() for part in (rewards[:1000], rewards))  # the first is quick
    successes = rewards if roles.reward_is == "total" else rewards * counts
    rates = successes / np.maximum(counts, 1)
    if ((rates < 0) | (rates > 1)).any():
        if kind == Kind.RATE and ask:
            table.doubt("a rate is outside [0, 1]. Give --reward-is percent, or --reward-is mean if it is right")
        return False
    if cells.sds is not None:
        known = np.isfinite(cells.sds) & (counts > 1)
        coin_sds = np.sqrt(rates * (1 - rates) * counts / np.maximum(counts - 1, 1))
        if not np.allclose(cells.sds[known], coin_sds[known], rtol=0.05, atol=0.005):
            return False
    return kind == Kind.RATE or (kind != Kind.AMOUNT and np.allclose(successes, successes.round(), rtol=0, atol=1e-6))


def _warn_of_near_twins(table: Table, arms: tuple[str, ...]) -> None:
    spellings = defaultdict(list)
    for arm in arms:
        spellings[unicodedata.normalize("NFKC", arm).casefold().rstrip(".,;")].append(arm)
    if twins := next((names for names in spellings.values() if len(names) > 1), None):
        warnings.warn(f"{table.name}: {twins[0]!r} and {twins[1]!r} are read as different arms", stacklevel=3)
