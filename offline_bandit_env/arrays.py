"""Arrays and frames from the user, as checked arrays of numbers."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Protocol, Self, TypeAlias, TypeGuard, TypeVar

import numpy as np
from numpy.typing import NDArray

from offline_bandit_env.checks import MAX_MAGNITUDE, Floats, whole_number

MAX_ROWS = 10**6  # of a table or a log
MAX_CELLS = 2 * 10**7  # rows times features
MAX_FEATURE = 1e6
Names: TypeAlias = tuple[Hashable, ...]
ScalarT = TypeVar("ScalarT", bound=np.generic)


class Frame(Protocol):
    """What the frames of pandas and Polars share."""

    columns: Sequence[Hashable]
    dtypes: Iterable[object]

    def __getitem__(self, columns: object) -> Self: ...


def is_frame(values: object) -> TypeGuard[Frame]:
    """Whether it is a pandas or Polars frame, told without importing either."""
    return hasattr(values, "columns")


def column_names(values: object) -> Names | None:
    """None for an array, and for a frame whose columns are only numbered."""
    if not is_frame(values) or list(values.columns) == list(range(len(values.columns))):
        return None
    return tuple(values.columns)


def in_order(values: object, names: Names | None) -> object:
    """A frame of just these columns is put in their order. Anything else is taken by position."""
    if not is_frame(values):
        return values
    wanted = list(names or range(len(values.columns)))
    if set(values.columns) == set(wanted) and list(values.columns) != wanted:
        return values[wanted]
    return values


def is_missing(value: object) -> bool:
    """pandas's NA has no truth value, so it is known by its type."""
    return value is None or type(value).__name__ == "NAType" or value != value


def read_only(array: NDArray[ScalarT]) -> NDArray[ScalarT]:
    """Compiled code is made for one layout of each array."""
    array = np.ascontiguousarray(array)
    array.setflags(write=False)
    return array


def check_size(name: str, rows: int, n_features: int) -> None:
    """Refuse a table with more rows or cells than the limits."""
    whole_number(f"the rows of {name}", rows, 0, MAX_ROWS)
    whole_number(f"the rows of {name} times the features", rows * n_features, 0, MAX_CELLS)


def check_shape(name: str, array: Floats | None, shape: tuple[int | None, ...], other: str) -> None:
    """Refuse an array whose shape does not match the argument `other`. A size of None matches any."""
    if array is not None and any(size not in (None, found) for size, found in zip(shape, array.shape, strict=True)):
        needed = ", ".join("any" if size is None else f"{size}" for size in shape)
        raise ValueError(f"{name} has the shape {array.shape}, but must have ({needed}) to match {other}")


def floats(name: str, values: object, axes: tuple[str, ...]) -> Floats:
    """A read-only copy, with NaN for each missing value."""
    if hasattr(values, "toarray"):
        raise ValueError(f"{name} is a sparse matrix; make it dense with .toarray()")
    try:
        try:
            array = np.array(values, dtype=np.float64)
        except TypeError:  # NumPy reads None as NaN, but not pandas's NA
            cells = np.array(values, dtype=object)
            cells[np.vectorize(is_missing, otypes=[bool])(cells)] = np.nan
            array = cells.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        found = "" if "sequence" in str(error) else f": {error}"  # NumPy names a bad cell, but no ragged row
        raise ValueError(f"{name} must hold numbers, in rows of one length{found}") from None
    if array.ndim != len(axes):
        raise ValueError(f"{name} must have the shape ({', '.join(axes)}), not {array.shape}")
    return read_only(array)


def numbers(name: str, values: object, axes: tuple[str, ...], limit: float = MAX_MAGNITUDE) -> Floats:
    """A read-only copy, of which no value is missing or beyond ±`limit`."""
    array = floats(name, values, axes)
    is_valid = abs(array) <= limit
    if is_valid.all():
        return array
    place = np.argwhere(~is_valid)[0].tolist()
    value = array[tuple(place)]
    names = column_names(values)
    if names:
        place[-1] = names[place[-1]]
    if np.isnan(value):
        raise ValueError(f"{name}{place} is NaN or missing; fill in such values, or drop their rows")
    raise ValueError(f"{name}{place} is {value:g}, beyond the limit of ±{limit:g}")


def feature_table(name: str, values: object) -> Floats:
    """Contexts, with one row each."""
    shape: Sequence[int] = getattr(values, "shape", ())
    if len(shape) == 2:  # refused before it is copied
        check_size(name, rows=shape[0], n_features=shape[1])
    columns = _categorical_columns(values)
    if columns:
        raise ValueError(
            f"{name} must hold numbers, but the column {columns[0]!r} holds text, categories or times. One-hot encode "
            "it, as pandas.get_dummies does, or convert it to numbers if it is a quantity"
        )
    array = numbers(name, values, ("rows", "features"), MAX_FEATURE)
    check_size(name, rows=len(array), n_features=array.shape[1])
    return array


def _categorical_columns(values: object) -> list[Hashable]:
    """The columns that are no quantities, though NumPy might read them so, as it does the postcode "90210"."""
    if is_frame(values):
        kinds = {column: str(dtype).lower() for column, dtype in zip(values.columns, values.dtypes, strict=True)}
        return [
            column
            for column, kind in kinds.items()
            if kind.startswith(("categor", "enum", "str", "date", "time", "duration"))
            or (kind == "object" and _has_text(np.asarray(values[column]).ravel()))
        ]
    if isinstance(values, np.ndarray) and values.dtype != object:
        return []
    try:
        cells = np.array(values, dtype=object)
    except ValueError:  # ragged rows, which `floats` reports
        return []
    if cells.ndim != 2:
        return []
    with_text: list[Hashable] = [place for place, column in enumerate(cells.T) if _has_text(column)]
    # Rows from csv.reader are all text, and that says nothing about any one column.
    return with_text if len(with_text) < cells.shape[1] else []


def _has_text(cells: Iterable[object]) -> bool:
    return any(issubclass(kind, str) for kind in set(map(type, cells)))


def read_propensities(values: object, rows: int) -> Floats:
    """NaN stands for one that is not known."""
    propensities = floats("the log's propensities", values, ("rows",))
    if len(propensities) != rows:
        raise ValueError(f"the log has {rows:,} actions and {len(propensities):,} propensities")
    invalid = np.flatnonzero((propensities <= 0) | (propensities > 1))
    if len(invalid):
        raise ValueError(
            f"the log's propensities[{invalid[0]}] is {propensities[invalid[0]]:g}, but the probability of a logged "
            "action is above 0 and at most 1; give NaN where it is not known"
        )
    return propensities
