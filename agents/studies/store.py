"""The folder of a finished sweep or suite: table.csv names its cells, and study.json has its reference and tuning."""

import csv
import itertools
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from agents.benchmark.records import Entry, entry_rows
from agents.benchmark.store import read_runs
from agents.reporting.report import csv_text
from agents.storage import check_format, to_json, write_atomically
from agents.studies.result import StudyResult
from agents.studies.tuning import Tuning
from offline_bandit_env.checks import unknown_name

if TYPE_CHECKING:
    import polars as pl

FORMAT = "offline-bandit-study"
FORMAT_VERSION = 1
FILE_NAME = "study.json"


def study_document(study: StudyResult) -> dict[str, object]:
    tuning = {label: found._asdict() for label, found in study.tuning.items()}
    aggregates = {
        label: {name: {"value": float(value), **vars(value)} for name, value in aggregate._asdict().items()}
        for label, aggregate in (study.ranking if study.entries else {}).items()
    }
    return {"reference": study.reference, "tuning": tuning, "aggregates": aggregates}


def write_study(folder: Path, study: StudyResult) -> None:
    document = {"format": FORMAT, "version": FORMAT_VERSION, **study_document(study)}
    write_atomically(folder / FILE_NAME, to_json(document).encode())


def load_study(folder: str | os.PathLike[str], reference: str | None = None) -> StudyResult:
    """Return the latest sweep or suite in the `folder` that was given as `--out`, with its aggregates.

    `reference` is the label of the agent whose regret counts as 1. None means the study's own.
    """
    entries = _entries(Path(folder))
    labels = list(entries[0].result.records)
    file = Path(folder, FILE_NAME)
    stored_reference = labels[-1]
    tuning = {}
    try:
        with suppress(FileNotFoundError):  # a sweep of release 0.3 has none
            document = json.loads(file.read_bytes())
            check_format(document, FORMAT, FORMAT_VERSION)
            stored_reference = document["reference"]
            for label, found in document["tuning"].items():
                tuning[label] = Tuning(**found | {"tried": list(map(tuple, found["tried"]))})
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"cannot read the study {file}: {error}") from error
    reference = stored_reference if reference is None else reference
    if reference not in labels:
        raise unknown_name("reference", reference, labels)
    return StudyResult(entries, reference, tuning)


def load_sweep(folder: str | os.PathLike[str]) -> "pl.DataFrame":
    """Return the latest sweep in a `folder` as a Polars frame: a row for each cell and agent, the swept keys first."""
    import polars as pl

    return pl.DataFrame(entry_rows(_entries(Path(folder))), infer_schema_length=None)


def _entries(folder: Path) -> list[Entry]:
    try:
        with (folder / "table.csv").open(encoding="utf-8", newline="") as file:
            rows = [(row["file"], row) for row in csv.DictReader(file)]
        keys = list(itertools.takewhile(lambda key: key != "agent", rows[0][1]))
    except (OSError, LookupError, UnicodeDecodeError) as error:
        raise ValueError(f"no finished sweep at {folder}: its table.csv is missing or was changed") from error
    # Two cells share a file if their logs have the same contents.
    cells = dict.fromkeys((name, *(csv_text(row[key]) for key in keys)) for name, row in rows)
    names, *columns = zip(*cells, strict=True)
    return [
        Entry(dict(zip(keys, values, strict=True)), name, read_runs(folder / name))
        for name, *values in zip(names, *map(_typed, columns), strict=True)
    ]


def _typed(texts: Sequence[str]) -> Sequence[object]:
    for kind in (int, float):
        with suppress(ValueError):
            return [kind(text) for text in texts]
    return [text == "True" for text in texts] if set(texts) <= {"True", "False"} else texts
