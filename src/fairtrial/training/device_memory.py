"""Telling a GPU that is out of memory from a mistake in the user's code."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

_SIGNS = re.compile(
    r"CUDA (error: )?out of memory|CU[A-Z]+_STATUS_\w*ALLOC\w*_FAILED"
    # cuDNN reports a handle or a workspace that it could not allocate in these ways.
    r"|CUDNN_STATUS_NOT_INITIALIZED|unable to find (an engine|a valid cuDNN algorithm)",
    re.IGNORECASE,
)
_HOST = re.compile(r"MemoryError|can't allocate memory|RESOURCE_EXHAUSTED|when memory runs out")


class OutOfDeviceMemory(BaseException):
    """No `Exception`, so that nothing on its way blames the user's code for it."""

    def __init__(self, message: str, width: int) -> None:
        """`width` is that of the batch of runs that did not fit: 1 for a single run."""
        super().__init__(message)
        self.width = width


def allocation_failure(error: BaseException | None) -> str | None:
    """The first words of the allocation failure that is this error or its cause."""
    while error is not None:
        if isinstance(error, RuntimeError) and error.__cause__ is None:
            is_out = type(error).__name__ == "OutOfMemoryError" or _SIGNS.search(str(error))
            return str(error).partition("\n")[0].partition(". ")[0][:160] if is_out else None
        error = error.__cause__
    return None


@contextmanager
def watching_memory(device: str, width: int) -> Iterator[None]:
    try:
        yield
    except BaseException as error:  # a refusal to batch may have this cause too
        if device != "cpu" and (message := allocation_failure(error)) is not None:
            raise OutOfDeviceMemory(message, width) from None
        raise


def is_out_of_memory(error: BaseException) -> bool:
    """For a failed run's error, whose text has the cause or the end of a command's output."""
    text = str(error)
    return isinstance(error, OutOfDeviceMemory) or bool(_SIGNS.search(text) or _HOST.search(text))
