"""Rows that are not independent pulls: subtotals, copies, running totals, and the rows of one user."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
from scipy.special import betaln, xlog1py, xlogy

from offline_bandit_env.logs.cells import by_time, names_of, splits_of, tabulate
from offline_bandit_env.logs.columns import Column, Roles
from offline_bandit_env.logs.log import MAX_PERIOD_CELLS
from offline_bandit_env.logs.options import NONE, MisfitError, ReadingOptions, flag
from offline_bandit_env.logs.periods import are_in_time_order, day_of
from offline_bandit_env.logs.tables import HOUR, LINE, RawTable
from offline_bandit_env.logs.vocabulary import MISSING, RUNNING, Kind

TELLING_COUNT = 30  # smaller rows are often alike by chance
# Traffic that rises in nearly every step passes for running totals once it lasts this long, or grows this much.
RISING_STEPS = 5
GROWTH = 1.25
CORRECTIONS = 0.05  # the share of steps that may fall
RUNNING_ODDS = 100  # separate periods give a likelihood ratio this high in at most one table of 100
MANY_IDS = 25  # for each arm
CROSSING = 0.05  # the share of repeated ids that may meet a second arm, if ids were assigned whole
TELLING_CROSSINGS = 10  # an unnamed column must lack at least this many crossings that chance would bring
SHARED = 0.25  # a column splits the arms alike if this share of its values meets a second arm
MANY_ROWS = 100  # so many rows of totals that nothing tells apart are no days whose dates were left out
UNEQUAL = 2.5  # in standard errors
_TOTALS_HINT = f"Give {flag('totals', 'running')} if each row includes the earlier periods, or {flag('totals', 'each')}"


def without_subtotals(table: RawTable, roles: Roles, cells: pl.DataFrame) -> pl.DataFrame:
    """A subtotal is a value of some column whose rows add up, for every arm, to all the others."""
    tolerance = 1e-9 if roles.reward_is == "total" else 0.01  # means are rounded
    for key in splits_of(cells):
        names = names_of(cells[key])
        if len(names) * len(names_of(cells["arm"])) > MAX_PERIOD_CELLS:
            continue
        counts, sums = tabulate(cells, cells[key])
        top = int(counts.sum(axis=1).argmax())
        blank = names[top].lower() in MISSING
        numbered = [any(map(str.isdigit, name)) for name in names]
        # Among times, only a word between numbers: the third day of running totals may equal the first two.
        is_a_time = key in _times(roles, cells) and (numbered[top] or not any(numbered))
        if np.count_nonzero(counts.sum(axis=1)) < (2 if blank else 3) or (is_a_time and not blank):
            continue
        other_counts = counts.sum(axis=0) - counts[top]
        other_sums = sums.sum(axis=0) - sums[top]
        levels = round(counts[top].sum() / other_counts.sum()) if blank else 1  # ROLLUP leaves several levels blank
        sums_agree = other_sums.any() and np.allclose(sums[top], levels * other_sums, rtol=tolerance)
        if sums_agree and (counts[top] == levels * other_counts).all():
            label = "blank" if blank else repr(names[top])
            line = cells.filter(pl.col(key) == names[top])[LINE][0]
            table.warn(f"the rows where {table.columns[key]!r} is {label} add up the others; left out", line)
            cells = cells.filter(pl.col(key) != names[top])
    return cells


def _times(roles: Roles, cells: pl.DataFrame) -> list[str]:
    return [time.key for time in roles.times if time.key in cells]


def doubt_overlaps(table: RawTable, roles: Roles, cells: pl.DataFrame, options: ReadingOptions) -> None:
    if options.get("unit") is None and roles.count:
        _doubt_rows_of_units(table, roles, roles.count, cells)
    elif options.get("unit") is None:
        _doubt_repeated_ids(table, roles)
    if not roles.count or options.get("totals") is not None:
        return
    if (roles.reward.has(RUNNING) or roles.count.has(RUNNING)) and cells["arm"].is_duplicated().any():
        raise ValueError(f"{table.name}: the headings speak of running totals. {_TOTALS_HINT}")
    if roles.unit:
        return
    if _look_running(roles, cells):
        table.doubt(f"the rows look like running totals, yet they are added up. {_TOTALS_HINT}")
    elif _times(roles, cells):
        _doubt_copies(table, cells)


def _doubt_copies(table: RawTable, cells: pl.DataFrame) -> None:
    """Exports that overlap in time repeat whole rows, in a table that otherwise has one for each arm and time."""
    keys = ["arm", *splits_of(cells)]
    lines = cells.select(LINE, "count", original=pl.first(LINE).over(keys))
    copies = lines.filter(pl.col(LINE) != pl.col("original"), pl.col("count") >= TELLING_COUNT)
    if len(copies) and cells.n_unique(keys) == cells.n_unique([*keys, "count", "reward"]):
        line, _, original = copies.row(0)
        remedy = f"Remove the copies, or give {flag('totals', 'each')} if every row is new traffic"
        table.doubt(f"{table.unit} {line:,} is a copy of {table.unit} {original:,}, yet both are added up. {remedy}")


def _look_running(roles: Roles, cells: pl.DataFrame) -> bool:
    orders = _orders(cells, _times(roles, cells))
    return any(_rise(_steps(cells, ["arm"], order), roles.reward_is == "total", least) for order, least in orders)


def take_apart(table: RawTable, roles: Roles, cells: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame, bool]:
    """Of running totals: each step's own pulls, the rows of the last steps, and whether they look like none."""
    times = _times(roles, cells)
    series = ["arm"]
    # Each segment of an arm runs up totals of its own. A label that follows the time, such as a weekday, is none.
    for key in splits_of(cells) if times else []:
        if key not in times and cells.n_unique([*times, *series, key]) > cells.n_unique([*times, *series]):
            series.append(key)
    tries = [_steps(cells, series, order) for order, _ in _orders(cells, times)]
    is_smaller = _change("count") < 0
    is_shorter = _change("rows") < 0
    whole = [steps for steps in tries if steps.filter(is_shorter).is_empty()]
    fitting = [steps for steps in whole if steps.filter(is_smaller).is_empty()]
    fitting += [steps for steps in whole if _rise(steps, False, RISING_STEPS)]
    if not fitting:
        line = tries[0].filter(is_smaller | is_shorter)[LINE][0]
        problem = "this arm has a smaller count or fewer rows than before, which running totals cannot have"
        remedy = "" if times else f". Name the column of times with {flag('period')}"
        raise MisfitError(f"{table.at(line)}: {problem}{remedy}", "totals")
    # A step above a later one was corrected. It is set back to the last that stands, so its period gets no pulls.
    stands = pl.col("count") <= pl.col("count").cum_min(reverse=True)
    corrected = pl.when(stands).then(pl.col("count", "reward")).forward_fill().over("series").fill_null(0)
    growth = fitting[0].with_columns(corrected).with_columns(_change("count"), _change("reward"))
    last_lines = fitting[0].filter(pl.col("series").is_last_distinct())["lines"].explode()
    last_rows = cells.filter(pl.col(LINE).is_in(last_lines.implode()))
    unlike_running = len(last_rows) < len(cells) and not _look_running(roles, cells)
    return growth.select(cells.columns).with_columns(sd=np.nan), last_rows, unlike_running


