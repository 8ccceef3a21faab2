"""Compile a plain Python function, and the plain functions it calls, with a cache that cannot go stale.

Numba keys its cache on one file's date, so it misses a change to a helper elsewhere. Here every function is copied
under a name that holds the fingerprint of all the code that it reaches.
"""

import _imp
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from types import CellType, FunctionType, ModuleType
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from agents.compiler.fingerprint import files_digest, fingerprint, is_library, names_in
from agents.core import Floats, Info, Stream, is_ours
from agents.matrices import LOOPS

Arguments: TypeAlias = tuple[object, ...]
FunctionT = TypeVar("FunctionT", bound=Callable[..., object])

# Work is counted by `work_of`, whose unit takes plain Python about 2 µs. So it does not depend on the machine.
COMPILING_WORK = 500_000
LOADING_WORK = 30_000
# No fastmath: compiled and interpreted code must round alike. NumPy's error model gives x/0 = inf in both.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
_ARRAYS = np.ndarray, np.void
_compiled: dict[object, "Future[Callable[..., Any]]"] = {}  # a refusal is kept too
_plain_work: Counter[object] = Counter()  # of this process
_dispatchers: list[object] = []  # machine code lives as long as its dispatcher
_shared_copies: dict[object, object] = {}  # of our own helpers, by fingerprint, so that each is compiled once
_copying = threading.Lock()  # a shared copy is listed before it is whole
_on_miss: ContextVar[Callable[[], None] | None] = ContextVar("on_miss", default=None)
# Each copy of an entry has its own.
_target: Callable[..., object]
_borrow: Callable[[tuple[object, ...]], tuple[object, ...]]
_store: Callable[[int, tuple[object, ...]], int]
_stored: Callable[[int], tuple[object, ...]]


class NotCompilableError(Exception):
    """Numba refused the function, or changed what it does."""


def not_inlined(function: FunctionT) -> FunctionT:
    """For a tight loop, which would otherwise compete for registers with all the code around it."""
    vars(function)["not_inlined"] = True
    return function


@contextmanager
def on_cache_miss(callback: Callable[[], None]) -> Iterator[None]:
    token = _on_miss.set(callback)
    try:
        yield
    finally:
        _on_miss.reset(token)


def work_of(steps: int, info: Info) -> int:
    counts = np.asarray(info["offline_counts"])
    products = 19 + int(info["n_features"]) if "n_features" in info else 0  # those of arrays are slow to start
    planning = 2 + counts.shape[-2] // 10 if counts.ndim > 1 else 0  # which also goes through the next states
    return steps * (4 + counts.size * (1 + products + planning))


def pays(function: Callable[..., object], example: Arguments, work: int, foreseen: int = 0) -> bool:
    """Whether the next `work`, with `foreseen` to follow, should be compiled. Otherwise it counts as done in Python."""
    setting = os.environ.get("OFFLINE_BANDIT_COMPILE") or "auto"
    if os.environ.get("NUMBA_DISABLE_JIT", "0") != "0":
        return False
    if setting not in ("auto", "always", "never"):
        raise ValueError(f"OFFLINE_BANDIT_COMPILE must be auto, always or never, not {setting!r}")
    if setting != "auto":
        return setting == "always"
    key = function, _layout(example)
    _plain_work[key] += work
    total = _plain_work[key] + foreseen
    return key in _compiled or total >= COMPILING_WORK or (total >= LOADING_WORK and _is_on_disk(*key))


def compile_for(function: FunctionT, is_built_in: bool, *example: object) -> FunctionT:
    """`function`, compiled or loaded from disk for arguments of exactly the example's types.

    The result checks no types, as that would take longer than a run of 10,000 rounds. Pass it each generator
    as a `Stream`.
    """
    machine_code = _machine_code(_entry, function, is_built_in, (), example)
    return cast(FunctionT, lambda *arguments: machine_code(0, arguments))


