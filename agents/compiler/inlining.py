"""A pipeline for functions that only compiled code calls.

Numba optimises each function and makes machine code of it, and then does both again within each caller. Here that
happens once, in the outermost function.
"""

from types import SimpleNamespace
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

from agents.core import do_nothing


class _LinkedOnly(JITCodeLibrary):  # type: ignore[misc]
    codegen = SimpleNamespace(set_env=do_nothing)  # only code that makes Python objects needs an environment

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._final_module.data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class InnerCompiler(Compiler):  # type: ignore[misc]
    def __init__(self, typing_context: object, context: Any, library: object, *others: object) -> None:
        super().__init__(typing_context, context, _LinkedOnly(context.codegen(), "inner"), *others)
