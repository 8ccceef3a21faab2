"""A sweep file, checked and crossed into cells."""

import hashlib
import itertools
import json
import math
import tomllib
from collections.abc import Iterable
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, cast

from agents.benchmark.runner import MAX_BATCH, run_seeds
from agents.benchmark.specs import labelled, with_option
from agents.reporting.wording import describe
from agents.storage import plain, to_json
from agents.studies.cells import Cell, cell_file, code_fingerprint
from offline_bandit_env import Log, read_log, scenarios
from offline_bandit_env.checks import unknown_name, whole_number
from offline_bandit_env.core import OfflineEnv
from offline_bandit_env.logs.log import goal_for

MAX_CELLS = 100_000
MAX_FILE_BYTES = 10**6
RUN_DEFAULTS = {"runs": 100, "seed": 0, "batch": 1}
LOG_KEYS = ("offline_log", "online_log")
# A sweep takes each log whole, so the options that choose periods are not among them.
READING_KEYS = (
    "arm",
    "reward",
    "count",
    "period",
    "reward_is",
    "decimal",
    "sheet",
    "empty",
    "totals",
    "where",
    "success",
    "unit",
    "unit_reward",
    "exposed",
    "converted",
    "window",
    "as_of",
)
ENV_KEYS = (
    "scenario",
    "horizon",
    "n_arms",
    "bias_bound",
    "bias_scale",
    "reward_law",
    "sigma",
    "goal",
    "online_means",
    "offline_means",
    "offline_counts",
    "n_features",
    "log_noise",
    "log_epsilon",
    "n_states",
    "episode_length",
    "offline_episodes",
    "transition_bound",
    *LOG_KEYS,
    *READING_KEYS,
)


def read_grid(path: Path) -> tuple[str, list[Cell]]:
    """The file's text and its cells. Whatever can be known to be wrong without running is refused here."""
    try:
        whole_number("the file's size in bytes", path.stat().st_size, 0, MAX_FILE_BYTES)
        text = path.read_text(encoding="utf-8-sig")
        return text, _cells(tomllib.loads(text), path.parent)
    except UnicodeDecodeError as error:
        raise ValueError(f"{path}: TOML must be saved as UTF-8; {error}") from error
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _make_env(settings: dict[str, object]) -> OfflineEnv:
    reading = {
        key: settings[key] if key in ("where", "window") else str(settings[key])
        for key in READING_KEYS
        if key in settings
    }
    logs = {key: _read(str(settings[key]), to_json(reading)) for key in LOG_KEYS if settings.get(key)}
    if reading and not logs:
        raise ValueError(f"{', '.join(reading)} is for reading a log, and there is none")
    goal_for(cast(str | None, settings.get("goal")), *logs.values())
    return scenarios.make_env(**{key: value for key, value in settings.items() if key not in reading} | logs)


def _read(path: str, reading: str) -> Log:
    return _read_version(path, Path(path).stat().st_mtime_ns, reading)


@lru_cache(maxsize=4)
def _read_version(path: str, changed_at: int, reading: str) -> Log:
    return read_log(path, **json.loads(reading))


def _is_users(scenario: object) -> bool:
    return isinstance(scenario, str) and ":" in scenario


def _cells(document: dict[str, object], folder: Path) -> list[Cell]:
    settings, tables = _split_off_agent_tables(document)
    labels = _labels(settings.pop("agents", None), tables)
    options = {f"{label}.{name}": (label, name) for label, table in tables.items() for name in table}
    settings |= {key: tables[label][name] for key, (label, name) in options.items()}
    axes = _axes(settings)
    code_of = cache(code_fingerprint)
    digest_of = cache(_file_digest)
    cells = []
    for choice in itertools.product(*axes.values()):
        swept = dict(zip(axes, choice, strict=True))
        env = settings | swept
        run = {key: env.pop(key, default) for key, default in RUN_DEFAULTS.items()}
        if "identify" in env:
            run["identify"] = env.pop("identify")
        agents = dict(zip(labels, labels, strict=True))
        for key, (label, name) in options.items():
            agents[label] = with_option(agents[label], name, env.pop(key))
        logs = {key: str((folder / str(env[key])).absolute()) for key in LOG_KEYS if key in env}
        try:
            _check(env | logs, run)
            code = code_of(tuple(agents.values()), str(env.get("scenario")))
        except ValueError as error:
            raise ValueError(f"{error} (with {describe(swept)})" if swept else str(error)) from error
        identity = [sorted((env | run | {key: digest_of(log) for key, log in logs.items()}).items()), agents, code]
        varied = {key: plain(value) for key, value in swept.items() if len(axes[key]) > 1}
        cells.append(Cell(varied, env | logs, run, agents, code, cell_file(identity), _make_env))
    return cells


def _split_off_agent_tables(document: dict[str, object]) -> tuple[dict[str, object], dict[str, dict[str, object]]]:
    """The sweep's own keys, and each agent's table of options."""
    known = ["agents", "identify", *ENV_KEYS, *RUN_DEFAULTS]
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


def _check(env: dict[str, object], run: dict[str, Any]) -> None:
    run_seeds(run["seed"], run["runs"])
    whole_number("batch", run["batch"], 1, MAX_BATCH)
    for key in ("online_means", "offline_means"):
        if not isinstance(env.get(key, []), list):
            raise ValueError(f"a list is crossed, so write {key} = [[...]] with one value per arm")
    if not _is_users(env.get("scenario")):  # what a user's code does is its cell's affair
        _make_env(env)


def _file_digest(path: str) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
