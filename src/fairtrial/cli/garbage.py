"""Spares the garbage collector PyTorch's many objects, which cost seconds at start and at exit."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from fairtrial.core.open_files import open_outputs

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
    inherited = open_outputs()
    atexit.register(lambda: gc.freeze() if open_outputs() <= inherited else gc.unfreeze())
