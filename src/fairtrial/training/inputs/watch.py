"""Watches which files some code opens, in this process and in the Python processes it starts."""

import functools
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from importlib.util import source_from_cache
from pathlib import Path
from types import ModuleType
from typing import IO, Any, TypeVar, cast

from fairtrial.core.records import RunRecord
from fairtrial.training.inputs.hook import hook
from fairtrial.training.inputs.libraries import FAIRTRIAL, STANDARD_LIBRARY, package_of
from fairtrial.training.inputs.startup import sitecustomize
from fairtrial.training.inputs.startup.sitecustomize import (
    LISTED,
    NAMED,
    STARTED,
    WRITTEN,
    stamp_of,
)
from fairtrial.training.inputs.states import (
    CHANGED,
    Inputs,
    folder_state,
    is_log,
    state_of,
    without_code,
)

_Train = TypeVar("_Train", bound=Callable[..., list[RunRecord]])

_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/run/")
_ZIPPED_LIBRARY = STANDARD_LIBRARY.with_name("python{}{}.zip".format(*sys.version_info))

READ_AT_IMPORT: dict[str, Inputs] = {}
"""By the name of each module that loading a trial file imported: the files that loading read."""
TRIAL_FILES: set[str] = set()
EVER_READ: Inputs = {}
"""The files that any watched code has read in this process, and may hold in a cache."""
_kept_logs: list[tuple[IO[bytes], str]] = []


@dataclass
class Watched:
    """What the code used. It is filled in when the code ends."""

    inputs: Inputs = field(default_factory=dict)
    outputs: set[str] = field(default_factory=set)
    saw_python: bool = False
    """A Python process that the code started reported its files."""


def notes_inputs(train: _Train) -> _Train:
    """Decorates `Backend.train`, to fill in each record's `inputs` and `outputs` for the store."""

    @functools.wraps(train)
    def noting(backend: Any, pack: Any, *arguments: Any, **keywords: Any) -> list[RunRecord]:
        if not backend.is_stored:
            return train(backend, pack, *arguments, **keywords)
        named = [path for request in pack for path in backend.named_paths(request)]
        # What a failed run read may stay in a cache, so it is passed on to the next record.
        watched = vars(backend).setdefault("_watched", Watched())
        with watching(watched, named=named, children=backend.watches_children):
            records = train(backend, pack, *arguments, **keywords)
        del backend._watched
        outputs = tuple(sorted(watched.outputs))
        return [replace(record, inputs=watched.inputs, outputs=outputs) for record in records]

    return cast(_Train, noting)


@contextmanager
def watching(
    watched: Watched, *, named: Iterable[str] = (), children: bool = False
) -> Iterator[None]:
    """Add the files that the block uses to `watched`.

    Args:
        watched: Where the findings go.
        named: Paths that the code was given. Compiled code may read them unseen, so the files
            count as read. So do the folders, if no Python process reports.
        children: Also watch the Python processes that the block starts, and note the builds of
            the installed packages that are imported.
    """
    if hook.path:  # a trial inside a run: the outer watch sees it all
        yield
        return
    _install_hook()
    log, path = _kept_logs[-1] if _kept_logs else _log(os.getpid())
    paths = {os.path.abspath(path) for path in named}
    folders = {path: folder_state(path) for path in paths if os.path.isdir(path)}
    log.truncate(0)
    os.utime(path)
    started = os.stat(path).st_ctime_ns  # by the clock that stamps files
    hook.path, hook.seen = path, set()
    try:
        for file in filter(os.path.isfile, paths):
            hook.note(NAMED, file)
        with _environment(_reporting_to(path) if children else {}):
            yield
    finally:
        hook.path = None
        log.seek(0)
        _read_log(os.fsdecode(log.read()), started, watched, packages=children)
        for folder, state in folders.items():
            if not watched.saw_python and folder_state(folder) == state:  # else the run wrote there
                watched.inputs[f"folder:{folder}"] = state
        EVER_READ.update(without_code(watched.inputs))


@contextmanager
def watching_preflight(backend: Any) -> Iterator[None]:
    """In a worker: what the block reads is passed on to the backend's next record."""
    watched = vars(backend).setdefault("_watched", Watched())
    with watching(watched) if backend.is_stored else nullcontext():
        yield


@contextmanager
def keeping_log(path: str) -> Iterator[None]:
    """A watch inside writes its log to this file, where `read_kept_log` finds it after a kill."""
    with open(path, "w+b", buffering=0) as log:
        _kept_logs.append((log, path))
        try:
            yield
        finally:
            _kept_logs.pop()


def read_kept_log(text: str, started: int, ignored: str) -> Watched:
    """What an interrupted run had used, outside the folder `ignored`. A change shows as CHANGED.

    While a run trains, a path that changes is taken for its output. Here it may have been edited.
    """
    watched = Watched()
    entries = [line.split(" ", 2) for line in text.split("\0")[:-1]]
    entries = [entry for entry in entries if not entry[2].startswith(ignored)]
    _read_log("".join(f"{' '.join(entry)}\0" for entry in entries), started, watched, packages=True)
    written = {path for kind, _, path in entries if kind == WRITTEN}
    written |= {os.path.dirname(path) for path in written}
    for kind, stamp, path in entries:
        is_package = kind != STARTED and package_of(path) and not path.endswith("__pycache__")
        is_input = path not in written and not is_log(path) and not path.startswith(_SYSTEM)
        is_old = is_input and not _changed_since(stamp, started)
        if (kind in (NAMED, LISTED) or is_package) and is_old and stamp != stamp_of(path):
            watched.inputs[f"file:{path}"] = CHANGED
    return watched


