"""The options for reading a log, as far as they can be checked without it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

CHOICES = {
    "reward_is": ("total", "mean", "percent"),
    "decimal": (".", ","),
    "empty": ("zero", "skip"),
    "totals": ("running", "each"),
}
Where: TypeAlias = str | Iterable[str] | Mapping[str, Any]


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
