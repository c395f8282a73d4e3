"""An audit hook that logs the files which a Python process opens.

It also runs in the user's own environment, so it uses only the standard library of Python 3.8.
"""

from __future__ import annotations

import os
import sys
from contextlib import suppress

TYPE_CHECKING = False  # importing typing would slow the start of every run
if TYPE_CHECKING:
    from typing import Any

LOG_VARIABLE = "FAIRTRIAL_FILE_LOG"
STARTED, READ, NAMED, LISTED, WRITTEN = "s", "r", "n", "l", "w"

_WRITES = os.O_WRONLY | os.O_TRUNC | os.O_APPEND | os.O_EXCL
_AS_SPACES = dict.fromkeys(b"='\"<;|", " ")
_EVENTS = {
    "open": READ,
    "sqlite3.connect": READ,
    "os.listdir": LISTED,
    "os.scandir": LISTED,
    "os.remove": WRITTEN,
    "os.rename": WRITTEN,
    "subprocess.Popen": NAMED,
    "os.system": NAMED,
}


class FileLog:
    """Appends `kind stamp path` and a NUL to the file at `path`. Forked processes go on with it."""

    def __init__(self) -> None:
        self.path: str | None = None
        self.seen: set[tuple[str, str]] = set()

    def install(self) -> None:
        def hook(event: str, arguments: tuple[object, ...]) -> None:
            if event in _EVENTS and self.path:
                with suppress(Exception):  # an error here would fail the user's own call
                    self._note_event(event, arguments)

        sys.addaudithook(hook)

    def note(self, kind: str, path: str) -> None:
        folder, site, inside = path.partition(f"site-packages{os.sep}")
        path = folder + site + inside.partition(os.sep)[0]  # one line for each installed package
        if not self.path or path == self.path or (kind, path) in self.seen:
            return
        self.seen.add((kind, path))
        log = os.open(self.path, os.O_WRONLY | os.O_APPEND)
        try:
            os.write(log, os.fsencode(f"{kind} {stamp_of(path)} {path}\0"))
        finally:
            os.close(log)

    def _note_event(self, event: str, arguments: tuple[object, ...]) -> None:
        threading = sys.modules.get("threading")
        if threading and threading.current_thread().name.startswith("fairtrial"):
            return  # an executor's own files
        kind = _EVENTS[event]
        if kind == NAMED:  # another program opens its files unseen
            command, folder = (
                arguments[1:3] if event == "subprocess.Popen" else (arguments[0], None)
            )
            for file in _files_named_in(command, folder):
                self.note(kind, file)
            return
        if event == "open" and isinstance(arguments[2], int) and arguments[2] & _WRITES:
            kind = WRITTEN
        if kind == LISTED and "importlib" in sys._getframe(2).f_code.co_filename:
            return  # a search for a module
        for path in arguments[: 2 if event == "os.rename" else 1]:
            if not isinstance(path, int):
                self.note(kind, os.path.abspath(os.fsdecode(path or ".")))  # type: ignore[arg-type]


def _files_named_in(command: Any, folder: Any) -> list[str]:
    parts = [os.fsdecode(part) for part in (command if isinstance(command, list) else [command])]
    words = {word for part in parts for word in part.translate(_AS_SPACES).split()}
    paths = (os.path.abspath(os.path.join(folder or "", word)) for word in {*parts[1:], *words})
    return sorted(filter(os.path.isfile, paths))


def stamp_of(path: str) -> str:
    """The size and times of a file, which change with its content. Empty if there is none."""
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return ""
    return f"{found.st_size},{found.st_mtime_ns},{found.st_ctime_ns}"


def _start() -> None:
    log = FileLog()
    log.path = os.environ.get(LOG_VARIABLE)
    with suppress(OSError, AttributeError):
        log.install()
        log.note(STARTED, os.path.dirname(os.__file__))
    # Load the environment's own sitecustomize, which this one hides.
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError:
        sys.modules[__name__] = this


if __name__ == "sitecustomize":
    _start()