@contextmanager
def watching_import(trial_file: str) -> Iterator[None]:
    """Fill in `READ_AT_IMPORT` for the modules that the block imports."""
    TRIAL_FILES.add(trial_file)
    before, watched = dict(sys.modules), Watched()
    with watching(watched):
        yield
    files = without_code(watched.inputs)
    for name, module in list(sys.modules.items()):
        if before.get(name) is not module:
            READ_AT_IMPORT[name] = files


@functools.cache
def _log(pid: int) -> tuple[IO[bytes], str]:
    """This process's log, and the path at which its children can open it."""
    if os.path.isdir(f"/proc/{pid}/fd"):  # with no name, a kill leaves nothing behind
        log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        return log, f"/proc/{pid}/fd/{log.fileno()}"
    named = tempfile.NamedTemporaryFile(buffering=0, prefix="fairtrial-")  # noqa: SIM115
    return named, named.name


_install_hook = functools.cache(hook.install)


def pass_on_log(log: Path, outside: Callable[[str], str]) -> None:
    """Add a run's own log of opened files to this process's. `outside` translates paths."""
    if hook.path and log.exists():
        entries = (entry.split(" ", 2) for entry in os.fsdecode(log.read_bytes()).split("\0")[:-1])
        lines = (f"{kind} {stamp} {outside(path)}\0" for kind, stamp, path in entries)
        with open(hook.path, "ab") as file:
            file.write(os.fsencode("".join(lines)))


def with_watcher(variables: dict[str, str]) -> dict[str, str]:
    """A child's environment, with the hook back on a `PYTHONPATH` that the arm has replaced."""
    folder, paths = os.path.dirname(sitecustomize.__file__), variables.get("PYTHONPATH", "")
    if sitecustomize.LOG_VARIABLE not in variables or folder in paths.split(os.pathsep):
        return variables
    return variables | {"PYTHONPATH": os.pathsep.join(filter(None, (folder, paths)))}


def _reporting_to(log: str) -> dict[str, str]:
    paths = [os.path.dirname(sitecustomize.__file__), os.environ.get("PYTHONPATH")]
    return {sitecustomize.LOG_VARIABLE: log, "PYTHONPATH": os.pathsep.join(filter(None, paths))}


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _read_log(text: str, started: int, watched: Watched, *, packages: bool) -> None:
    entries = [line.split(" ", 2) for line in text.split("\0")[:-1]]
    pythons = [path for kind, _, path in entries if kind == STARTED]
    watched.saw_python = bool(pythons)
    libraries = (FAIRTRIAL, STANDARD_LIBRARY, _ZIPPED_LIBRARY, *pythons)
    ignored = (*_SYSTEM, *(f"{library}{os.sep}" for library in libraries))
    watched.outputs |= {path for kind, _, path in entries if kind == WRITTEN}
    written_in = {os.path.dirname(path) for path in watched.outputs if not is_log(path)}
    found: Inputs = {}
    for kind, stamp, path in entries:
        if kind in (STARTED, WRITTEN) or is_log(path):
            continue
        if package := package_of(path):
            if packages and f"package:{package}" not in found:
                found[f"package:{package}"] = state_of(f"package:{package}")
        elif f"{path}{os.sep}".startswith(ignored) and not path.startswith("/dev/shm/"):
            continue
        elif path.endswith(".pyc"):
            with suppress(ValueError):
                source = source_from_cache(path)
                is_edited = _changed_since(stamp_of(source), started)
                if source not in watched.outputs:
                    found[f"file:{source}"] = CHANGED if is_edited else state_of(f"file:{source}")
        elif path in watched.outputs or _changed_since(stamp, started):
            watched.outputs.add(path)  # compiled code, such as torch.save, writes unseen
        elif kind == NAMED and stamp != stamp_of(path):
            watched.outputs.add(path)
        elif kind == LISTED:
            if path not in written_in and stamp == stamp_of(path):
                found[f"listing:{path}"] = state_of(f"listing:{path}")
        elif not os.path.isdir(path):
            state = state_of(f"file:{path}")
            found[f"file:{path}"] = state if stamp == stamp_of(path) else CHANGED
    main = getattr(sys.modules["__main__"], "__file__", None)  # a console script has no suffix
    imported = functools.cache(_imported_files)  # there are thousands, and most runs need none
    for name, state in found.items():
        kind, _, path = name.partition(":")
        is_module = kind == "file" and (path.endswith(".py") or path == main) and path in imported()
        watched.inputs[f"module:{path}" if is_module else name] = state


def _imported_files() -> list[object]:
    modules = list(sys.modules.values())
    return [vars(module).get("__file__") for module in modules if type(module) is ModuleType]


def _changed_since(stamp: str, started: int) -> bool:
    return bool(stamp) and started < int(stamp.rpartition(",")[2]) <= time.time_ns()
