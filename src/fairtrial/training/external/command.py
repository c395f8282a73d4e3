"""Trains by running an arm's command, with no shell."""

import os
import re
import shlex
import shutil
import socket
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
from fairtrial.core.secrets import masked
from fairtrial.core.space import is_tuned
from fairtrial.data.readers.log_text import compile_pattern
from fairtrial.training.backend import CHECKPOINT_FOLDER, SCRATCH_VARIABLE
from fairtrial.training.external import keep_files, sandbox
from fairtrial.training.external.backend import ExternalBackend
from fairtrial.training.external.processes import run_to_end
from fairtrial.training.external.score_files import ScoreFiles
from fairtrial.training.external.scores import Row, pick_scores, printed_log, text_with_scores
from fairtrial.training.external.startup import sitecustomize
from fairtrial.training.inputs.startup.sitecustomize import LOG_VARIABLE
from fairtrial.training.inputs.states import text_hash
from fairtrial.training.inputs.watch import pass_on_log, with_watcher

_NAME = r"[A-Za-z_]\w*(?:\.\w+)*"
_PLACEHOLDER = re.compile(rf"\{{\{{({_NAME})\}}\}}|\{{({_NAME})\}}")
_SHOWN_CHARACTERS = 4000
_ABOUT_WRITES = (
    "\nA run may write to its revision and to {out}. --input FOLDER lets it write there too, and "
    "throws that away. --writable PATH keeps it, and shares it between runs."
)
# Raise it when the same output would give another record, so that stored runs are not reused.
_READER_VERSION = 3


