"""A digest of all the code and data that a value depends on, which names compiled loops and stored results."""

import copyreg
import dis
import gc
import hashlib
import random
import sys
import uuid
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from types import CellType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any, TypeAlias

import numpy as np

from agents.core import OUR_PACKAGES, is_ours, package_of

Code: TypeAlias = ModuleType | FunctionType | type

_LIBRARIES = {"gymnasium", "joblib", "numba", "numpy", "polars", "scipy", "stable_baselines3", "torch"}
_LIBRARIES |= sys.stdlib_module_names
_PLAIN = (bool, int, float, complex, str, bytes, type(None))
_COMPILABLE = (*_PLAIN, tuple, np.ndarray, np.generic, ModuleType)
# What Python itself puts in a class, some of it only on first use.
_BOOKKEEPING = {"__doc__", "__module__", "__annotations__", "__firstlineno__", "__slotnames__", "_abc_impl"}
_BOOKKEEPING |= {"__annotate_func__", "__annotations_cache__", "__dict__", "__weakref__", "__repr__"}
_BOOKKEEPING |= {"__dataclass_fields__", "__dataclass_params__"}


def fingerprint(value: object, follows_ours: bool = False) -> str:
    """Our own classes and functions count by name, unless `follows_ours`."""
    return Survey(value, follows_ours=follows_ours).key


def is_library(value: object) -> bool:
    return package_of(value) in _LIBRARIES


def is_users_module(members: Mapping[str, Any]) -> bool:
    """Whether the module with these globals is neither ours, nor Python's, nor an installed package."""
    package = str(members.get("__name__")).partition(".")[0]
    return package not in (*OUR_PACKAGES, *_LIBRARIES) and not _installed_package(members.get("__file__"))


def is_importable(code: Code) -> bool:
    """Whether another process finds it by name. What a script or a notebook defines is sent whole."""
    if isinstance(code, ModuleType):
        return code.__name__ != "__main__"
    return code.__module__ != "__main__" and getattr(sys.modules.get(code.__module__), code.__qualname__, None) is code


def given_seed(generator: np.random.BitGenerator) -> object:
    """None if its seed came from the system."""
    seed = getattr(generator.seed_seq, "entropy", None)
    return None if isinstance(seed, int) and seed > 2**64 else seed


@cache
def names_in(code: CodeType) -> tuple[str, ...]:
    return tuple(dict.fromkeys(step.argval for step in _steps(code) if step.opcode in dis.hasname))


@cache
def files_digest(package: Path, pattern: str = "*.py") -> str:
    files = sorted(package.rglob(pattern)) if package.is_dir() else [package]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


class Survey:
    """One walk over all that a value reaches, except what lies in the objects `left_out`.

    Of a module, those members count that are among the `names`, or that any of the code or text on the way names.
    """

    def __init__(
        self, value: object, left_out: Iterable[object] = (), names: Iterable[str] = (), follows_ours: bool = False
    ) -> None:
        self.code: list[Code] = []
        self.names = set(names)
        self.unreadable: list[str] = []  # the types of what the digest leaves out
        self._follows_ours = follows_ours
        self.digest = hashlib.sha256("\0".join(self._walk(value, left_out)).encode()).hexdigest()[:20]
        # What cannot be read whole, such as an open file, gets a new key each time, so that it is never reused.
        self.key = uuid.uuid4().hex[:20] if self.unreadable else self.digest

    def _walk(self, start: object, left_out: Iterable[object]) -> Iterator[str]:
        visits = {id(part): (0, part) for part in left_out}  # the order of its visit, and itself to keep that id
        members_read: set[tuple[Code, str]] = set()
        waiting = deque([start])
        while waiting:
            value = waiting.popleft()
            if type(value) is str:
                self.names.add(value)
            if type(value) in _PLAIN:
                yield repr(value)
            elif id(value) in visits:
                yield f"object {visits[id(value)][0]}"
            else:
                if type(value) is not tuple:  # whether two equal ones are the same is up to Python
                    visits[id(value)] = len(visits), value
                text, contents = self._open(value)
                yield text
                waiting += contents
            if not waiting:
                waiting += self._further_members(members_read)

    def _open(self, value: Any) -> tuple[str, Iterable[object]]:
        if type(value) in (tuple, list):
            return f"{type(value).__name__} of {len(value)}", value
        try:
            if isinstance(value, np.ndarray) and not value.dtype.hasobject:
                import joblib  # slow to load

                return joblib.hash(value), []
            if isinstance(value, Code):
                name = value.__name__ if isinstance(value, ModuleType) else f"{value.__module__}:{value.__qualname__}"
                return name, [self._contents_of_code(value)]
            return "", [_state(value)]
        except Exception:  # an object may refuse with any error
            self.unreadable.append(type(value).__name__)
            return "", []

    def _contents_of_code(self, code: Code) -> object:
        if is_library(code):  # what it has made for a user, such as a schedule or a class, holds that user's parts
            functions = (member for member in vars(code).values() if isinstance(member, FunctionType))
            return None if is_importable(code) else [getattr(code, "__closure__", None), *functions]
        if is_ours(code) and is_importable(code) and not self._follows_ours:
            return None
        self.code.append(code)
        module = code if isinstance(code, ModuleType) else sys.modules.get(code.__module__)
        package = _installed_package(getattr(module, "__file__", None))
        files = files_digest(package) if package else None
        if isinstance(code, FunctionType):
            self.names.update(() if package else names_in(code.__code__))
            return files, _function_contents(code)
        if isinstance(code, type) and not (package and is_importable(code)):  # following DataFrame takes minutes
            return code.__bases__, {name: member for name, member in vars(code).items() if name not in _BOOKKEEPING}
        return files

    def _further_members(self, read: set[tuple[Code, str]]) -> Iterator[object]:
        for module in [code for code in self.code if isinstance(code, ModuleType)]:
            for name, member in _members(vars(module), sorted(self.names & vars(module).keys())):
                if (module, name) not in read:
                    read.add((module, name))
                    yield module.__name__, name, member


