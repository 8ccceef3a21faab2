"""The one list of the options for reading a log, and what can be checked of them without the log."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import date
from typing import Annotated, NamedTuple, TypeAlias, TypedDict, get_type_hints

from offline_bandit_env.checks import unknown_name

NONE = "none"  # in place of a column's name
MAX_SEGMENTS = 30  # of a read-out
_FORMS = ("successes", "rate", "percent", "total", "mean")
Where: TypeAlias = str | Iterable[str] | Mapping[str, object]
Cutoff: TypeAlias = str | int | date | None  # the first or the last period to keep


class Usage(NamedTuple):
    values: str | tuple[str, ...]  # a placeholder, or the only choices
    help: str


class ReadingOptions(TypedDict, total=False):
    """The keywords of `read_log`. Commands and sweeps offer them under the same names, and None leaves one out."""

    arm: Annotated[str | None, Usage("COLUMN", "The log's column of arm names.")]
    reward: Annotated[str | None, Usage("COLUMN", "The log's column of rewards.")]
    count: Annotated[str | None, Usage("COLUMN", "The column that counts a row's events, or none if a row is one.")]
    period: Annotated[str | None, Usage("COLUMN", "The column of days or weeks, or none. If two logs differ, OLD,NEW.")]
    reward_is: Annotated[str | None, Usage(_FORMS, "What the reward is, beside a count. The first three mean 0 or 1.")]
    decimal: Annotated[str | None, Usage((".", ","), "The decimal mark, if the log leaves it open.")]
    sheet: Annotated[str | None, Usage("NAME", "The worksheet, if an Excel file has several.")]
    empty: Annotated[str | None, Usage(("zero", "skip"), "Whether a blank reward is 0, or unknown.")]
    totals: Annotated[str | None, Usage(("running", "each"), "Whether a row includes earlier periods; or OLD,NEW.")]
    unit: Annotated[str | None, Usage("COLUMN", "The column of ids whose rows are one pull, or none.")]
    where: Annotated[Where | None, Usage("COLUMN=VALUE", "Keep only these rows. It may be repeated.")]
    exposed: Annotated[str | None, Usage("COLUMN", "For late conversions: the column of exposure times.")]
    converted: Annotated[str | None, Usage("COLUMN", "The column of conversion times, or none.")]
    window: Annotated[float | None, Usage("DAYS", "A conversion counts within this many days of its exposure.")]
    as_of: Annotated[str | date | None, Usage("TIME", "Leave out windows still open then; by default the latest time.")]
    period_length: Annotated[str | None, Usage(("week", "month"), "Group periods that are dates.")]
    since: Annotated[Cutoff, Usage("PERIOD", "The first period to keep. Of two logs, it is for the new one.")]
    until: Annotated[Cutoff, Usage("PERIOD", "The last period to keep. Of two logs, it is for the new one.")]
    timezone: Annotated[str | None, Usage("NAME", "The zone in which timestamps are cut to dates, as Europe/Paris.")]
    by: Annotated[str | None, Usage("COLUMN", "Compare the arms within each value of this column.")]
    unit_reward: Annotated[str | None, Usage(("sum", "mean", "max"), "How the rewards of one unit are joined.")]
    success: Annotated[str | int | None, Usage("VALUE|any", "The reward is 1 where its cell has this, or any, value.")]


READING_OPTIONS: dict[str, Usage] = {
    name: hint.__metadata__[0] for name, hint in get_type_hints(ReadingOptions, include_extras=True).items()
}
PERIOD_OPTIONS = ("period_length", "since", "until", "timezone")
WINDOW_OPTIONS = ("exposed", "converted", "window", "as_of")
# The options that have no use without another.
DEPENDENTS = {"converted": WINDOW_OPTIONS, "period": PERIOD_OPTIONS, "unit": ("unit_reward",)}
# A benchmark takes each log whole, so it has no use for the options that choose periods or segments.
WHOLE_LOG_OPTIONS = tuple(name for name in READING_OPTIONS if name not in (*PERIOD_OPTIONS, "by"))


class MisfitError(ValueError):
    """An option that cannot apply to this log, though it may to the other log of a pair."""

    def __init__(self, message: str, option: str = "") -> None:
        super().__init__(message)
        self.option = option


def flag(name: str, *values: object) -> str:
    """An option as one types it on the command line. Several values are alternatives."""
    spelled = f"--{name.replace('_', '-')}"
    return " or ".join(f"{spelled} {quoted(str(value))}" for value in values) or spelled


def quoted(value: str) -> str:
    return value if re.fullmatch(r"[\w,.=-]+", value) else f'"{value}"'


def check_options(options: Mapping[str, object]) -> None:
    for name, value in options.items():
        if name not in READING_OPTIONS:
            raise TypeError(str(unknown_name("reading option", name, READING_OPTIONS)))
        choices = READING_OPTIONS[name].values
        if isinstance(choices, tuple) and value not in (None, *choices):
            raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")
    given = {name for name, value in options.items() if value is not None}
    used = {name for name in given if name not in ("count", "unit", "converted") or options[name] != NONE}
    if used.intersection(WINDOW_OPTIONS) and not used >= {"exposed", "converted", "window"}:
        raise ValueError(f"late conversions need all of {window_flags('COLUMN', 'COLUMN')}")
    if "converted" in used and used & {"reward", "count"}:
        raise ValueError(f"with {flag('converted')}, a row's times give the reward; give no reward or count")
    for name, needed in [("unit_reward", "unit"), ("success", "reward")]:
        if name in used and needed not in used:
            raise ValueError(f"{flag(name)} needs {flag(needed, 'COLUMN')}")


def window_flags(exposed: str, converted: str) -> str:
    return f"{flag('exposed', exposed)} {flag('converted', converted)} {flag('window', 'DAYS')}"


def conditions(where: Where | None) -> dict[str, list[str]]:
    wanted = defaultdict(list)
    if isinstance(where, Mapping):
        for column, values in where.items():
            wanted[str(column)] = [str(value) for value in several(values)]
    elif where is not None:
        for text in several(where):
            column, equals, value = str(text).partition("=")
            if not equals:
                raise ValueError(f"cannot read {flag('where')} {text!r}; write COLUMN=VALUE")
            wanted[column.strip()].append(value)
    return wanted


def several(values: object) -> Iterable[object]:
    return values if isinstance(values, Iterable) and not isinstance(values, str) else [values]
