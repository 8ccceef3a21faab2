"""Reading a log for a command, which always says what it took."""

from collections.abc import Callable
from functools import partial, wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import typer

from agents.cli.output import say
from offline_bandit_env import Log, read_log

Reader: TypeAlias = Callable[..., Log]

_SHAPES = {"events": "a row for each event", "totals": "totals beside counts", "summary": "means beside counts"}
# By their keywords in `read_log`.
_OPTIONS = {
    "arm": typer.Option("--arm", metavar="COLUMN", help="The log's column of arm names."),
    "reward": typer.Option("--reward", metavar="COLUMN", help="The log's column of rewards."),
    "count": typer.Option(
        "--count", metavar="COLUMN", help="The column that counts a row's events, or none if a row is one."
    ),
    "reward_is": typer.Option(metavar="total|mean|percent", help="What the reward is, beside a count."),
    "decimal": typer.Option(metavar=".|,", help="The decimal mark, if the log leaves it open."),
    "sheet": typer.Option(help="The worksheet, if an Excel file has several."),
}


def reads_logs(command: Callable[..., None]) -> Callable[..., None]:
    """Offer the reading options in place of the keyword `read`, which gets a reader that heeds them."""

    @wraps(command)
    def with_options(**given: Any) -> None:
        read = partial(_read_aloud, **{name: given.pop(name) for name in _OPTIONS})
        command(read=read, **given)

    # Typer has no option groups, and takes a command's options from its signature.
    group = [
        Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[str | None, option])
        for name, option in _OPTIONS.items()
    ]
    own = signature(command).parameters.values()
    offered = [new for parameter in own for new in (group if parameter.name == "read" else [parameter])]
    vars(with_options)["__signature__"] = Signature(offered)
    return with_options


def _read_aloud(file: Path, **options: str | None) -> Log:
    log = read_log(file, **options)
    columns = ", ".join(f"{role} = {heading!r}" for role, heading in log.columns.items())
    rewards = ", with rewards of 0 and 1" if log.binary else ""
    say(
        f"Read {file.name} as {_SHAPES[log.shape]}{rewards}: {columns}"
        if log.arms
        else f"{file.name} has no rows, so every arm starts cold"
    )
    return log
