"""Compile a plain Python function, and the plain functions it calls, with a cache that cannot go stale.

Numba keys its cache on one file's date, so it misses a change to a helper elsewhere. Here every function
is copied under a name that holds the fingerprint of them all.
"""

from collections.abc import Callable
from types import CellType, FunctionType, ModuleType
from typing import Any

from agents.benchmark.fingerprint import fingerprint, is_library, is_ours, names_in

# No fastmath: compiled and interpreted code must round alike. NumPy's error model gives x/0 = inf in both.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
_dispatchers: dict[str, Any] = {}
_built_in: dict[object, Callable[..., Any]] = {}
_target: Any = None
_borrow: Any = None


class NotCompilableError(Exception):
    """Numba refused the function, or changed what it does."""


def _entry(*arguments: Any) -> Any:
    # Numba caches a function that reaches its callee through a global, but not through a closure.
    return _target(*_borrow(arguments))


def _borrowing() -> Any:
    """An intrinsic that marks every array in a tuple as not owned, which is safe while the caller holds them.

    Otherwise a user's index function pays for the atomic reference counts of all the state's arrays.
    """
    from numba import extending, types

    def disown(context: Any, builder: Any, kind: Any, value: Any) -> Any:
        if isinstance(kind, types.BaseTuple):
            for position, item_kind in enumerate(kind):
                item = disown(context, builder, item_kind, builder.extract_value(value, position))
                value = builder.insert_value(value, item, position)
        elif isinstance(kind, types.Array | types.NumPyRandomGeneratorType):
            fields = context.make_helper(builder, kind, value)
            fields.meminfo = fields.meminfo.type(None)
            value = fields._getvalue()
        return value

    def borrow(typing_context: Any, kind: Any) -> Any:
        return kind(kind), lambda context, builder, _, values: disown(context, builder, kind, values[0])

    return extending.intrinsic(borrow)


def compile_for(function: Callable[..., Any], policy: type, *example: Any) -> Callable[..., Any]:
    """`function`, made for `policy`, compiled or loaded from disk for arguments of exactly the example's types.

    The result checks no types, as that would take longer than a run of 10,000 rounds.
    """
    if not is_ours(policy):
        return _compile(function, example)
    # Neither the code nor the types of a built-in policy can change, so it is fingerprinted once.
    if (function, policy) not in _built_in:
        _built_in[function, policy] = _compile(function, example)
    return _built_in[function, policy]


def _compile(function: Callable[..., Any], example: tuple[Any, ...]) -> Callable[..., Any]:
    import numba

    tag = fingerprint(function)
    if tag not in _dispatchers:
        scope = {"__name__": __name__, "_target": _Copier(tag).copy(function), "_borrow": _borrowing()}
        entry = FunctionType(_entry.__code__, scope)
        entry.__qualname__ = f"{function.__name__}_{tag}"
        _dispatchers[tag] = numba.njit(entry, cache=True, **_OPTIONS)
    packed = numba.types.StarArgTuple.from_types([numba.typeof(argument) for argument in example])
    try:
        machine_code = _dispatchers[tag].compile((packed,))
    except Exception as error:  # Numba's refusals share no base class
        causes = [line for line in str(error).splitlines() if line.strip() and not line.startswith("Failed in")]
        raise NotCompilableError(f"Numba refused it: {causes[0] if causes else type(error).__name__}") from error
    return lambda *arguments: machine_code(arguments)


class _Copier:
    def __init__(self, tag: str) -> None:
        self._tag = tag
        self._copies: dict[object, Any] = {}

    def copy(self, value: Any, names: tuple[str, ...] = ()) -> Any:
        if isinstance(value, ModuleType) and not is_library(value):
            if (value, names) not in self._copies:
                module = self._copies[value, names] = ModuleType(value.__name__)
                vars(module).update(self._copy_members(vars(value), names))
            return self._copies[value, names]
        if isinstance(value, FunctionType) and not is_library(value):
            return self._copies.get(value) or self._copy_function(value)
        return value

    def _copy_members(self, members: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
        return {name: self.copy(members[name], names) for name in names if name in members}

    def _copy_function(self, function: FunctionType) -> Any:
        import numba

        names, scope = names_in(function.__code__), {"__name__": __name__}
        cells = [(CellType(), cell.cell_contents) for cell in function.__closure__ or ()]
        twin = FunctionType(function.__code__, scope, None, function.__defaults__, tuple(new for new, _ in cells))
        twin.__qualname__ = f"{function.__qualname__}_{self._tag}_{len(self._copies)}"
        # Our functions allocate nothing, so they skip reference counts. A user's may, and may index wrongly.
        foreign = not is_ours(function)
        checks = {"_nrt": foreign, "boundscheck": foreign}
        # Registered before its callees are copied, in case it calls itself.
        self._copies[function] = numba.njit(twin, forceinline=True, no_cpython_wrapper=True, **checks, **_OPTIONS)
        scope.update(self._copy_members(function.__globals__, names))
        for cell, contents in cells:
            cell.cell_contents = self.copy(contents, names)
        return self._copies[function]
