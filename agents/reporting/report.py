"""A report of tables, notes and plots, rendered for a terminal, a notebook or a browser. Users' text stays text."""

import base64
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, TypeAlias

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

UNLIMITED_WIDTH = 1000

Style: TypeAlias = Literal["plain", "footnote", "verdict", "warning", "code"]


@dataclass(frozen=True)
class Note:
    """A paragraph. Only HTML shows its style."""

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
    """A figure that is drawn already. A terminal leaves it out."""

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
        """Print all but the warnings, which a command sends to standard error."""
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
        """As a fragment for a notebook, or as a self-contained page."""
        import jinja2  # most commands need no HTML

        templates = jinja2.Environment(loader=jinja2.PackageLoader("agents.reporting"), autoescape=True)
        templates.tests["note"] = lambda block: isinstance(block, Note)
        templates.tests["table"] = lambda block: isinstance(block, Table)
        templates.filters["base64"] = lambda content: base64.b64encode(content).decode()
        return templates.get_template("report.html").render(report=self, whole_page=whole_page)


def notes(texts: Iterable[str], style: Style = "plain") -> list[Note]:
    return [Note(text, style) for text in texts]


def printable(text: str) -> str:
    """With control characters spelled out, so that a terminal does not obey them."""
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
