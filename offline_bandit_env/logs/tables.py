"""A file or a frame as a table of cells, with its header found, and numbers read as people write them."""

import bz2
import csv
import gzip
import io
import lzma
import os
import re
import warnings
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import fastexcel
import polars as pl

from offline_bandit_env.checks import unknown_name
from offline_bandit_env.logs.options import MisfitError, check_options, flag
from offline_bandit_env.logs.vocabulary import MISSING, Heading, Kind, words_of

MAX_BYTES = 4 * 10**9
MAX_EXCEL_BYTES = 50 * 10**6
MAX_DECODED_BYTES = 32 * 10**6  # a larger text file is streamed, and must be UTF-8
MAX_UNPACKED_BYTES = 500 * 10**6
MAX_TABLE_ROWS = 50_000_000
MAX_COLUMNS = 2_000
HEADER_SEARCH_BYTES = 2**17 - 1  # the csv module refuses a longer cell
HEADER_SEARCH_ROWS = 50
# Names that no real column has.
LINE = "\0line"
OVERFLOW = "\0overflow"
OPEN = "\0open"  # whether the row's window for a conversion is still open
HOUR = "\0hour"  # of the main column of times
SPLIT_ROW = "has more cells than the header; is a name or number with a separator unquoted?"
SUCCESS_HINT = f"To count one value as 1, give {flag('success', 'VALUE')}; {flag('success', 'any')} counts all values"
_UNCLEAR_HINT = f"Write it another way or, for a table of arms, give {flag('decimal', '.', ',')}"
_TRUE = ["true", "yes", "y", "t", "wahr", "ja"]
_FALSE = ["false", "no", "n", "f", "falsch", "nein"]
_MAY_BE_NUMBER = rf"(?i)^(\D*\d([^-/:]|e-)*|\s*({'|'.join(_TRUE + _FALSE)})\s*)$"
_NUMBER = r"[-+]?[\d.,]+%?"
_FRAME = "the DataFrame"
_EXCEL = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_PACKED: dict[str, Callable[[Path], io.BufferedIOBase]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_READ_ERRORS = (pl.exceptions.PolarsError, fastexcel.FastExcelError, OSError, EOFError, zlib.error, lzma.LZMAError)
_heading = lru_cache(4096)(Heading)


class RawTable(NamedTuple):
    """The rows below a header, not yet loaded, with what a message needs to point at one."""

    name: str  # for messages
    columns: dict[str, str]  # from each column's key in `rows` to its heading, which may be blank or repeated
    rows: pl.LazyFrame  # those columns, LINE and OVERFLOW
    doubts: list[str]
    separator: str | None = None
    unit: str = "row"

    def at(self, line: int) -> str:
        return f"{self.name}, {self.unit} {line:,}"

    def warn(self, note: str, line: int | None = None) -> None:
        warnings.warn(f"{self.name if line is None else self.at(line)}: {note}", stacklevel=2)

    def doubt(self, reading: str) -> None:
        """Warn of a reading that may be wrong, and keep it with the log. The text names the option that settles it."""
        self.doubts.append(f"{self.name}: {reading}")
        self.warn(reading)

    def refuse(self, rows: pl.DataFrame, wrong: pl.Expr, problem: str, column: str = "", remedy: str = "") -> None:
        if rows.select(wrong.any()).item():
            first = rows.filter(wrong).head(1)
            found = f"; found {first[column][0]!r:.80}" if column else ""
            message = f"{self.at(first[LINE][0])}: {problem}{found}"
            raise ValueError(f"{message}. {remedy}" if remedy else message)

    def check_limit(self, what: str, found: int, limit: int, remedy: str = "Is it the right column?") -> None:
        if found > limit:
            raise ValueError(f"{self.name} has more {what} than the limit of {limit:,}. {remedy}")

    def key_of(self, name: str, option: str) -> str:
        keys = [key for key, heading in self.columns.items() if heading == name]
        keys = keys or [key for key, heading in self.columns.items() if words_of(heading) == words_of(name)]
        if len(keys) > 1:
            raise ValueError(f"{self.name} has {len(keys)} columns named {name!r}; rename one")
        if not keys:
            raise MisfitError(f"{self.name}: {unknown_name('column', name, self.columns.values())}", option)
        return keys[0]

    def text(self, key: str) -> pl.Expr:
        text = pl.col(key).cast(pl.String).fill_null("")
        is_float = self.rows.collect_schema()[key].is_float()
        return text.str.strip_suffix(".0") if is_float else text  # pandas makes 7 into 7.0

    def texts(self) -> list[pl.Expr]:
        schema = self.rows.collect_schema()
        return [self.text(key) for key in self.columns if schema[key] == pl.String]

    def has_label(self, pattern: str) -> pl.Expr:
        """True for a row with a label such as Total. One on every row only says that the export was not split by it."""
        matches = [text.str.contains(pattern) for text in self.texts()]
        # Asking whether all rows match stops the streaming, and the first rows nearly always settle that.
        first_rows = self.rows.head(HEADER_SEARCH_ROWS).select(match.all() for match in matches).collect()
        pairs = zip(matches, first_rows, strict=True)
        return pl.any_horizontal(False, *(match & ~match.all() if first.item() else match for match, first in pairs))

    def cells(self, keys: Collection[str], max_rows: int = MAX_TABLE_ROWS) -> pl.DataFrame:
        """Load these columns as text without outer spaces, beside LINE. Blank rows are left out."""
        texts = [self.text(key).str.strip_chars() for key in [*keys, OVERFLOW]]
        rows = self.rows.head(max_rows + 1).select(LINE, *texts).collect()
        self.check_limit("rows", len(rows), max_rows, "Shorten it")
        rows = rows.filter(~pl.all_horizontal(is_missing(pl.col(keys))))
        self.refuse(rows, pl.col(OVERFLOW) != "", SPLIT_ROW)
        return rows.drop(OVERFLOW)

    def numbers(
        self, rows: pl.DataFrame, keys: Mapping[str, str], decimal: str | None = None, whole: Collection[str] = ()
    ) -> pl.DataFrame:
        """The rows with some columns as numbers, which are null where blank. Any other cell is refused.

        `keys` leads from those columns to the table's. Those in `whole` hold whole numbers, which tells 12,000 from 12.
        """
        check_options({"decimal": decimal})
        texts = [name for name in keys if rows[name].dtype == pl.String]
        plain = rows.lazy().with_columns(pl.col(texts).cast(pl.Float64, strict=False)).collect(engine="streaming")
        # Most columns are plain numbers. Only for the rest is each distinct cell looked at.
        is_styled = any(plain[name].null_count() > rows[name].null_count() for name in texts)
        may_have_groups = decimal == "," or self.separator == ";" or whole
        if not is_styled and (not may_have_groups or all(rows[name].str.contains("^[0-9]+$").all() for name in texts)):
            return plain.with_columns(pl.col(texts).fill_nan(None))
        decimal = decimal or _decimal_mark_shown([rows[name].unique() for name in texts], whole)
        for name in texts:
            distinct = rows.select(LINE, name).unique(name, keep="first", maintain_order=True)
            cell = pl.col(name)
            if decimal is None:
                # 1,234 may be a thousand or a fraction. So may 1.234, but only where semicolons hint at such a locale.
                marks = ",." if self.separator == ";" else ","
                is_unclear = _digits(cell).str.contains(rf"^[+-]?[1-9]\d{{0,2}}[{marks}]\d{{3}}$")
                problem = "cannot tell a decimal mark from one between thousands"
                self.refuse(distinct, is_unclear, problem, name, _UNCLEAR_HINT)
            distinct = distinct.with_columns(number=_to_number(cell, decimal or "."))
            problem = f"the column {self.columns[keys[name]]!r} needs a number"
            remedy = SUCCESS_HINT if name == "reward" else ""
            self.refuse(distinct, pl.col("number").is_null() & ~is_missing(cell), problem, name, remedy)
            rows = rows.with_columns(cell.replace_strict(distinct[name], distinct["number"]))
        return rows


@contextmanager
def open_table(source: object, wanted: Collection[str] = (), sheet: str | None = None) -> Iterator[RawTable]:
    """A file or a frame as a table. `wanted` has headings that it is expected to have, which help to find the header.

    Its rows are read within the block, where the error of any library that reads them becomes a `ValueError`.
    """
    try:
        yield _from_file(Path(source), wanted, sheet) if isinstance(source, str | os.PathLike) else _from_frame(source)
    except _READ_ERRORS as error:
        cause = str(error).splitlines()[0]
        hint = ". Is a quotation mark left open?" if "malformed" in cause or '`"' in cause else ""
        raise ValueError(f"{_FRAME if hasattr(source, 'columns') else source} cannot be read: {cause}{hint}") from error


def _from_file(path: Path, wanted: Collection[str], sheet: str | None) -> RawTable:
    path = path.expanduser()
    if not path.is_file():
        raise ValueError(f"{path}: " + ("this is not a file" if path.exists() else "no such file"))
    suffix = path.suffix.lower()
    size = path.stat().st_size
    limit = MAX_EXCEL_BYTES if suffix in _EXCEL else MAX_BYTES
    if size > limit:
        raise ValueError(f"{path} has {size / 1e6:,.0f} MB; the limit is {limit / 1e6:,.0f} MB. Add it up by arm first")
    content: Path | bytes = path
    if suffix in _PACKED:
        with _PACKED[suffix](path) as file:
            content = file.read(MAX_UNPACKED_BYTES + 1)
        if len(content) > MAX_UNPACKED_BYTES:
            raise ValueError(f"{path} unpacks to more than the limit of {MAX_UNPACKED_BYTES / 1e6:,.0f} MB; unpack it")
        suffix = Path(path.stem).suffix.lower()
    if suffix in {".jsonl", ".ndjson"}:
        return _typed_table(str(path), pl.scan_ndjson(content, infer_schema_length=None))._replace(unit="line")
    if suffix in {".parquet", ".pq"}:
        return _typed_table(str(path), pl.scan_parquet(content, glob=False))
    return _from_excel(path, wanted, sheet) if suffix in _EXCEL else _from_text(path, content, wanted)


def _typed_table(name: str, rows: pl.LazyFrame, headings: Sequence[str] = (), first_row: int = 1) -> RawTable:
    names = rows.collect_schema().names()
    columns = _keyed(headings or names)
    rows = rows.rename(dict(zip(names, columns, strict=True))).with_row_index(LINE, first_row)
    return RawTable(name, columns, rows.with_columns(pl.lit(None, pl.String).alias(OVERFLOW)), doubts=[])


def _keyed(headings: Sequence[str]) -> dict[str, str]:
    return {f"c{position}": _tidy(heading) for position, heading in enumerate(headings)}


def _from_frame(frame: Any) -> RawTable:  # pandas is optional, and has no types of its own
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return _typed_table(_FRAME, frame.lazy())
    if not (type(frame).__module__.startswith("pandas") and hasattr(frame, "columns")):
        raise ValueError(f"a log is a path, a pandas or Polars DataFrame or a Log, not {type(frame).__name__}")
    if any(frame.index.names):  # as after a groupby
        frame = frame.reset_index(allow_duplicates=True)
    columns = {
        str(position): pl.Series(cells.to_numpy("float64", na_value=float("nan")), nan_to_null=True)
        if cells.dtype.kind in "bf"
        else pl.Series(cells.astype("string").to_numpy(object, na_value=None).tolist(), dtype=pl.String)
        for position, (_, cells) in enumerate(frame.items())
    }
    return _typed_table(_FRAME, pl.LazyFrame(columns), [str(name) for name in frame.columns])


def _from_excel(path: Path, wanted: Collection[str], sheet: str | None) -> RawTable:
    book = fastexcel.read_excel(path)
    if sheet is not None and sheet not in book.sheet_names:
        raise unknown_name(f"sheet of {path}", sheet, book.sheet_names)
    sheets = {name: _sheet_as_text(book, name) for name in ([sheet] if sheet else book.sheet_names)}
    tops = {name: cells.head(HEADER_SEARCH_ROWS).fill_null("") for name, cells in sheets.items()}
    headers = {name: _find_header(enumerate(top.rows(), 1), wanted) for name, top in tops.items()}
    name = _best_of(headers, path)
    best = headers[name]
    rivals = [other for other, header in headers.items() if header.width and header.roles >= min(best.roles, 2)]
    if len(rivals) > 1:
        raise ValueError(f"{path} has several sheets with a table: {', '.join(rivals)}. Pick one with {flag('sheet')}")
    return _typed_table(str(path), sheets[name].lazy().slice(best.line), best.headings, best.line + 1)


def _sheet_as_text(book: fastexcel.ExcelReader, name: str) -> pl.DataFrame:
    """As text, fastexcel rounds a number to nine decimals. Those cells get their digits back."""
    texts = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
    numbers = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="float").to_polars()
    return pl.select(
        pl.when(text.cast(pl.Float64, strict=False) != number).then(number.cast(pl.String)).otherwise(text)
        for text, number in zip(texts, numbers, strict=True)
    )


