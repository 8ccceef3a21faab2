"""Run a grid into a folder, keeping every cell that is already there."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from agents.benchmark import Result, load_result
from agents.benchmark.runner import check_jobs
from agents.reporting.progress import with_progress
from agents.reporting.report import Entry, write_report
from agents.reporting.tables import describe
from agents.storage import check_writable, remove_partial_files, write_atomically
from agents.studies.grid import Cell, read_grid
from agents.studies.workers import on_dask, on_local_cores


class Sweep(NamedTuple):
    entries: list[Entry]
    reused: int
    failures: list[str]


def run_sweep(file: Path, out: Path, jobs: int, scheduler: str | None, command: str) -> Sweep:
    (text, cells), jobs = read_grid(file), check_jobs(jobs)
    check_writable(out / "cells")
    with _lock(out):
        remove_partial_files(out)
        results = {cell.file: result for cell in cells if (result := _stored(out, cell))}
        reused, errors = len(results), {}
        missing = list({cell.file: cell for cell in cells if cell.file not in results}.values())
        outcomes = on_dask(missing, scheduler) if scheduler and missing else on_local_cores(missing, jobs)
        for outcome in with_progress(outcomes, len(missing), "Cells"):
            if outcome.error:
                errors[outcome.file] = outcome.error
            else:
                write_atomically(out / outcome.file, outcome.content)
                results[outcome.file] = load_result(out / outcome.file)
        entries = [Entry(cell.swept, cell.file, results[cell.file]) for cell in cells if cell.file in results]
        failures = [
            f"{describe(cell.swept) or 'The cell'}: {errors[cell.file]}" for cell in cells if cell.file in errors
        ]
        write_report(
            out, f"{file.name}: {len(cells):,} cells", entries, f"{command}\n\n# {file.name}\n{text}", failures
        )
    return Sweep(entries, reused, failures)


def _stored(out: Path, cell: Cell) -> Result | None:
    with suppress(ValueError):  # missing or damaged, so it is computed
        return load_result(out / cell.file)
    return None


def _lock(out: Path) -> FileLock:
    """The system frees this lock when its process ends, however that happens."""
    lock = FileLock(out / ".lock")
    try:
        with lock.acquire(blocking=False):
            pass
    except Timeout:
        print(f"Another sweep is using {out}; waiting for it to end.", file=sys.stderr, flush=True)
    return lock
