"""A sweep file, crossed into cells and played into a folder, which keeps every cell that is already there."""

import inspect
import itertools
import json
import math
import re
import tomllib
from collections import Counter
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from agents.benchmark.executor import error_text
from agents.benchmark.jobs import Cell
from agents.benchmark.lineup import labelled
from agents.benchmark.records import RUN_SETTINGS, Entry, summary_by_agent
from agents.benchmark.runner import Study, check_jobs
from agents.benchmark.store import held_store
from agents.benchmark.tensorboard import write_cells
from agents.reporting.report import Report, Section, notes
from agents.reporting.wording import describe
from agents.storage import to_json
from agents.studies.result import StudyResult, study_sections
from agents.studies.store import study_document
from agents.studies.tuning import MAX_CELLS, Search, Trial, text_with_options
from offline_bandit_env import Log, read_log
from offline_bandit_env.checks import plain, unknown_name, whole_number
from offline_bandit_env.core import OfflineEnv
from offline_bandit_env.logs.log import goal_for
from offline_bandit_env.logs.options import WHOLE_LOG_OPTIONS
from offline_bandit_env.scenarios import ALL_SCENARIOS, is_control, load_scenario, make_env

MAX_FILE_BYTES = 10**6
SCENARIO_OPTION = "scenario."
LOG_KEYS = ("offline_log", "online_log")


class Sweep(NamedTuple):
    study: StudyResult  # of the cells that did not fail
    reused: int
    failures: list[str]
    page: Path

    def document(self) -> dict[str, object]:
        cells = []
        for swept, file, result in self.study.entries:
            summary = {"agents": summary_by_agent(result), "invalid_arms": result.invalid_arms}
            cells.append({"settings": {**swept, **result.settings}, "file": file, **summary})
        counts = {"computed": len(cells) - self.reused, "reused": self.reused}
        overall = study_document(self.study)
        return {**counts, "failures": self.failures, "report": self.page, **overall, "cells": cells}

    def report(self) -> Report:
        """The aggregates, what was done and what went wrong. Each cell's numbers are on the page."""
        cells = len(self.study.entries)
        problems = [f"a cell failed. {failure}" for failure in self.failures]
        if invalid := sum(bool(entry.result.invalid_arms) for entry in self.study.entries):
            problems.append(f"V is below the true shift in {invalid:,} of {cells:,} cells, which the tables mark")
        records = [pair for entry in self.study.entries for pair in entry.result.records.items()]
        remarks = Counter(f"{label} {record.note}" for label, record in records if record.note)
        problems += [f"in {count:,} of {cells:,} cells, {remark}" for remark, count in remarks.items()]
        counts = f"{cells - self.reused:,} cells computed, {self.reused:,} reused, {len(self.failures):,} failed."
        ending = Section("", notes([counts, f"The report is {self.page}"]))
        return Report("", [*study_sections(self.study), ending] if cells else [ending], problems)


def run_sweep(file: Path, out: Path, jobs: int, scheduler: str | None, command: str) -> Sweep:
    check_jobs(jobs)
    try:
        whole_number("the file's size in bytes", file.stat().st_size, 0, MAX_FILE_BYTES)
        text = file.read_text(encoding="utf-8-sig")
        # In TOML, `scenario` cannot be both a text and a table of options, so their keys are put in quotes.
        document = tomllib.loads(re.sub(r"(?m)^[ \t]*(scenario\.\w+)(?=\s*=)", r'"\1"', text))
        specs = _agents(document.pop("agents", None))
        reference = document.pop("reference", list(specs)[-1])
        if reference not in list(specs):
            raise unknown_name("reference", reference, specs)
        search = Search(document.pop("tune", {}), list(specs), out)
        if search.problems is not None:
            raise ValueError("tune takes problems only in a suite; a sweep tunes on all its cells")
        trials, failures = _trials(document, specs, file.parent, search)
    except UnicodeDecodeError as error:
        raise ValueError(f"{file}: TOML must be saved as UTF-8; {error}") from error
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from error
    tuning = {}
    cells = {cell: varied for cell, (_, varied) in trials.items()}
    if search.grids and trials:
        play = partial(Study.play, jobs=jobs, scheduler=scheduler, progress="Tuning")
        tuning = search.run([trial for trial, _ in trials.values()], reference, play, "in every cell")
        cells = {search.cell(trial, tuning): varied for trial, varied in trials.values()}
    with held_store(out) as store:
        study = Study(list(cells), store)
        study.play(jobs, scheduler, "Cells", keeps_going=True)
        from agents.studies.pages import write_sweep_outputs  # loads Matplotlib

        finished = [cell for cell in cells if cell not in study.failures]
        entries = [Entry(cells[cell], store.file(cell), study.runs[cell]) for cell in finished]
        result = StudyResult(entries, reference, tuning)
        failures += [f"{cell.name or 'The cell'}: {why}" for cell, why in study.failures.items()]
        write_cells(out, entries)
        title = f"{file.name}: {len(entries) + len(failures):,} cells"
        warnings = [f"a cell failed. {failure}" for failure in failures]
        write_sweep_outputs(out, title, result, f"{command}\n\n# {file.name}\n{text}", warnings)
    return Sweep(result, study.reused, failures, out / "report.html")


