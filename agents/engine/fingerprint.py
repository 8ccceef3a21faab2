"""A digest of all the code and data that a value depends on.

It names compiled loops and stored results, so that neither is reused after a change in any file.
"""

import copyreg
import dis
import hashlib
import inspect
import random
import sys
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property
from importlib import import_module
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any, TypeAlias

import joblib
import numpy as np

Code: TypeAlias = ModuleType | FunctionType | type

# Known by name, not by their code.
_LIBRARIES = {"gymnasium", "joblib", "numba", "numpy", "polars", "scipy", "stable_baselines3", "torch"}
OUR_PACKAGES = ("agents", "offline_bandit_env")
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_PLAIN = (bool, int, float, complex, str, bytes, type(None))
_COMPILABLE = (*_PLAIN, tuple, np.ndarray, np.generic, ModuleType)
_BOOKKEEPING = {"__doc__", "__module__", "__annotations__", "__firstlineno__", "__slotnames__", "_abc_impl"}
_BOOKKEEPING |= {"__annotate_func__", "__annotations_cache__"}  # from Python 3.14 on, the first read adds these
_GENERATED = {"__dict__", "__weakref__", "__dataclass_fields__", "__dataclass_params__", "__repr__"}


def fingerprint(value: object, follows_ours: bool = False) -> str:
    """Our own classes and functions count by name, unless `follows_ours`."""
    return Survey(value, follows_ours).key


def is_library(value: object) -> bool:
    """Whether it is known by its name, and not by its code."""
    return _package_of(value) in _LIBRARIES or _package_of(value) in sys.stdlib_module_names


def is_ours(value: object) -> bool:
    """Whether this project defines it."""
    return _package_of(value) in OUR_PACKAGES


def is_users_module(members: Mapping[str, Any]) -> bool:
    """Whether the module with these globals is neither ours, nor Python's, nor an installed package."""
    package = str(members.get("__name__")).partition(".")[0]
    is_known = package in OUR_PACKAGES or package in sys.stdlib_module_names
    return not is_known and not _installed_package(members.get("__file__"))


def is_importable(code: object) -> bool:
    """Whether another process finds it by name. What a script or a notebook defines is sent whole."""
    if isinstance(code, ModuleType):
        return True
    module = sys.modules.get(code.__module__)
    return code.__module__ != "__main__" and getattr(module, getattr(code, "__qualname__", ""), None) is code


@cache
def names_in(code: CodeType) -> tuple[str, ...]:
    """The globals and attributes that the code, or a function inside it, may read."""
    inner = [name for constant in code.co_consts if isinstance(constant, CodeType) for name in names_in(constant)]
    return tuple(dict.fromkeys([*code.co_names, *inner]))


@cache
def files_digest(package: Path, pattern: str = "*.py") -> str:
    """Of one file, or of all that match in a folder."""
    files = sorted(package.rglob(pattern)) if package.is_dir() else [package]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


class Survey:
    """One walk over all that a value reaches. Of a module, only the members in `names` count."""

    def __init__(self, value: object, follows_ours: bool = False, names: tuple[str, ...] = ()) -> None:
        self.code: set[tuple[Code, tuple[str, ...]]] = set()  # each with its `names`
        self.unreadable: list[str] = []  # the types of what the digest leaves out
        self._follows_ours = follows_ours
        self._objects: dict[int, tuple[int, object]] = {}  # by id: the order of its visit, and itself to keep that id
        self.digest = hashlib.sha256("\0".join(self._parts(value, names)).encode()).hexdigest()[:20]
        # What cannot be read whole, such as an open file, gets a new key each time, so that it is never reused.
        self.key = uuid.uuid4().hex[:20] if self.unreadable else self.digest

    def _parts(self, value: object, names: tuple[str, ...] = ()) -> Iterator[str]:
        if isinstance(value, _PLAIN):
            yield repr(value)
        elif isinstance(value, tuple | list) and type(value) in (tuple, list):
            yield f"{type(value).__name__} of {len(value)}"
            for item in value:
                yield from self._parts(item, names)
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            yield joblib.hash(value)
        elif isinstance(value, CodeType):
            yield _instructions(value)
            yield from self._parts([constant for constant in value.co_consts if isinstance(constant, CodeType)])
        elif isinstance(value, ModuleType | FunctionType | type):
            yield from self._parts_of_code(value, names)
        elif id(value) in self._objects:
            yield f"object {self._objects[id(value)][0]}"
        else:
            self._objects[id(value)] = len(self._objects), value
            try:
                yield from self._parts(_state(value), names)
            except Exception:  # an object may refuse with any error
                self.unreadable.append(type(value).__name__)

    def _parts_of_code(self, code: Code, names: tuple[str, ...]) -> Iterator[str]:
        key = code, names if isinstance(code, ModuleType) else ()
        yield code.__name__ if isinstance(code, ModuleType) else f"{code.__module__}:{code.__qualname__}"
        if key in self.code or (is_ours(code) and is_importable(code) and not self._follows_ours):
            return
        self.code.add(key)
        if is_library(code):
            yield from self._parts(vars(code).get("__wrapped__"))
        elif isinstance(code, ModuleType):
            yield from self._parts(_members(vars(code), names), names)
        elif isinstance(code, type):
            yield from self._parts(_class_contents(code))
        else:
            yield from self._parts(_function_contents(code), names_in(code.__code__))