def _state(value: Any) -> object:
    """What an object is made of. For most, that is what pickle would store."""
    if isinstance(value, np.random.Generator):
        return given_seed(value.bit_generator)
    if isinstance(value, np.random.RandomState | random.Random):  # it keeps no seed, and every draw changes its state
        return type(value)
    if type(value) in (dict, MappingProxyType):
        return list(value.items())
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, property | cached_property):
        return (value.fget, value.fset) if isinstance(value, property) else value.func
    if isinstance(value, CellType | MethodType):
        return gc.get_referents(value)
    if is_library(type(value)) and hasattr(value, "__wrapped__") and not isinstance(value, partial):
        return value.__wrapped__
    if hasattr(type(value), "__torch_function__") and hasattr(value, "detach"):  # its pickle holds an address
        return value.detach().cpu().numpy()
    reducer = copyreg.dispatch_table.get(type(value))
    reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(reduced, str):  # the name of a global
        return getattr(value, "__module__", None), reduced
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _function_contents(function: FunctionType) -> object:
    """Of a library's wrapper, only what it wraps. The rest is its caches."""
    scope = function.__globals__
    code = function.__code__
    if scope.get("__name__") == "functools":
        return vars(function).get("__wrapped__"), vars(function).get("registry")
    used = _members(scope, [step.argval for step in _steps(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")])
    imported = list(_imported(code, scope)) if is_users_module(scope) else []
    defaults = function.__defaults__, function.__kwdefaults__
    return _instructions(code), defaults, vars(function), function.__closure__, used, imported


def _imported(code: CodeType, scope: dict[str, object]) -> Iterator[object]:
    steps = _steps(code)
    for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            top = None if level.argval else step.argval.partition(".")[0]
            with suppress(ImportError, ValueError):  # the function may do without it
                installed = top and _installed_package(getattr(find_spec(top), "origin", None))
                if installed and top not in _LIBRARIES:
                    yield files_digest(installed)
                elif top not in _LIBRARIES:
                    yield __import__(step.argval, scope, None, members.argval, level.argval)


def _members(module: Mapping[str, Any], names: Iterable[str]) -> list[tuple[str, object]]:
    """Of an installed package, only what Numba could build in. The rest is caches and registries, which vary."""
    members = [(name, module[name]) for name in dict.fromkeys(names) if name in module and not name.startswith("__")]
    if _installed_package(module.get("__file__")):
        return [(name, value) for name, value in members if isinstance(value, _COMPILABLE) or callable(value)]
    return members


@cache
def _installed_package(file: str | None) -> Path | None:
    """The package in site-packages that holds this file. Ours count alike however they were installed."""
    path = Path(file or "")
    package = next((part for part in (path, *path.parents) if part.parent.name.endswith("-packages")), None)
    return None if package and package.name in OUR_PACKAGES else package


@cache
def _steps(code: CodeType) -> list[dis.Instruction]:
    inner = [step for constant in code.co_consts if isinstance(constant, CodeType) for step in _steps(constant)]
    return [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"] + inner


@cache
def _instructions(code: CodeType) -> tuple[object, ...]:
    """What the code does, without its line numbers and docstring, and the words in it, which may name members."""

    def operand(value: object) -> object:
        if isinstance(value, frozenset):
            return sorted(map(repr, value))
        return (value.co_varnames, value.co_exceptiontable) if isinstance(value, CodeType) else value

    steps = [(step.opname, operand(step.argval)) for step in _steps(code)]
    words = [value for name, value in steps if name == "LOAD_CONST" and isinstance(value, str)]
    return repr((operand(code), steps)), *words