def _orders(cells: pl.DataFrame, times: Sequence[str]) -> Iterator[tuple[pl.Series, int]]:
    if not times:  # rows that no time orders may be segments, which rise by chance
        yield cells[LINE], 3
    within_a_day = {}
    for key in times:
        digits = pl.Series(names_of(cells[key])).str.extract_all(r"\d+").cast(pl.List(pl.Float64))
        within_a_day[key] = digits.rank("dense").gather(cells[key].to_physical())
    for lead in times:
        days = by_time(cells[lead], day_of)
        places = days.to_physical().cast(pl.Int64)
        is_sorted = are_in_time_order(names_of(days))
        for first in [places] if is_sorted else [places, -places, 0 * places]:
            keys = {"day": first, lead: within_a_day[lead], **within_a_day, "name": cells[lead].to_physical()}
            yield pl.DataFrame(keys).to_struct().rank("dense"), 1 if is_sorted else 2


def _steps(cells: pl.DataFrame, series: Sequence[str], order: pl.Series) -> pl.DataFrame:
    """The rows of one series at one time, added up. They are sorted by series, and then by time."""
    firsts = pl.exclude("count", "reward").first()
    sums = pl.sum("count", "reward")
    steps = cells.group_by(*series, step=order).agg(firsts, sums, lines=LINE, rows=pl.len().cast(pl.Int64))
    return steps.sort(*series, "step").with_columns(series=pl.struct(series).rle_id())


