"""The inputs of one arm's runs: collected as they train, and compared when they are reused."""

import json
import os
import re
import sys
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from fairtrial.core.errors import InputError
from fairtrial.execution.git_tree import tracked_files, tree_root
from fairtrial.training.backend import Backend
from fairtrial.training.inputs.states import (
    CHANGED,
    Inputs,
    file_state,
    is_log,
    state_of,
    text_hash,
)
from fairtrial.training.inputs.watch import TRIAL_FILES

_VARIABLE = re.compile(r"""(?:environ(?:\.get)?[(\[]|getenv\()\s*["'](\w+)|\$\{?([A-Z]\w*)""")
_OUR_FILES = ("runs.sqlite", "result.json", "bench_report.json", "report.html")
_PLACE_VARIABLES = {"PWD", "OLDPWD"}
_DESCRIPTIONS = {
    "file": "the file {}",
    "module": "the file {}",
    "folder": "the content of {}",
    "declared": "the content of {}",
    "listing": "the list of files in {}",
    "package": "the installed package {}",
    "variable": "the environment variable {}",
    "tree": "the git tree",
    "cwd": "the working directory",
    "inputs": "Arm(inputs=)",
}


class ArmInputs:
    """Besides the kinds of input that a run reports, it knows those that the arm declares.

    In a command's git tree, paths are relative to the tree, so that any copy of it matches.
    """

    def __init__(self, backend: Backend, declared: Iterable[str]) -> None:
        self._folder = os.path.realpath(backend.folder())
        self._started = time.time() - 1  # file times lag behind the clock
        self._command, self._is_revision = backend.command(), backend.has_fixed_folder
        self._root = tree_root(self._folder) if self._command else None
        self._tree = tracked_files(self._root) if self._root else {}
        self._left_out: set[str] = set()
        if (output := backend.output_file()) is not None:
            self._leave_out_of_tree(os.path.join(self._folder, output))
        # Editing the trial retrains nothing, unless a run is seen to read that file.
        for path in (*TRIAL_FILES, getattr(sys.modules["__main__"], "__file__", None) or "."):
            self._leave_out_of_tree(os.path.realpath(path))
        self._declared = sorted(
            self._stored(os.path.join(self._folder, declared_path)) for declared_path in declared
        )
        self._now: Inputs = {}
        self._read: Inputs = {}
        names = ["inputs:", *(f"declared:{path}" for path in self._declared)]
        names += variables_in(" ".join(self._command))
        self._given = {name: self._state(name) for name in names}
        self.identity = text_hash([self._given, self._tree])
        """Tells apart arms with the same code, before any run has shown what they read."""

    def add(self, inputs: Mapping[str, str], outputs: Iterable[str] = ()) -> None:
        """Note what a run read. It counts for later runs too, which may find it in a cache."""
        for name, state in inputs.items():
            kind, _, path = name.partition(":")
            name = f"{kind}:{self._stored(path)}"
            if name not in self._read and self._command and path.endswith((".py", ".sh")):
                with suppress(OSError):
                    self._require_same_copy(path, state)
                    found = variables_in(Path(path).read_text(errors="replace"))
                    self._read |= {variable: self._state(variable) for variable in found}
            is_same = self._read.get(name, state) == state
            self._read[name] = state if is_same else CHANGED
        for path in outputs:
            self._leave_out_of_tree(path)
            if (name := f"file:{self._stored(path)}") in self._read:
                self._read[name] = CHANGED

    def so_far(self) -> Inputs:
        """What to store with a run that has just finished."""
        inputs = self._read | self._given
        if self._root or self._read:  # elsewhere, a relative path would be another file
            inputs["cwd:"] = self._state("cwd:")
        for name in self._given:
            if name.startswith("declared:") and self._look(name) != self._given[name]:
                inputs[name] = self._given[name] = CHANGED
        if self._root:
            now = self._tree if self._is_revision else tracked_files(self._root)
            name = f"tree:{json.dumps(sorted(self._left_out))}"
            is_same = _tree_state(now, name) == self._state(name)
            inputs[name] = self._state(name) if is_same else CHANGED
        return inputs

    def difference(self, stored: Inputs) -> str | None:
        """Describes the first of a stored run's inputs that is not as it was."""
        names = sorted(stored, key=lambda name: not name.startswith("file:"))
        changed = next((name for name in names if self._state(name) != stored[name]), None)
        if changed is None and self._root and not any(name.startswith("tree:") for name in stored):
            changed = "tree:"
        return changed and describe(changed)

    def _require_same_copy(self, script: str, state: str) -> None:
        """A command's scripts are not sent to other machines, whose copies may be out of date."""
        is_older_than_trial = os.stat(script).st_ctime < self._started
        if is_older_than_trial and state not in (CHANGED, file_state(script)):
            raise InputError(
                f"A run read another version of {script} than the one on this machine. Give every "
                "machine the same copy."
            )

    def _state(self, name: str) -> str:
        if name not in self._now:
            self._now[name] = self._look(name)
        return self._now[name]

    def _look(self, name: str) -> str:
        kind, _, path = name.partition(":")
        if kind == "tree":
            return _tree_state(self._tree, name)
        if kind == "variable":
            return text_hash(os.environ.get(path))
        if kind in ("cwd", "inputs"):
            return text_hash(self._stored(self._folder) if kind == "cwd" else self._declared)
        place = os.path.join(self._root or self._folder, path)
        return state_of(f"{'folder' if kind == 'declared' else kind}:{place}")

    def _stored(self, path: str) -> str:
        path = os.path.normpath(path)
        if self._root and f"{path}{os.sep}".startswith(f"{self._root}{os.sep}"):
            return os.path.relpath(path, self._root)
        return path

    def _leave_out_of_tree(self, path: str) -> None:
        if (stored := self._stored(path)) in self._tree:
            self._left_out.add(stored)


def describe(name: str) -> str:
    kind, _, path = name.partition(":")
    return _DESCRIPTIONS[kind].format(path.removeprefix(os.getcwd() + os.sep))


def _tree_state(files: Mapping[str, str], name: str) -> str:
    """The input's name lists the files to leave out: the trial's own, and those that runs write."""
    left_out = set(json.loads(name.removeprefix("tree:")))
    kept = [
        (path, content)
        for path, content in sorted(files.items())
        if not (path in left_out or is_log(path) or os.path.basename(path) in _OUR_FILES)
    ]
    return text_hash(kept)


def variables_in(script: str) -> list[str]:
    names = {first or second for first, second in _VARIABLE.findall(script)}
    return [f"variable:{name}" for name in sorted(names - _PLACE_VARIABLES)]
