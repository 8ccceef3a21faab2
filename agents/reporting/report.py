"""Reports for a terminal, a notebook or a browser, CSV files and progress. Users' text stays text."""

import base64
import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Literal, TypeAlias

import rich.progress
import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from agents.storage import write_atomically

UNLIMITED_WIDTH = 1000

Style: TypeAlias = Literal["plain", "footnote", "verdict", "warning", "code"]
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@dataclass(frozen=True)
class Note:
    text: str
    style: Style = "plain"


@dataclass(frozen=True)
class Table:
    """Rows of formatted cells. A note among the rows heads those that follow it."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str] | Note]
    text_columns: int = 1  # these are aligned left, and the numbers after them right
    best_first: bool = False
    split_at: int | None = None  # a terminal shows the columns from this one on in a second table


@dataclass(frozen=True)
class Plot:
    description: str  # for those who cannot see it
    png: bytes
    caption: str = ""
    wide: bool = False


Block: TypeAlias = Note | Table | Plot


@dataclass(frozen=True)
class Section:
    heading: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Report:
    """What every kind of result is shown as. The title may be empty."""

    title: str
    sections: Sequence[Section]
    warnings: Sequence[str] = ()

    def print(self, console: Console) -> None:
        if self.title:
            _print_line(console, self.title)
        for position, section in enumerate(self.sections):
            if position:
                console.line()
            _print_section(console, section)

    def text(self) -> str:
        text = io.StringIO()
        console = Console(file=text, width=UNLIMITED_WIDTH, color_system=None, force_jupyter=False)
        self.print(console)
        for warning in self.warnings:
            _print_line(console, f"Warning: {warning}")
        return text.getvalue().rstrip()

    def html(self, whole_page: bool = False) -> str:
        import jinja2  # most commands need no HTML

        templates = jinja2.Environment(loader=jinja2.PackageLoader("agents.reporting"), autoescape=True)
        templates.tests["note"] = lambda block: isinstance(block, Note)
        templates.tests["table"] = lambda block: isinstance(block, Table)
        templates.filters["base64"] = lambda content: base64.b64encode(content).decode()
        return templates.get_template("report.html").render(report=self, whole_page=whole_page)


def notes(texts: Iterable[str], style: Style = "plain") -> list[Note]:
    return [Note(text, style) for text in texts]


def printable(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def _print_line(console: Console, text: str) -> None:
    console.out(printable(text), highlight=False)


def _print_section(console: Console, section: Section) -> None:
    if section.heading:
        _print_line(console, section.heading)
    for previous, block in pairwise([None, *section.blocks]):
        if isinstance(block, Note):
            _print_line(console, block.text)
        elif isinstance(block, Table):
            if isinstance(previous, Table):
                console.line()
            columns = range(len(block.headings))
            console.print(_terminal_table(block, columns[: block.split_at]))
            if block.split_at is not None:
                console.print("", _terminal_table(block, [0, *columns[block.split_at :]]), "")


def _terminal_table(table: Table, columns: Sequence[int]) -> rich.table.Table:
    shown = rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in columns:
        heading = Text(printable(table.headings[column]))
        shown.add_column(heading, justify="left" if column < table.text_columns else "right", overflow="fold")
    for row in table.rows:
        cells = [row.text] if isinstance(row, Note) else [row[column] for column in columns]
        shown.add_row(*(Text(printable(cell)) for cell in cells))
    return shown


def write_page(path: Path, report: Report) -> None:
    write_atomically(path, report.html(whole_page=True).encode())


def write_csv(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    """Save rows with a column for each of their keys, so that no cell is a formula."""
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writeheader()
    writer.writerows({key: _csv_cell(value) for key, value in row.items()} for row in rows)
    write_atomically(path, text.getvalue().encode())


def _csv_cell(value: object) -> object:
    if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS):
        return f"'{value}"  # a spreadsheet would run it
    return "" if value != value else value


def csv_text(cell: str) -> str:
    return cell[1:] if _csv_cell(cell[1:]) == cell else cell


class Progress:
    """A bar in a terminal; in a log file or a pipe, a line at each quarter."""

    def __init__(self, total: int, description: str) -> None:
        self._total = total
        self._description = description
        self._done = 0
        self._console = Console(stderr=True)
        self._bar = None
        if self._console.is_terminal or self._console.is_jupyter:
            self._bar = rich.progress.Progress(console=self._console, transient=True)
            self._task = self._bar.add_task(description, total=total)
            self._bar.start()

    def reach(self, done: int) -> None:
        if self._bar:
            self._bar.update(self._task, completed=done)
        elif 4 * done // self._total > 4 * self._done // self._total:
            self._console.out(f"{self._description}: {done / self._total:.0%}", highlight=False)
        self._done = done

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
