"""The stored form of a result, and the folder in which `run`, `sweep` and `suite` keep their cells."""

import json
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from agents.benchmark.records import AgentRecord, Curve, Runs
from agents.registry import earlier_defaults
from agents.storage import (
    check_format,
    check_writable,
    new_run_folder,
    numbered_runs,
    remove_partial_files,
    to_json,
    write_atomically,
)
from offline_bandit_env.checks import Floats

FORMAT = "offline-bandit-result"
FORMAT_VERSION = 4
FILE_NAME = "result.json"
UNFINISHED = ".unfinished"  # holds the key of the benchmark that may go on in its numbered folder


class Store:
    """A folder of results, by their cells' keys, which one process holds at a time."""

    def __init__(self, folder: Path, is_of_one_cell: bool) -> None:
        self.folder = folder
        self._is_of_one_cell = is_of_one_cell
        self._lock = FileLock(folder / ".lock")  # the system frees it when its process ends, however that happens

    @classmethod
    @contextmanager
    def of_cells(cls, out: Path) -> Iterator["Store"]:
        """That of a sweep or a suite, once no other process has it."""
        check_writable(out / "cells")
        store = cls(out, is_of_one_cell=False)
        if not store.is_free():
            print(f"Another sweep or suite is using {out}; waiting for it to end.", file=sys.stderr, flush=True)
        with store.held():
            yield store

    @classmethod
    @contextmanager
    def of_one_cell(cls, out: Path, key: str) -> Iterator["Store"]:
        """The numbered folder in which that cell was stopped, or else a new one. It is finished if the block ends."""
        folders = [folder for folder in reversed(numbered_runs(out).values()) if _unfinished_key(folder) == key]
        stopped = (cls(folder, is_of_one_cell=True) for folder in folders)
        store = next(filter(cls.is_free, stopped), None) or cls(new_run_folder(out), is_of_one_cell=True)
        try:
            with store.held():
                write_atomically(store.folder / UNFINISHED, key.encode())
                yield store
                (store.folder / UNFINISHED).unlink()
        finally:
            if not (store.folder / FILE_NAME).exists():
                shutil.rmtree(store.folder, ignore_errors=True)

    def file(self, key: str) -> str:
        """That cell's path within the folder."""
        return FILE_NAME if self._is_of_one_cell else f"cells/{key}.json"

    def get(self, key: str) -> Runs | None:
        """None if it is missing or damaged, so that it is computed again."""
        with suppress(ValueError):
            return read_runs(self.folder / self.file(key))
        return None

    def put(self, key: str, runs: Runs) -> None:
        """Whole or not at all."""
        write_runs(self.folder / self.file(key), runs)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Wait until no other process has the folder."""
        with self._lock:
            remove_partial_files(self.folder)
            yield

    def is_free(self) -> bool:
        """Whether no other process has the folder."""
        with suppress(Timeout), self._lock.acquire(blocking=False):
            return True
        return False


def _unfinished_key(folder: Path) -> str | None:
    with suppress(OSError, UnicodeDecodeError):
        return (folder / UNFINISHED).read_text()
    return None


def write_runs(file: Path, runs: Runs) -> None:
    """In today's version."""
    document = {"format": FORMAT, "version": FORMAT_VERSION, "partial": runs.partial}
    document |= {field.name: getattr(runs, field.name) for field in fields(Runs) if field.name != "records"}
    document["seeds"] = np.array(runs.seeds)
    document["agents"] = {
        label: record._asdict() | {"curves": {name: curve._asdict() for name, curve in record.curves.items()}}
        for label, record in runs.records.items()
    }
    write_atomically(file, to_json(document).encode())


def read_runs(file: Path) -> Runs:
    """Of any version."""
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
    check_format(document, FORMAT, FORMAT_VERSION)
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
            stored["curves"] = {"regret": {name: stored.pop(f"curve_{name}") for name in Curve._fields}}
            note = stored["note"] or ""
            stored["hindsight"] = None if "an unknown problem" in note else "is hindsight" in note
            if settings.get("scenario") == "riverswim":
                earlier = "played an earlier riverswim, with other transitions and the optimal return 4.85"
                stored |= {"replays": False, "note": f"{note}, and {earlier}" if note else earlier}
        stored["options"] = earlier_defaults(stored["policy"], version) | stored["options"]
    return document | {"version": FORMAT_VERSION}


def _record_of(stored: dict[str, Any]) -> AgentRecord:
    def floats(values: object) -> Floats:
        return np.array(values, dtype=float)

    record = AgentRecord(**stored)
    return record._replace(
        metrics={name: floats(values) for name, values in record.metrics.items()},
        curves={name: Curve._make(map(floats, Curve(**curve))) for name, curve in stored["curves"].items()},
        mean_pulls=None if record.mean_pulls is None else floats(record.mean_pulls),
    )


def _check_whole(runs: Runs, partial: bool) -> None:
    n_runs = len(runs.seeds)
    points = len(runs.rounds)
    has_its_runs = 0 < n_runs <= runs.settings["runs"] and runs.partial == partial
    if not (runs.records and has_its_runs and runs.rounds[-1:].tolist() == [runs.settings["horizon"]]):
        raise ValueError("its agents, seeds or rounds do not fit its settings")
    for label, record in runs.records.items():
        shapes: list[tuple[Floats, tuple[int, ...]]] = [(values, (n_runs,)) for values in record.metrics.values()]
        shapes += [(curve.mean, (points,)) for curve in record.curves.values()]
        if record.mean_pulls is not None:
            shapes.append((record.mean_pulls, (points, len(runs.pull_columns))))
        errors = [(curve.standard_error, (points,)) for curve in record.curves.values()]  # NaN for one run
        if not record.metrics or any(array.shape != shape for array, shape in [*shapes, *errors]):
            raise ValueError(f"the arrays of {label!r} do not fit {n_runs:,} runs and {points:,} points of a curve")
        if not all(np.isfinite(array).all() for array, _ in shapes):
            raise ValueError(f"a number of {label!r} is missing")
