"""The stated limits, and checks that name what is wrong with an input: a number, a name, an array or a bound."""

import difflib
import importlib
import inspect
import math
import os
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from decimal import Decimal
from functools import partial
from numbers import Real
from typing import Any, Protocol, Self, TypeAlias, TypeGuard, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]
ColumnNames: TypeAlias = tuple[Hashable, ...]
BiasBound: TypeAlias = float | str | Sequence[float | str] | Mapping[str, float | str] | Floats
ScalarT = TypeVar("ScalarT", bound=np.generic)

MAX_ARMS = 10_000
MAX_HORIZON = 10**9
MAX_COUNT = 10**12
MAX_MAGNITUDE = 1e15


class Frame(Protocol):
    columns: Sequence[Hashable]

    def __getitem__(self, columns: object) -> Self: ...


def whole_number(name: str, value: object, low: int, high: int) -> int:
    """`value` as an int. 1e4 passes; 2.5, True and "7" do not."""
    if not _is_number(value) or not (isinstance(value, int) or (math.isfinite(value) and value == int(value))):
        raise ValueError(f"{name} must be a whole number, not {value!r}")
    number = int(value)
    if not low <= number <= high:
        raise ValueError(f"{name} must be from {low:,} to the limit of {high:,}, not {number:,}")
    return number


def real_number(name: str, value: object, low: float = -MAX_MAGNITUDE, high: float = MAX_MAGNITUDE) -> float:
    """`value` as a float from `low` to `high`. NaN, True and "7" are refused."""
    if not _is_number(value) or not low <= float(value) <= high:
        raise ValueError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}")
    return float(value)


def _is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, (int, float, Real, Decimal)) and not isinstance(value, bool)


def check_sigma(sigma: object) -> float:
    return real_number("sigma", sigma, 1 / MAX_MAGNITUDE)


def check_goal(goal: object) -> str:
    if not isinstance(goal, str) or goal not in ("max", "min"):
        raise ValueError(f"goal must be 'max' if a higher reward is better, or 'min' if a lower one is, not {goal!r}")
    return goal


def check_names(arms: object, n_arms: int) -> tuple[str, ...]:
    arms = range(n_arms) if arms is None else arms
    if isinstance(arms, str) or not isinstance(arms, Iterable):
        raise ValueError(f"arms must be a list of the arms' names, not {arms!r:.80}")
    names = tuple(map(str, arms))
    if len(names) != n_arms or len(set(names)) != n_arms:
        raise ValueError(f"arms must be {n_arms} different names, not {names!r:.80}")
    return names


def unknown_name(kind: str, name: object, known: Iterable[str]) -> ValueError:
    names = list(known)
    nearest = difflib.get_close_matches(str(name), names) or difflib.get_close_matches(str(name).lower(), names)
    if nearest:
        return ValueError(f"unknown {kind} {name!r}; did you mean {' or '.join(map(repr, nearest))}?")
    listed = [*names[:40], "..."] if len(names) > 40 else names
    return ValueError(f"unknown {kind} {name!r}; choose from {', '.join(listed) or 'none'}")


def parse_spec(spec: str) -> tuple[str, dict[str, object]]:
    """The name and the options of an agent or a function, from `name[option=value,option=value]`."""
    match = re.fullmatch(r"([^\[\]]+)(?:\[([^\[\]]*)\])?", spec.strip(", "))
    if not match:
        raise ValueError(f"cannot read {spec!r}; write name or name[option=value,option=value]")
    return match[1].strip(), dict(_option(text, spec) for text in (match[2] or "").split(",") if text)


def spec_text(name: str, options: Mapping[str, object]) -> str:
    pairs = [f"{key}={str(value).lower() if isinstance(value, bool) else value}" for key, value in options.items()]
    return f"{name}[{','.join(pairs)}]" if pairs else name


def _option(text: str, spec: str) -> tuple[str, object]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise ValueError(f"cannot read {text!r} in {spec!r}; write option=value")
    if value.lower() in ("true", "false"):
        return key, value.lower() == "true"
    try:
        return key, int(value) if value.lstrip("-").isdigit() else float(value)
    except ValueError:
        return key, value.strip("'\"")