def _change(name: str) -> pl.Expr:
    """Each step's increase over the previous one. A series' first step keeps its value."""
    return pl.col(name) - pl.col(name).shift(fill_value=0).over("series")


def _rise(steps: pl.DataFrame, exact: bool, least_steps: int) -> bool:
    steps = steps.with_columns(pulls=_change("count"), gains=_change("reward"))
    falls = (pl.col("pulls") < 0) | (exact & (pl.col("reward") >= 0) & (pl.col("gains") < 0))
    count = pl.col("count")
    ends = steps.group_by("series").agg(
        pl.len(), first=count.first(), second=count.head(2).last(), last=count.last(), falls=falls.slice(1).sum()
    )
    later = steps.with_columns(rate=(pl.col("reward") / count.clip(1)).last().over("series"))
    later = later.filter(~pl.col("series").is_first_distinct())
    longest = max(ends["len"], default=1) - 1
    if longest < least_steps or 2 * (later["pulls"] > 0).sum() <= len(later):
        return False
    # The first period is often a part of one, so growth is measured from the second.
    growth = float(ends["last"].sum()) / max(float(ends["second" if longest > 1 else "first"].sum()), 1)
    if ends["falls"].sum() > CORRECTIONS * len(later):
        return longest >= RISING_STEPS and growth >= 2 and ends["falls"].max() == 1
    if longest >= RISING_STEPS or growth >= (GROWTH if longest > 1 else GROWTH**2):
        return True
    # Running totals of successes follow each other far more closely than separate periods would.
    log_odds = _log_likelihood(later, "pulls", "gains") - _log_likelihood(later, "count", "reward")
    return exact and log_odds > math.log(RUNNING_ODDS)


def _log_likelihood(steps: pl.DataFrame, trials: str, successes: str) -> float:
    n, k, rate = steps.select(trials, successes, "rate").to_numpy().T
    if ((k < 0) | (k > n) | (k % 1 != 0)).any():
        return math.nan
    return float((xlogy(k, rate) + xlog1py(n - k, -rate) - np.log1p(n) - betaln(n - k + 1, k + 1)).sum())


def _doubt_repeated_ids(table: RawTable, roles: Roles) -> None:
    """A column that is not named as an id must act as one: many values, each of which keeps to one arm."""
    for column, ids in _may_be_ids(table, roles, roles.others):
        distinct = ids["id"].n_unique()
        if distinct == len(ids):
            continue
        shares = ids["arm"].unique_counts() / len(ids)
        repeats = min(distinct, len(ids) - distinct)
        crossings = ids.n_unique() - distinct
        within_arms = len(shares) > 1 and crossings <= CROSSING * repeats
        if column.names_id():
            is_plain_id = distinct**2 >= len(ids) and column.is_plain(Kind.ID)
            suspect = distinct > len(shares) and (within_arms or 2 * distinct >= len(ids) or is_plain_id)
        else:
            are_few = repeats * (1 - float((shares**2).sum())) >= TELLING_CROSSINGS + 4 * crossings
            suspect = within_arms and are_few and distinct >= MANY_IDS * len(shares)
        if suspect:
            remedy = f"Give {flag('unit', column.name)} to count each id once, or {flag('unit', NONE)}"
            table.doubt(f"ids repeat in {column.name!r}, yet each row is counted as a pull. {remedy}")
            return


def _doubt_rows_of_units(table: RawTable, roles: Roles, count: Column, cells: pl.DataFrame) -> None:
    """A table of totals has one row per arm, time and label. With many more, a row may be a user's own views."""
    n_arms = len(names_of(cells["arm"]))
    least_pairs = {key: (1 + SHARED) * cells[key].n_unique() for key in splits_of(cells)}
    shared = [key for key, least in least_pairs.items() if n_arms == 1 or cells.n_unique([key, "arm"]) > least]
    n_groups = cells.n_unique(["arm", *shared])
    if len(cells) < 2 * n_groups or (cells["count"] <= 1).all():
        return
    problem = "and the pulls of one unit are not independent"
    named = [column for column in roles.others if column.names_id()]
    for column, ids in _may_be_ids(table, roles, [*named, *(label for label in roles.labels if label not in named)]):
        distinct = ids["id"].n_unique()
        least = 2 if column in named and column.is_plain(Kind.ID) else MANY_IDS
        if distinct >= least * n_arms and ids.n_unique() - distinct <= CROSSING * distinct:
            remedy = f"Give {flag('count', count.name)} {flag('unit', column.name)} to take the noise from the units"
            table.doubt(f"each row belongs to one {column.name!r}, {problem}. {remedy}, or {flag('unit', NONE)}")
            return
    if len(cells) >= MANY_ROWS * n_groups and roles.reward_is == "total" and not named:
        remedy = f"Add a column of ids and give it as {flag('unit')} beside {flag('count', count.name)}"
        table.doubt(f"each row may be one user, {problem}. {remedy}, or give {flag('unit', NONE)}")