def _from_text(path: Path, content: Path | bytes, wanted: Collection[str]) -> RawTable:
    from bs4 import UnicodeDammit  # slow to load

    with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as file:
        is_small = file.seek(0, os.SEEK_END) <= MAX_DECODED_BYTES
        file.seek(0)
        start = file.read(-1 if is_small else HEADER_SEARCH_BYTES)
    if is_small:
        decoded = UnicodeDammit(start or b"\n", user_encodings=["utf-8", "windows-1252"])
        content = (decoded.unicode_markup or "").replace("\r\n", "\n").replace("\r", "\n").encode()
        start = content
    top = start[:HEADER_SEARCH_BYTES].decode("utf-8-sig", errors="replace")
    if re.match(r'(?i)\s*(<(!doctype|!--|\?xml|html|head|meta|body|table)|\[?\s*\{\s*")', top):
        raise ValueError(f"{path} is a web page or JSON, not a table. A file of JSON Lines needs the ending .jsonl")
    if "\0" in top or (is_small and decoded.contains_replacement_characters):
        raise ValueError(f"{path} is not text in an encoding that can be read; unpack it, or save it as UTF-8")
    headers = {}
    for separator in ",;\t|":
        records = csv.reader(io.StringIO(top, newline=None), delimiter=separator, skipinitialspace=separator != "\t")
        headers[separator] = _find_header(((records.line_num, record) for record in records), wanted)
    separator = _best_of(headers, path)
    header = headers[separator]
    columns = _keyed(header.headings)
    rows = pl.scan_csv(
        content,
        has_header=False,
        separator=separator,
        skip_lines=header.line,
        schema=dict.fromkeys([*columns, OVERFLOW], pl.String),  # the last catches a row that a stray separator split
        missing_columns="insert",
        extra_columns="ignore",
        truncate_ragged_lines=True,
        raise_if_empty=False,
        glob=False,
    )
    if any('"' in line for line in top.split("\n")[header.line :]) and rows.head(1).collect().is_empty():
        raise ValueError(f"{path}: no row ends below the header. Is a quotation mark left open?")
    return RawTable(str(path), columns, rows.with_row_index(LINE, header.line + 1), [], separator, unit="line")


