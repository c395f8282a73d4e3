"""A digest of a value and of all the user's code that it can reach, equal between processes.

Code is read from memory, where it runs, since a notebook's module may be older than its file.
Line numbers, comments and the place of a file are left out.
"""

import copyreg
import dis
import hashlib
import io
import os
import random
import sys
import threading
import weakref
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from contextlib import suppress
from copy import copy
from functools import lru_cache
from importlib import import_module
from importlib.util import resolve_name
from pathlib import PurePath
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    MethodType,
    ModuleType,
)
from typing import Any, Self

import numpy as np

from fairtrial.training.inputs.libraries import is_library, library_stamp, source_stamp
from fairtrial.training.inputs.states import file_state

_PLAIN = {type(None), bool, int, float, complex, bytes, type(...), type(NotImplemented)}
_STATELESS = (type(threading.Lock()), type(threading.RLock()), type(os.environ))
_COMPILED_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE
_BOOKKEEPING = {
    *("__builtins__", "__cached__", "__file__", "__loader__", "__path__", "__spec__", "__name__"),
    *("__package__", "__warningregistry__", "__doc__", "__module__", "__dict__", "__weakref__"),
    *("__annotations__", "__firstlineno__", "__slotnames__", "_abc_impl", "_autograd_function_id"),
    *("__annotate__", "__annotate_func__", "__annotations_cache__", "__conditional_annotations__"),
    "__classdictcell__",
    # What pydantic derives from a model's fields.
    *("__pydantic_core_schema__", "__pydantic_validator__", "__pydantic_serializer__"),
    *("__pydantic_parent_namespace__", "__pydantic_setattr_handlers__", "__signature__"),
}
_CODE_PARTS = (
    *("co_code", "co_consts", "co_names", "co_varnames", "co_freevars", "co_cellvars"),
    *("co_argcount", "co_posonlyargcount", "co_kwonlyargcount", "co_flags", "co_exceptiontable"),
)
_READS_A_GLOBAL = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_REACHES_ANY_GLOBAL = {"globals", "eval", "exec"}


class Unreadable(Exception):
    """Something holds state that cannot be looked into, so a change to it would go unseen."""