def import_object(kind: str, text: str) -> Any:
    """The object that "module:name" points to. That of "module:name[option=value]" is called with those options."""
    path, options = parse_spec(text)
    module, _, name = path.partition(":")
    try:
        found = importlib.import_module(module)
    except (ImportError, AttributeError, SyntaxError, TypeError, ValueError) as error:
        raise ValueError(f"cannot load the {kind} {path!r}: {error}") from error
    if not hasattr(found, name):  # its repr has the file, which shows when another module took the name
        raise ValueError(f"cannot load the {kind} {path!r}: {found!r} has no attribute {name!r}")
    function = getattr(found, name)
    if not options:
        return function
    try:
        inspect.signature(function).bind_partial(**options)
    except TypeError as error:
        raise ValueError(f"the {kind} {text!r} does not take those options: {error}") from None
    return partial(function, **options)


def takes(function: object, n_arguments: int) -> bool:
    if not callable(function):
        return False
    try:
        inspect.signature(function).bind(*range(n_arguments))
    except (TypeError, ValueError):
        return False
    return True


def given_only(**arguments: object) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}


def floats(name: str, values: object) -> Floats:
    if hasattr(values, "toarray"):
        raise ValueError(f"{name} is a sparse matrix; make it dense with .toarray()")
    try:
        try:
            return np.array(values, dtype=np.float64)
        except TypeError:  # NumPy reads None as NaN, but not pandas's NA
            cells = np.array(values, dtype=object)
            return np.where(np.vectorize(is_missing, otypes=[bool])(cells), np.nan, cells).astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        cause = ", in rows of one length" if "sequence" in str(error) else f": {error}"
        raise ValueError(f"{name} must hold numbers{cause}") from None


def shaped(name: str, values: object, *forms: tuple[str, ...], **sizes: int) -> Floats:
    """Read-only `floats`, with the axes of one of the `forms`. An axis that is in `sizes` must have that length."""
    array = floats(name, values)
    axes = next((axes for axes in forms if len(axes) == array.ndim), None)
    if axes is None:
        shapes = " or ".join(f"({', '.join(axes)})" for axes in forms)
        raise ValueError(f"{name} must have the shape {shapes}, not {array.shape}")
    needed = tuple(map(sizes.get, axes, array.shape))
    if array.shape != needed:
        raise ValueError(f"{name} has the shape {array.shape}, but must have ({', '.join(axes)}) = {needed}")
    return read_only(array)


def within(name: str, array: Floats, low: float, high: float, columns: ColumnNames | None = None) -> Floats:
    """The array, if no value is missing or out of range. `columns` names the places along its last axis."""
    is_valid = (array >= low) & (array <= high)
    if is_valid.all():
        return array
    place = np.argwhere(~is_valid)[0].tolist()
    value = array[tuple(place)]
    if columns:
        place[-1] = columns[place[-1]]
    if value < 0 and low == 0:
        raise ValueError(f"{name}{place or ''} is negative: {value:g}")
    fault = "NaN or missing; fill it in" if np.isnan(value) else f"{value:g}, outside the limit [{low:g}, {high:g}]"
    raise ValueError(f"{name}{place or ''} is {fault}")


def numbers(name: str, values: object, *forms: tuple[str, ...], **sizes: int) -> Floats:
    return within(name, shaped(name, values, *forms, **sizes), -MAX_MAGNITUDE, MAX_MAGNITUDE, column_names(values))


def whole_numbers(name: str, array: Floats, high: int = MAX_COUNT) -> Integers:
    is_fraction = within(name, array, 0, high) % 1 > 0
    if is_fraction.any():
        raise ValueError(f"{name} must be whole numbers, not {array[is_fraction][0]:g}")
    return read_only(array.astype(np.int64))


def per_arm(name: str, values: object, n_arms: int, low: float, high: float, *, shared: bool = False) -> Floats:
    """A fresh array of one number per arm. With `shared`, a single number serves all arms."""
    array = floats(name, values)
    if shared and array.ndim == 0:
        array = np.full(n_arms, array)
    if array.shape != (n_arms,):
        found = f"length {len(array)}" if array.ndim == 1 else f"the shape {array.shape}"
        raise ValueError(f"{name} has {found}, but there are {n_arms} arms")
    return within(name, array, low, high)


