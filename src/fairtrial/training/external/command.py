"""Trains by running an arm's command, with no shell."""

import glob
import os
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from fairtrial.core.arm import Arm, Output
from fairtrial.core.errors import InputError, UserCodeError, unknown
from fairtrial.core.records import RunRecord, RunRequest
from fairtrial.core.space import is_tuned
from fairtrial.data.readers.cells import listed
from fairtrial.data.readers.log_text import compile_pattern
from fairtrial.data.readers.logs import Log, parse_log, read_log
from fairtrial.data.readers.tensorboard_events import is_event_file, merged_events
from fairtrial.data.readers.text import decode
from fairtrial.training.backend import CHECKPOINT_FOLDER, SCRATCH_VARIABLE
from fairtrial.training.external.backend import ExternalBackend
from fairtrial.training.external.processes import run_to_end
from fairtrial.training.external.scores import Row, pick_scores, printed_log, wanted_names
from fairtrial.training.inputs.states import text_hash
from fairtrial.training.inputs.watch import with_watcher

_NAME = r"[A-Za-z_]\w*(?:\.\w+)*"
_PLACEHOLDER = re.compile(rf"\{{\{{({_NAME})\}}\}}|\{{({_NAME})\}}")
_SHOWN_CHARACTERS = 4000
# Raise it when the same output would give another record, so that stored runs are not reused.
_READER_VERSION = 2


class CommandBackend(ExternalBackend):
    """For `Arm(command=)`."""

    @classmethod
    def check(cls, arm: Arm, role: str) -> None:
        """The command needs a placeholder for the seed and for each tuned hyperparameter."""
        used = placeholders(_templates(arm))
        needed = [key for key, entry in (arm.space or {}).items() if is_tuned(entry)]
        for key in [*needed, "seed"]:
            if key not in used:
                raise InputError(
                    f"The {role} arm's command has no {{{key}}}, so that value never reaches it."
                )
        if arm.output and arm.output.pattern is not None:
            compile_pattern(arm.output.pattern)
        if arm.output and arm.output.pick == "best" and _resumes(arm) and not _keeps_scores(arm):
            raise InputError(
                f'The {role} arm has pick="best" and a {{checkpoint}}, so a run that resumes would '
                "lose the scores from before it was interrupted. Append them to a file in that "
                'folder, as in ft.Output(file="{checkpoint}/log.csv"), or have the script report '
                'its best scores last, and use pick="last".'
            )
        if arm.ref is None and not os.path.isdir(folder_of(arm)):
            raise InputError(f"The {role} arm's cwd, {arm.cwd}, is not a folder.")

    def _train_one(self, request: RunRequest) -> RunRecord:
        used = placeholders([*_templates(self._job.arm), self.output_file() or ""])
        unread = tuple(key for key in request.cfg if key not in used)
        return replace(super()._train_one(request), unread=unread)

    def call(self, request: RunRequest) -> Row:
        job = self._job
        output, where = job.arm.output or Output(), job.where(request)
        scratch = os.getenv(SCRATCH_VARIABLE)
        with tempfile.TemporaryDirectory(prefix="fairtrial-", dir=scratch) as folder:
            kept = CHECKPOINT_FOLDER.get() or Path(folder, "checkpoint")
            if self.keeps_checkpoint(None):
                kept.mkdir(exist_ok=True)
            values = {"checkpoint": kept, **_values(request), "out": folder}
            files = None
            if output.file is not None:
                path = self._filled(output.file, values)
                whole = output.pick == "best" and _keeps_scores(job.arm)
                files = ScoreFiles(self._working_folder(), path, output, whole=whole)
            printed, errors = self._execute(values, request)
            log = files.written(where) if files else printed_log(printed, errors, output, where)
        return pick_scores(log, output, job.direction, where)

    def command(self) -> list[str]:
        return [os.fspath(part) for part in self._job.arm.command or ()]

    def folder(self) -> str:
        return folder_of(self._job.arm)

    def keeps_checkpoint(self, plan: None) -> bool:
        return _resumes(self._job.arm)

    def output_file(self) -> str | None:
        output = self._job.arm.output
        return os.fspath(output.file) if output and output.file else None

    def named_paths(self, request: RunRequest) -> list[str]:
        """The program, the arguments, and the values of arguments such as `--config=a.yaml`."""
        written, names = self.output_file(), [self._localised(self._program())]
        for part in _templates(self._job.arm)[1:]:
            if not (written and part.endswith(written)):
                # {out} is new for each run, and a misspelt name fails when the run starts.
                with suppress(InputError):
                    argument = self._filled(part, _values(request))
                    names += [argument, argument.partition("=")[2]]
        return [os.path.join(self._working_folder(), name) for name in names if name]

    def environment(self) -> list[object]:
        return [*super().environment(), self._program(), _READER_VERSION]

    def _working_folder(self) -> str:
        return self.folder()

    def _localised(self, text: str) -> str:
        """An argument as this run must see it."""
        return text

    def _variables(self, given: Mapping[str, str]) -> dict[str, str]:
        moved = {"PWD": self._working_folder()} if self._job.arm.cwd else {}
        return with_watcher({**os.environ, **moved, **given})

    def _program(self) -> str:
        name, path = self.command()[0], (self._job.arm.env or {}).get("PATH")
        return name if os.sep in name else shutil.which(name, path=path) or sys.executable

    def _filled(self, template: str | os.PathLike[str], values: Mapping[str, Any]) -> str:
        def fill(match: re.Match[str]) -> str:
            if (name := match[1] or match[2]) not in values and "." in name:
                return match[0]  # such as Hydra's ${model.width}
            if match[1]:
                return f"{{{name}}}"
            if name not in values:
                raise unknown("placeholder", name, values)
            value = values[name]
            return self._localised(value) if name != "out" and type(value) is str else str(value)

        return _PLACEHOLDER.sub(fill, self._localised(os.fspath(template)))

    def _execute(self, values: Mapping[str, Any], request: RunRequest) -> tuple[str, str]:
        """Run the command, and return its standard output and standard error."""
        arm, where = self._job.arm, self._job.where(request)
        arguments = [self._filled(part, values) for part in self.command()]
        env = self._variables(
            {key: self._filled(value, values) for key, value in (arm.env or {}).items()}
        )
        if arguments[0] == "python" and not shutil.which("python", path=env.get("PATH")):
            arguments = [sys.executable, *arguments[1:]]
        log = self._log(request)
        try:
            done = run_to_end(arguments, log=log, cwd=self._working_folder(), env=env)
        except OSError as error:
            raise InputError(f"{where} cannot start {arguments[0]!r}: {error.strerror}.") from None
        if done.returncode:
            raise UserCodeError(
                f"{where} exited with status {done.returncode}: {shlex.join(arguments)}\n"
                + (done.stderr or done.stdout)[-_SHOWN_CHARACTERS:].rstrip()
                + (f"\nIts whole output is in {log}." if log and log.exists() else "")
            )
        return done.stdout, done.stderr

    def _log(self, request: RunRequest) -> Path | None:
        if (job := self._job).logs is None:
            return None
        parts = (job.role, request.describe())
        role, name = (
            re.sub(r"[^\w.=-]+", "_", part, flags=re.ASCII).strip(".")[:120] for part in parts
        )
        unique = text_hash((request, self.command(), job.arm.env, job.arm.cwd, job.arm.ref))[:8]
        return Path(job.logs, role, f"{name}-{unique}.log")


