"""A sweep file, crossed into cells and played into a folder, which keeps every cell that is already there."""

import csv
import inspect
import itertools
import json
import math
import os
import re
import tomllib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from agents.benchmark.executor import error_text
from agents.benchmark.jobs import Cell
from agents.benchmark.lineup import Entrant, labelled
from agents.benchmark.records import RUN_SETTINGS, Entry, entry_rows, summary_by_agent
from agents.benchmark.runner import Study, check_jobs
from agents.benchmark.store import held_store, read_runs
from agents.benchmark.tensorboard import write_cells
from agents.reporting.exports import csv_text
from agents.reporting.report import Report, Section, notes
from agents.reporting.wording import describe
from agents.storage import to_json
from offline_bandit_env import Log, read_log
from offline_bandit_env.checks import parse_spec, plain, unknown_name, whole_number
from offline_bandit_env.core import OfflineEnv
from offline_bandit_env.logs.log import goal_for
from offline_bandit_env.logs.options import WHOLE_LOG_OPTIONS
from offline_bandit_env.scenarios import ALL_SCENARIOS, is_control, load_scenario, make_env

if TYPE_CHECKING:
    import polars as pl

MAX_CELLS = 100_000
MAX_FILE_BYTES = 10**6
SCENARIO_OPTION = "scenario."
LOG_KEYS = ("offline_log", "online_log")


class Sweep(NamedTuple):
    """The outcome of `run_sweep`."""

    entries: list[Entry]  # the cells that did not fail
    reused: int
    failures: list[str]
    page: Path

    def document(self) -> dict[str, object]:
        """The counts, and each cell's settings and summary, for JSON."""
        cells = []
        for swept, file, result in self.entries:
            summary = {"agents": summary_by_agent(result), "invalid_arms": result.invalid_arms}
            cells.append({"settings": {**swept, **result.settings}, "file": file, **summary})
        counts = {"computed": len(cells) - self.reused, "reused": self.reused}
        return {**counts, "failures": self.failures, "report": self.page, "cells": cells}

    def report(self) -> Report:
        """What was done and what went wrong. The numbers are on the page."""
        cells = len(self.entries)
        problems = [f"a cell failed. {failure}" for failure in self.failures]
        invalid = sum(bool(entry.result.invalid_arms) for entry in self.entries)
        if invalid:
            problems.append(f"V is below the true shift in {invalid:,} of {cells:,} cells, which the tables mark")
        records = [pair for entry in self.entries for pair in entry.result.records.items()]
        remarks = Counter(f"{label} {record.note}" for label, record in records if record.note)
        problems += [f"in {count:,} of {cells:,} cells, {remark}" for remark, count in remarks.items()]
        counts = f"{cells - self.reused:,} cells computed, {self.reused:,} reused, {len(self.failures):,} failed."
        return Report("", [Section("", notes([counts, f"The report is {self.page}"]))], problems)


def run_sweep(file: Path, out: Path, jobs: int, scheduler: str | None, command: str) -> Sweep:
    """Play the cells of a sweep file that `out` lacks, and write the page, which quotes `command`."""
    check_jobs(jobs)
    try:
        whole_number("the file's size in bytes", file.stat().st_size, 0, MAX_FILE_BYTES)
        text = file.read_text(encoding="utf-8-sig")
        # In TOML, `scenario` cannot be both a text and a table of options, so their keys are put in quotes.
        document = tomllib.loads(re.sub(r"(?m)^[ \t]*(scenario\.\w+)(?=\s*=)", r'"\1"', text))
        cells, failures = _cells(document, file.parent)
    except UnicodeDecodeError as error:
        raise ValueError(f"{file}: TOML must be saved as UTF-8; {error}") from error
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from error
    with held_store(out) as store:
        study = Study(list(cells), store)
        study.play(jobs, scheduler, "Cells", keeps_going=True)
        from agents.benchmark.pages import write_sweep_outputs  # loads Matplotlib

        finished = [cell for cell in cells if cell not in study.failures]
        entries = [Entry(cells[cell], store.file(cell), study.runs[cell]) for cell in finished]
        failures += [f"{cell.name or 'The cell'}: {why}" for cell, why in study.failures.items()]
        write_cells(out, entries)
        title = f"{file.name}: {len(entries) + len(failures):,} cells"
        warnings = [f"a cell failed. {failure}" for failure in failures]
        write_sweep_outputs(out, title, entries, f"{command}\n\n# {file.name}\n{text}", warnings)
    return Sweep(entries, study.reused, failures, out / "report.html")


