"""Compile a plain Python function, and the plain functions it calls, with a cache that cannot go stale.

Numba keys its cache on one file's date, so it misses a change to a helper elsewhere. Here every function is copied
under a name that holds the fingerprint of all the code that it reaches. Arguments cross into it without running Python,
where a Ctrl-C would crash Numba.
"""

import _imp
import ctypes
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from types import CellType, FunctionType, ModuleType
from typing import TYPE_CHECKING, NamedTuple, TypeVar, cast

import numpy as np

from agents.engine.fingerprint import files_digest, fingerprint, is_library, is_ours, names_in
from agents.engine.matrices import LOOPS
from offline_bandit_env.checks import Floats

if TYPE_CHECKING:
    from llvmlite.ir import Function, IRBuilder, Module, Value
    from numba.core.base import BaseContext
    from numba.core.dispatcher import Dispatcher
    from numba.core.event import Event
    from numba.core.types import Type

FunctionT = TypeVar("FunctionT", bound=Callable[..., object])

# No fastmath: compiled and interpreted code must round alike. NumPy's error model gives x/0 = inf in both.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
_compiled: dict[object, "Future[Callable[..., object]]"] = {}  # a refusal is kept too
_dispatchers: list["Dispatcher"] = []  # machine code lives as long as its dispatcher
_shared_copies: dict[object, object] = {}  # of our own helpers, by fingerprint, so that each is compiled once
_copying = threading.Lock()  # a shared copy is listed before it is whole
_on_miss: ContextVar[Callable[[], None] | None] = ContextVar("on_miss", default=None)
# Each copy of `_entry` has its own.
_target: Callable[..., object]
_borrow: Callable[[tuple[object, ...]], tuple[object, ...]]


class Stream(NamedTuple):
    """The addresses of an SFC64 generator, which compiled code receives as one. The caller keeps it alive."""

    state: int
    fnptr_next_uint32: int

    @classmethod
    def of(cls, rng: np.random.Generator) -> "Stream":
        """Those of `rng`."""
        parts = rng.bit_generator.ctypes
        return cls(parts.state_address, ctypes.cast(parts.next_uint32, ctypes.c_void_p).value or 0)


class NotCompilableError(Exception):
    """Numba refused the function, or changed what it does."""


def not_inlined(function: FunctionT) -> FunctionT:
    """For a tight loop, which would otherwise compete for registers with all the code around it."""
    vars(function)["not_inlined"] = True
    return function


@contextmanager
def on_cache_miss(callback: Callable[[], None]) -> Iterator[None]:
    """Within the block, `callback` is called before each function that is not on disk is compiled."""
    token = _on_miss.set(callback)
    try:
        yield
    finally:
        _on_miss.reset(token)


def compile_for(function: FunctionT, is_built_in: bool, *example: object) -> FunctionT:
    """`function`, compiled or loaded from disk for arguments of exactly the example's types.

    The result checks no types, as that would take longer than a run of 10,000 rounds. Pass it each generator
    as a `Stream`.
    """
    # Built-in code cannot change, which spares its fingerprint.
    key = function if is_built_in else fingerprint(function, follows_ours=True), _layout(example)
    if key not in _compiled:
        # Ctrl-C lands in the main thread alone. Inside Numba it could be swallowed, or leave it broken.
        helper = ThreadPoolExecutor(1)
        work = helper.submit(_compile, function, example, _on_miss.get())
        helper.shutdown(wait=False)
        while not work.done():
            with suppress(RuntimeError):
                _imp.release_lock()  # a Ctrl-C in an import can leave it held, and the helper would wait for ever
            wait([work], timeout=0.1)  # once Polars is loaded, a signal does not end a wait
        _compiled[key] = work
    return cast(FunctionT, _compiled[key].result())


def _entry(*arguments: object) -> object:
    # Numba caches a function that reaches its callee through a global, but not through a closure.
    return _target(*_borrow(arguments))  # noqa: F821


def _compile(
    function: Callable[..., object], example: tuple[object, ...], on_miss: Callable[[], None] | None
) -> Callable[..., object]:
    import numba

    packed = numba.types.StarArgTuple.from_types([numba.typeof(argument) for argument in example])
    tag = _tag_of([function, str(packed)])
    with _copying:
        scope = {"__name__": __name__, "_target": _Copier(tag).copy(function), "_borrow": _borrowing()}
    entry = FunctionType(_entry.__code__, scope)
    entry.__qualname__ = f"{function.__name__}_{tag}"
    dispatcher = numba.njit(entry, **_OPTIONS)
    with suppress(RuntimeError):  # no folder can be written
        dispatcher.enable_caching()

    def on_start(event: "Event") -> None:
        if on_miss and event.data["dispatcher"] is dispatcher:
            on_miss()

    listener = numba.core.event.RecordingListener()
    listener.on_start = on_start
    try:
        with numba.core.event.install_listener("numba:compile", listener):
            machine_code = dispatcher.compile((packed,))
    except Exception as error:  # Numba's refusals share no base class
        if not dispatcher.overloads and dispatcher.stats.cache_misses:
            causes = [line for line in str(error).splitlines() if line.strip() and not line.startswith("Failed in")]
            raise NotCompilableError(f"Numba refused it: {causes[0] if causes else type(error).__name__}") from error
        if not dispatcher.overloads:  # the cache is damaged. Otherwise it is compiled, and only saving it failed
            try:
                dispatcher.recompile()  # empties the cache's index
            except OSError:
                dispatcher = numba.njit(entry, **_OPTIONS)
        machine_code = dispatcher.compile((packed,))
    _dispatchers.append(dispatcher)
    return lambda *arguments: machine_code(arguments)


