"""Printing. People's text goes out as text, never as markup or terminal codes."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from agents.storage import to_json


def _printable(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def say(text: str = "") -> None:
    print(_printable(text))


def warn(text: str) -> None:
    print(f"Warning: {_printable(text)}", file=sys.stderr)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> None:
    """The first `text_columns` are aligned left, and the numbers after them right."""
    columns = [
        Column(Text(heading), justify="left" if position < text_columns else "right", overflow="fold")
        for position, heading in enumerate(headings)
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(_printable(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 1000).print(table)


@contextmanager
def keeping_cells(out: Path | None) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, OSError):
        if out and (out / "cells").is_dir():
            print("Stopped. Finished cells are kept, and the same command goes on from them.", file=sys.stderr)
        raise


@contextmanager
def json_document(wanted: bool) -> Iterator[dict[str, Any]]:
    """If `wanted`, what the block prints goes to standard error, and the dict it fills to standard output."""
    document: dict[str, Any] = {}
    with _printing_to_stderr() if wanted else nullcontext():
        yield document
    if wanted:
        print(to_json(document))


@contextmanager
def _printing_to_stderr() -> Iterator[None]:
    """The file descriptor is redirected too, since worker processes inherit it."""
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(original, 1)
        os.close(original)
