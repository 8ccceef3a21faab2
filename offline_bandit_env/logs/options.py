"""The options for reading a log, as far as they can be checked without it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple, TypeAlias

from offline_bandit_env.checks import real_number

NONE = "none"  # in place of a column's name
MAX_SEGMENTS = 30  # of a read-out
PERIOD_OPTIONS = ("period_length", "since", "until", "timezone")
CHOICES = {
    "reward_is": ("successes", "rate", "percent", "total", "mean"),
    "decimal": (".", ","),
    "empty": ("zero", "skip"),
    "totals": ("running", "each"),
    "period_length": ("week", "month"),
    "unit_reward": ("sum", "mean", "max"),
}
Where: TypeAlias = str | Iterable[str] | Mapping[str, object]
Period: TypeAlias = str | int | date


class Window(NamedTuple):
    """An attribution window: the columns of exposure and conversion times, its length, and the export's time."""

    exposed: str
    converted: str
    days: float
    as_of: str | None


@dataclass(frozen=True, kw_only=True)
class ReadingOptions:
    """The keywords of `read_log`, which explains each."""

    arm: str | None = None
    reward: str | None = None
    count: str | None = None
    period: str | None = None
    reward_is: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    empty: str | None = None
    totals: str | None = None
    unit: str | None = None
    where: Where | None = None
    exposed: str | None = None
    converted: str | None = None
    window: float | None = None
    as_of: str | date | None = None
    period_length: str | None = None
    since: Period | None = None
    until: Period | None = None
    timezone: str | None = None
    by: str | None = None
    unit_reward: str | None = None
    success: str | int | None = None

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            choice = getattr(self, name)
            if choice is not None and choice not in choices:
                raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {choice!r}")
        if self.conversion_window and (self.reward or self.count not in (None, NONE)):
            raise ValueError(
                "with --converted, each row is one pull and its times give the reward; give no reward or count"
            )
        if self.unit_reward is not None and self.unit in (None, NONE):
            raise ValueError("--unit-reward needs --unit, the column of ids")
        if self.success is not None and self.reward is None:
            raise ValueError("--success needs --reward, the column that shows a success")

    @property
    def needing_periods(self) -> list[str]:
        """The options that were given, and that work on periods."""
        return [name for name in PERIOD_OPTIONS if getattr(self, name) is not None]

    @property
    def conversion_window(self) -> Window | None:
        """The options for late conversions, which must come together; None if none is given."""
        if self.converted in (None, NONE) and (self.exposed, self.window, self.as_of) == (None, None, None):
            return None
        if self.exposed is None or self.converted is None or self.window is None:
            raise ValueError("late conversions need all of --exposed COLUMN, --converted COLUMN and --window DAYS")
        days = real_number("window", self.window, 1e-6, 10_000)
        return Window(self.exposed, self.converted, days, None if self.as_of is None else str(self.as_of))


def flag_of(name: str) -> str:
    """How the command line spells a keyword."""
    return f"--{name.replace('_', '-')}"


def conditions(where: Where | None) -> dict[str, list[str]]:
    """The values to keep, by column."""
    wanted = defaultdict(list)
    if isinstance(where, Mapping):
        for column, values in where.items():
            wanted[str(column)] = [str(value) for value in _several(values)]
    elif where is not None:
        for text in _several(where):
            column, equals, value = str(text).partition("=")
            if not equals:
                raise ValueError(f"cannot read --where {text!r}; write COLUMN=VALUE")
            wanted[column.strip()].append(value)
    return wanted


def _several(values: object) -> Iterable[object]:
    return values if isinstance(values, Iterable) and not isinstance(values, str) else [values]


class MisfitError(ValueError):
    """An option that cannot apply to this log, though it may to the other log of a pair."""

    def __init__(self, option: str, message: str) -> None:
        super().__init__(option, message)
        self.option = option

    def __str__(self) -> str:
        return str(self.args[1])