def _tag_of(code: object) -> str:
    return fingerprint([code, files_digest(Path(__file__).parent)], follows_ours=True)


class _Copier:
    """Swaps each plain function that a value reaches for a copy that Numba compiles."""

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

        names = names_in(function.__code__)
        scope: dict[str, object] = {"__name__": __name__}
        cells = [(CellType(), cell.cell_contents) for cell in function.__closure__ or ()]
        twin = FunctionType(function.__code__, scope, None, function.__defaults__, tuple(new for new, _ in cells))
        twin.__qualname__ = f"{function.__qualname__}_{self._tag}_{len(self._copies)}"
        # Our functions allocate nothing, so they skip reference counts, unless they return an array. A user's may
        # allocate, and may index wrongly.
        foreign = not is_ours(function)
        checks = {"_nrt": foreign or function.__annotations__.get("return") == Floats, "boundscheck": foreign}
        inline = "not_inlined" not in vars(function)
        dispatcher = numba.njit(twin, forceinline=inline, no_cpython_wrapper=True, **checks, **_OPTIONS)
        kept_in[key] = dispatcher  # before its callees are copied, in case they lead back to it
        scope.update(self._copy_members(function.__globals__, names))
        for cell, contents in cells:
            cell.cell_contents = self.copy(contents, names)
        return dispatcher

    def _copy_members(self, members: Mapping[str, object], names: tuple[str, ...]) -> dict[str, object]:
        return {name: self.copy(members[name], names) for name in names if name in members}


def _layout(value: object) -> object:
    """All that the machine code for a value depends on. It is far quicker than Numba's own `typeof`."""
    if isinstance(value, tuple):
        return type(value), *map(_layout, value)
    if isinstance(value, np.ndarray | np.void):
        return type(value), value.dtype, value.ndim, value.flags.c_contiguous, value.flags.writeable
    return type(value)


def _borrowing() -> object:
    """An intrinsic that makes each `Stream` in a tuple a generator, and marks each array as not owned.

    That is safe while the caller holds them, and spares a user's index the arrays' atomic reference counts.
    """
    from numba import extending, typeof, types

    generator = typeof(np.random.default_rng(0))

    def inner_type(kind: "Type") -> "Type":
        if isinstance(kind, types.BaseTuple):
            named = getattr(kind, "instance_class", None)
            kind = generator if named is Stream else types.BaseTuple.from_types([*map(inner_type, kind)], named)
        return kind

    def convert(context: "BaseContext", builder: "IRBuilder", kind: "Type", value: "Value") -> "Value":
        if isinstance(kind, types.Array):
            array = context.make_helper(builder, kind, value)
            array.meminfo = array.meminfo.type(None)
            return array._getvalue()  # noqa: SLF001 - as in Numba's guide to extensions, which has no public way
        if not isinstance(kind, types.BaseTuple):
            return value
        items = [convert(context, builder, part, builder.extract_value(value, at)) for at, part in enumerate(kind)]
        if inner_type(kind) != generator:
            return context.make_tuple(builder, inner_type(kind), items)
        bits = context.make_helper(builder, types.NumPyRandomBitGeneratorType("bit_generator"))
        bits.state, bits.fnptr_next_uint32 = items
        step, uniform = _sfc64(builder.module)
        bits.fnptr_next_uint64 = builder.ptrtoint(step, items[0].type)
        bits.fnptr_next_double = builder.ptrtoint(uniform, items[0].type)
        rng = context.make_helper(builder, generator)
        rng.bit_generator = bits._getvalue()  # noqa: SLF001
        return rng._getvalue()  # noqa: SLF001

    def borrow(typing_context: object, kind: "Type") -> tuple[object, Callable[..., "Value"]]:
        return inner_type(kind)(kind), lambda context, builder, _, values: convert(context, builder, kind, values[0])

    return extending.intrinsic(borrow)


def _sfc64(module: "Module") -> tuple["Function", "Function"]:
    """The generator's next 64 bits and its next float, to be inlined. A call of NumPy's would spill every register."""
    from llvmlite import ir

    word = ir.IntType(64)
    step = ir.Function(module, ir.FunctionType(word, [word]), module.get_unique_name("sfc64_step"))
    step.linkage = "internal"
    code = ir.IRBuilder(step.append_basic_block())
    places = [code.inttoptr(code.add(step.args[0], word(8 * at)), word.as_pointer()) for at in range(4)]
    a, b, c, counter = (code.load(place, typ=word) for place in places)
    drawn = code.add(code.add(a, b), counter)
    turned = code.or_(code.shl(c, word(24)), code.lshr(c, word(40)))
    after = (
        code.xor(b, code.lshr(b, word(11))),
        code.mul(c, word(9)),
        code.add(turned, drawn),
        code.add(counter, word(1)),
    )
    for value, place in zip(after, places, strict=True):
        code.store(value, place)
    code.ret(drawn)

    real = ir.DoubleType()
    uniform = ir.Function(module, ir.FunctionType(real, [word]), module.get_unique_name("sfc64_uniform"))
    uniform.linkage = "internal"
    code = ir.IRBuilder(uniform.append_basic_block())
    top_bits = code.lshr(code.call(step, uniform.args), word(11))
    code.ret(code.fmul(code.sitofp(top_bits, real), real(2.0**-53)))  # as NumPy has it
    return step, uniform
