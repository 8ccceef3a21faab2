"""Printing. Users' text goes out as text, never as markup or terminal codes."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout

from rich.console import Console

from agents.reporting.report import UNLIMITED_WIDTH, Report, printable
from agents.storage import to_json


def say(text: str) -> None:
    print(printable(text))


def warn(text: str) -> None:
    print(f"Warning: {printable(text)}", file=sys.stderr)


def show(report: Report) -> None:
    """Print a report, with its warnings on standard error. Tables are folded only to fit a terminal."""
    report.print(Console(width=None if sys.stdout.isatty() else UNLIMITED_WIDTH))
    for warning in report.warnings:
        warn(warning)


@contextmanager
def json_document(wanted: bool) -> Iterator[dict[str, object]]:
    """If `wanted`, what the block prints goes to standard error, and the dict it fills to standard output."""
    document: dict[str, object] = {}
    with ExitStack() as redirected:
        if wanted:
            original = os.dup(1)  # the file descriptor too, since worker processes inherit it
            redirected.callback(os.close, original)
            redirected.callback(os.dup2, original, 1)
            os.dup2(2, 1)
            redirected.enter_context(redirect_stdout(sys.stderr))
        yield document
    if wanted:
        print(to_json(document))