class _Header(NamedTuple):
    roles: int  # how many kinds of column it names
    rows_alike: int  # how many rows below it have as many cells
    width: int  # without blank headings
    line: int  # on which it ends
    headings: Sequence[str]


def _find_header(records: Iterable[tuple[int, Sequence[str]]], wanted: Collection[str]) -> _Header:
    """Titles and notes may stand above the header. It is the first row that names the most kinds of column."""
    rows = dict(islice(records, HEADER_SEARCH_ROWS))
    best = _Header(0, 0, 0, 0, ())
    asked = {name.casefold() for name in wanted}
    for line, row in rows.items():
        filled = [cell for cell in map(_tidy, row) if cell]
        below = [cells for later, cells in rows.items() if later > line]
        if len(filled) < 2 or _is_data(row, below, asked):
            continue
        kinds = {cell if cell.casefold() in asked else _heading(cell).kind for cell in filled if len(cell) < 80}
        alike = sum(len(cells) == len(row) for cells in below)
        candidate = _Header(len(kinds - {Kind.OTHER, Kind.ID}), alike, len(filled), line, row)
        names_more = candidate.roles > max(best.roles, 1) and candidate.width >= best.width
        if names_more or (candidate.width > best.width and candidate.roles >= best.roles):
            best = candidate
    return best


