"""Saves all of a run's objects as plain data, and puts that state back into a new run.

`state_dict` would miss a counter on a module, a teacher in `run.state` or a tied weight. So this
walks every object that the run reaches. State that the run owns is saved. State outside it, such as
a global or a closure, is only hashed. A restored run must then hash as the saved one did.
"""

import logging
import threading
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from enum import Enum
from types import FunctionType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from fairtrial.core.records import Series
from fairtrial.training.fingerprint import Fingerprint

Node = Any
"""A number, text or None, or else a tuple that starts with its kind."""

_ATOMS = (type(None), bool, int, float, str)
_CONSTANTS = (bytes, complex, range, Enum, torch.dtype, torch.device, torch.layout, np.dtype)
_STATELESS = (
    *(logging.Logger, RemovableHandle, np.ufunc, property, type(str.join), type(int.__add__)),
    *(type(threading.Lock()), type(threading.RLock())),
)
# Training may make these, so that a new run does not have them yet.
_MAKERS: dict[str, Callable[[], Any]] = {
    str(kind): kind for kind in (list, set, dict, OrderedDict, Series)
}


class Unsaveable(Exception):
    """The run holds state that a checkpoint cannot."""


class _Unsaved(Fingerprint):
    """Hashes what a checkpoint cannot hold, such as functions. Saved objects go by their number."""

    def __init__(self, skipped: tuple[type, ...], numbers: dict[int, int]) -> None:
        super().__init__()
        self._skipped, self._numbers = skipped, numbers

    def _add_object(self, value: Any) -> None:
        if id(value) in self._numbers:
            self._put("saved", self._numbers[id(value)])
        elif isinstance(value, self._skipped) or _is_instrument(value):
            self._put(type(value).__name__)
        else:
            super()._add_object(value)


