"""The options for reading a log, as far as they can be checked without it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from offline_bandit_env.checks import real_number

CHOICES = {
    "reward_is": ("total", "mean", "percent"),
    "decimal": (".", ","),
    "empty": ("zero", "skip"),
    "totals": ("running", "each"),
    "period_length": ("week", "month"),
}
Where: TypeAlias = str | Iterable[str] | Mapping[str, Any]


class Window(NamedTuple):
    exposed: str
    converted: str
    days: float
    as_of: str | None


def window_of(exposed: str | None, converted: str | None, days: float | None, as_of: object) -> Window | None:
    if converted in (None, "none") and (exposed, days, as_of) == (None, None, None):
        return None
    if exposed is None or converted is None or days is None:
        raise ValueError("late conversions need all of --exposed COLUMN, --converted COLUMN and --window DAYS")
    return Window(exposed, converted, real_number("window", days, 1e-6, 10_000), None if as_of is None else str(as_of))


def conditions(where: Where | None) -> dict[str, list[str]]:
    """The values to keep, by column."""
    wanted = defaultdict(list)
    if isinstance(where, Mapping):
        for column, values in where.items():
            wanted[str(column)] = [*map(str, _several(values))]
    elif where is not None:
        for text in _several(where):
            column, equals, value = str(text).partition("=")
            if not equals:
                raise ValueError(f"cannot read --where {text!r}; write COLUMN=VALUE")
            wanted[column.strip()].append(value)
    return wanted


def _several(values: Any) -> Iterable[Any]:
    return values if isinstance(values, Iterable) and not isinstance(values, str) else [values]


class MisfitError(ValueError):
    """An option that cannot apply to this log, though it may to the other log of a pair."""

    def __init__(self, option: str, message: str) -> None:
        super().__init__(option, message)
        self.option = option

    def __str__(self) -> str:
        return str(self.args[1])
