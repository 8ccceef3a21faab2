"""The `offline-bandit` command. Each command imports its machinery when it runs, so that `--help` starts at once."""

import atexit
import gc
import io
import shlex
import sys
import warnings
from collections import Counter
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from agents.cli.command import as_command, read_config, warn
from agents.cli.live import advise, next_batch, plan, readout
from agents.cli.logs import inspect
from agents.cli.run import list_names, run, train
from agents.cli.studies import demo, paper, suite, sweep
from offline_bandit_env.logs.options import READING_OPTIONS


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        values, _, seen = self.make_parser(ctx).parse_args(list(args))
        for option in [option for option, times in Counter(seen).items() if times > 1 and not option.multiple]:
            if option.name in ("offline", "online", "config"):
                raise ValueError(f"{option.opts[0]} is given twice, and takes one file; put it all in one")
            warn(f"{option.opts[0]} is given twice, and only the last is used")
        if "config" in values:
            ctx.default_map = read_config(Path(values["config"]), str(self.name), ctx.parent.command.commands)
        rest = super().parse_args(ctx, args)
        for_a_log = [option.opts[0] for option in seen if option.name in READING_OPTIONS]
        if for_a_log and not any(ctx.params.get(log) for log in ("offline", "online", "file")):
            raise ValueError(f"{for_a_log[0]} is for reading a log, and none is given")
        return rest


app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
_COMMANDS = demo, run, suite, list_names, paper, train, inspect, advise, plan, next_batch, readout, sweep
_NAMES: dict[object, str] = {list_names: "list", next_batch: "next"}  # the others are called as their functions
for _function in _COMMANDS:
    app.command(_NAMES.get(_function), cls=_Command)(as_command(_function))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"offline-bandit {version('offline-bandit-env')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Bandit experiments that start from old, possibly biased data."""


def main(arguments: list[str] | None = None) -> None:
    """Run a command line, by default this process's. Bad input exits with 2 and a message."""
    if arguments is None:
        arguments = sys.argv[1:]
        # Numba and Matplotlib load many objects that never die, and searching them for cycles slows a short command.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    sys.path.append("")  # module:Class finds a file in the current folder
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: warn(str(message))
        try:
            app(arguments, prog_name="offline-bandit", obj=shlex.join(["offline-bandit", *arguments]))
        except (ValueError, OSError, ModuleNotFoundError) as error:
            print("Error:", error, *getattr(error, "__notes__", ()), file=sys.stderr)
            raise SystemExit(2) from None