class CommandBackend(ExternalBackend):
    """For `Arm(command=)`."""

    _seeding: str | None = None
    """Of the latest run."""

    @classmethod
    def check(cls, arm: Arm, role: str) -> None:
        """The command needs a placeholder for each tuned hyperparameter."""
        used = placeholders(_templates(arm))
        needed = [key for key, entry in (arm.space or {}).items() if is_tuned(entry)]
        for key in needed:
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
        for path in (*(arm.inputs or ()), *(arm.writable or ())):
            if not Path(folder_of(arm), path).exists():
                raise InputError(f"The {role} arm names the path {path}, which does not exist.")

    def _train_one(self, request: RunRequest) -> RunRecord:
        used = placeholders([*_templates(self._job.arm), self.output_file() or ""])
        unread = tuple(key for key in request.cfg if key not in used)
        record = super()._train_one(request)
        is_sealed = self._is_sealed if self._should_be_sealed else None
        return replace(record, unread=unread, seeding=self._seeding, is_sealed=is_sealed)

    @property
    def _should_be_sealed(self) -> bool:
        arm = self._job.arm
        return arm.ref is not None if arm.sealed is None else arm.sealed

    @property
    def _is_sealed(self) -> bool:
        return self._should_be_sealed and sandbox.can_seal()

    def call(self, request: RunRequest) -> Row:
        job = self._job
        output, where = job.arm.output or Output(), job.where(request)
        with tempfile.TemporaryDirectory(
            prefix="fairtrial-", dir=os.getenv(SCRATCH_VARIABLE)
        ) as own:
            scratch = Path(own).resolve()
            (scratch / "out").mkdir()
            kept = CHECKPOINT_FOLDER.get() or scratch / "checkpoint"
            if self.keeps_checkpoint(None):
                kept.mkdir(exist_ok=True)
            values = {"checkpoint": kept, "port": _free_port(), **_values(request)}
            values["out"] = str(scratch / "out")
            writable = [str(scratch), *filter(os.path.isdir, [str(kept)]), *self._writable()]
            files, launcher = None, list[str]()
            if output.file is not None:
                files, launcher = self._score_files(output, values, scratch, writable)
            printed, errors = self._execute(values, request, scratch, writable, launcher)
            log = files.written(where) if files else printed_log(printed, errors, output, where)
        return pick_scores(log, output, job.direction, where)

    def _score_files(
        self, output: Output, values: Mapping[str, Any], scratch: Path, writable: list[str]
    ) -> tuple[ScoreFiles, list[str]]:
        """Also returns what must start a sealed command, so that its scores outlast the seal."""
        assert output.file is not None
        name, folder = self._filled(output.file, values), self._working_folder()
        whole = output.pick == "best" and _keeps_scores(self._job.arm)
        path = Path(os.path.normpath(Path(folder, name)))
        if not self._is_sealed or any(map(path.is_relative_to, writable)):
            return ScoreFiles(folder, name, output, whole=whole), []
        copies = f"{scratch}/scores"
        keep_files.copy_matches(self._outside(str(path)), f"{copies}{path}")
        launcher = [sys.executable, "-IS", keep_files.__file__, str(path), f"{copies}{path}"]
        os.makedirs(copies + folder, exist_ok=True)
        return ScoreFiles(copies + folder, os.path.relpath(path, folder), output), launcher

    def _writable(self) -> list[str]:
        paths = (Path(folder_of(self._job.arm), path) for path in self._job.arm.writable or ())
        return [os.path.normpath(path) for path in paths]

    def _outside(self, path: str) -> str:
        """Where this process finds a path that the run sees."""
        return path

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
        return [
            self._outside(os.path.normpath(Path(self._working_folder(), name)))
            for name in names
            if name
        ]

    def environment(self) -> list[object]:
        return [*super().environment(), self._program(), _READER_VERSION]

    def _working_folder(self) -> str:
        return self.folder()

    def _localised(self, text: str) -> str:
        """An argument as this run must see it."""
        return text

    def _variables(self, given: Mapping[str, str], scratch: Path) -> dict[str, str]:
        moved = {"PWD": self._working_folder()} if self._job.arm.cwd else {}
        variables = with_watcher({**os.environ, **moved, **given})
        paths = [os.path.dirname(sitecustomize.__file__), variables.get("PYTHONPATH")]
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        variables[sitecustomize.SEED_LOG_VARIABLE] = str(scratch / "seeds")
        # A run may not see this process's log, or may see other paths, so it has its own.
        if self._should_be_sealed and LOG_VARIABLE in variables:
            (scratch / "opened").touch()
            variables[LOG_VARIABLE] = str(scratch / "opened")
        return variables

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
            return self._localised(value) if name != "out" and type(value) is str else _text(value)

        return _PLACEHOLDER.sub(fill, self._localised(os.fspath(template)))

    def _execute(
        self,
        values: Mapping[str, Any],
        request: RunRequest,
        scratch: Path,
        writable: list[str],
        launcher: list[str],
    ) -> tuple[str, str]:
        """Run the command, and return its standard output and standard error."""
        arm, where, folder = self._job.arm, self._job.where(request), self._working_folder()
        arguments = [self._filled(part, values) for part in self.command()]
        given = {key: self._filled(value, values) for key, value in (arm.env or {}).items()}
        env = self._variables(given, scratch)
        # Runs that train at once must not meet on one port.
        env |= dict.fromkeys(sitecustomize.PORT_VARIABLES, str(values["port"]))
        if not takes_seed(arm):
            env[sitecustomize.SEED_VARIABLE] = str(request.seed)
        if arguments[0] == "python" and not shutil.which("python", path=env.get("PATH")):
            arguments = [sys.executable, *arguments[1:]]
        started = arguments
        if self._is_sealed:
            inputs = [os.path.normpath(Path(folder_of(arm), path)) for path in arm.inputs or ()]
            started = sandbox.sealed(
                [*launcher, *arguments], folder, self._job.checkout, inputs, writable
            )
        elif self._should_be_sealed:
            env |= {"TMPDIR": str(scratch)}
            env[sitecustomize.WRITABLE_VARIABLE] = os.pathsep.join(self._own_folders(writable))
        log, outputs = self._log(request), [scratch / "stdout", scratch / "stderr"]
        try:
            status = run_to_end(
                started,
                outputs,
                log,
                cwd=self._outside(folder) if self._is_sealed else folder,
                env=env,
            )
        except OSError as error:
            raise InputError(f"{where} cannot start {arguments[0]!r}: {error.strerror}.") from None
        finally:
            pass_on_log(scratch / "opened", self._outside)
        printed, errors = (text_with_scores(path, arm.output or Output()) for path in outputs)
        if status and errors.startswith("bwrap: "):
            raise InputError(f"{where} cannot start: {errors.removeprefix('bwrap: ').strip()}.")
        if status:
            raise UserCodeError(
                f"{where} exited with status {status}: {shlex.join(masked(arguments))}\n"
                + (errors or printed)[-_SHOWN_CHARACTERS:].rstrip()
                + (_ABOUT_WRITES if self._should_be_sealed and "Read-only" in errors else "")
                + (f"\nIts whole output is in {log}." if log and log.exists() else "")
            )
        self._seeding = _seeding(scratch / "seeds", arm, where)
        return printed, errors

    def _own_folders(self, writable: list[str]) -> list[str]:
        """Where a run that could not be sealed may write."""
        return [self._working_folder(), *writable]

    def _log(self, request: RunRequest) -> Path | None:
        if (job := self._job).logs is None:
            return None
        parts = (job.role, request.describe())
        role, name = (
            re.sub(r"[^\w.=-]+", "_", part, flags=re.ASCII).strip(".")[:120] for part in parts
        )
        unique = text_hash((request, self.command(), job.arm.env, job.arm.cwd, job.arm.ref))[:8]
        return Path(job.logs, role, f"{name}-{unique}.log")


def takes_seed(arm: Arm) -> bool:
    return "seed" in placeholders(_templates(arm))


def _seeding(log: Path, arm: Arm, where: str) -> str | None:
    if not (log.exists() or takes_seed(arm)):
        raise InputError(
            f"{where} has no {{seed}} in its command, and fairtrial can seed only Python that is "
            "started without -I, -E or -S, and without replacing PYTHONPATH. Pass {seed} to it."
        )
    seeds = sorted(set(log.read_text().splitlines())) if log.exists() else []
    return text_hash(seeds) if seeds else None


def _text(value: object) -> str:
    """YAML reads 1e-05 as text, and 1.0e-05 as a number."""
    return re.sub(r"^(-?\d+)e", r"\1.0e", str(value)) if isinstance(value, float) else str(value)


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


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
