"""The stored form of a benchmark's outcome."""

import json
from pathlib import Path

import numpy as np

from agents.results.outcome import AgentRecord, Outcome
from agents.storage import check_format, to_json

FORMAT, FORMAT_VERSION = "offline-bandit-result", 2
FILE_NAME = "result.json"
_ARRAYS = ("regret", "best_arm_share", "curve_mean", "curve_standard_error", "mean_pulls", "simple_regret")


def encode_result(result: Outcome) -> bytes:
    document = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "partial": result.partial,
        "settings": result.settings,
        "versions": result.versions,
        "seeds": np.array(result.seeds),
        "rounds": result.rounds,
        "pull_columns": result.pull_columns,
        "invalid_arms": result.invalid_arms,
        "agents": {label: record._asdict() for label, record in result.records.items()},
    }
    return to_json(document).encode()


def read_outcome(file: Path) -> Outcome:
    """What version 1 did not record is None, and so is the simple regret with contexts."""
    try:
        document = json.loads(file.read_bytes())
        check_format(document, FORMAT, FORMAT_VERSION)
        arrays = _ARRAYS[: 4 if document["version"] == 1 else 5 if "n_features" in document["settings"] else 6]
        records = {
            label: AgentRecord(**fields | {name: np.array(fields[name], dtype=float) for name in arrays})
            for label, fields in document["agents"].items()
        }
        rounds = np.array(document["rounds"], dtype=np.int64)
        columns, invalid = document.get("pull_columns", []), document.get("invalid_arms")
        result = Outcome(
            document["settings"], document["versions"], document["seeds"], rounds, records, columns, invalid
        )
        _check_whole(result, arrays, document.get("partial", False))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"cannot read the result {file}: {error}") from error
    return result


def _check_whole(result: Outcome, arrays: tuple[str, ...], partial: bool) -> None:
    runs, points = len(result.seeds), len(result.rounds)
    has_its_runs = 0 < runs <= result.settings["runs"] and result.partial == partial
    if not (result.records and has_its_runs and result.rounds[-1:].tolist() == [result.settings["horizon"]]):
        raise ValueError("its agents, seeds or rounds do not fit its settings")
    shapes = [(runs,), (runs,), (points,), (points,), (points, len(result.pull_columns)), (runs,)]
    for label, record in result.records.items():
        if [getattr(record, name).shape for name in arrays] != shapes[: len(arrays)]:
            raise ValueError(f"the arrays of {label!r} do not fit {runs:,} runs and {points:,} points of a curve")
        if not all(np.isfinite(getattr(record, name)).all() for name in arrays if name != "curve_standard_error"):
            raise ValueError(f"a number of {label!r} is missing")
