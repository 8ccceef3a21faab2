"""A command's options from a TOML file, which several commands may share."""

import tomllib
from collections.abc import Callable, Mapping
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, TypeAlias, cast

import typer
from typer.core import TyperArgument, TyperCommand, TyperOption

from agents.reporting.wording import quoted_arm
from offline_bandit_env.checks import unknown_name

_PATHS = ("file", "offline", "online", "out")
_CommandParameter: TypeAlias = TyperArgument | TyperOption


def takes_config(command: Callable[..., None]) -> Callable[..., None]:
    """Offer --config. The parser fills in the other options from it, so the command itself never sees it."""

    @wraps(command)
    def with_config(config: Path | None, **given: object) -> None:
        command(**given)

    option = typer.Option(metavar="FILE", help="Read options from this TOML file. The command line overrides them.")
    config = Parameter("config", Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[Path | None, option])
    vars(with_config)["__signature__"] = Signature([*signature(command).parameters.values(), config])
    return with_config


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
        words = [f"{key}={item}" for key, items in value.items() for item in _as_list(items)]
    elif isinstance(value, list) and parameter.name == "arms":
        words = [quoted_arm(str(arm)) for arm in value]
    else:
        words = [str(item) for item in _as_list(value)]
    if parameter.multiple:
        return words
    text = ",".join(words)
    return str(folder / Path(text).expanduser()) if parameter.name in _PATHS else text


def _as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]
