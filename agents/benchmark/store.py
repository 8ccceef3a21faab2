"""The stored form of a result, and the folders in which `run`, `sweep` and `suite` keep their cells."""

import json
import shutil
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from agents import storage
from agents.benchmark.jobs import Cell
from agents.benchmark.records import AgentRecord, Curve, Runs, joined_notes
from agents.benchmark.tensorboard import CurveWriter
from agents.storage import earlier_defaults
from offline_bandit_env.checks import Floats
from offline_bandit_env.core import RETURNS

FORMAT = "offline-bandit-result"
FORMAT_VERSION = 4
FILE_NAME = "result.json"
UNFINISHED = ".unfinished"  # holds the key of the benchmark that may go on in its numbered folder


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def file(self, cell: Cell) -> str:
        return f"cells/{cell.key}.json"

    def get(self, cell: Cell) -> Runs | None:
        """None if it is missing, damaged or stale, so that it is computed again."""
        with suppress(Exception):  # an agent's own error comes again when its cell is played
            runs = read_runs(self.folder / self.file(cell))
            return runs if not cell.may_read_files() or cell.repeats_last_run(runs) else None
        return None

    def put(self, cell: Cell, runs: Runs) -> None:
        write_runs(self.folder / self.file(cell), runs)


class RunFolder(Store):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._curves = CurveWriter(folder / "tensorboard")

    def file(self, cell: Cell) -> str:
        return FILE_NAME

    def get(self, cell: Cell) -> Runs | None:
        with suppress(ValueError):
            return read_runs(self.folder / FILE_NAME)
        return None

    def put(self, cell: Cell, runs: Runs) -> None:
        super().put(cell, runs)
        self._curves.write(runs)


@contextmanager
def held_store(out: Path) -> Iterator[Store]:
    storage.check_writable(out / "cells")
    with ExitStack() as held:
        if not _lock(out, held):
            print(f"Another sweep or suite is using {out}; waiting for it to end.", file=sys.stderr, flush=True)
            _lock(out, held, waits=True)
        yield Store(out)


@contextmanager
def held_run_folder(out: Path, cell: Cell) -> Iterator[RunFolder]:
    """The one in which the cell was stopped, or else a new one. It is finished if the block ends."""
    with ExitStack() as held:
        folders = reversed(storage.numbered_runs(out).values())
        stopped = (folder for folder in folders if _was_stopped_in(folder, cell) and _lock(folder, held))
        folder = next((folder for folder in stopped if _can_go_on_in(folder, cell)), None)
        if folder is None:
            folder = storage.new_run_folder(out)
            _lock(folder, held, waits=True)
        try:
            storage.write_atomically(folder / UNFINISHED, cell.key.encode())
            yield RunFolder(folder)
            (folder / UNFINISHED).unlink()
        finally:
            if not (folder / FILE_NAME).exists():
                shutil.rmtree(folder, ignore_errors=True)


def _lock(folder: Path, held: ExitStack, waits: bool = False) -> bool:
    """Whether this process now has the folder. The system frees it when the process ends, however that happens."""
    try:
        held.enter_context(FileLock(folder / ".lock").acquire(blocking=waits))
    except Timeout:
        return False
    storage.remove_partial_files(folder)
    storage.remove_partial_files(folder / "cells")
    return True


def _was_stopped_in(folder: Path, cell: Cell) -> bool:
    with suppress(OSError):
        return (folder / UNFINISHED).read_bytes() == cell.key.encode()
    return False


def _can_go_on_in(folder: Path, cell: Cell) -> bool:
    runs = RunFolder(folder).get(cell)
    if runs is None or cell.repeats_last_run(runs):
        return True
    warnings.warn(f"starting afresh, as an agent does not repeat its last run in {folder}", stacklevel=2)
    return False


def write_runs(file: Path, runs: Runs) -> None:
    document = {"format": FORMAT, "version": FORMAT_VERSION, "partial": runs.partial}
    document |= {field.name: getattr(runs, field.name) for field in fields(Runs) if field.name != "records"}
    document["seeds"] = np.array(runs.seeds)
    document["agents"] = {
        label: record._asdict() | {"curves": {name: curve._asdict() for name, curve in record.curves.items()}}
        for label, record in runs.records.items()
    }
    storage.write_atomically(file, storage.to_json(document).encode())


