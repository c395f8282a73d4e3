"""A run's inputs, as a dict from `kind:path` to a hash of what was there."""

import hashlib
import os
import time
from collections.abc import Callable, Iterator
from functools import lru_cache

from fairtrial.training.inputs.libraries import build_of
from fairtrial.training.inputs.startup.sitecustomize import stamp_of

Inputs = dict[str, str]

CHANGED = "changed"
"""The state of an input that changed while it was in use. It equals no state of a file."""

_RESULT_FILES = {"runs.sqlite", "runs.sqlite.locks", "bench_report.json", ".unfinished"}
_LARGEST_HASHED = 256 << 20
_MOST_HASHED = 1000
_SETTLED_SECONDS = 3


def state_of(name: str) -> str:
    """The present state of an input."""
    kind, _, path = name.partition(":")
    return _STATES[kind](path)


def file_state(path: str) -> str:
    """A hash of the content. For a very large file, its size and times stand for that."""
    if not os.path.isfile(path):
        return "missing"
    found, stamp = os.stat(path), stamp_of(path)
    if found.st_size > _LARGEST_HASHED:
        return stamp
    # A new file is read again, since two quick edits can share a time stamp.
    is_settled = time.time() - found.st_ctime > _SETTLED_SECONDS
    return _hash_once(path, stamp) if is_settled else _hash_file(path)


def folder_state(path: str) -> str:
    """A hash of every file under a folder, or of a single file."""
    if not os.path.isdir(path):
        return file_state(path)
    files = list(_files_under(path, ()))
    state = file_state if len(files) <= _MOST_HASHED else stamp_of
    return text_hash([(os.path.relpath(file, path), state(file)) for file in files])


def without_code(inputs: Inputs) -> Inputs:
    """Leaves out modules and libraries, for code that is hashed as it is in memory."""
    return {
        name: state
        for name, state in inputs.items()
        if not name.startswith(("module:", "package:"))
    }


def is_log(path: str) -> bool:
    return path.endswith(".log")


def text_hash(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]


def _names_in(folder: str) -> list[str]:
    """Leaves out hidden files, logs, bytecode, empty folders and fairtrial's own results."""
    names = []
    for name in sorted(_listing(folder)):
        if not (name.startswith((".", "runs.sqlite")) or name == "__pycache__" or is_log(name)):
            path = os.path.join(folder, name)
            inside = _listing(path) if os.path.isdir(path) else [name]
            if inside and _RESULT_FILES.isdisjoint(inside):
                names.append(name)
    return names


def _listing(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _files_under(folder: str, parents: tuple[str, ...]) -> Iterator[str]:
    if (real := os.path.realpath(folder)) not in parents:  # else a link leads back up
        for name in _names_in(folder):
            path = os.path.join(folder, name)
            yield from _files_under(path, (*parents, real)) if os.path.isdir(path) else [path]


@lru_cache(maxsize=200_000)
def _hash_once(path: str, stamp: str) -> str:
    return _hash_file(path)


def _hash_file(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except OSError:
        return "unreadable"


_STATES: dict[str, Callable[[str], str]] = {
    "file": file_state,
    "module": file_state,
    "folder": folder_state,
    "listing": lambda folder: text_hash(_names_in(folder)),
    "package": build_of,
}
