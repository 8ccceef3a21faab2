"""Run a grid into a folder, keeping every cell that is already there."""

from pathlib import Path
from typing import NamedTuple

from agents.benchmark.processes import Workers
from agents.benchmark.runner import check_jobs
from agents.reporting.report import Entry, write_report
from agents.reporting.tables import describe
from agents.studies.grid import read_grid
from agents.studies.workers import finished_cells


class Sweep(NamedTuple):
    entries: list[Entry]
    reused: int
    failures: list[str]


def run_sweep(file: Path, out: Path, jobs: int, scheduler: str | None, command: str) -> Sweep:
    text, cells = read_grid(file)
    with finished_cells(cells, out, Workers(check_jobs(jobs)), scheduler, "Cells") as (results, errors, reused):
        entries = [Entry(cell.swept, cell.file, results[cell.file]) for cell in cells if cell.file in results]
        failures = [
            f"{describe(cell.swept) or 'The cell'}: {errors[cell.file]}" for cell in cells if cell.file in errors
        ]
        write_report(
            out, f"{file.name}: {len(cells):,} cells", entries, f"{command}\n\n# {file.name}\n{text}", failures
        )
    return Sweep(entries, reused, failures)