def load_sweep(folder: str | os.PathLike[str]) -> "pl.DataFrame":
    """Return the latest sweep as a Polars frame, with a row for each cell and agent, and the swept settings first.

    Args:
        folder: The folder that `offline-bandit sweep` was given as `--out`.
    """
    import polars as pl

    try:
        with (Path(folder) / "table.csv").open(encoding="utf-8", newline="") as file:
            rows = [(row["file"], row) for row in csv.DictReader(file)]
        keys = list(itertools.takewhile(lambda key: key != "agent", rows[0][1]))
    except (OSError, LookupError, UnicodeDecodeError) as error:
        raise ValueError(f"no finished sweep at {folder}: its table.csv is missing or was changed") from error
    # Two cells share a file if their logs have the same contents.
    cells = dict.fromkeys((name, *(csv_text(row[key]) for key in keys)) for name, row in rows)
    names, *columns = zip(*cells, strict=True)
    entries = [
        Entry(dict(zip(keys, values, strict=True)), name, read_runs(Path(folder) / name))
        for name, *values in zip(names, *map(_typed, columns), strict=True)
    ]
    return pl.DataFrame(entry_rows(entries), infer_schema_length=None)


def _cells(document: dict[str, Any], folder: Path) -> tuple[dict[Cell, dict[str, object]], list[str]]:
    """Each with its values of the keys that vary, and the failures so far. A fault of the file itself is refused."""
    lineup = document.pop("agents", None)
    if not isinstance(lineup, list | str) or not all(isinstance(spec, str) for spec in lineup):
        raise ValueError('agents must list the agents to compare, as in agents = ["min-ucb", "thompson"]')
    labels = list(labelled(lineup))
    settings, options = _settings(document, labels)
    axes = {key: values for key, values in settings.items() if isinstance(values, list)}
    whole_number("the number of cells", math.prod(max(len(values), 1) for values in axes.values()), 1, MAX_CELLS)
    for key, values in axes.items():
        if not values or len(set(map(to_json, values))) < len(values):
            raise ValueError(f"{key} must list at least one value, and none twice; a value for each arm goes in [[ ]]")
    entrant = cache(Entrant)
    cells = {}
    failures = []
    for choice in itertools.product(*axes.values()):
        swept = dict(zip(axes, choice, strict=True))
        varied = {key: plain(value) for key, value in swept.items() if len(axes[key]) > 1}
        arguments = settings | swept
        run = {key: arguments.pop(key) for key in RUN_SETTINGS if key in arguments}
        specs = dict(zip(labels, labels, strict=True))
        for key, (label, name) in options.items():
            specs[label] = _with_option(specs[label], name, arguments.pop(key))
        try:
            for key in [key for key in arguments if key.startswith(SCENARIO_OPTION)]:
                arguments["scenario"] = _with_scenario_option(arguments.get("scenario"), key, arguments.pop(key))
            arguments |= {key: str((folder / str(arguments[key])).absolute()) for key in _log_files(arguments)}
            agents = {label: entrant(spec) for label, spec in specs.items()}
            if failure := _failure_of_own_scenario(arguments):
                failures.append(f"{describe(varied) or 'The cell'}: {failure}")
            else:
                cells[Cell(partial(_env, arguments), agents, **run, name=describe(varied), stored=True)] = varied
        except ValueError as error:
            raise ValueError(f"{error} (with {describe(swept)})" if swept else str(error)) from error
    return cells, failures


