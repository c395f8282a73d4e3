"""The exceptions that fairtrial raises, and helpers that make them."""

import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from types import TracebackType

_TORCH_EXTRA = ("torch", "sklearn", "mnist1d", "pooch", "safetensors")


class InputError(ValueError):
    """Raised when an argument, option or file cannot be used. The command exits with status 2.

    Args:
        *args: The message, which names the cause.

    Example:
        >>> import fairtrial as ft
        >>> try:
        ...     ft.log(1.0, 0.1)
        ... except ft.InputError as error:
        ...     print(error)
        log() needs 0 < low <= high, got low=1.0 and high=0.1.
    """


class MissingData(InputError):
    """A built-in track's data set is not on this machine, and could not be downloaded."""


class UserCodeError(RuntimeError):
    """Raised when your own code fails, such as an arm's. The command exits with status 3.

    The exception that your code raised, if there was one, is the `__cause__`.

    Args:
        *args: The message, which names the arm, seed and configuration that failed.

    Example:
        >>> import fairtrial as ft
        >>> broken = ft.Arm(train=lambda cfg, seed: 1 / 0)
        >>> try:
        ...     ft.run(ft.Trial(baseline=broken, idea=ft.Arm(), direction="lower"))
        ... except ft.UserCodeError as error:
        ...     print(repr(error.__cause__))
        ZeroDivisionError('division by zero')
    """


def unknown(kind: str, value: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among those known, with the nearest one suggested."""
    names = list(known)
    nearest = get_close_matches(str(value), names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(f"Unknown {kind} {value!r}.{hint} Choose from: {', '.join(names)}.")


@contextmanager
def user_code(where: str) -> Iterator[None]:
    """Re-raise an exception as a `UserCodeError` that says where the code was called."""
    try:
        yield
    except (InputError, UserCodeError):
        raise
    except (Exception, SystemExit) as error:
        raise UserCodeError(f"{where} raised {type(error).__name__}: {error}") from error


class WorkerTraceback(Exception):
    """Stands in for an exception that was raised in another process. Its text is the traceback."""


def users_traceback(error: BaseException | None) -> str:
    """From the first frame that is not ours."""
    if error is None:
        return ""
    if isinstance(error, WorkerTraceback):
        return str(error)
    frames = error.__traceback__
    while frames and _package_of(frames) in ("fairtrial", "contextlib", "importlib"):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))


def _package_of(frames: TracebackType) -> str:
    return str(frames.tb_frame.f_globals.get("__name__")).partition(".")[0]


@contextmanager
def needing_torch() -> Iterator[None]:
    """Turn a missing package of the extra `torch` into a message that says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in _TORCH_EXTRA:
            raise
        raise InputError(
            f"Tracks and the built-in ideas need {error.name}. In fairtrial's folder: "
            "pip install '.[torch]'."
        ) from None