def _may_be_ids(table: RawTable, roles: Roles, columns: Sequence[Column]) -> Iterator[tuple[Column, pl.DataFrame]]:
    for column in sorted(columns, key=Column.names_id, reverse=True):
        distinct = column.cells.n_unique()
        # A panel that is sorted by person shows few ids at first, in long runs.
        are_many = distinct >= MANY_IDS or 2 < distinct == len(column.cells.rle())
        are_names = not column.is_index and (column.holds_text or column.holds_whole_numbers)
        if column.names_id() or (are_many and are_names):
            ids = table.rows.select(id=column.ids(), arm=pl.col(roles.arm.key).hash())
            yield column, ids.drop_nulls().collect(engine="streaming")


def merge_units(table: RawTable, roles: Roles, cells: pl.DataFrame, given: str | None, binary: bool) -> pl.DataFrame:
    """One row per id, in its earliest period. Beside a count, it keeps its total and count unless a join is `given`."""
    labelled = [column.key for column in (*roles.labels, roles.by) if column]
    labels = [key for key in splits_of(cells) if key in labelled]
    times = [key for key in ("period", HOUR, *splits_of(cells)) if key in cells and key not in labels]
    cells = cells.with_columns(by_time(cells[key]) for key in times)
    units = cells.group_by("unit", "arm", maintain_order=True).agg(
        pl.col(times).min(),
        pl.col(labels).first(),
        (pl.col(labels).min() != pl.col(labels).max()).name.suffix(" varies"),
        sum=pl.sum("reward"),
        max=pl.max("reward"),
        size=pl.sum("count") if roles.count else pl.len(),
    )
    # A label that changes from row to row does not describe the unit, and would depend on how active it is.
    varying = [key for key in labels if units[f"{key} varies"].sum() > CROSSING * len(units)]
    if roles.by and roles.by.key in varying:
        effect = "the whole experiment is not compared within them, and such an id counts in each of its segments"
        table.warn(f"many ids have several values of {roles.by.name!r}, so {effect}")
    if n_crossed := units.filter(pl.col("unit").is_duplicated())["unit"].n_unique():
        table.warn(f"{n_crossed:,} of the ids met several arms, and count once in each")
    default = "max" if binary else "sum"
    join = given or (None if roles.count and len(cells) else default)
    if join in (None, "mean"):
        units = units.filter(pl.col("size") > 0)
    units = units.drop(varying).with_columns(mean=pl.col("sum") / pl.col("size"))
    if join and not given:
        _doubt_unequal_units(table, units, join)
    return units.with_columns(reward=join) if join else units.with_columns(reward="sum", count="size")


def _doubt_unequal_units(table: RawTable, units: pl.DataFrame, join: str) -> None:
    """Larger units have larger sums. It matters where those show a gap that the units' means do not."""
    figures = pl.col("size", join, "mean")
    squared_errors = (figures.var() / pl.len()).name.suffix(" error")
    by_arm = units.group_by("arm").agg(figures.mean(), squared_errors).drop_nulls().sort("size", "arm")
    if len(by_arm) < 2:
        return
    small, *_, large = by_arm.rows(named=True)

    def z_score(figure: str) -> float:
        error = math.sqrt(large[f"{figure} error"] + small[f"{figure} error"])
        return float(large[figure] - small[figure]) / max(error, 1e-9 * abs(large[figure]), 1e-300)

    joined = z_score(join)
    if min(z_score("size"), abs(joined)) > UNEQUAL and z_score("mean") * math.copysign(1, joined) < abs(joined) - 1:
        sizes = " and ".join(f"{arm['size']:.3g} rows in {arm['arm']}" for arm in (large, small))
        remedy = f"Give {flag('unit_reward', 'mean')}, or {flag('unit_reward', join)} to keep this reading"
        table.doubt(f"on average a unit has {sizes}, so it matters how its rewards are joined. {remedy}")
