"""What is public, for the tests and the API reference. As a script, it pins that in public_api.txt."""

import dataclasses
import importlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

from agents.cli import app

PINNED = Path(__file__).with_name("public_api.txt")
MODULES = [
    "offline_bandit_env",
    "offline_bandit_env.theory",
    "offline_bandit_env.wrappers",
    "agents",
    "agents.benchmark",
    "agents.studies",
    "agents.rl",
    "agents.live",
]
# Constructors that users do not call, or that are a library's, are not ours to promise.
NOT_CALLED = {
    "Agent",
    "ArmReadout",
    "ContextualData",
    "ControlData",
    "Log",
    "MDPData",
    "Plan",
    "Readout",
    "LogBelief",
    "OfflineData",
    "Replay",
    "Result",
    "State",
    "SuiteResult",
    "Score",
    "Aggregate",
    "Statistic",
    "StudyResult",
    "Tuning",
    "SharedArmPolicy",
    "SharedArmQPolicy",
}
# Members that serve the contracts in docs/architecture.md, and may change.
INTERNAL = {
    *("current_draw", "draw_problem", "move_means", "problem_spec", "pull_statistics"),  # of the envs
    *("calls", "checked_means", "latest_outcome", "one_run", "run_regret"),
    *("contents", "online_arguments", "rewards_by_arm", "sizes", "with_arguments"),  # of their logs and instances
    *("can_play_many", "hindsight_on", "indices", "note_on", "playing_many", "plays", "to_policy"),  # of the agents
    *(
        "action_names",
        "cell",
        "course",
        "detail",
        "identity",
        "pull_columns",
        "records",
        "states",
        "table",
        "true_means",
    ),  # of results
    *("compared", "differences", "entries", "improvements", "metric", "ranking"),  # of studies
}


def _exports(module: str) -> Iterator[tuple[str, Any]]:
    loaded = importlib.import_module(module)
    return ((name, getattr(loaded, name)) for name in sorted(loaded.__all__))


def _call(name: str, value: Any) -> str:
    if name in NOT_CALLED or not callable(value):
        return name
    parameters = inspect.signature(value).parameters.values()
    bare = [part.replace(annotation=part.empty) for part in parameters if part.name[0] != "_"]
    return f"{name}{inspect.Signature(bare)}"


def _members(kind: Any) -> Iterator[tuple[str, Any]]:
    ours = [base for base in getattr(kind, "__mro__", ()) if base.__module__.split(".")[0] in MODULES]
    names = {name for base in ours for name in vars(base)}
    if dataclasses.is_dataclass(kind):
        names |= {field.name for field in dataclasses.fields(kind)}
    return ((name, getattr(kind, name, None)) for name in sorted(names - INTERNAL) if name[0] != "_")


def _owner(kind: type, member: str) -> type:
    return next((base for base in kind.__mro__ if member in vars(base)), kind)


def public_surface() -> Iterator[str]:
    """A member that several classes inherit is listed once, under the first of them."""
    listed = set()
    for module in MODULES:
        for name, value in _exports(module):
            yield f"{module}.{_call(name, value)}"
            for member, found in _members(value):
                definition = _owner(value, member), member
                if definition not in listed:
                    listed.add(definition)
                    yield f"{module}.{name}.{_call(member, found)}"
    commands: Any = typer.main.get_command(app)
    for name, command in sorted(commands.commands.items()):
        yield f"offline-bandit {name} " + " ".join(option.opts[0] for option in command.params)


if __name__ == "__main__":
    PINNED.write_text("\n".join(public_surface()) + "\n", encoding="utf-8")
