"""Files that the user's code leaves open, whose last writes are still in a buffer."""

import gc
import io
import os
from collections.abc import Collection
from contextlib import suppress

_BUFFERED = frozenset([io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom])


def open_outputs() -> set[int]:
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


def flush(descriptors: Collection[int]) -> None:
    """Flush the file objects that write to these descriptors."""
    for file in gc.get_objects() if descriptors else ():
        if type(file) in _BUFFERED:
            with suppress(OSError, ValueError):  # it is closed, or writes to memory
                if file.fileno() in descriptors:
                    file.flush()
