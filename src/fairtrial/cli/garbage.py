"""Spares the garbage collector PyTorch's many objects, which cost seconds at start and at exit."""

import atexit
import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

_RARELY = 500_000


@contextmanager
def making_lasting_objects() -> Iterator[None]:
    """Collect garbage rarely inside, and exempt the objects made there from later collections."""
    _prepare_exit()
    before = gc.get_threshold()
    gc.set_threshold(_RARELY)
    try:
        yield
    finally:
        gc.freeze()
        if gc.get_threshold()[0] == _RARELY:  # else the user's file has set its own
            gc.set_threshold(*before)


@cache
def _prepare_exit() -> None:
    """A file that the user's code leaves open is flushed only if its object can be collected."""
    inherited = _open_outputs()
    atexit.register(lambda: gc.freeze() if _open_outputs() <= inherited else gc.unfreeze())


def _open_outputs() -> set[int]:
    """The descriptors that are open for writing, except those of files that have no name."""
    found = set()
    with suppress(ImportError):  # Windows, where no trial runs
        import fcntl

        for descriptor in map(int, os.listdir("/dev/fd")):
            with suppress(OSError):  # the listing's own is closed again
                mode = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
                if mode != os.O_RDONLY and os.fstat(descriptor).st_nlink:
                    found.add(descriptor)
    return found
