"""The chosen columns of a table as arrays: names as codes, numbers parsed, rows that are no data left out."""

import re
import unicodedata
import warnings
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from offline_bandit_env.checks import MAX_ARMS, MAX_COUNT, Floats
from offline_bandit_env.logs.columns import SAMPLE_ROWS, Roles
from offline_bandit_env.logs.decimals import parse_numbers
from offline_bandit_env.logs.loading import (
    HOUR,
    MAX_PERIODS,
    MAX_ROWS,
    TOTAL,
    check_limit,
    load_rows,
    row_count,
)
from offline_bandit_env.logs.numbers import is_missing
from offline_bandit_env.logs.options import Period, ReadingOptions
from offline_bandit_env.logs.periods import periods_between, time_order
from offline_bandit_env.logs.sources import LINE, OVERFLOW, Table
from offline_bandit_env.logs.vocabulary import Kind, kind_of

_Scalar = TypeVar("_Scalar", bound=np.generic)
NO_PERIOD = "has no period. Fill it in, or give --period none"
MANY_BLANKS = 0.05  # from this share of the pulls on, what a blank means may decide the winner


class Names(NamedTuple):
    """A categorical column: its distinct names, and each row's position among them."""

    names: tuple[str, ...]  # at first, in order of first appearance
    codes: NDArray[np.integer]  # one for each row

    def at(self, rows: NDArray[np.integer | np.bool_]) -> "Names":
        """The chosen rows. Every name is kept, so that the codes keep their meaning."""
        return Names(self.names, self.codes[rows])

    def renamed(self, rename: Callable[[str], str]) -> "Names":
        """Names that become equal are merged."""
        places: dict[str, int] = {}
        codes = [places.setdefault(rename(name), len(places)) for name in self.names]
        unmerged = len(places) == len(codes)
        return Names(tuple(places), self.codes if unmerged else np.array(codes, self.codes.dtype)[self.codes])

    def in_time_order(self) -> "Names":
        """Labels that are no dates or numbers stay as they are."""
        order = time_order(self.names)
        if order is None or order == sorted(order):
            return self
        ranks = np.argsort(order).astype(self.codes.dtype)
        return Names(tuple(self.names[position] for position in order), ranks[self.codes])

    def used(self) -> "Names":
        """Without the names that no row has."""
        kept, codes = np.unique(self.codes, return_inverse=True)
        return Names(tuple(self.names[code] for code in kept), codes)


class Cells(NamedTuple):
    """The data rows of a log, with one entry per row in each array."""

    arms: Names
    periods: Names | None
    # By key, the columns of times and labels that hold several values. Without counts, times are cut to their date, and
    # the key HOUR has the hours of the main one.
    splits: dict[str, Names]
    rewards: Floats  # beside counts, each row's total
    counts: Floats | None = None
    sds: Floats | None = None
    repeats: NDArray[np.integer] | None = None  # how many equal rows each stands for
    units: NDArray[np.integer] | None = None
    lines: NDArray[np.integer] | None = None

    @property
    def sizes(self) -> Floats | NDArray[np.integer] | None:
        """The pulls of each row, or None if each is one."""
        return self.repeats if self.counts is None else self.counts

    @property
    def totals(self) -> Floats:
        """The sum of the rewards that each row stands for."""
        return self.rewards if self.repeats is None else self.rewards * self.repeats

    def at(self, rows: NDArray[np.integer | np.bool_]) -> "Cells":
        """The rows that a mask or an array of positions chooses."""

        def kept(values: NDArray[_Scalar] | None) -> NDArray[_Scalar] | None:
            return None if values is None else values[rows]

        return Cells(
            arms=self.arms.at(rows),
            periods=self.periods.at(rows) if self.periods else None,
            splits={key: names.at(rows) for key, names in self.splits.items()},
            rewards=self.rewards[rows],
            counts=kept(self.counts),
            sds=kept(self.sds),
            repeats=kept(self.repeats),
            units=kept(self.units),
            lines=kept(self.lines),
        )


