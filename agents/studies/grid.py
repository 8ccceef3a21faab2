"""A sweep file, checked and crossed into cells."""

import inspect
import itertools
import json
import math
import re
import tomllib
from collections.abc import Iterable
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from agents.benchmark.jobs import Cell
from agents.benchmark.lineup import Entrant, labelled
from agents.benchmark.records import RUN_SETTINGS
from agents.registry import parse_spec
from agents.reporting.wording import describe
from agents.storage import to_json
from offline_bandit_env import Log, read_log
from offline_bandit_env.checks import plain, unknown_name, whole_number
from offline_bandit_env.core import OfflineEnv
from offline_bandit_env.logs.log import goal_for
from offline_bandit_env.logs.options import WHOLE_LOG_OPTIONS
from offline_bandit_env.scenarios import ALL_SCENARIOS, load_scenario, make_env

MAX_CELLS = 100_000
MAX_FILE_BYTES = 10**6
LOG_KEYS = ("offline_log", "online_log")


class Grid(NamedTuple):
    """What a sweep file asks for."""

    text: str
    cells: dict[Cell, dict[str, object]]  # each with its values of the keys that vary
    failures: list[str]  # of the cells whose scenario is a user's, and gave no env


def read_grid(path: Path) -> Grid:
    """Whatever can be known to be wrong without running is refused here."""
    try:
        whole_number("the file's size in bytes", path.stat().st_size, 0, MAX_FILE_BYTES)
        return _grid(path.read_text(encoding="utf-8-sig"), path.parent)
    except UnicodeDecodeError as error:
        raise ValueError(f"{path}: TOML must be saved as UTF-8; {error}") from error
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _grid(text: str, folder: Path) -> Grid:
    settings, tables = _split_off_agent_tables(tomllib.loads(text))
    labels = _labels(settings.pop("agents", None), tables)
    options = {f"{label}.{name}": (label, name) for label, table in tables.items() for name in table}
    settings |= {key: tables[label][name] for key, (label, name) in options.items()}
    axes = _axes(settings)
    entrant = cache(Entrant)
    grid = Grid(text, {}, [])
    for choice in itertools.product(*axes.values()):
        swept = dict(zip(axes, choice, strict=True))
        varied = {key: plain(value) for key, value in swept.items() if len(axes[key]) > 1}
        arguments: dict[str, Any] = settings | swept
        run = {key: arguments.pop(key) for key in RUN_SETTINGS if key in arguments}
        specs = dict(zip(labels, labels, strict=True))
        for key, (label, name) in options.items():
            specs[label] = _with_option(specs[label], name, arguments.pop(key))
        arguments |= {key: str((folder / str(arguments[key])).absolute()) for key in LOG_KEYS if key in arguments}
        try:
            agents = {label: entrant(spec) for label, spec in specs.items()}
            if failure := _failure_of_own_scenario(arguments):
                grid.failures.append(f"{describe(varied) or 'The cell'}: {failure}")
            else:
                grid.cells[Cell(partial(_env, arguments), agents, **run, name=describe(varied), stored=True)] = varied
        except ValueError as error:
            raise ValueError(f"{error} (with {describe(swept)})" if swept else str(error)) from error
    return grid


def _failure_of_own_scenario(arguments: dict[str, Any]) -> str | None:
    """A fault in a user's code costs only its cell."""
    if ":" in str(arguments.get("scenario")):
        load_scenario(arguments["scenario"])  # a wrong name is a fault of the file
        try:
            _env(arguments)
        except Exception as error:
            return f"{type(error).__name__}: {error}"
    return None


def _env(arguments: dict[str, Any]) -> OfflineEnv:
    for key in ("online_means", "offline_means"):
        if not isinstance(arguments.get(key, []), list):
            raise ValueError(f"a list is crossed, so write {key} = [[...]] with one value per arm")
    reading = {key: arguments[key] for key in WHOLE_LOG_OPTIONS if key in arguments}
    paths = {key: Path(arguments[key]) for key in LOG_KEYS if key in arguments}
    logs = {key: _read(path, path.stat().st_mtime_ns, to_json(reading)) for key, path in paths.items()}
    if reading and not logs:
        raise ValueError(f"{', '.join(reading)} is for reading a log, and there is none")
    goal_for(arguments.get("goal"), *logs.values())
    return make_env(**{key: value for key, value in arguments.items() if key not in reading} | logs)


@lru_cache(maxsize=4)
def _read(path: Path, changed_at: int, reading: str) -> Log:
    return read_log(path, **json.loads(reading))


def _split_off_agent_tables(document: dict[str, object]) -> tuple[dict[str, object], dict[str, dict[str, object]]]:
    """The sweep's own keys, and each agent's table of options."""
    env_classes = {env.env_class for env in ALL_SCENARIOS.values()}
    env_keys = {name for env_class in env_classes for name in inspect.signature(env_class).parameters}
    known = ["agents", *RUN_SETTINGS, *sorted(env_keys), *WHOLE_LOG_OPTIONS]
    settings = {}
    tables = {}
    for key, value in document.items():
        if key in known:
            settings[key] = value
        elif isinstance(value, dict):
            tables[key] = value
        else:
            raise unknown_name("key", key, known)
    return settings, tables


def _labels(lineup: object, given_options: Iterable[str]) -> list[str]:
    if not isinstance(lineup, list | str) or not all(isinstance(spec, str) for spec in lineup):
        raise ValueError('agents must list the agents to compare, as in agents = ["min-ucb", "thompson"]')
    labels = list(labelled(lineup))
    for label in given_options:
        if label not in labels:
            raise ValueError(f"options are given for {label!r}, which is not one of the agents: {', '.join(labels)}")
    return labels


def _axes(settings: dict[str, object]) -> dict[str, list[object]]:
    """The settings to cross, which are those that hold a list."""
    axes = {key: values for key, values in settings.items() if isinstance(values, list)}
    whole_number("the number of cells", math.prod(max(len(values), 1) for values in axes.values()), 1, MAX_CELLS)
    for key, values in axes.items():
        if not values or len(set(map(to_json, values))) < len(values):
            raise ValueError(f"{key} must list at least one value, and none twice; a value for each arm goes in [[ ]]")
    return axes


def _with_option(spec: str, name: str, value: object) -> str:
    """The text of an agent with one more option."""
    if name in parse_spec(spec)[1]:
        raise ValueError(f"the option {name} of {spec} is given twice")
    if not isinstance(value, str | int | float) or re.search(r"[\[\],=]", f"{name}{value}"):
        raise ValueError(f"the option {name} of {spec} must be a number, true, false or a word, not {value!r:.80}")
    return f"{spec[:-1]},{name}={value}]" if spec.endswith("]") else f"{spec}[{name}={value}]"