def compile_partial(function: Callable[..., object], fixed: Arguments, *example: object) -> Callable[..., Any]:
    """As `compile_for`, of a built-in function whose first arguments are `fixed`, and cross into it only once."""
    crossing = tuple(Stream.of(part) if isinstance(part, np.random.Generator) else part for part in fixed)
    store = _machine_code(_storing_entry, _storing_entry, True, (), crossing)
    machine_code = _machine_code(_partial_entry, function, True, crossing, example)
    memory = np.empty(store(0, crossing), dtype=np.uint8)
    address = memory.ctypes.data
    store(address, crossing)

    def call(*arguments: object) -> object:
        return machine_code(address, arguments)

    vars(call)["kept_alive"] = memory, fixed
    return call


@cache
def _is_on_disk(function: Callable[..., object], layout: object) -> bool:
    """To ask Numba would mean to import it. Its fallback for a read-only install is not searched."""
    folder = Path(os.environ.get("NUMBA_CACHE_DIR") or Path(__file__).parent)
    files = [file.name for file in folder.glob(f"*/*.{function.__name__}_*.nbi")]
    tag = _tag_of([function, str(layout)]) if files else ""
    return any(tag in name for name in files)


def _machine_code(
    entry: Callable[..., object], function: Callable[..., object], is_built_in: bool, fixed: Arguments, free: Arguments
) -> Callable[[int, Arguments], Any]:
    # Built-in code cannot change, which spares its fingerprint.
    key = function if is_built_in else fingerprint(function, follows_ours=True), _layout((*fixed, *free))
    if key not in _compiled:
        # Ctrl-C lands in the main thread alone. Inside Numba it could be swallowed, or leave it broken.
        helper = ThreadPoolExecutor(1)
        _compiled[key] = helper.submit(_compile, entry, function, fixed, free, _on_miss.get())
        helper.shutdown(wait=False)
    _wait_for([_compiled[key]])
    return _compiled[key].result()


def _wait_for(work: Sequence["Future[Any]"]) -> None:
    while not all(each.done() for each in work):
        with suppress(RuntimeError):
            _imp.release_lock()  # a Ctrl-C in an import can leave it held, and the helper would wait for ever
        wait(work, timeout=0.1)  # once Polars is loaded, a signal does not end a wait


if hasattr(os, "register_at_fork"):  # after a Ctrl-C the helper goes on, and a child would inherit its locks
    os.register_at_fork(before=lambda: _wait_for([*_compiled.values()]))


# Numba caches a function that reaches its callee through a global, but not through a closure.
def _entry(address: int, *arguments: object) -> object:
    return _target(*_borrow(arguments))  # noqa: F821


def _storing_entry(address: int, *arguments: object) -> int:
    return _store(address, _borrow(arguments))  # noqa: F821


def _partial_entry(address: int, *arguments: object) -> object:
    return _target(*(_stored(address) + _borrow(arguments)))  # noqa: F821


def _compile(
    template: Callable[..., object],
    function: Callable[..., object],
    fixed: Arguments,
    free: Arguments,
    on_miss: Callable[[], None] | None,
) -> Callable[..., object]:
    import numba

    from agents.compiler import intrinsics

    signature = numba.intp, numba.types.StarArgTuple.from_types([numba.typeof(argument) for argument in free])
    tag = _tag_of([function, str(_layout((*fixed, *free)))])
    scope = {"_borrow": intrinsics.borrow, "_store": intrinsics.store, "_stored": intrinsics.loading(fixed)}
    with _copying:
        target = None if function is template else _Copier(tag).copy(function)
    entry = FunctionType(template.__code__, scope | {"__name__": __name__, "_target": target})
    entry.__qualname__ = f"{function.__name__}_{tag}"
    dispatcher = numba.njit(entry, **_OPTIONS)
    with suppress(RuntimeError):  # no folder can be written
        dispatcher.enable_caching()

    def on_start(event: numba.core.event.Event) -> None:
        if on_miss and event.data["dispatcher"] is dispatcher:
            on_miss()

    listener = numba.core.event.RecordingListener()
    listener.on_start = on_start
    try:
        with numba.core.event.install_listener("numba:compile", listener):
            machine_code = dispatcher.compile(signature)
    except Exception as error:  # Numba's refusals share no base class
        if not dispatcher.overloads and dispatcher.stats.cache_misses:
            causes = [line for line in str(error).splitlines() if line.strip() and not line.startswith("Failed in")]
            raise NotCompilableError(f"Numba refused it: {causes[0] if causes else type(error).__name__}") from error
        if not dispatcher.overloads:  # the cache is damaged. Otherwise it is compiled, and only saving it failed
            try:
                dispatcher.recompile()  # empties the cache's index
            except OSError:
                dispatcher = numba.njit(entry, **_OPTIONS)
        machine_code = dispatcher.compile(signature)
    _dispatchers.append(dispatcher)
    return cast(Callable[..., object], machine_code)


