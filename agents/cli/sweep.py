"""`offline-bandit sweep`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from agents.cli.options import Jobs, Json
from agents.cli.output import json_document, say, warn


def sweep(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="A TOML file. Every key that holds a list is crossed.")],
    out: Annotated[Path, typer.Option(help="The folder for the cells and the report. Finished cells are reused.")],
    jobs: Jobs = -1,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler.")] = None,
    json: Json = False,
) -> None:
    """Run a grid of comparisons, and write a report."""
    from agents.results.outcome import summary_by_agent
    from agents.studies.sweep import run_sweep

    with json_document(json) as document:
        try:
            entries, reused, failures = run_sweep(file, out, jobs, scheduler, command=context.obj)
        except (KeyboardInterrupt, OSError):
            if (out / "cells").is_dir():
                print("Stopped. Finished cells are kept, and the same command goes on from them.", file=sys.stderr)
            raise
        for failure in failures:
            warn(f"a cell failed. {failure}")
        document.update(computed=len(entries) - reused, reused=reused, failures=failures, report=out / "report.html")
        if json:
            document["cells"] = [
                {"settings": result.settings, "file": name, "agents": summary_by_agent(result)}
                for _, name, result in entries
            ]
        say(f"{document['computed']:,} cells computed, {reused:,} reused, {len(failures):,} failed.")
        say(f"The report is {document['report']}")
    if failures:
        raise typer.Exit(1)
