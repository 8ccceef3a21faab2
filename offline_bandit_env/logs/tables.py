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
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import fastexcel
import polars as pl

from offline_bandit_env.checks import unknown_name
from offline_bandit_env.logs.options import MisfitError, check_options, flag
from offline_bandit_env.logs.vocabulary import Heading, Kind, words_of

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
SPLIT_ROW = "has more cells than the header; is a name or number with a separator unquoted?"
# Labels of rows that add up others. The second kind may also only say that an export was not split by the column.
TOTAL = r"(?i)^\s*(grand |sub-?)?(totals?|sum|summe|gesamt|gesamtergebnis)\s*:?\s*$"
EVERYTHING = r"(?i)^\s*(\(?all\)?|overall|total:.+)\s*$"
MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "—", "#div/0!", "\\n"]
_TRUE = ["true", "yes", "y", "t", "wahr", "ja"]
_FALSE = ["false", "no", "n", "f", "falsch", "nein"]
_DECORATION = r"[\p{Sc}%()]|\b(usd|eur|gbp|chf)\b"
_NUMBER = r"[-+]?[\d.,]+%?"
_FRAME = "the DataFrame"
_EXCEL = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_JSON_LINES = {".jsonl", ".ndjson"}
_PACKED: dict[str, Callable[[Path], io.BufferedIOBase]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_heading = lru_cache(4096)(Heading)


class RawTable(NamedTuple):
    """The rows below a header, not yet loaded, with what a message needs to point at one."""

    name: str  # for messages
    columns: dict[str, str]  # from each column's key in `rows` to its heading, which may be blank or repeated
    rows: pl.LazyFrame  # those columns, LINE and OVERFLOW
    doubts: list[str]
    separator: str | None = None
    unit: str = "row"
    rescan: Callable[[str], pl.LazyFrame] | None = None  # `rows`, with one column parsed as plain numbers

    def at(self, line: int) -> str:
        """A place for a message, such as "log.csv, line 12"."""
        return f"{self.name}, {self.unit} {line:,}"

    def warn(self, note: str, line: int | None = None) -> None:
        """Warn of something in the table, or in one line of it."""
        warnings.warn(f"{self.name if line is None else self.at(line)}: {note}", stacklevel=2)

    def doubt(self, reading: str) -> None:
        """Warn of a reading that may be wrong, and keep it with the log. The text names the option that settles it."""
        self.doubts.append(f"{self.name}: {reading}")
        self.warn(reading)

    def refuse(
        self, rows: pl.DataFrame, wrong: pl.Expr, problem: str, column: str | None = None, remedy: str = ""
    ) -> None:
        """Raise an error at the first of `rows` that is wrong, and show its cell in `column`."""
        if rows.select(wrong.any()).item():
            first = rows.filter(wrong).head(1)
            found = f"; found {first[column][0]!r:.80}" if column else ""
            message = f"{self.at(first[LINE][0])}: {problem}{found}"
            raise ValueError(f"{message}. {remedy}" if remedy else message)

    def key_of(self, name: str, option: str) -> str:
        """The column that the user named in `option`."""
        keys = [key for key, heading in self.columns.items() if heading == name]
        keys = keys or [key for key, heading in self.columns.items() if words_of(heading) == words_of(name)]
        if len(keys) > 1:
            raise ValueError(f"{self.name} has {len(keys)} columns named {name!r}; rename one")
        if not keys:
            raise MisfitError(option, f"{self.name}: {unknown_name('column', name, self.columns.values())}")
        return keys[0]

    def text(self, key: str) -> pl.Expr:
        """A column's cells as text."""
        text = pl.col(key).cast(pl.String)
        is_float = self.rows.collect_schema()[key].is_float()
        return text.str.strip_suffix(".0") if is_float else text  # pandas makes 7 into 7.0

    def texts(self) -> list[pl.Expr]:
        """The columns that hold text."""
        schema = self.rows.collect_schema()
        return [pl.col(key) for key in self.columns if schema[key] == pl.String]

    def cells(self, keys: Collection[str], max_rows: int = MAX_TABLE_ROWS) -> pl.DataFrame:
        """Load these columns as text without outer spaces, beside LINE. Blank rows are left out."""
        texts = [self.text(key).str.strip_chars().fill_null("") for key in [*keys, OVERFLOW]]
        rows = self.rows.head(max_rows + 1).select(LINE, *texts).collect()
        if len(rows) > max_rows:
            raise ValueError(f"{self.name} has more rows than the limit of {max_rows:,}")
        rows = rows.filter(~pl.all_horizontal(is_missing(pl.col(keys))))
        self.refuse(rows, pl.col(OVERFLOW) != "", SPLIT_ROW)
        return rows.drop(OVERFLOW)

    def numbers(
        self,
        rows: pl.DataFrame,
        keys: Mapping[str, str],
        decimal: str | None = None,
        whole: Collection[str] = (),
        **remedies: str,
    ) -> pl.DataFrame:
        """The rows with some columns as numbers, which are null where blank. Any other cell is refused.

        `keys` leads from those columns to the table's. Those in `whole` hold whole numbers, which tells 12,000 from 12.
        `remedies` end the errors: one for each column's name, and `unclear` for a mark that may be either.
        """
        check_options({"decimal": decimal})
        texts = [name for name in keys if rows[name].dtype == pl.String]
        plain = rows.lazy().select(pl.col(texts).cast(pl.Float64, strict=False)).collect(engine="streaming")
        # Most columns are plain numbers. Only for the rest is each distinct cell looked at.
        is_styled = any(plain[name].null_count() > rows[name].null_count() for name in texts)
        may_have_groups = decimal == "," or self.separator == ";" or whole
        if is_styled or (may_have_groups and not all(are_digits(rows[name]) for name in texts)):
            distinct = [rows[name].drop_nulls().unique() for name in texts]
            decimal = decimal or _decimal_mark_shown(distinct, whole)
            plain = pl.DataFrame([self._parsed(rows, cells, keys[cells.name], decimal, remedies) for cells in distinct])
        return rows.with_columns(plain[name].fill_nan(None) for name in texts)

    def _parsed(
        self, rows: pl.DataFrame, distinct: pl.Series, key: str, decimal: str | None, remedies: Mapping[str, str]
    ) -> pl.Series:
        name = distinct.name
        if decimal is None:
            # 1,234 may be a thousand or a fraction. So may 1.234, but only where semicolons hint at such a locale.
            marks = ",." if self.separator == ";" else ","
            unclear = where_cell(distinct, _digits(pl.first()).str.contains(rf"^[+-]?[1-9]\d{{0,2}}[{marks}]\d{{3}}$"))
            remedy = remedies.get("unclear", f"Give {flag('decimal', '.', ',')}")
            self.refuse(rows, unclear, "cannot tell a decimal mark from one between thousands", name, remedy)
        value = to_number(pl.first(), decimal or ".")
        unreadable = where_cell(distinct, value.is_null() & ~is_missing(pl.first()))
        problem = f"the column {self.columns[key]!r} needs a number"
        self.refuse(rows, unreadable, problem, name, remedies.get(name, ""))
        values = distinct.to_frame().select(value).to_series()
        return rows[name].replace_strict(distinct, values, default=None).cast(pl.Float64)


@contextmanager
def open_table(source: object, wanted: Collection[str] = (), sheet: str | None = None) -> Iterator[RawTable]:
    """A file or a frame as a table. `wanted` has headings that it is expected to have, which help to find the header.

    Its rows are read within the block, where any error of Polars or the file system becomes a `ValueError`.
    """
    try:
        yield _table_of(source, wanted, sheet)
    except (pl.exceptions.PolarsError, OSError) as error:
        cause = str(error).splitlines()[0]
        if "malformed" in cause or '`"' in cause:
            cause += ". Is a quotation mark left open?"
        elif "utf-8" in cause.lower():
            cause += ". Save a file this large as UTF-8"
        raise ValueError(f"{_FRAME if hasattr(source, 'columns') else source} cannot be read: {cause}") from error


def _table_of(source: object, wanted: Collection[str], sheet: str | None) -> RawTable:
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return _typed_table(_FRAME, source.lazy())
    if type(source).__module__.startswith("pandas") and hasattr(source, "columns"):
        return _from_pandas(source)
    if not isinstance(source, str | os.PathLike):
        raise ValueError(f"a log is a path, a pandas or Polars DataFrame or a Log, not {type(source).__name__}")
    path = Path(source).expanduser()
    if not path.is_file():
        raise ValueError(f"{path}: " + ("this is not a file" if path.exists() else "no such file"))
    suffix = path.suffix.lower()
    size = path.stat().st_size
    limit = MAX_EXCEL_BYTES if suffix in _EXCEL else MAX_BYTES
    if size > limit:
        raise ValueError(f"{path} has {size / 1e6:,.0f} MB; the limit is {limit / 1e6:,.0f} MB. Add it up by arm first")
    content: Path | bytes = path
    if suffix in _PACKED:
        content = _unpacked(path, suffix)
        suffix = Path(path.stem).suffix.lower()
    if suffix in {".zip", ".zst", ".tar", ".json"} or (suffix in _EXCEL and content is not path):
        raise ValueError(f"{path}: a log is CSV, TSV, JSON Lines, Parquet or Excel; unpack or convert this file")
    if suffix in _JSON_LINES:
        return _typed_table(str(path), pl.scan_ndjson(content, infer_schema_length=None))._replace(unit="line")
    if suffix in {".parquet", ".pq"}:
        return _typed_table(str(path), pl.scan_parquet(content, glob=False))
    return _from_excel(path, wanted, sheet) if suffix in _EXCEL else _from_text(path, content, wanted)


def _unpacked(path: Path, suffix: str) -> bytes:
    try:
        with _PACKED[suffix](path) as file:
            content: bytes = file.read(MAX_UNPACKED_BYTES + 1)
    except (EOFError, zlib.error, lzma.LZMAError) as error:
        raise ValueError(f"{path} cannot be unpacked: {error}") from error
    if len(content) > MAX_UNPACKED_BYTES:
        raise ValueError(f"{path} unpacks to more than the limit of {MAX_UNPACKED_BYTES / 1e6:,.0f} MB; unpack it")
    return content


def _typed_table(name: str, rows: pl.LazyFrame, headings: Sequence[str] | None = None, first_row: int = 1) -> RawTable:
    keys = rows.collect_schema().names()
    rows = rows.with_row_index(LINE, first_row).with_columns(pl.lit(None, pl.String).alias(OVERFLOW))
    rows = rows.rename({key: f"c{position}" for position, key in enumerate(keys)})
    return RawTable(
        name, {f"c{position}": _tidy(heading) for position, heading in enumerate(headings or keys)}, rows, []
    )


def _from_pandas(frame: Any) -> RawTable:  # pandas is optional, and has no types of its own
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
    try:
        book = fastexcel.read_excel(path)
        if sheet is not None and sheet not in book.sheet_names:
            raise unknown_name(f"sheet of {path}", sheet, book.sheet_names)
        sheets = {name: _sheet_as_text(book, name) for name in ([sheet] if sheet else book.sheet_names)}
    except fastexcel.FastExcelError as error:
        raise ValueError(f"{path} cannot be opened as a workbook: {str(error).splitlines()[0]}") from error
    tops = {name: cells.head(HEADER_SEARCH_ROWS).fill_null("").rows() for name, cells in sheets.items()}
    headers = {name: _find_header(top, wanted) for name, top in tops.items()}
    enough_roles = min(max(header.roles for header in headers.values()), 2)
    candidates = [name for name, header in headers.items() if header.roles >= enough_roles]
    best = [name for name in candidates if headers[name].width > 1]
    if len(best) > 1:
        raise ValueError(f"{path} has several sheets with a table: {', '.join(best)}. Pick one with {flag('sheet')}")
    name = best[0] if best else candidates[0]
    row = _checked(headers[name], tops[name], path)
    return _typed_table(str(path), sheets[name].lazy().slice(row + 1), tops[name][row], row + 2)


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
        start = file.read(HEADER_SEARCH_BYTES)
        if file.seek(0, os.SEEK_END) <= MAX_DECODED_BYTES:
            file.seek(0)
            decoded = UnicodeDammit(file.read() or b"\n", user_encodings=["utf-8", "windows-1252"])
            if decoded.contains_replacement_characters:
                raise ValueError(f"{path} is not UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
            content = (decoded.unicode_markup or "").replace("\r\n", "\n").replace("\r", "\n").encode()
            start = content[:HEADER_SEARCH_BYTES]
    top = start.decode("utf-8-sig", errors="replace")
    if re.match(r"(?i)\s*<(!doctype|!--|\?xml|html|head|meta|body|table)", top):
        raise ValueError(f"{path} is a web page, not a table. Perhaps a sign-in page was saved; download it again")
    if re.match(r'\s*\[?\s*\{\s*"', top):
        raise ValueError(f"{path} holds JSON. With one object on each line and the ending .jsonl, it can be read")
    if "\0" in top:
        raise ValueError(f"{path} is not text, or is UTF-16 without a mark or above {MAX_DECODED_BYTES / 1e6:.0f} MB")
    readings = []
    for separator in ",;\t|":
        records = csv.reader(io.StringIO(top, newline=None), delimiter=separator, skipinitialspace=separator != "\t")
        rows = []
        ends = [0]
        for record in islice(records, HEADER_SEARCH_ROWS):
            rows.append(record)
            ends.append(records.line_num)
        readings.append((_find_header(rows, wanted), separator, rows, ends))
    header, separator, rows, ends = max(readings, key=lambda reading: reading[0][:3])
    row = _checked(header, rows, path)
    columns = {f"c{position}": _tidy(heading) for position, heading in enumerate(rows[row])}

    def scan(*plain_numbers: str) -> pl.LazyFrame:
        return pl.scan_csv(
            content,
            has_header=False,
            separator=separator,
            skip_lines=ends[row + 1],
            # One column more than the header has catches a row that a stray separator has split.
            schema={key: pl.Float64 if key in plain_numbers else pl.String for key in [*columns, OVERFLOW]},
            missing_columns="insert",
            extra_columns="ignore",
            truncate_ragged_lines=True,
            raise_if_empty=False,
            glob=False,
        ).with_row_index(LINE, ends[row + 1] + 1)

    if any(map(any, rows[row + 1 :])) and scan().head(1).collect().is_empty():
        raise ValueError(f"{path}: no row ends below the header. Is a quotation mark left open?")
    return RawTable(str(path), columns, scan(), doubts=[], separator=separator, unit="line", rescan=scan)


class _Header(NamedTuple):
    roles: int  # how many kinds of column it names
    rows_alike: int  # how many rows below it have as many cells
    width: int
    row: int


def _find_header(rows: Sequence[Sequence[str]], wanted: Collection[str]) -> _Header:
    """Titles and notes may stand above the header. It is the first row that names the most kinds of column."""
    best = _Header(0, 0, 0, 0)
    asked = {name.casefold() for name in wanted}
    for position, row in enumerate(rows):
        filled = [cell for cell in map(_tidy, row) if cell]
        if len(filled) < 2 or _is_data(row, rows[position + 1 :], asked):
            continue
        kinds = {cell if cell.casefold() in asked else _heading(cell).kind for cell in filled if len(cell) < 80}
        alike = sum(len(below) == len(row) for below in rows[position + 1 :])
        candidate = _Header(len(kinds - {Kind.OTHER, Kind.ID}), alike, len(filled), position)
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


def _checked(header: _Header, rows: Sequence[Sequence[str]], path: Path) -> int:
    if not any(cell.strip() for row in rows for cell in row):
        raise ValueError(f"{path} is empty; a log needs at least a header, such as arm,reward")
    if header.width < 2:
        raise ValueError(
            f"{path}: no header in the first {HEADER_SEARCH_ROWS} lines. A log names at least two columns, such as "
            "arm,reward, between commas, semicolons, tabs or bars"
        )
    if len(rows[header.row]) > MAX_COLUMNS:
        raise ValueError(f"{path} has {len(rows[header.row]):,} columns; the limit is {MAX_COLUMNS:,}")
    return header.row


def _tidy(heading: str) -> str:
    return " ".join(heading.replace("\ufeff", "").split())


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
    number = pl.when(text.str.contains(r"^\(.*\)$")).then(-size).otherwise(size)
    return pl.when(text.is_in(_TRUE)).then(1.0).when(text.is_in(_FALSE)).then(0.0).when(well_formed).then(number)


def _decimal_mark_shown(columns: Sequence[pl.Series], whole: Collection[str]) -> str | None:
    """The decimal mark that most of the telling cells need."""
    votes = {".": 0, ",": 0}
    for cells in columns:
        readings = pl.select(to_number(pl.lit(cells), mark).alias(mark) for mark in votes)
        for mark, other in [(".", ","), (",", ".")]:
            telling = readings[mark].is_not_null() & readings[other].is_null()
            if cells.name in whole:
                telling |= readings[mark] > readings[other]
            votes[mark] += int(telling.sum())
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def where_cell(distinct: pl.Series, condition: pl.Expr) -> pl.Expr:
    """The rows whose cell meets the condition, found by testing each distinct cell once."""
    matches = distinct.to_frame().filter(condition).to_series()
    return pl.col(distinct.name).is_in(matches.implode()).fill_null(False) if len(matches) else pl.lit(False)


def _digits(cells: pl.Expr) -> pl.Expr:
    """The cell without currency, percent sign, brackets, and spaces or apostrophes between thousands."""
    bare = cells.str.normalize("NFKC").str.to_lowercase()
    bare = bare.str.replace_all(_DECORATION, "").str.strip_chars().str.strip_prefix("'")
    return bare.str.replace_all(r"[\s'\u2019](\d{3})", "${1}").str.replace(r"^[−–-]\s*", "-")
