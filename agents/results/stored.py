"""The stored form of a benchmark's result."""

import json
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from agents.registry import earlier_defaults
from agents.results.result import AgentRecord, Result
from agents.storage import check_format, find_latest, to_json
from offline_bandit_env.checks import Floats

FORMAT = "offline-bandit-result"
FORMAT_VERSION = 4
FILE_NAME = "result.json"
_METRICS_BEFORE_3 = ("regret", "best_arm_share", "simple_regret")  # each was a field of its own
_NOTE_ON_VERSION_1 = (
    "was played by release 0.1.0, which drew other numbers from its seeds, and did not record pulls, simple regret or "
    "whether V was valid"
)
_NOTE_ON_RIVERSWIM = "played an earlier riverswim, with other transitions and the optimal return 4.85"


def encode_result(result: Result) -> bytes:
    """The contents of result.json."""
    document = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "partial": result.partial,
        "env_id": result.env_id,
        "settings": result.settings,
        "versions": result.versions,
        "seeds": np.array(result.seeds),
        "rounds": result.rounds,
        "pull_columns": result.pull_columns,
        "invalid_arms": result.invalid_arms,
        "agents": {label: record._asdict() for label, record in result.records.items()},
    }
    return to_json(document).encode()


def load_result(path: str | os.PathLike[str]) -> Result:
    """Load a result that `benchmark` saved. It warns if the result is partial.

    Args:
        path: The result's file or numbered folder, or the folder that was given as `out`, which gives its latest
            result.
    """
    file = find_latest(Path(path), FILE_NAME, "benchmark result")
    result = read_result(file)
    if result.partial:
        runs = f"{len(result.seeds):,} of {result.settings['runs']:,} runs"
        warnings.warn(f"{file} is partial: it has {runs}", stacklevel=2)
    return result


def read_result(file: Path) -> Result:
    """Of any version."""
    try:
        document = upgrade(json.loads(file.read_bytes()))
        result = Result(
            env_id=document["env_id"],
            settings=document["settings"],
            versions=document["versions"],
            seeds=document["seeds"],
            rounds=np.array(document["rounds"], dtype=np.int64),
            records={label: _record_of(fields) for label, fields in document["agents"].items()},
            pull_columns=document["pull_columns"],
            invalid_arms=document["invalid_arms"],
            folder=file.parent,
        )
        _check_whole(result, document["partial"])
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"cannot read the result {file}: {error}") from error
    return result


def upgrade(document: dict[str, Any]) -> dict[str, Any]:
    """The document in today's version, changed in place. What its own version did not record is None."""
    check_format(document, FORMAT, FORMAT_VERSION)
    version = document["version"]
    if version < 2:
        document |= {"partial": False, "pull_columns": [], "invalid_arms": None}
    if version < 3:
        has_contexts = "n_features" in document["settings"]
        document["env_id"] = "OfflineBiasedContextualBandit-v0" if has_contexts else "OfflineBiasedBandit-v0"
    for fields in document["agents"].values():
        if version < 2:
            fields |= {"mean_pulls": None, "policy": None, "replays": False, "note": _NOTE_ON_VERSION_1}
        if version < 3:
            metrics = {name: fields.pop(name, None) for name in _METRICS_BEFORE_3}
            fields["metrics"] = {name: values for name, values in metrics.items() if values is not None}
        if version < 4 and document["settings"].get("scenario") == "riverswim":
            fields |= {"replays": False, "note": ", and ".join(filter(None, [fields["note"], _NOTE_ON_RIVERSWIM]))}
        fields["options"] = earlier_defaults(fields["policy"], version) | fields["options"]
    return document | {"version": FORMAT_VERSION}


def _record_of(fields: dict[str, Any]) -> AgentRecord:
    fields["metrics"] = {name: np.array(values, dtype=float) for name, values in fields["metrics"].items()}
    for name in ("curve_mean", "curve_standard_error"):
        fields[name] = np.array(fields[name], dtype=float)
    if fields["mean_pulls"] is not None:
        fields["mean_pulls"] = np.array(fields["mean_pulls"], dtype=float)
    return AgentRecord(**fields)


def _check_whole(result: Result, partial: bool) -> None:
    runs = len(result.seeds)
    points = len(result.rounds)
    has_its_runs = 0 < runs <= result.settings["runs"] and result.partial == partial
    if not (result.records and has_its_runs and result.rounds[-1:].tolist() == [result.settings["horizon"]]):
        raise ValueError("its agents, seeds or rounds do not fit its settings")
    for label, record in result.records.items():
        shapes: list[tuple[Floats, tuple[int, ...]]] = [(record.regret, (runs,)), (record.curve_mean, (points,))]
        shapes += [(values, (runs,)) for values in record.metrics.values()]
        if record.mean_pulls is not None:
            shapes.append((record.mean_pulls, (points, len(result.pull_columns))))
        if record.curve_standard_error.shape != (points,) or any(array.shape != shape for array, shape in shapes):
            raise ValueError(f"the arrays of {label!r} do not fit {runs:,} runs and {points:,} points of a curve")
        if not all(np.isfinite(array).all() for array, _ in shapes):
            raise ValueError(f"a number of {label!r} is missing")