def read_cells(table: Table, roles: Roles, sample: pl.DataFrame, options: ReadingOptions) -> Cells:
    """Load the columns that have a role, drop the rows that are no data, and parse the rest."""
    rows = load_rows(table, roles, sample, options)
    table.refuse(
        rows,
        pl.col(OVERFLOW).is_not_null(),
        "has more cells than the header; is a name or number with a separator unquoted?",
    )
    rows = _drop_non_data(table, roles, rows)
    # Running totals need the periods before the first one that is kept.
    rows = _between(table, rows, None if options.totals == "running" else options.since, options.until)
    rows = parse_numbers(table, roles, rows, options.decimal)
    if roles.count:
        rows = _with_checked_counts(table, roles, rows)
    rows = _settle_blanks(table, roles, rows, options.empty)
    if roles.count and roles.reward_is != "total":
        rows = rows.with_columns(pl.col("reward") * pl.col("count"))
    if roles.period and not roles.count:  # beside counts, such a row may be a subtotal
        table.refuse(rows, _has_no_period(rows), NO_PERIOD)
    if roles.by:
        check_limit(table, "segments", len(_categories(rows[roles.by])), MAX_PERIODS)
    arms = _names(table, rows["arm"], "arms", MAX_ARMS)
    periods = _names(table, rows["period"], "periods", MAX_PERIODS) if roles.period else None
    most = MAX_ROWS if roles.count else MAX_PERIODS
    keys = [key for key in rows.columns if key in (*table.columns, HOUR) and 1 < len(_categories(rows[key])) <= most]
    splits = {key: _names(table, rows[key], "rows", most) for key in keys}
    return Cells(
        arms=arms,
        periods=periods,
        splits={key: names for key, names in splits.items() if len(names.names) > 1},
        rewards=rows["reward"].to_numpy(),
        counts=rows["count"].to_numpy() if "count" in rows else None,
        sds=rows["sd"].to_numpy() if "sd" in rows else None,
        repeats=rows["repeats"].to_numpy() if "repeats" in rows else None,
        units=rows["unit"].to_numpy() if "unit" in rows else None,
        lines=rows[LINE].to_numpy() if roles.count else None,
    )


def _has_no_period(rows: pl.DataFrame) -> pl.Expr:
    return _where_name(rows["period"], r"^\s*$")


def _between(table: Table, rows: pl.DataFrame, since: Period | None, until: Period | None) -> pl.DataFrame:
    if (since is None and until is None) or rows.is_empty():
        return rows
    table.refuse(rows, _has_no_period(rows), NO_PERIOD)
    periods = _names(table, rows["period"], "rows", MAX_ROWS)
    kept = periods_between(table.name, periods.names, since, until)
    return rows.filter(np.isin(periods.names, kept)[periods.codes])


def _with_checked_counts(table: Table, roles: Roles, rows: pl.DataFrame) -> pl.DataFrame:
    """Rows of many pulls, with percentages as shares and any variance as a standard deviation."""
    wrong = (pl.col("count") < 0) | (pl.col("count") > MAX_COUNT) | (pl.col("count") % 1 != 0)
    table.refuse(rows, wrong, f"the count must be a whole number from 0 to the limit of {MAX_COUNT:,}", "count")
    table.refuse(rows, (pl.col("count") == 0) & (pl.col("reward") != 0), "has a reward but a count of 0")
    rows = _skip(table, rows, pl.col("count").is_null(), "no count")
    if kind_of(table.columns[roles.reward]) == Kind.SUCCESS:
        table.refuse(rows, pl.col("reward") < 0, f"{table.columns[roles.reward]!r} cannot be negative", "reward")
    if "variance" in rows:
        table.refuse(rows, pl.col("variance") < 0, "the variance is negative", "variance")
        rows = rows.with_columns(sd=pl.col("variance").sqrt())
    if "sd" in rows:
        rows = rows.with_columns(sd=pl.when(pl.col("count") > 1).then("sd"))
        table.refuse(rows, pl.col("sd") < 0, "the standard deviation is negative", "sd")
    if roles.reward_is == "percent":
        rows = rows.with_columns(pl.col(name) / 100 for name in ("reward", "sd") if name in rows)
    return rows


def _settle_blanks(table: Table, roles: Roles, rows: pl.DataFrame, empty: str | None) -> pl.DataFrame:
    """A blank reward may be one that is unknown, or a zero that a join or a report left out."""
    reward = pl.col("reward")
    pulled = pl.col("count") > 0 if roles.count else pl.lit(True)
    given = reward.filter(pulled) if roles.count else reward
    blank = reward.is_null() & pulled
    if empty == "zero":
        return rows.with_columns(reward.fill_null(0.0))
    blanks = rows.filter(blank)
    if len(blanks):
        has_zeros, all_ones = rows.select(zeros=(given == 0).any(), ones=(given == 1).all()).row(0)
        advice = "Give --empty zero if a blank is 0, or --empty skip if it is unknown"
        if len(blanks) == len(rows):
            raise ValueError(f"{table.name}: every row has no reward. Give --empty zero if a blank is 0")
        if empty is None and all_ones and not roles.count:
            raise ValueError(f"{table.name}: every reward is 1 or blank. {advice}")
        note = f"{_which(table, blanks)} no reward{'' if has_zeros else ', and no reward is 0'}; left out. {advice}"
        if empty is None and (not has_zeros or _blanks_matter(rows, blank)):
            table.doubt(note)
        elif empty is None:
            warnings.warn(f"{table.name}: {note}", stacklevel=5)
        rows = rows.filter(~blank)
    return rows.with_columns(reward.fill_null(0.0))


