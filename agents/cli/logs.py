"""Reading a log for a command, which always says what it took."""

from collections.abc import Callable, Collection, Mapping
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from agents.cli.output import say, warn
from agents.reporting.log_report import how_it_was_read
from offline_bandit_env import Log, read_log
from offline_bandit_env.logs.options import NONE, PERIOD_OPTIONS, MisfitError, flag_of

# By their keywords in `read_log`.
READING_OPTIONS = {
    "arm": typer.Option("--arm", metavar="COLUMN", help="The log's column of arm names."),
    "reward": typer.Option("--reward", metavar="COLUMN", help="The log's column of rewards."),
    "count": typer.Option(
        "--count", metavar="COLUMN", help="The column that counts a row's events, or none if a row is one."
    ),
    "period": typer.Option(
        "--period",
        metavar="COLUMN",
        help="The column of days or weeks, or none; by default the only one of dates. If two logs differ, OLD,NEW.",
    ),
    "reward_is": typer.Option(
        metavar="successes|rate|percent|total|mean",
        help="What the reward is, beside a count. The first three are for rewards of 0 and 1.",
    ),
    "decimal": typer.Option(metavar=".|,", help="The decimal mark, if the log leaves it open."),
    "sheet": typer.Option(help="The worksheet, if an Excel file has several."),
    "empty": typer.Option(metavar="zero|skip", help="Whether a blank reward is 0, or unknown."),
    "totals": typer.Option(
        metavar="running|each",
        help="Whether a row includes the earlier periods. For two logs that differ, write OLD,NEW.",
    ),
    "unit": typer.Option("--unit", metavar="COLUMN", help="The column of ids whose rows are one pull, or none."),
    "where": typer.Option(metavar="COLUMN=VALUE", help="Keep only these rows. It may be repeated."),
    "exposed": typer.Option(metavar="COLUMN", help="For late conversions: the column of exposure times."),
    "converted": typer.Option(metavar="COLUMN", help="The column of conversion times, or none."),
    "window": typer.Option(metavar="DAYS", help="A conversion counts within this many days of its exposure."),
    "as_of": typer.Option(metavar="TIME", help="Leave out windows still open then; by default the file's latest time."),
    "period_length": typer.Option(metavar="week|month", help="Group periods that are dates."),
    "since": typer.Option(metavar="PERIOD", help="The first period to keep. Of two logs, it is for the new one."),
    "until": typer.Option(metavar="PERIOD", help="The last period to keep. Of two logs, it is for the new one."),
    "timezone": typer.Option(metavar="NAME", help="The zone in which timestamps are cut to dates, as Europe/Paris."),
    "unit_reward": typer.Option(metavar="sum|mean|max", help="How the rewards of one --unit are joined."),
    "success": typer.Option(
        metavar="VALUE|any", help="The reward is 1 where its cell has this value, or is not blank."
    ),
}
# Two logs often differ in these, so each need fit only one of them.
_FOR_EITHER = {"totals", "unit", "where", "converted", "timezone", "success"}
# The options that go when another is not applied.
_DEPENDENTS = {
    "converted": ("exposed", "window", "as_of"),
    "period": PERIOD_OPTIONS,
    "unit": ("unit_reward",),
}
_TYPES = {"where": list[str], "window": float}