class Fingerprint:
    """Walks objects and hashes them. A subclass may leave some out, or note what it meets."""

    def __init__(self) -> None:
        self.imported: dict[str, ModuleType] = {}
        """The user's modules that functions import only when they are called."""
        self.modules: set[str] = set()
        """The names of the user's modules whose code was reached."""
        self._caches: list[object] = []
        self._hash = hashlib.sha256()
        # Holds each value too, so that no other takes over its id.
        self._seen: MutableMapping[int, tuple[int, object]] = {}
        self._count = 0

    @property
    def reaches_cache(self) -> bool:
        """Whether a function under `functools.cache` was reached. Its values cannot be read."""
        return bool(self._caches)

    def fresh(self) -> Self:
        """A new hash, which reports the modules and caches that it reaches to this one."""
        other = copy(self)
        other._hash, other._seen, other._count = hashlib.sha256(), {}, 0
        return other

    @property
    def objects(self) -> list[object]:
        """Every object met so far that has an identity, in order."""
        return [value for _, value in self._seen.values()]

    def of(self, *values: object) -> str:
        try:
            self._add(values)
        except Unreadable:
            raise
        except Exception as error:  # too deep, or an object that refuses to be looked at
            raise Unreadable(f"reading it raised {type(error).__name__}") from error
        return self._hash.hexdigest()

    def _put(self, *words: object) -> None:
        self._hash.update(ascii(words).encode())

    def _add(self, value: Any) -> None:
        kind = type(value)
        if kind in _PLAIN:
            self._put(value)
        elif kind is str:
            self._add_text(value)
        elif kind is tuple:
            self._add_all("tuple", value)
        elif kind is frozenset:
            self._add_unordered(value)
        elif kind is CodeType:
            self._add_all("code", [getattr(value, part) for part in _CODE_PARTS])
        elif id(value) in self._seen:
            self._put("again", self._seen[id(value)][0])
        else:
            self._count += 1
            self._seen[id(value)] = self._count, value
            self._add_object(value)

    def _add_all(self, label: str, values: Iterable[object]) -> None:
        self._put(label)
        for value in values:
            self._add(value)
        self._put("end")

    def _add_variable(self, name: str, value: object) -> None:
        self._add(value)

    def _add_text(self, text: str) -> None:
        # pydantic refers to a class by its name and its address.
        name, _, address = text.rpartition(":")
        is_reference = address.isdecimal() and len(address) < 20 and int(address) in self._seen
        self._put(name if is_reference else text)
        if text.isidentifier() and text in os.environ:
            self._put("variable", os.environ[text])

    def _add_unordered(self, values: Iterable[object]) -> None:
        digests = []
        for value in values:
            branch = self.fresh()
            branch._seen, branch._count = ChainMap({}, self._seen), self._count
            digests.append(branch.of(value))
        self._put("set", sorted(digests))

    def _add_object(self, value: Any) -> None:
        kind, torch = type(value), sys.modules.get("torch")
        if kind is list:
            self._add_all("list", value)
        elif kind in (dict, MappingProxyType):
            self._add_all("dict", list(value.items()))
        elif kind is set:
            self._add_unordered(value)
        elif kind is FunctionType:
            self._add_function(value)
        elif kind in (MethodType, BuiltinFunctionType):
            self._add_method(value)
        elif isinstance(value, ModuleType):
            self._add_module(value)
        elif isinstance(value, type):
            self._add_class(value)
        elif isinstance(value, staticmethod | classmethod):
            self._add_all(kind.__name__, [value.__func__])
        elif isinstance(value, property):
            self._add_all("property", [value.fget, value.fset, value.fdel])
        elif isinstance(value, PurePath):
            self._put("path", str(value))
        elif kind in (np.ndarray, np.memmap):
            self._add_array(value)
        elif torch and kind in (torch.Tensor, torch.nn.Parameter):
            self._add_tensor(value)
        elif kind is GetSetDescriptorType:
            self._put("slot", value.__qualname__)
        elif kind is CellType:
            self._add_all("cell", _contents(value))
        elif kind is weakref.ref:
            self._add_all("weak", [value()])
        elif isinstance(value, _STATELESS) or _is_output(value):
            self._put("stateless")
        else:
            self._add_instance(value)

    def _add_array(self, array: Any) -> None:
        self._put("array", str(array.dtype), array.shape)
        if array.dtype.hasobject:
            self._add(array.tolist())
        else:
            self._hash.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)

    def _add_tensor(self, tensor: Any) -> None:
        self._put("tensor", str(tensor.dtype), tuple(tensor.shape), tensor.requires_grad)
        flat = tensor.detach().cpu().to_dense().resolve_conj().flatten().contiguous()
        octets = flat.as_strided(flat.shape, (1,)).view(sys.modules["torch"].uint8)
        self._add_array(octets.numpy())
        self._add(dict(vars(tensor)))

    def _add_instance(self, value: Any) -> None:
        """Hash an object by the state that pickling would copy."""
        kind = type(value)
        reducer: Any = copyreg.dispatch_table.get(kind)
        try:
            recipe = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:
            raise Unreadable(f"it holds a {kind.__name__}, whose state cannot be read") from None
        self._add(kind)
        if isinstance(recipe, str):  # a name alone, as a cached function gives
            self._put(recipe)
            if hasattr(value, "cache_info"):
                self._caches.append(value)
            self._add_home(getattr(value, "__module__", None))
            self._add(getattr(value, "__wrapped__", None))
        else:
            items = [None if each is None else list(each) for each in recipe[3:5]]
            self._add_all("instance", [*recipe[:3], *items])
        if not is_library(kind.__module__):  # its own recipe may leave something out
            self._add(getattr(value, "__dict__", None))

    def _add_method(self, method: Any) -> None:
        owner = method.__self__
        self._put("method", getattr(method, "__qualname__", ""))
        self._add(getattr(method, "__func__", None))
        if owner is None:
            self._add_home(method.__module__)
        elif not _is_global_generator(owner):
            self._add_variable("self", owner)

    def _add_function(self, function: Any) -> None:
        if getattr(function, "hooked", False) and hasattr(function, "__wrapped__"):
            # PyTorch wraps an optimiser's step when it is first used.
            self._count -= 1
            del self._seen[id(function)]
            self._add(function.__wrapped__)
            return
        code, space = function.__code__, function.__globals__
        self._put("function", function.__name__)
        if is_library(space.get("__name__")):
            self._add_home(space["__name__"])
            self._put(function.__qualname__)
            if _is_library_name(function):
                return
            self._put(
                code.co_code,
                code.co_names,
                [const for const in code.co_consts if type(const) in _PLAIN],
            )
            if not space["__name__"].startswith("fairtrial."):  # whose lines move in any upgrade
                self._put(code.co_firstlineno)
        else:
            self._add_users_code(code, space)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._put("cell")
            for value in _contents(cell):
                self._add_variable(name, value)
            self._put("end")
        self._add((function.__defaults__, function.__kwdefaults__, vars(function)))

    def _add_users_code(self, code: CodeType, space: dict[str, Any]) -> None:
        self.modules.add(space.get("__name__", ""))
        if _imports_by_name(code):
            raise Unreadable(f"{code.co_name} imports modules by names that it computes")
        self._add(code)
        self._add_namespace(space, _globals_read(code))
        for name, taken in _imports(code):
            self._add_import(resolve_name(name, space.get("__package__")), taken)

    def _add_namespace(self, space: Mapping[str, object], names: list[str] | None = None) -> None:
        for name in sorted(set(space) - _BOOKKEEPING) if names is None else names:
            if name == "__file__":  # a place to look beside, and no input itself
                self._put(space.get(name))
            elif name in space:
                self._put(name)
                self._add_variable(name, space[name])
        self._put("end")

    def _add_import(self, name: str, taken: tuple[str, ...]) -> None:
        if is_library(name):
            self._add_home(name)
            return
        parts = name.split(".")
        parents = [".".join(parts[: count + 1]) for count in range(len(parts))]
        for each in [*parents, *(f"{name}.{item}" for item in taken)]:
            with suppress(ModuleNotFoundError):  # an optional import, or a name that is no module
                self.imported[each] = import_module(each)
        self._add([self.imported.get(each) for each in parents])

    def _add_module(self, module: ModuleType) -> None:
        if is_library(module.__name__) or _compiled_file(module):
            self._add_home(module.__name__)
        else:
            self._add_namespace(vars(module))

    def _add_class(self, kind: type) -> None:
        self._put("class", kind.__qualname__)
        if not isinstance(kind.__module__, str):  # Cython's own types have none
            return
        if kind.__flags__ & _COMPILED_TYPE or _is_library_name(kind):
            self._add_home(kind.__module__)
        else:
            self._add((type(kind), kind.__bases__))
            self._add_namespace(vars(kind))

    def _add_home(self, name: str | None) -> None:
        if name and name.partition(".")[0] == "fairtrial":
            # `TRAINING_VERSION` covers the rest, so that an upgrade retires no runs needlessly.
            if name.startswith("fairtrial.ideas."):
                self._put(name, source_stamp("/".join(name.split(".")[1:3])))
        elif name and is_library(name):
            self._put(name, library_stamp(name))
        elif file := _compiled_file(sys.modules.get(name or "")):
            self._put("extension", file_state(file))