def _blanks_matter(rows: pl.DataFrame, blank: pl.Expr) -> bool:
    """Whether they are many, or as zeros would move a gap between arms by a fair part of its standard error."""
    size = next((pl.col(name) for name in ("count", "repeats") if name in rows), pl.col("arm").is_not_null())
    if rows.select(size.filter(blank).sum() > MANY_BLANKS * size.sum()).item():
        return True
    if "count" in rows:  # no spread is known yet
        return False
    reward = pl.col("reward")
    known = size.filter(~blank).sum()
    mean = (size * reward).sum() / known
    error = ((size * (reward - mean) ** 2).sum()).sqrt() / known
    arms = rows.group_by("arm").agg(shift=mean * (1 - known / size.sum()), error=error).drop_nans()
    return bool(arms.select(pl.max("shift") - pl.min("shift") > pl.median("error") * 0.7).item())


def _drop_non_data(table: Table, roles: Roles, rows: pl.DataFrame) -> pl.DataFrame:
    """Blank rows, repeated headers, total rows, and rows with no arm."""
    no_arm = pl.col("arm").is_null() | _where_name(rows["arm"], r"^\s*$")
    names = set(_categories(rows["arm"]))
    subtotals = [name for name in names if name.lower().endswith(" total") and name[: -len(" total")] in names]
    if subtotals:
        rows = rows.filter(~pl.col("arm").cast(pl.String).is_in(subtotals).fill_null(False))
    if roles.count:
        rows = _skip(
            table, rows.filter(~pl.col("is_total")), pl.col("is_everything"), "a label such as All, as on a total"
        )
    else:
        named_total = _where_name(rows["arm"], TOTAL)
        if row_count(rows.filter(named_total)) == 1:  # many such events are an arm
            rows = _skip(table, rows, named_total, "a total for an arm")
    reward = pl.col("reward").cast(pl.String)
    header = _where_name(rows["arm"], rf"^\W*{pl.escape_regex(table.columns[roles.arm])}\W*$")
    if len(rows.filter(header | no_arm)):
        repeated = header & (reward.str.strip_chars() == table.columns[roles.reward]).fill_null(False)
        rows = rows.filter(~(repeated | (no_arm & is_missing(reward))))
    return _skip(table, rows, no_arm, "no arm")


def _where_name(names: pl.Series, pattern: str) -> pl.Expr:
    """Rows whose name matches, found by testing each distinct name once."""
    distinct = _categories(names)
    matches = distinct.str.contains(pattern).fill_null(False).arg_true()
    return pl.col(names.name).to_physical().is_in(matches.implode()).fill_null(False) if len(matches) else pl.lit(False)


def _categories(names: pl.Series) -> pl.Series:
    assert isinstance(names.dtype, pl.Categorical)
    return pl.Series(names.dtype.categories.to_series(), dtype=pl.String)


def _names(table: Table, column: pl.Series, what: str, limit: int) -> Names:
    """Names that differ only in outer spaces or in how an accent is encoded are one name."""
    raw = _categories(column)
    physical = column.to_physical().to_numpy()
    # The first rows nearly always show every name, which spares a pass over all of them.
    used = column.head(SAMPLE_ROWS).to_physical().unique(maintain_order=True)
    if len(used) < len(raw):
        used = column.to_physical().unique(maintain_order=True)
    check_limit(table, what, len(used), 2 * limit)
    positions: dict[str, int] = {}
    codes = np.zeros(len(raw), dtype=np.int16 if limit < 2**15 else np.int32)
    for code in used:
        name = re.sub(r'^"(.*)"$', r"\1", unicodedata.normalize("NFC", raw[code]).strip())
        codes[code] = positions.setdefault(name, len(positions))
    check_limit(table, what, len(positions), limit)
    return Names(tuple(positions), codes[physical])


def _skip(table: Table, rows: pl.DataFrame, unusable: pl.Expr, lack: str) -> pl.DataFrame:
    skipped = rows.filter(unusable)
    if not len(skipped):
        return rows
    if len(skipped) == len(rows):
        raise ValueError(f"{table.name}: every row has {lack}")
    warnings.warn(f"{table.name}: {_which(table, skipped)} {lack}; left out", stacklevel=5)
    return rows.filter(~unusable)


def _which(table: Table, rows: pl.DataFrame) -> str:
    first = f"{table.unit} {rows[LINE][0]:,}"
    return f"1 row, {first}, has" if row_count(rows) == 1 else f"{row_count(rows):,} rows, from {first} on, have"