def counts_per_arm(values: object, n_arms: int) -> Integers:
    return whole_numbers("offline_counts", per_arm("offline_counts", values, n_arms, 0, MAX_COUNT, shared=True))


def read_only(array: NDArray[ScalarT]) -> NDArray[ScalarT]:
    """Compiled code is made for one layout of each array."""
    array = np.ascontiguousarray(array)
    array.setflags(write=False)
    return array


def is_frame(values: object) -> TypeGuard[Frame]:
    return hasattr(values, "columns")


def column_names(values: object) -> ColumnNames | None:
    """None for an array, and for a frame whose columns are only numbered."""
    if not is_frame(values) or list(values.columns) == list(range(len(values.columns))):
        return None
    return tuple(values.columns)


def is_missing(value: object) -> bool:
    """pandas's NA has no truth value, so it is known by its type."""
    return value is None or type(value).__name__ == "NAType" or value != value


def resolve_bound(
    bound: BiasBound, arms: Sequence[str], offline_sample_means: Floats, shifts: Floats | None = None
) -> Floats:
    """V for each arm. A mapping leaves the arms that it omits unbounded. "oracle" needs the true `shifts`."""
    if hasattr(bound, "items"):  # a mapping, or a pandas Series
        named = {str(arm): value for arm, value in bound.items()}
        if unknown := named.keys() - set(arms):
            raise unknown_name("arm in bias_bound", min(unknown), arms)
        values: list[object] = [named.get(arm, math.inf) for arm in arms]
    elif isinstance(bound, str) or not np.iterable(bound):
        values = [bound] * len(arms)
    else:
        values = list(bound)
    for arm, value in enumerate(values[: len(arms)]):
        if isinstance(value, str):
            values[arm] = _from_text(value, offline_sample_means[arm], None if shifts is None else shifts[arm])
    return per_arm("bias_bound", values, len(arms), 0, math.inf)


def bound_text(bound: object) -> str:
    """Its values without the arms' names, which may be such as "20% off" or "oracle"."""
    return str([value for _, value in bound.items()] if hasattr(bound, "items") else bound)


def _from_text(text: str, offline_sample_mean: float, shift: float | None) -> float:
    text = text.strip()
    if text == "oracle":
        if shift is None:
            raise ValueError("bias_bound 'oracle' needs the true means, which only a simulation has")
        return abs(shift)
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        raise ValueError(f"bias_bound must be a number, a share like '5%', 'inf' or 'oracle', not {text!r}") from None
    # A share is of the sample mean, which agents see anyway; the true mean would leak through V.
    is_share = text.endswith("%") and 0 <= number < math.inf
    return number / 100 * abs(offline_sample_mean) if is_share else number


def bound_for(shift: float, slack: float) -> float:
    """A family's V, without the rounding error of the product."""
    return float(round(shift * slack, 15))


def scaled_bound(bound: Floats, bias_scale: float, no_bound: float = math.inf) -> Floats:
    return np.multiply(bound, bias_scale, out=bound.copy(), where=bound < no_bound)


def values_by_arm(flag: str, text: str) -> dict[str, str]:
    """From text such as A=0.1,B=5%. A part without "=" belongs to an arm name that holds a comma."""
    pair = r"(.*?)=([^,=]*)(?:,|$)"
    rest = re.sub(pair, "", text)
    if rest or not text:
        raise ValueError(f"{flag} gives no value for {rest!r}; write ARM=VALUE")
    return {arm.strip(): value.strip() for arm, value in re.findall(pair, text)}


def plain(value: Any) -> Any:
    """`value` as strict JSON holds it: NaN becomes null, infinity text, and any other object its name."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "fi" and np.isfinite(value).all():
        return value.tolist()
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "__qualname__"):
        return f"{value.__module__}:{value.__qualname__}"
    return f"<{type(value).__name__}>"
