"""Where runs cannot be sealed: a process's own copy of a revision, restored before each run."""

import os
import shutil
import socket
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from fairtrial.core.checkout import Checkout, moved
from fairtrial.core.errors import InputError

_as_copied: dict[str, tuple[int, ...]] = {}


def working_root(checkout: Checkout) -> str:
    return os.path.join(os.path.dirname(checkout.root), f"{socket.gethostname()}-{os.getpid()}")


def restore(checkout: Checkout, shared: Iterable[str]) -> None:
    """Only what the last run changed is copied again. The `shared` paths are linked."""
    if not os.path.isdir(checkout.root):
        raise InputError(
            f"{socket.gethostname()} cannot reach the revision's copy at {checkout.root}. Give "
            "--store a folder that every machine has at the same path."
        )
    try:
        _mirror(checkout.root, working_root(checkout))
        for path in shared:
            link(path, moved(path, checkout.repository, working_root(checkout)))
    except OSError as error:
        raise InputError(f"Cannot copy the revision for a run: {error}.") from None


def link(path: str, copy: str) -> None:
    """Make `copy` lead to `path`. In a folder that both have, the copy's own files stay."""
    if copy != path:
        with suppress(OSError):
            os.rmdir(copy)  # an empty folder only marks where a sealed run would see the path
    if not os.path.lexists(copy):
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        os.symlink(path, copy)
    elif copy != path and os.path.isdir(path) and os.path.isdir(copy) and not os.path.islink(copy):
        for name in os.listdir(path):
            link(os.path.join(path, name), os.path.join(copy, name))


def remove(path: str | Path) -> None:
    """Remove a file, a link or a folder. What a link leads to stays."""
    with suppress(OSError):
        os.unlink(path)
    shutil.rmtree(path, ignore_errors=True)


def _mirror(source: str, copy: str) -> None:
    os.makedirs(copy, exist_ok=True)
    is_folder = {entry.name: entry.is_dir(follow_symlinks=False) for entry in os.scandir(source)}
    for entry in list(os.scandir(copy)):
        if entry.is_dir(follow_symlinks=False):
            stays = is_folder.get(entry.name) or entry.name == "__pycache__"
        else:
            stays = _as_copied.get(entry.path) == _stamp(entry.path)
        if not stays:
            remove(entry.path)
    for name in is_folder:
        original, path = os.path.join(source, name), os.path.join(copy, name)
        if is_folder[name]:
            _mirror(original, path)
        elif not os.path.lexists(path):
            shutil.copy2(original, path, follow_symlinks=False)
            _as_copied[path] = _stamp(path)


def _stamp(path: str) -> tuple[int, ...]:
    found = os.lstat(path)
    return found.st_size, found.st_mtime_ns, found.st_ctime_ns