def _compiled_file(module: ModuleType | None) -> str | None:
    file: str = getattr(module, "__file__", None) or ""
    return file if file.endswith((".so", ".pyd")) else None


def _contents(cell: Any) -> list[object]:
    try:
        return [cell.cell_contents]
    except ValueError:  # not assigned yet
        return []


def _is_library_name(value: Any) -> bool:
    """Whether a library defines it by name, rather than making it from the user's values."""
    found: object = sys.modules.get(value.__module__)
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is value and is_library(value.__module__)


def _is_global_generator(value: object) -> bool:
    """Whether it is a global generator, whose state is irrelevant since each run seeds it."""
    return any(
        value is getattr(function, "__self__", None) for function in (random.random, np.random.seed)
    )


def _is_output(value: object) -> bool:
    if not isinstance(value, io.IOBase):
        return False
    return value.closed or value in (sys.stdout, sys.stderr) or not value.readable()


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """The code itself, and that of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


@lru_cache(maxsize=4096)
def _globals_read(code: CodeType) -> list[str] | None:
    """The names that the code reads, or None if it may read any."""
    steps = (step for each in nested_code(code) for step in dis.get_instructions(each))
    names = {step.argval for step in steps if step.opname in _READS_A_GLOBAL}
    finds_its_module = "__name__" in names and any(
        "modules" in inner.co_names for inner in nested_code(code)
    )
    return None if finds_its_module or names & _REACHES_ANY_GLOBAL else sorted(names)


@lru_cache(maxsize=4096)
def _imports(code: CodeType) -> list[tuple[str, tuple[str, ...]]]:
    """Each import statement's module, with its leading dots, and the names taken from it."""
    found = []
    for each in nested_code(code):
        steps = [step for step in dis.get_instructions(each) if step.opname != "EXTENDED_ARG"]
        for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                found.append(("." * level.argval + step.argval, names.argval or ()))
    return found


def _imports_by_name(code: CodeType) -> bool:
    return any({"import_module", "__import__"} & set(each.co_names) for each in nested_code(code))
