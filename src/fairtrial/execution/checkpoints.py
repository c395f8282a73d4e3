"""Gives a run a folder that outlasts a kill, and empties it if the run may not resume from it.

checkpoints/NAME/files/   the run's own
checkpoints/NAME/N.json   when attempt N started, and what it was given
checkpoints/NAME/N.log    the files that it opened
"""

import json
import os
import shutil
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fairtrial.core.errors import InputError, UserCodeError
from fairtrial.core.records import RunRecord, RunRequest
from fairtrial.execution.interface import Identity
from fairtrial.execution.store.inputs import variables_in
from fairtrial.training.backend import CHECKPOINT_FOLDER, Backend
from fairtrial.training.inputs.states import Inputs, folder_state, state_of, text_hash
from fairtrial.training.inputs.watch import EVER_READ, keeping_log, read_kept_log

_FORMAT = 1


@dataclass
class _Earlier:
    """What the interrupted attempts at a run add to its record."""

    attempts: int = 0
    seconds: float = 0.0
    inputs: Inputs = field(default_factory=dict)


def train_resumably(
    backend: Backend,
    pack: Sequence[RunRequest],
    plan: Any,
    identity: Identity | None,
    variables: Mapping[str, str],
) -> list[RunRecord]:
    """`backend.train`, from the run's checkpoint if it has one that may be used."""
    if identity is None or not backend.keeps_checkpoint(plan or backend.plan(pack[0])):
        with _checkpoints_in(None):  # this trial may be inside another's run
            return backend.train(pack, plan)
    (request,), folder = pack, Path(identity.folder)
    aside = folder.with_suffix(".failed")
    earlier = _earlier(folder, variables) if identity.may_resume else _Earlier()
    try:
        record = _attempt(backend, request, plan, folder, earlier, variables)
    except UserCodeError:
        if not earlier.attempts:
            if not any((folder / "files").iterdir()):
                _remove(folder)
            raise
        # The kill may have left half a file. Wait first, in case this process is being ended too.
        time.sleep(1)
        warnings.warn("A run failed after resuming, so it starts again.", stacklevel=1)
        _remove(aside)
        folder.rename(aside)
        try:
            record = _attempt(backend, request, plan, folder, _Earlier(), variables)
        except UserCodeError:  # so the checkpoint was not the cause
            shutil.rmtree(folder)
            aside.rename(folder)
            raise
    _remove(aside)
    _remove(folder)
    return [record]


def _attempt(
    backend: Backend,
    request: RunRequest,
    plan: Any,
    folder: Path,
    earlier: _Earlier,
    variables: Mapping[str, str],
) -> RunRecord:
    named = filter(os.path.isdir, backend.named_paths(request))
    given = {
        "format": _FORMAT,
        "seconds": earlier.seconds,
        "variables": variables,
        "cached": cached_inputs(backend),
        "folders": {f"folder:{path}": folder_state(path) for path in map(os.path.abspath, named)},
    }
    try:
        if not earlier.attempts:
            shutil.rmtree(folder, ignore_errors=True)
        _make(folder / "files")
        (folder / f"{earlier.attempts}.json").write_text(json.dumps(given))
    except OSError as error:
        message = f"Cannot keep a checkpoint in {folder}: {error.strerror}."
        raise InputError(f"{message} Workers on other machines need the store's folder.") from None
    with _checkpoints_in(folder / "files"), keeping_log(str(folder / f"{earlier.attempts}.log")):
        (record,) = backend.train([request], plan)
    inputs = {name: state for name, state in record.inputs.items() if f":{folder}" not in name}
    record = replace(record, inputs=earlier.inputs | inputs)
    if not earlier.attempts:
        return record
    if record.seconds is not None and "seconds" not in record.logged:
        record = replace(record, seconds=record.seconds + earlier.seconds)
    # A function may have read a key of its configuration only before it was interrupted.
    is_function = record.engine == "external" and not backend.command()
    return replace(record, unread=None) if is_function else record


def _earlier(folder: Path, variables: Mapping[str, str]) -> _Earlier:
    """No attempts unless there is a checkpoint, and nothing that they read has changed."""
    earlier = _Earlier()
    with suppress(OSError, LookupError, TypeError, ValueError):
        saved = max(path.stat().st_mtime_ns for path in (folder / "files").rglob("*"))
        while (path := folder / f"{earlier.attempts}.json").exists():
            given, started = json.loads(path.read_text()), path.stat().st_mtime_ns
            log = path.with_suffix(".log")
            watched = read_kept_log(os.fsdecode(log.read_bytes()), started, str(folder))
            inputs = given["cached"] | ({} if watched.saw_python else given["folders"])
            is_same = all(
                are_unchanged(each, given["variables"], variables)
                for each in (inputs, watched.inputs)
            )
            if given["format"] != _FORMAT or not is_same:
                warnings.warn("A run starts again, since its inputs have changed.", stacklevel=1)
                return _Earlier()
            earlier.attempts += 1
            earlier.inputs |= inputs | watched.inputs
            # Up to the last save, since the time after it is trained again.
            earlier.seconds = given["seconds"] + max(0, saved - started) / 1e9
        return earlier
    return _Earlier()


@contextmanager
def _checkpoints_in(folder: Path | None) -> Iterator[None]:
    token = CHECKPOINT_FOLDER.set(folder)
    try:
        yield
    finally:
        CHECKPOINT_FOLDER.reset(token)


def _make(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except FileNotFoundError:  # another run has just removed the empty checkpoints/
        _make(folder)


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        folder.parent.rmdir()


def variable_hashes() -> dict[str, str]:
    """Long enough to show a change, and too short to give a secret away."""
    return {f"variable:{name}": text_hash(value)[:4] for name, value in os.environ.items()}


def cached_inputs(backend: Backend) -> Inputs:
    """The files that a run may use without opening them. A command starts with no cache."""
    return {} if backend.command() else dict(EVER_READ)


def are_unchanged(inputs: Inputs, before: Mapping[str, str], now: Mapping[str, str]) -> bool:
    """`before` and `now` are `variable_hashes`. Only variables that a script names count."""
    for name, state in inputs.items():
        if state != state_of(name):
            return False
        with suppress(OSError):
            path = Path(name.partition(":")[2])
            script = path.read_text(errors="replace") if path.suffix in (".py", ".sh") else ""
            if any(before.get(name) != now.get(name) for name in variables_in(script)):
                return False
    return True
