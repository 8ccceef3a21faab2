"""What every command has: options from a TOML file, and output in which users' text stays text."""

import os
import sys
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, TypeAlias, cast

import typer
from rich.console import Console
from typer.core import TyperArgument, TyperCommand, TyperOption

from agents.cli.options import Document
from agents.reporting.report import UNLIMITED_WIDTH, Report, printable
from agents.reporting.wording import quoted_arm
from agents.storage import to_json
from offline_bandit_env.checks import unknown_name
from offline_bandit_env.logs.options import several

_Json = Annotated[bool, typer.Option("--json", help="Print one JSON document; all else goes to standard error.")]
_CONFIG_HELP = "Read options from this TOML file. The command line overrides them."
_Config = Annotated[Path | None, typer.Option(metavar="FILE", help=_CONFIG_HELP)]
_PATHS = ("file", "offline", "online", "out")
_CommandParameter: TypeAlias = TyperArgument | TyperOption


def as_command(function: Callable[..., Document]) -> Callable[..., None]:
    """Offer --json, for the document that it returns, and --config, from which the parser fills in other options."""

    @wraps(function, assigned=("__name__", "__doc__"), updated=())
    def command(*, json: _Json = False, config: _Config = None, **given: object) -> None:
        with json_document(json) as document:
            document.update(function(**given))
        if document.get("failures"):
            raise typer.Exit(1)

    *shared, _ = signature(command, follow_wrapped=False).parameters.values()
    vars(command)["__signature__"] = Signature([*signature(function).parameters.values(), *shared])
    return command


def read_config(file: Path, command: str, commands: Mapping[str, TyperCommand]) -> dict[str, object]:
    """The values for `command`, by parameter. `commands` has each of Typer's commands, by name.

    A key at the top is for every command that has such an option, and a table named after a command is for that alone.
    """
    try:
        given = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"{file} is not TOML in UTF-8: {error}") from error
    tables = {name: given.pop(name) for name in commands if isinstance(given.get(name), dict)}
    offered = {name: _parameters(each) for name, each in commands.items()}
    _check_keys(file, given, {key for parameters in offered.values() for key in parameters})
    for name, table in tables.items():
        _check_keys(file, table, set(offered[name]), f" of {name}")
    values: dict[str, object] = {}
    for key, value in [*given.items(), *tables.get(command, {}).items()]:
        parameter = offered[command].get(key.replace("_", "-"))
        if parameter is not None:
            values[parameter.name] = _as_typed(value, parameter, file.parent)
    return values


def _parameters(command: TyperCommand) -> dict[str, _CommandParameter]:
    parameters = cast(list[_CommandParameter], command.params)
    return {parameter.opts[0].lstrip("-"): parameter for parameter in parameters if parameter.name != "config"}


def _check_keys(file: Path, table: Mapping[str, object], known: set[str], owner: str = "") -> None:
    for key in table:
        if key.replace("_", "-") not in known:
            raise ValueError(f"{file}: {unknown_name(f'option{owner}', key, sorted(known))}")


def _as_typed(value: object, parameter: _CommandParameter, folder: Path) -> str | list[str]:
    """What the command line would have for this value. A path starts from the file's folder."""
    if isinstance(value, dict):
        words = [f"{key}={item}" for key, items in value.items() for item in several(items)]
    elif isinstance(value, list) and parameter.name == "arms":
        words = [quoted_arm(str(arm)) for arm in value]
    else:
        words = [str(item) for item in several(value)]
    if parameter.multiple:
        return words
    text = ",".join(words)
    return str(folder / Path(text).expanduser()) if parameter.name in _PATHS else text


def say(text: str) -> None:
    print(printable(text))


def warn(text: str) -> None:
    print(f"Warning: {printable(text)}", file=sys.stderr)


def show(report: Report) -> None:
    """Print a report, with its warnings on standard error. Tables are folded only to fit a terminal."""
    report.print(Console(width=None if sys.stdout.isatty() else UNLIMITED_WIDTH))
    for warning in report.warnings:
        warn(warning)


@contextmanager
def json_document(wanted: bool) -> Iterator[dict[str, object]]:
    """If `wanted`, what the block prints goes to standard error, and the dict it fills to standard output."""
    document: dict[str, object] = {}
    with ExitStack() as redirected:
        if wanted:
            original = os.dup(1)  # the file descriptor too, since worker processes inherit it
            redirected.callback(os.close, original)
            redirected.callback(os.dup2, original, 1)
            os.dup2(2, 1)
            redirected.enter_context(redirect_stdout(sys.stderr))
        yield document
    if wanted:
        print(to_json(document))