def _is_data(row: Sequence[str], below: Sequence[Sequence[str]], asked: Collection[str]) -> bool:
    """A row that ends in a value, unless it has a word above a number, or a heading that the user named."""
    cells = [_tidy(cell) for cell in row]
    last = next(filter(None, reversed(cells)))
    if not re.fullmatch(rf"(?i)yes|no|true|false|{_NUMBER}", last) or any(cell.casefold() in asked for cell in cells):
        return False
    next_row = next(filter(any, below), [])
    return not any(
        re.search(r"[^\W\d]", cell) and cell.lower() not in MISSING and re.fullmatch(_NUMBER, under.strip())
        for cell, under in zip(cells, next_row, strict=False)
    )


def _best_of(headers: Mapping[str, _Header], path: Path) -> str:
    best = max(headers, key=lambda name: headers[name][:3])
    if not 2 <= len(headers[best].headings) <= MAX_COLUMNS:
        need = f"One names 2 to {MAX_COLUMNS:,} columns, as in arm,reward, between commas, semicolons, tabs or bars"
        raise ValueError(f"{path} is empty, or has no header in its first {HEADER_SEARCH_ROWS} lines. {need}")
    return best


def _tidy(heading: str) -> str:
    return " ".join(heading.replace("\ufeff", "").split())