def _tag_of(code: object) -> str:
    return fingerprint([code, files_digest(Path(__file__).parent)], follows_ours=True)


class _Copier:
    def __init__(self, tag: str) -> None:
        self._tag = tag
        self._copies: dict[object, object] = {}

    def copy(self, value: object, names: tuple[str, ...] = ()) -> object:
        if isinstance(value, ModuleType) and not is_library(value):
            if (value, names) not in self._copies:
                module = ModuleType(value.__name__)
                self._copies[value, names] = module
                vars(module).update(self._copy_members(vars(value), names))
            return self._copies[value, names]
        if not isinstance(value, FunctionType) or is_library(value):
            return value
        function = cast(FunctionType, LOOPS.get(value, value))
        if is_ours(function) and not function.__closure__:  # so it reaches no code of a user's
            tag = _tag_of(function)
            return _shared_copies.get(tag) or _Copier(tag).copy_function(function, _shared_copies, tag)
        return self._copies.get(function) or self.copy_function(function, self._copies, function)

    def copy_function(self, function: FunctionType, kept_in: dict[object, object], key: object) -> object:
        import numba

        from agents.compiler.intrinsics import InnerCompiler

        names = names_in(function.__code__)
        scope: dict[str, object] = {"__name__": __name__}
        cells = [(CellType(), cell.cell_contents) for cell in function.__closure__ or ()]
        twin = FunctionType(function.__code__, scope, None, function.__defaults__, tuple(new for new, _ in cells))
        twin.__qualname__ = f"{function.__qualname__}_{self._tag}_{len(self._copies)}"
        # Our functions allocate nothing, so they skip reference counts, unless they return an array. A user's may
        # allocate, and may index wrongly.
        options: dict[str, Any] = {"_nrt": True, "boundscheck": True}
        if is_ours(function):
            options = {"_nrt": function.__annotations__.get("return") == Floats}
            # A loop is vectorised only if it is optimised by itself. For one around matrix products, that is waste.
            callees = [name for name in names if isinstance(function.__globals__.get(name), FunctionType)]
            if cells or "range" not in names or (callees and "multiply" in function.__globals__):
                options["pipeline_class"] = InnerCompiler
        inline = "not_inlined" not in vars(function)
        dispatcher = numba.njit(twin, forceinline=inline, no_cpython_wrapper=True, **options, **_OPTIONS)
        kept_in[key] = dispatcher  # before its callees are copied, in case they lead back to it
        scope.update(self._copy_members(function.__globals__, names))
        for cell, contents in cells:
            cell.cell_contents = self.copy(contents, names)
        return dispatcher

    def _copy_members(self, members: Mapping[str, object], names: tuple[str, ...]) -> dict[str, object]:
        return {name: self.copy(members[name], names) for name in names if name in members}


def _layout(value: object) -> object:
    """All that the machine code for a value depends on. It is far quicker than Numba's own `typeof`."""
    kind = type(value)
    if isinstance(value, _ARRAYS):
        return kind, value.dtype, value.ndim, value.flags.c_contiguous, value.flags.writeable
    if kind is Stream or kind is np.random.Generator:
        return Stream
    return (kind, getattr(value, "_fields", ()), *map(_layout, value)) if isinstance(value, tuple) else kind
