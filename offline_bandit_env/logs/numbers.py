"""Numbers from cells as people and spreadsheets write them."""

from collections.abc import Iterable

import polars as pl

MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "—", "#div/0!", "\\n"]
_TRUE = ["true", "yes", "y", "t", "wahr", "ja"]
_FALSE = ["false", "no", "n", "f", "falsch", "nein"]
_DECORATION = r"[\p{Sc}%()]|\b(usd|eur|gbp|chf)\b"
# Digits that read as a whole number if the mark groups thousands, and as a fraction if it is decimal.
_EITHER_WAY = r"^[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$"


def is_missing(cells: pl.Expr) -> pl.Expr:
    """True for a blank cell, and for a placeholder such as "n/a"."""
    return cells.str.strip_chars().str.to_lowercase().is_in(MISSING).fill_null(True)


def are_digits(cells: pl.Series) -> bool:
    """Whether every cell is a whole number that has only one reading, as most are. That spares a slow parse."""
    return bool(cells.str.contains(r"^[0-9]+$").all())


def to_number(cells: pl.Expr, decimal: str) -> pl.Expr:
    """Null for a cell that is no number with this decimal mark."""
    text = cells.str.strip_chars().str.to_lowercase()
    digits = _digits(cells)
    grouping = "." if decimal == "," else ","
    grouped = rf"[1-9]\d{{0,2}}([{grouping}]\d{{2,3}})*[{grouping}]\d{{3}}"
    fraction = rf"([{decimal}]\d*)?"
    # Digits before an exponent are never grouped, so 1.240E+03 has one reading.
    well_formed = digits.str.contains(rf"^[+-]?({grouped}{fraction}|\d*{fraction}(e[+-]?\d+)?)$")
    size = digits.str.replace_all(grouping, "", literal=True).str.replace(",", ".").cast(pl.Float64, strict=False)
    size = pl.when(text.str.contains("%")).then(size / 100).otherwise(size)
    return (
        pl.when(text.is_in(_TRUE + _FALSE))
        .then(text.is_in(_TRUE).cast(pl.Float64))
        .when(well_formed)
        .then(pl.when(text.str.contains(r"^\(.*\)$")).then(-size).otherwise(size))
    )


def decimal_mark_shown(columns: Iterable[tuple[pl.Series, bool]]) -> str | None:
    """The decimal mark that most of the telling cells need. Each column says whether it holds whole numbers."""
    votes = {".": 0, ",": 0}
    for cells, whole in columns:
        readings = cells.to_frame("cell").select(to_number(pl.col("cell"), mark).alias(mark) for mark in votes)
        for mark, other in [(".", ","), (",", ".")]:
            telling = readings[mark].is_not_null() & readings[other].is_null()
            if whole:  # 12,000 impressions are not 12
                telling |= readings[mark] > readings[other]
            votes[mark] += int(telling.sum())
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def reads_either_way(cells: pl.Expr, mark: str) -> pl.Expr:
    """True for a cell such as 1,234, where `mark` may be decimal or may group thousands."""
    return _digits(cells).str.contains(_EITHER_WAY.format(mark=mark))


def _digits(cells: pl.Expr) -> pl.Expr:
    """The cell without currency, percent sign, brackets, and spaces or apostrophes between thousands."""
    bare = cells.str.normalize("NFKC").str.to_lowercase()
    bare = bare.str.replace_all(_DECORATION, "").str.strip_chars().str.strip_prefix("'")
    return bare.str.replace_all(r"[\s'\u2019](\d{3})", "${1}").str.replace(r"^[−–-]\s*", "-")