def _agents(lineup: object) -> dict[str, str]:
    specs = labelled(lineup) if isinstance(lineup, dict | list | str) else {}
    if not specs or not all(isinstance(spec, str) for spec in specs.values()):
        example = '["min-ucb", "ucb1"] or { Ours = "min-ucb" }'
        raise ValueError(f"agents must name the agents to compare, above any [table], as in {example}")
    return {label: str(spec) for label, spec in specs.items()}


def _trials(
    document: dict[str, Any], agents: dict[str, str], folder: Path, search: Search
) -> tuple[dict[Cell, tuple[Trial, dict[str, object]]], list[str]]:
    """Each untuned cell, with its values of the keys that vary, and the failures so far. A bad file is refused."""
    settings, options = _settings(document, list(agents))
    axes = {key: values for key, values in settings.items() if isinstance(values, list)}
    whole_number("the number of cells", math.prod(max(len(values), 1) for values in axes.values()), 1, MAX_CELLS)
    for key, values in axes.items():
        if not values or len(set(map(to_json, values))) < len(values):
            raise ValueError(f"{key} must list at least one value, and none twice; a value for each arm goes in [[ ]]")
    trials = {}
    failures = []
    for choice in itertools.product(*axes.values()):
        swept = dict(zip(axes, choice, strict=True))
        varied = {key: plain(value) for key, value in swept.items() if len(axes[key]) > 1}
        arguments = settings | swept
        run_settings = {key: arguments.pop(key) for key in RUN_SETTINGS if key in arguments}
        specs = dict(agents)
        for key, (label, name) in options.items():
            specs[label] = text_with_options(specs[label], {name: arguments.pop(key)})
        try:
            for key in [key for key in arguments if key.startswith(SCENARIO_OPTION)]:
                arguments["scenario"] = _with_scenario_option(arguments.get("scenario"), key, arguments.pop(key))
            arguments |= {key: str((folder / str(arguments[key])).absolute()) for key in _log_files(arguments)}
            if failure := _failure_of_own_scenario(arguments):
                failures.append(f"{describe(varied) or 'The cell'}: {failure}")
            else:
                trial = Trial(describe(varied), partial(_env, arguments), specs, run_settings)
                trials[search.cell(trial, {})] = trial, varied
        except ValueError as error:
            raise ValueError(f"{error} (with {describe(swept)})" if swept else str(error)) from error
    return trials, failures


def _failure_of_own_scenario(arguments: dict[str, Any]) -> str | None:
    """A fault in a user's code costs only its cell."""
    if callable(load_scenario(arguments.get("scenario"), arguments)):
        try:
            _env(arguments)
        except Exception as error:
            return error_text(error)
    return None


def _settings(document: dict[str, Any], labels: list[str]) -> tuple[dict[str, Any], dict[str, tuple[str, str]]]:
    env_keys = {name for env in ALL_SCENARIOS.values() for name in inspect.signature(env.env_class).parameters}
    known = ["agents", "reference", "tune", *RUN_SETTINGS, *sorted(env_keys), *WHOLE_LOG_OPTIONS]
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
    return text_with_options(scenario, {key.removeprefix(SCENARIO_OPTION): value})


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