def _package_of(value: object) -> str:
    module = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return str(module).partition(".")[0]


def _state(value: object) -> object:
    """What an object is made of. For most, that is what pickle would store."""
    if isinstance(value, _GENERATORS):  # its state is noise, which every draw changes
        return type(value)
    if isinstance(value, dict | MappingProxyType) and type(value) in (dict, MappingProxyType):
        return list(value.items())
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, property | cached_property):
        return value.fget if isinstance(value, property) else value.func
    if inspect.ismethod(value):
        return value.__func__, value.__self__
    if hasattr(value, "__wrapped__"):
        return value.__wrapped__
    if _package_of(type(value)) == "torch" and hasattr(value, "detach"):  # its pickle holds an address
        return value.detach().cpu().numpy()
    reducer = copyreg.dispatch_table.get(type(value))
    reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(reduced, str):  # the name of a global
        return getattr(value, "__module__", None), reduced
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _class_contents(kind: type) -> object:
    package = _installed_package(getattr(sys.modules.get(kind.__module__), "__file__", None))
    if package and is_importable(kind):  # following a class such as DataFrame takes minutes
        return files_digest(package)
    skipped = _BOOKKEEPING | _GENERATED
    return kind.__bases__, {name: member for name, member in vars(kind).items() if name not in skipped}


def _function_contents(function: FunctionType) -> object:
    scope = function.__globals__
    cells = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # its variable has no value yet
            cells.append(cell.cell_contents)
    imported = list(_imported(function.__code__, scope.get("__package__"))) if is_users_module(scope) else []
    used = _members(scope, names_in(function.__code__))
    return function.__code__, function.__defaults__, function.__kwdefaults__, vars(function), cells, used, imported


def _imported(code: CodeType, package: str | None) -> Iterator[object]:
    """The user's modules that the code imports as it runs, and the digests of the installed packages."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for level, _, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            with suppress(ImportError, ValueError):  # the function may do without it
                name = resolve_name("." * level.argval + step.argval, package)
                top = name.partition(".")[0]
                found = None if top in _LIBRARIES or top in sys.stdlib_module_names else find_spec(top)
                if found:
                    installed = _installed_package(found.origin)
                    yield files_digest(installed) if installed else import_module(name)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _imported(constant, package)


def _members(module: Mapping[str, object], names: tuple[str, ...]) -> dict[str, object]:
    """Of an installed package, only what Numba could build in. The rest is caches and registries, which vary."""
    members = {name: module[name] for name in names if name in module and not name.startswith("__")}
    if _installed_package(module.get("__file__")):
        return {name: value for name, value in members.items() if isinstance(value, _COMPILABLE) or callable(value)}
    return members


@cache
def _installed_package(file: str | None) -> Path | None:
    """The package in site-packages that holds this file. Ours count alike however they were installed."""
    path = Path(file or "")
    package = next((part for part in (path, *path.parents) if part.parent.name.endswith("-packages")), None)
    return None if package and package.name in OUR_PACKAGES else package


@cache
def _instructions(code: CodeType) -> str:
    """What the code does, without its line numbers and docstring."""

    def operand(value: object) -> object:
        if isinstance(value, frozenset):
            return sorted(map(repr, value))
        return value.co_name if isinstance(value, CodeType) else value

    steps = [(step.opname, operand(step.argval)) for step in dis.get_instructions(code)]
    return repr((code.co_varnames, code.co_exceptiontable, steps))