def _failure_of_own_scenario(arguments: dict[str, Any]) -> str | None:
    """A fault in a user's code costs only its cell."""
    if callable(load_scenario(arguments.get("scenario"), arguments)):
        try:
            _env(arguments)
        except Exception as error:
            return error_text(error)
    return None


def _settings(document: dict[str, Any], labels: list[str]) -> tuple[dict[str, Any], dict[str, tuple[str, str]]]:
    """The value of each key, and for a key such as "min-ucb.level", the agent and the option that it sets."""
    env_keys = {name for env in ALL_SCENARIOS.values() for name in inspect.signature(env.env_class).parameters}
    known = ["agents", *RUN_SETTINGS, *sorted(env_keys), *WHOLE_LOG_OPTIONS]
    settings = {key: value for key, value in document.items() if key in known or key.startswith(SCENARIO_OPTION)}
    options = {}
    for label in [key for key in document if key not in settings]:
        if not isinstance(document[label], dict):
            raise unknown_name("key", label, known)
        if label not in labels:
            raise ValueError(f"options are given for {label!r}, which is not one of the agents: {', '.join(labels)}")
        for name, value in document[label].items():
            settings[f"{label}.{name}"] = value
            options[f"{label}.{name}"] = label, name
    return settings, options


def _with_scenario_option(scenario: object, key: str, value: object) -> str:
    if not isinstance(scenario, str) or ":" not in scenario:
        raise ValueError(f"{key} is for a scenario of your own, module:function. A built-in one takes keys like shift")
    return _with_option(scenario, key.removeprefix(SCENARIO_OPTION), value)


def _with_option(spec: str, name: str, value: object) -> str:
    """The text of an agent or a scenario with one more option."""
    if name in parse_spec(spec)[1]:
        raise ValueError(f"the option {name} of {spec} is given twice")
    if not isinstance(value, str | int | float) or re.search(r"[\[\],=]", f"{name}{value}"):
        raise ValueError(f"the option {name} of {spec} must be a number, true, false or a word, not {value!r:.80}")
    return f"{spec[:-1]},{name}={value}]" if spec.endswith("]") else f"{spec}[{name}={value}]"


def _log_files(arguments: dict[str, Any]) -> list[str]:
    """The keys that name files. The log of a Gymnasium env is the id of a Minari dataset."""
    keys = [key for key in LOG_KEYS if key in arguments]
    return [] if keys and is_control(arguments.get("scenario"), arguments) else keys


def _env(arguments: dict[str, Any]) -> OfflineEnv:
    for key in ("online_means", "offline_means"):
        if not isinstance(arguments.get(key, []), list):
            raise ValueError(f"a list is crossed, so write {key} = [[...]] with one value per arm")
    reading = {key: arguments[key] for key in WHOLE_LOG_OPTIONS if key in arguments}
    paths = {key: Path(arguments[key]) for key in _log_files(arguments)}
    logs = {key: _read(path, path.stat().st_mtime_ns, to_json(reading)) for key, path in paths.items()}
    if reading and not logs:
        raise ValueError(f"{', '.join(reading)} is for reading a log, and there is none")
    goal_for(arguments.get("goal"), *logs.values())
    return make_env(**{key: value for key, value in arguments.items() if key not in reading} | logs)


@lru_cache(maxsize=4)
def _read(path: Path, changed_at: int, reading: str) -> Log:
    return read_log(path, **json.loads(reading))


def _typed(texts: Sequence[str]) -> Sequence[object]:
    """A column of a CSV file as integers, floats or booleans, if all its cells are."""
    for kind in (int, float):
        with suppress(ValueError):
            return [kind(text) for text in texts]
    return [text == "True" for text in texts] if set(texts) <= {"True", "False"} else texts
