"""State that outlives a run: the globals, closures and objects that the user's functions reach."""

import hashlib
from collections import deque
from collections.abc import Mapping
from types import CodeType
from typing import Any

import numpy as np
from torch import Tensor

from fairtrial.training.fingerprint import Fingerprint, nested_code

# Anything larger is taken to be data, which training only reads.
_MOST_ITEMS, _MOST_ARRAY_BYTES = 2000, 4 << 20


class OutsideState(Fingerprint):
    """What some named values reach at this moment. Raises `Unreadable` if that is unknown."""

    def __init__(self, roots: Mapping[str, object], *, skip_lists: bool = False) -> None:
        super().__init__()
        self._roots, self._skip_lists = roots, skip_lists
        self._variables: list[tuple[str, bytes]] = []
        self.names: list[set[str]] = []
        """For each of the user's functions, the globals and attributes that it mentions."""
        self.of(roots)

    def changed_variable(self) -> str | None:
        """The name of a variable whose value has changed since, or None."""
        now = OutsideState(self._roots, skip_lists=self._skip_lists)
        pairs = zip(self._variables, now._variables, strict=False)
        return next((before[0] for before, after in pairs if before != after), None)

    def _add_variable(self, name: str, value: object) -> None:
        outer, self._hash = self._hash, hashlib.sha256()
        self._add(value)
        self._variables.append((name, self._hash.digest()))
        outer.update(self._hash.digest())
        self._hash = outer

    def _add_object(self, value: Any) -> None:
        if value is self._roots:
            for name, root in value.items():
                self._add_variable(name, root)
        elif self._skip_lists and isinstance(value, list):
            self._put("list")
        elif isinstance(value, list | dict | set | deque) and len(value) > _MOST_ITEMS:
            self._put("data", len(value))
        elif isinstance(value, Tensor | np.ndarray) and _is_large(value):
            self._put("data", value.shape)
        else:
            super()._add_object(value)

    def _add_users_code(self, code: CodeType, space: dict[str, Any]) -> None:
        self.names.append({name for each in nested_code(code) for name in each.co_names})
        super()._add_users_code(code, space)

    def _add_home(self, name: str | None) -> None:
        self._put(name)  # a library's build cannot change within a process


def _is_large(array: Any) -> bool:
    return bool(np.prod(array.shape) * array.itemsize > _MOST_ARRAY_BYTES)