def folder_of(arm: Arm) -> str:
    """The working directory of the arm's command, as the user's own tree has it."""
    return os.path.realpath(arm.cwd or ".")


def placeholders(parts: Iterable[str]) -> set[str]:
    return {match[2] for part in parts for match in _PLACEHOLDER.finditer(part) if match[2]}


def _resumes(arm: Arm) -> bool:
    return "checkpoint" in placeholders(_templates(arm)) and "checkpoint" not in (arm.space or {})


def _keeps_scores(arm: Arm) -> bool:
    """Whether its scores are in the checkpoint's folder, and so outlast an interruption."""
    file = arm.output and arm.output.file
    return _resumes(arm) and os.fspath(file or "").startswith("{checkpoint}")


def _templates(arm: Arm) -> list[str]:
    return [os.fspath(part) for part in (*(arm.command or ()), *(arm.env or {}).values())]


def _values(request: RunRequest) -> dict[str, Any]:
    return {**request.cfg, "seed": request.seed, "draw": request.draw}


class ScoreFiles:
    """Make it before the run. `name` is a file or a TensorBoard folder, and may hold a `*`.

    With `whole`, what is there already is this run's, from before an interruption, and counts.
    """

    def __init__(self, folder: str, name: str, output: Output, *, whole: bool = False) -> None:
        self._folder, self._name, self._output, self._whole = folder, name, output, whole
        self._stamps = {path: path.stat().st_mtime_ns for path in self._matches()}
        self._before = {
            stamp: stamp.read_bytes() for stamp in self._stamps if not is_event_file(stamp.name)
        }
        kept = [path for path, data in self._before.items() if whole and data.strip()]
        self._earlier_rows = [row for path in kept for row in self._read(path).rows]

    def written(self, where: str) -> Log:
        new = [
            match
            for match in self._matches()
            if match.stat().st_mtime_ns != self._stamps.get(match)
        ]
        if not new:
            raise InputError(f"{where} did not write its result to {self._name}.")
        if all(is_event_file(path.name) for path in new):
            return Log(self._name, merged_events(self._matches() if self._whole else new))
        if len(new) > 1:
            names = listed(os.path.relpath(path, self._folder) for path in new)
            raise InputError(f"{where} wrote several files that match {self._name}: {names}.")
        (path,) = new
        before, after = self._before.get(path, b""), path.read_bytes()
        rows = self._read(path).rows
        if before.strip() and len(after) > len(before) and after.startswith(before):
            rows = rows[self._count_rows(before) :]
        return Log(self._name, [*self._earlier_rows, *rows])

    def _matches(self) -> list[Path]:
        pattern = glob.escape(self._name).replace("[*]", "*")
        found = (Path(self._folder, path) for path in glob.glob(pattern, root_dir=self._folder))
        return [
            file
            for path in found
            for file in (path.rglob("*tfevents*") if path.is_dir() else [path])
        ]

    def _read(self, path: Path) -> Log:
        return read_log(path, wanted=wanted_names(self._output), pattern=self._output.pattern)

    def _count_rows(self, data: bytes) -> int:
        text, wanted = decode(data, self._name)[0], wanted_names(self._output)
        return len(parse_log(text, self._name, wanted=wanted, pattern=self._output.pattern).rows)