def read_runs(file: Path) -> Runs:
    try:
        document = upgrade(json.loads(file.read_bytes()))
        document["rounds"] = np.array(document["rounds"], dtype=np.int64)
        document["records"] = {label: _record_of(stored) for label, stored in document["agents"].items()}
        runs = Runs(**{field.name: document[field.name] for field in fields(Runs)})
        _check_whole(runs, document["partial"])
    except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"cannot read the result {file}: {error}") from error
    return runs


def upgrade(document: dict[str, Any]) -> dict[str, Any]:
    """The document in today's version, changed in place. What its own version did not record is None."""
    storage.check_format(document, FORMAT, FORMAT_VERSION)
    version = document["version"]
    settings = document["settings"]
    if version < 2:
        document |= {"partial": False, "pull_columns": [], "invalid_arms": None}
    if version < 3:
        document["env_id"] = f"OfflineBiased{'Contextual' if 'n_features' in settings else ''}Bandit-v0"
    for stored in document["agents"].values():
        if version < 2:
            stored |= {"mean_pulls": None, "policy": None, "replays": False}
            stored["note"] = (
                "was played by release 0.1.0, which drew other numbers from its seeds, and did not record pulls, "
                "simple regret or whether V was valid"
            )
        if version < 3:
            metrics = {name: stored.pop(name, None) for name in ("regret", "best_arm_share", "simple_regret")}
            stored["metrics"] = {name: values for name, values in metrics.items() if values is not None}
        if version < 4:
            curve = {name: stored.pop(f"curve_{name}") for name in ("mean", "standard_error")}
            stored["curves"] = {"regret": curve | {"runs": [len(document["seeds"])] * len(document["rounds"])}}
            note = stored["note"] or ""
            stored["hindsight"] = None if "an unknown problem" in note else "is hindsight" in note
            if (stored["policy"], stored["options"].get("log")) == ("dqn", "auto"):
                stored |= {"replays": False, "note": joined_notes(note, "judged the log by an earlier rule")}
            if settings.get("scenario") == "riverswim":
                earlier = "played an earlier riverswim, with other transitions and the optimal return 4.85"
                stored |= {"replays": False, "note": joined_notes(note, earlier)}
            if "lin-" in (stored["policy"] or ""):
                stored |= {"replays": False, "note": joined_notes(note, "did not yet scale its features")}
        stored["options"] = earlier_defaults(stored["policy"], version) | stored["options"]
    return document | {"version": FORMAT_VERSION}


def _record_of(stored: dict[str, Any]) -> AgentRecord:
    floats = partial(np.array, dtype=float)
    record = AgentRecord(**stored)
    return record._replace(
        metrics={name: floats(values) for name, values in record.metrics.items()},
        curves={name: Curve._make(map(floats, Curve(**curve))) for name, curve in stored["curves"].items()},
        mean_pulls=None if record.mean_pulls is None else floats(record.mean_pulls),
    )


def _check_whole(runs: Runs, is_partial: bool) -> None:
    n_runs = len(runs.seeds)
    points = len(runs.rounds)
    has_its_runs = 0 < n_runs <= runs.settings["runs"] and runs.partial == is_partial
    if not (runs.records and has_its_runs and runs.rounds[-1:].tolist() == [runs.settings["horizon"]]):
        raise ValueError("its agents, seeds or rounds do not fit its settings")
    for label, record in runs.records.items():
        shapes: list[tuple[Floats, tuple[int, ...]]] = [(values, (n_runs,)) for values in record.metrics.values()]
        shapes += [(values, (points,)) for curve in record.curves.values() for values in curve]
        if record.mean_pulls is not None:
            shapes.append((record.mean_pulls, (points, len(runs.pull_columns))))
        if not record.metrics or any(array.shape != shape for array, shape in shapes):
            raise ValueError(f"the arrays of {label!r} do not fit {n_runs:,} runs and {points:,} points of a curve")
        # A run in which no episode ended has no return.
        numbers = [values for name, values in record.metrics.items() if name not in RETURNS]
        numbers += [curve.mean[curve.runs != 0] for curve in record.curves.values()]
        if not all(np.isfinite(array).all() for array in [*numbers, record.mean_pulls] if array is not None):
            raise ValueError(f"a number of {label!r} is missing")