class Reader:
    """Reads logs with the options that the command was given."""

    def __init__(self, options: dict[str, Any]) -> None:
        self.options = options  # by their keywords in `read_log`
        self.used: dict[Path, dict[str, Any]] = {}  # the options that each file was read with
        self._not_applied: set[str] = set()  # to one log of a pair

    def __call__(self, file: Path, **more: object) -> Log:
        """Read one log, and say how. The keywords take the place of the command's options."""
        options: dict[str, Any] = self.options | more
        log = read_log(file, **options)
        self.used.setdefault(file, options)
        say(how_it_was_read(log, file.name, options["totals"] == "running"))
        return log

    def only(self, *allowed: str) -> dict[str, Any]:
        """The options for a table that is no log, which takes no others."""
        for name, value in self.options.items():
            if value and name not in allowed:
                raise ValueError(f"{flag_of(name)} is for reading a log, which needs a file and --period")
        return {name: self.options[name] for name in allowed}

    def pair(self, offline: Path | None, online: Path | None, by: str | None = None) -> tuple[Log | None, Log | None]:
        """The old log and the new one. An old log may always lack the period, and beside a new one the segments."""
        if offline and online:
            return self._both(offline, online, by)
        if offline:
            return self._leniently(offline, {"period"}, by=by), None
        if online:
            return None, self(online, by=by)
        return None, None

    def _both(self, offline: Path, online: Path, by: str | None) -> tuple[Log, Log]:
        period = self.options["period"]
        old_totals = new_totals = self.options["totals"]
        either = _FOR_EITHER
        if old_totals and "," in old_totals:
            old_totals, new_totals = old_totals.split(",", 1)
            either = _FOR_EITHER - {"totals"}
        try:
            new = self._leniently(online, either, period=period, by=by, totals=new_totals)
        except MisfitError as error:
            if not (error.option == "period" and period and "," in period):
                raise
            period, named = period.split(",", 1)  # no column has the whole name
            new = self._leniently(online, either, period=named or NONE, by=by, totals=new_totals)
        may_lack = {"period", "period_length", "by", *either}
        old = self._leniently(offline, may_lack, period=period, by=by, totals=old_totals, since=None, until=None)
        if "totals" in either - self._not_applied:
            _check_same_totals(old, new)
        return old, new

    def _leniently(self, file: Path, may_lack: set[str], **more: object) -> Log:
        """Leaves out each option of `may_lack` that does not fit the file, unless the other log lacked it too."""
        try:
            return self(file, **more)
        except MisfitError as error:
            if error.option not in may_lack - self._not_applied:
                raise
            if error.option != "by":  # an old log is not expected to have the segments
                warn(f"{flag_of(error.option)} is not applied to {file.name}. {error}")
            self._not_applied.add(error.option)
            left_out = dict.fromkeys([error.option, *_DEPENDENTS.get(error.option, ())])
            return self._leniently(file, may_lack, **more | left_out)


def as_flags(options: Mapping[str, object]) -> list[str]:
    """The words of a command line that gives these options. A list repeats its flag, and None leaves it out."""
    words = []
    for name, given in options.items():
        for value in given if isinstance(given, list) else [given]:
            if value is not None:
                words += [flag_of(name), str(value)]
    return words


def _check_same_totals(old: Log, new: Log) -> None:
    if old.detail.unlike_running == new.detail.unlike_running:
        return
    daily, choice = (old, "each,running") if old.detail.unlike_running else (new, "running,each")
    raise ValueError(
        f"{daily.source} does not look like running totals. Say what the old log and the new one hold, with "
        f"--totals {choice} or --totals running,running"
    )


def reads_whole_logs(command: Callable[..., None]) -> Callable[..., None]:
    """As `reads_logs`, for a command that has no use for a choice of periods."""
    return reads_logs(command, without=PERIOD_OPTIONS)


def reads_logs(command: Callable[..., None], without: Collection[str] = ()) -> Callable[..., None]:
    """Offer the reading options in place of the keyword `read`, which gets a reader that heeds them."""
    offered_options = {name: option for name, option in READING_OPTIONS.items() if name not in without}

    @wraps(command)
    def with_options(**given: object) -> None:
        command(read=Reader({name: given.pop(name) for name in offered_options}), **given)

    # Typer has no option groups, and takes a command's options from its signature.
    group = []
    for name, option in offered_options.items():
        kind = _TYPES.get(name, str) | None
        group.append(Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, option]))
    own = signature(command).parameters.values()
    offered = [new for parameter in own for new in (group if parameter.name == "read" else [parameter])]
    vars(with_options)["__signature__"] = Signature(offered)
    return with_options