def is_missing(cells: pl.Expr) -> pl.Expr:
    return cells.str.strip_chars().str.to_lowercase().is_in(MISSING).fill_null(True)


def numbers_in(cells: pl.Series) -> pl.Series:
    """Null for a cell that is no number with either decimal mark. Plain numbers, names and dates need no slow parse."""
    plain = cells.cast(pl.Float64, strict=False).fill_nan(None)
    if not cells.filter(plain.is_null()).str.contains(_MAY_BE_NUMBER).any():
        return plain
    return cells.to_frame().select(pl.coalesce(_to_number(pl.first(), mark) for mark in ".,")).to_series()


def _to_number(cells: pl.Expr, decimal: str) -> pl.Expr:
    text = cells.str.strip_chars().str.to_lowercase()
    digits = _digits(cells)
    grouping = "." if decimal == "," else ","
    grouped = rf"[1-9]\d{{0,2}}([{grouping}]\d{{2,3}})*[{grouping}]\d{{3}}"
    fraction = rf"([{decimal}]\d*)?"
    # Digits before an exponent are never grouped, so 1.240E+03 has one reading.
    well_formed = digits.str.contains(rf"^[+-]?({grouped}{fraction}|\d*{fraction}(e[+-]?\d+)?)$")
    size = digits.str.replace_all(grouping, "", literal=True).str.replace(",", ".").cast(pl.Float64, strict=False)
    size = pl.when(text.str.contains("%")).then(size / 100).otherwise(size)
    number = pl.when(text.str.contains(r"^\(.*\)$")).then(-size).otherwise(size)
    return pl.when(text.is_in(_TRUE)).then(1.0).when(text.is_in(_FALSE)).then(0.0).when(well_formed).then(number)


def _decimal_mark_shown(columns: Sequence[pl.Series], whole: Collection[str]) -> str | None:
    votes = {".": 0, ",": 0}
    for cells in columns:
        readings = pl.select(_to_number(pl.lit(cells), mark).alias(mark) for mark in votes)
        for mark, other in [(".", ","), (",", ".")]:
            telling = readings[mark].is_not_null() & readings[other].is_null()
            if cells.name in whole:
                telling |= readings[mark] > readings[other]
            votes[mark] += int(telling.sum())
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def _digits(cells: pl.Expr) -> pl.Expr:
    bare = cells.str.normalize("NFKC").str.to_lowercase()
    bare = bare.str.replace_all(r"[\p{Sc}%()]|\b(usd|eur|gbp|chf)\b", "").str.strip_chars().str.strip_prefix("'")
    return bare.str.replace_all(r"[\s'\u2019](\d{3})", "${1}").str.replace(r"^[−–-]\s*", "-")
