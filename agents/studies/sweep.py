"""Run a grid into a folder, keeping every cell that is already there."""

import csv
import itertools
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from agents.benchmark.records import Entry, entry_rows, summary_by_agent
from agents.benchmark.runner import Study, check_jobs
from agents.benchmark.store import held_store, read_runs
from agents.benchmark.tensorboard import write_cells
from agents.reporting.exports import csv_text
from agents.reporting.report import Report, Section, notes
from agents.studies.grid import read_grid

if TYPE_CHECKING:
    import polars as pl


class Sweep(NamedTuple):
    """The outcome of `run_sweep`."""

    entries: list[Entry]  # the cells that did not fail
    reused: int
    failures: list[str]
    page: Path

    def document(self) -> dict[str, object]:
        """The counts, and each cell's settings and summary, for JSON."""
        cells = [
            {
                "settings": {**swept, **result.settings},
                "file": file,
                "agents": summary_by_agent(result),
                "invalid_arms": result.invalid_arms,
            }
            for swept, file, result in self.entries
        ]
        counts = {"computed": len(self.entries) - self.reused, "reused": self.reused}
        return {**counts, "failures": self.failures, "report": self.page, "cells": cells}

    def report(self) -> Report:
        """What was done and what went wrong. The numbers are on the page."""
        cells = len(self.entries)
        problems = _failure_warnings(self.failures)
        invalid = sum(bool(entry.result.invalid_arms) for entry in self.entries)
        if invalid:
            problems.append(f"V is below the true shift in {invalid:,} of {cells:,} cells, which the tables mark")
        records = [pair for entry in self.entries for pair in entry.result.records.items()]
        remarks = Counter(f"{label} {record.note}" for label, record in records if record.note)
        problems += [f"in {count:,} of {cells:,} cells, {remark}" for remark, count in remarks.items()]
        lines = [
            f"{cells - self.reused:,} cells computed, {self.reused:,} reused, {len(self.failures):,} failed.",
            f"The report is {self.page}",
        ]
        return Report("", [Section("", notes(lines))], problems)


def run_sweep(file: Path, out: Path, jobs: int, scheduler: str | None, command: str) -> Sweep:
    """Play the cells of a sweep file that `out` lacks, and write the page, which quotes `command`."""
    check_jobs(jobs)
    grid = read_grid(file)
    with held_store(out) as store:
        study = Study(list(grid.cells), store)
        study.play(jobs, scheduler, "Cells", keeps_going=True)
        from agents.benchmark.pages import write_sweep_outputs  # loads Matplotlib

        finished = {cell: swept for cell, swept in grid.cells.items() if cell not in study.failures}
        entries = [Entry(swept, store.file(cell), study.runs[cell]) for cell, swept in finished.items()]
        failures = grid.failures + [f"{cell.name or 'The cell'}: {why}" for cell, why in study.failures.items()]
        write_cells(out, entries)
        title = f"{file.name}: {len(entries) + len(failures):,} cells"
        write_sweep_outputs(
            out, title, entries, f"{command}\n\n# {file.name}\n{grid.text}", _failure_warnings(failures)
        )
    return Sweep(entries, study.reused, failures, out / "report.html")


def load_sweep(folder: str | os.PathLike[str]) -> "pl.DataFrame":
    """Load the results of the latest `offline-bandit sweep` in a folder.

    Args:
        folder: The folder that the sweep was given as `--out`.

    Returns:
        A Polars data frame with one row per combination of settings and agent. The swept settings are its first
        columns.

    Raises:
        ValueError: If the folder holds no finished sweep.
    """
    import polars as pl

    try:
        with (Path(folder) / "table.csv").open(encoding="utf-8", newline="") as file:
            rows = [(row["file"], row) for row in csv.DictReader(file)]
    except (OSError, KeyError, UnicodeDecodeError) as error:
        raise ValueError(f"no finished sweep at {folder}: its table.csv is missing or was changed") from error
    if not rows:
        raise ValueError(f"the sweep at {folder} has no finished cell")
    keys = list(itertools.takewhile(lambda key: key != "agent", rows[0][1]))
    # Two cells share a file if their logs have the same contents.
    cells = dict.fromkeys((name, *(csv_text(row[key]) for key in keys)) for name, row in rows)
    names, *columns = zip(*cells, strict=True)
    entries = [
        Entry(dict(zip(keys, values, strict=True)), name, read_runs(Path(folder) / name))
        for name, *values in zip(names, *map(_typed, columns), strict=True)
    ]
    return pl.DataFrame(entry_rows(entries), infer_schema_length=None)


def _failure_warnings(failures: list[str]) -> list[str]:
    return [f"a cell failed. {failure}" for failure in failures]


def _typed(texts: Sequence[str]) -> Sequence[object]:
    """A column of a CSV file as integers, floats or booleans, if all its cells are."""
    for kind in (int, float):
        with suppress(ValueError):
            return [kind(text) for text in texts]
    if set(texts) <= {"True", "False"}:
        return [text == "True" for text in texts]
    return texts
