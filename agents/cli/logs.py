"""The options of every command that reads a log, and `offline-bandit inspect`, which shows what they read."""

import math
from collections.abc import Callable, Collection, Mapping
from functools import partial, wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, NamedTuple, cast

import typer

from agents.cli.command import say, show
from agents.cli.options import Document
from agents.reporting.report import Block, Note, Report, Section, Table
from offline_bandit_env.logs import read_log, read_pair
from offline_bandit_env.logs.log import Log
from offline_bandit_env.logs.options import PERIOD_OPTIONS, READING_OPTIONS, ReadingOptions, flag, several

_FILE_HELP = "CSV, TSV, JSON Lines, Parquet or Excel."
_TYPES = {"where": list[str], "window": float}  # all others are text
_SHAPES = {"events": "one row per event", "totals": "totals beside counts", "summary": "means beside counts"}


class Reader(NamedTuple):
    """Reads logs with the options that the command was given, and always says what it took."""

    options: ReadingOptions

    def __call__(self, file: Path) -> Log:
        log = read_log(file, **self.options)
        say(_how_it_was_read(log))
        return log

    def pair(self, offline: Path | None, online: Path | None, by: str | None = None) -> tuple[Log | None, Log | None]:
        old, new = read_pair(offline, online, self.options | {"by": by})
        for log in filter(None, [new, old]):
            say(_how_it_was_read(log))
        return old, new

    def only(self, *allowed: str) -> dict[str, object]:
        for name, value in self.options.items():
            if value and name not in allowed:
                raise ValueError(f"{flag(name)} is for reading a log, which needs a file and --period")
        return {name: self.options.get(name) for name in allowed}


def reads_logs(command: Callable[..., Document], without: Collection[str] = ()) -> Callable[..., Document]:
    """Offer the reading options in place of the keyword `read`, which gets a reader that heeds them."""
    names = [name for name in READING_OPTIONS if name not in ("by", *without)]  # a command with segments has its own

    @wraps(command)
    def with_options(**given: object) -> Document:
        options = {name: given.pop(name) for name in names}
        return command(read=Reader(cast(ReadingOptions, options)), **given)

    # Typer has no option groups, and takes a command's options from its signature.
    parameters: list[Parameter] = []
    for own in signature(command).parameters.values():
        parameters += map(_as_parameter, names) if own.name == "read" else [own]
    vars(with_options)["__signature__"] = Signature(parameters)
    return with_options


reads_whole_logs = partial(reads_logs, without=PERIOD_OPTIONS)  # for a command that has no use for a choice of periods


def _as_parameter(name: str) -> Parameter:
    values, text = READING_OPTIONS[name]
    option = typer.Option(flag(name), metavar=values if isinstance(values, str) else "|".join(values), help=text)
    kind = _TYPES.get(name, str) | None
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, option])


def as_flags(options: Mapping[str, object]) -> list[str]:
    """The words of a command line that gives these options. A list repeats its flag, and None leaves it out."""
    pairs = [(name, value) for name, given in options.items() for value in several(given) if value is not None]
    return [word for name, value in pairs for word in (flag(name), str(value))]


@reads_logs
def inspect(file: Annotated[Path, typer.Argument(help=_FILE_HELP)], *, read: Reader) -> Document:
    """Show what is read from a log."""
    log = read(file)
    arms = {
        name: {"count": count, "mean": mean if count else math.nan, "sd": sd}
        for name, count, mean, sd in zip(log.arms, log.counts, log.means, log.sds, strict=True)
    }
    document: Document = {"arms": arms, "shape": log.shape, "binary": log.binary, "columns": log.columns}
    blocks: list[Block] = []
    if arms and "period" in log.columns:
        document["periods"] = log.periods
        if log.periods:  # there are none while every window is open
            blocks.append(Note(f"Periods: {len(log.periods):,}, from {log.periods[0]} to {log.periods[-1]}"))
    if arms:
        rows = [[name, f"{arm['count']:,}", _figure(arm["mean"]), _figure(arm["sd"])] for name, arm in arms.items()]
        show(Report("", [Section("", [*blocks, Table(["Arm", "Count", "Mean", "SD"], rows)])]))
    return document | {"doubts": log.doubts}


def _figure(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.6g}"


def _how_it_was_read(log: Log) -> str:
    name = Path(log.source).name
    if not log.arms:
        return f"{name} has no rows, so it says nothing about any arm"
    shape = _SHAPES[log.shape]
    if "unit" in log.columns and log.shape == "summary":
        shape = "a ratio of totals, with the noise of its units"
    elif log.detail.options.get("totals") == "running":
        shape = f"running {shape}"
    rewards = ", with rewards of 0 and 1" if log.binary else ""
    columns = ", ".join(f"{role} = {heading!r}" for role, heading in log.columns.items())
    return f"Read {name} as {shape}{rewards}: {columns}"
