"""All that rests on Numba's internals. Arguments cross without running Python, where a Ctrl-C would crash Numba."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import extending, typeof, types
from numba.core.base import BaseContext
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.datamodel import models

from agents.core import Stream, do_nothing

_GENERATOR = typeof(np.random.default_rng(0))
_Definition: TypeAlias = tuple[object, Callable[..., ir.Value]]  # a signature, and what writes its code


class _Record(types.NamedTuple):  # type: ignore[misc]
    """A named tuple that is passed whole. Numba would take it apart at each call, in hundreds of instructions."""


@extending.register_model(_Record)
class _RecordModel(models.TupleModel):  # type: ignore[misc]
    def get_argument_type(self) -> ir.Type:
        return self.get_value_type()

    def as_argument(self, builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
        return value

    from_argument = as_argument


def _borrow(typing_context: object, kind: types.Type) -> _Definition:
    """Makes each `Stream` in a tuple a generator, and marks each array as not owned.

    That is safe while the caller holds them, and spares a user's index the arrays' atomic reference counts.
    """
    return _inner_type(kind)(kind), lambda context, builder, _, values: _borrowed(context, builder, kind, values[0])


def _store(typing_context: object, address: types.Type, kind: types.Type) -> _Definition:
    """Writes a borrowed tuple to an address other than 0, and returns its size in bytes."""

    def write(context: BaseContext, builder: ir.IRBuilder, signature: object, values: list[ir.Value]) -> ir.Value:
        place, value = values
        with builder.if_then(builder.icmp_unsigned("!=", place, place.type(0))):
            builder.store(value, builder.inttoptr(place, value.type.as_pointer()))
        return place.type(context.get_abi_sizeof(value.type))

    return types.intp(address, kind), write


borrow = extending.intrinsic(_borrow)
store = extending.intrinsic(_store)


def loading(example: tuple[object, ...]) -> object:
    kind = _inner_type(typeof(example))

    def read(context: BaseContext, builder: ir.IRBuilder, signature: object, values: list[ir.Value]) -> ir.Value:
        layout = context.get_value_type(kind)
        return builder.load(builder.inttoptr(values[0], layout.as_pointer()), typ=layout)

    return extending.intrinsic(lambda typing_context, address: (kind(address), read))


def _inner_type(kind: types.Type) -> types.Type:
    if not isinstance(kind, types.BaseTuple):
        return kind
    named = getattr(kind, "instance_class", None)
    if named is Stream:
        return _GENERATOR
    inner = types.BaseTuple.from_types([*map(_inner_type, kind)], named)
    return _Record(inner.types, named) if isinstance(inner, types.NamedTuple) else inner


def _borrowed(context: BaseContext, builder: ir.IRBuilder, kind: types.Type, value: ir.Value) -> ir.Value:
    if isinstance(kind, types.Array):
        array = context.make_helper(builder, kind, value)
        array.meminfo = array.meminfo.type(None)
        return array._getvalue()  # noqa: SLF001 - as in Numba's guide to extensions, which has no public way
    if not isinstance(kind, types.BaseTuple):
        return value
    items = [_borrowed(context, builder, part, builder.extract_value(value, at)) for at, part in enumerate(kind)]
    if _inner_type(kind) != _GENERATOR:
        return context.make_tuple(builder, _inner_type(kind), items)
    bits = context.make_helper(builder, types.NumPyRandomBitGeneratorType("bit_generator"))
    bits.state, bits.fnptr_next_uint32 = items
    step, uniform = _sfc64(builder.module)
    bits.fnptr_next_uint64 = builder.ptrtoint(step, items[0].type)
    bits.fnptr_next_double = builder.ptrtoint(uniform, items[0].type)
    rng = context.make_helper(builder, _GENERATOR)
    rng.bit_generator = bits._getvalue()  # noqa: SLF001
    return rng._getvalue()  # noqa: SLF001


def _sfc64(module: ir.Module) -> tuple[ir.Function, ir.Function]:
    """The generator's next 64 bits and its next float, to be inlined. A call of NumPy's would spill every register."""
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


class _LinkedOnly(JITCodeLibrary):  # type: ignore[misc]
    codegen = SimpleNamespace(set_env=do_nothing)  # only code that makes Python objects needs an environment

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._final_module.data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class InnerCompiler(Compiler):  # type: ignore[misc]
    """Numba would optimise a function and make machine code of it, and do both again in each caller. This waits."""

    def __init__(self, typing_context: object, context: Any, library: object, *others: object) -> None:
        super().__init__(typing_context, context, _LinkedOnly(context.codegen(), "inner"), *others)