class Snapshot:
    def __init__(self, outside: object, own: object, skipped: tuple[type, ...]) -> None:
        """Objects of the `skipped` types do not change from one update to the next."""
        self._skipped = (*_STATELESS, *skipped)
        # The outside goes first, so that what the run shares with it is never overwritten.
        reading = _Unsaved(self._skipped, {})
        self.outside = reading.of(outside)
        self._objects: list[Any] = reading.objects
        self._first_own = len(self._objects)
        self._numbers = {id(each): number for number, each in enumerate(self._objects)}
        self._storages: dict[tuple[str, int], int] = {}
        self._unsaved: list[object] = []
        self.state = self._encode(own)
        self.digest = _Unsaved(self._skipped, self._numbers).of(self.state, self._unsaved)

    def restore(self, state: Node, own: object) -> None:
        """Overwrite the objects of this snapshot's run. Check them afterwards with a new one."""
        del self._objects[self._first_own :]
        self._numbers = {id(known): number for number, known in enumerate(self._objects)}
        self._decode(state, own)

    def _number(self, value: Any) -> Any:
        self._numbers[id(value)] = len(self._objects)
        self._objects.append(value)
        return value

    def _encode(self, value: Any) -> Node:
        kind, encode = type(value), self._encode
        if kind in _ATOMS:
            return value
        if isinstance(value, np.number | np.bool_):
            return "scalar", value.dtype.name, value.item()
        if isinstance(value, _CONSTANTS):
            return "kept", repr(value)
        if isinstance(value, self._skipped):
            return "kept", kind.__name__
        if isinstance(value, tuple):
            return "tuple", kind.__name__, [encode(item) for item in value]
        if id(value) in self._numbers:
            return "same", self._numbers[id(value)]
        if not _is_data(value):
            self._unsaved.append(value)
            return "kept", kind.__name__
        self._number(value)
        if isinstance(value, Tensor):
            return self._encode_tensor(value)
        if isinstance(value, np.ndarray):
            return "array", torch.from_numpy(value.copy()), value.base is None
        if isinstance(value, torch.Generator):
            return "generator", value.get_state(), str(value.device)
        if isinstance(value, dict):
            items = [(encode(key), encode(item)) for key, item in dict.items(value)]
            if isinstance(value, defaultdict):
                self._unsaved.append([value.default_factory])
        elif isinstance(value, list | deque | set):
            ordered = sorted(value, key=repr) if isinstance(value, set) else value
            items = [(None, encode(item)) for item in ordered]
        else:
            items = []
        self._unsaved.append(kind)
        return "object", str(kind), items, self._encode_attributes(value)

    def _encode_attributes(self, owner: object) -> dict[str, Node]:
        nodes = {}
        for name, value in sorted(getattr(owner, "__dict__", {}).items()):
            if "_hooks" in name and isinstance(value, dict):  # keyed by a process-wide counter
                self._unsaved.append(list(value.values()))
                nodes[name] = "kept", "hooks"
            else:
                nodes[name] = self._encode(value)
        return nodes

    def _encode_tensor(self, tensor: Tensor) -> Node:
        if type(tensor) not in (Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
            raise Unsaveable("a sparse tensor, or one of a special type")
        place = str(tensor.device), tensor.untyped_storage().data_ptr()
        storage = self._storages.setdefault(place, len(self._storages)) if tensor.numel() else None
        self._unsaved.append(list((getattr(tensor, "_backward_hooks", None) or {}).values()))
        shared = storage, tensor.storage_offset(), tensor.stride(), tensor.is_leaf
        grad = self._encode(tensor.grad if tensor.is_leaf else None)
        attributes = self._encode_attributes(tensor)
        return "tensor", tensor.detach(), tensor.requires_grad, grad, attributes, shared

    def _decode(self, node: Node, current: Any) -> Any:
        """The saved value. Where `current` is of its type, that object is filled in."""
        if not isinstance(node, tuple):
            return node
        if id(current) in self._numbers and node[0] not in ("same", "kept"):
            current = None  # it has another place now
        match node:
            case "kept", _:
                return current
            case "same", number:
                return self._objects[number]
            case "scalar", dtype, number:
                return np.dtype(dtype).type(number)
            case "tuple", _, nodes:
                before = list(current) if isinstance(current, tuple) else []
                parts = [self._decode(node, _at(before, at)) for at, node in enumerate(nodes)]
                is_same = len(parts) == len(before) and all(map(_is, parts, before))
                return current if is_same and isinstance(current, tuple) else tuple(parts)
            case "array", values, _:
                if not (isinstance(current, np.ndarray) and current.shape == values.shape):
                    return self._number(values.numpy().copy())
                current[...] = values.numpy()
                return self._number(current)
            case "generator", state, device:
                if not isinstance(current, torch.Generator):
                    current = torch.Generator(device)
                return self._number(current.set_state(state))
            case "tensor", values, requires_grad, grad, attributes, _:
                if isinstance(current, Tensor) and _form(current) == _form(values):
                    if not current.equal(values):
                        current.data.copy_(values)
                    values = current
                self._number(values)
                if values.is_leaf:
                    values.requires_grad_(requires_grad).grad = self._decode(grad, values.grad)
                return self._decode_attributes(attributes, values)
            case "object", kind, items, attributes:
                if str(type(current)) != kind:
                    if kind not in _MAKERS:
                        raise Unsaveable(f"an object that it made while training, a {kind}")
                    current = _MAKERS[kind]()
                self._decode_items(items, self._number(current))
                return self._decode_attributes(attributes, current)
        raise Unsaveable("a checkpoint of an unknown form")

    def _decode_items(self, items: list[tuple[Node, Node]], owner: Any) -> None:
        if isinstance(owner, dict):
            before, table = dict(dict.items(owner)), {}
            for key_node, node in items:
                key = self._decode(key_node, None)
                table[key] = self._decode(node, before.get(key))
            owner.clear()
            for key, value in table.items():
                owner[key] = value
        elif isinstance(owner, list | deque | set):
            old = sorted(owner, key=repr) if isinstance(owner, set) else list(owner)
            values = [self._decode(node, _at(old, at)) for at, (_, node) in enumerate(items)]
            owner.clear()
            (owner.update if isinstance(owner, set) else owner.extend)(values)

    def _decode_attributes(self, nodes: dict[str, Node], owner: Any) -> Any:
        table = getattr(owner, "__dict__", {})
        for name in table.keys() - nodes.keys():
            del table[name]
        for name, node in nodes.items():
            table[name] = self._decode(node, table.get(name))
        return owner


def _is_data(value: object) -> bool:
    """Whether it is an array, a container, or an object with all its state in its `__dict__`."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "biufc"
    if isinstance(value, Tensor | torch.Generator | dict | list | deque | set):
        return True
    kind: Any = type(value)
    has_slots = any(vars(base).get("__slots__") for base in kind.__mro__)
    return kind.__new__ is object.__new__ and hasattr(value, "__dict__") and not has_slots


def _form(tensor: Tensor) -> tuple[object, ...]:
    return tensor.shape, tensor.dtype, tensor.device


def _at(values: list[Any], at: int) -> Any:
    return values[at] if at < len(values) else None


def _is(first: object, second: object) -> bool:
    return first is second or (type(first) in _ATOMS and repr(first) == repr(second))


def _is_instrument(value: object) -> bool:
    """Whether it is a function that a meter or the compiler put on the model."""
    module = value.__globals__.get("__name__", "") if isinstance(value, FunctionType) else ""
    return bool(module.startswith(("fairtrial.training.", "torch._dynamo")))
