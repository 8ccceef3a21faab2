"""`offline-bandit inspect`."""

from pathlib import Path
from typing import Annotated

import typer

from agents.cli import options
from agents.cli.logs import Reader, reads_logs
from agents.cli.output import json_document, show
from agents.reporting.log_report import log_document, log_report


@reads_logs
def inspect(
    file: Annotated[Path, typer.Argument(help="CSV, TSV, JSON Lines, Parquet or Excel.")],
    *,
    read: Reader,
    json: options.Json = False,
) -> None:
    """Show what is read from a log."""
    with json_document(json) as document:
        log = read(file)
        document.update(log_document(log))
        show(log_report(log))
