"""Finished runs, looked up by job and request, and reused while their inputs are unchanged."""

import json
import sys
from collections.abc import Callable, Hashable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from fairtrial.core.errors import InputError
from fairtrial.core.locks import Locks
from fairtrial.core.records import RunRecord, RunRequest
from fairtrial.execution.codec import decode, encode
from fairtrial.execution.interface import Identity
from fairtrial.execution.store.database import Database, Row, new_id, storable
from fairtrial.execution.store.inputs import ArmInputs, describe
from fairtrial.execution.store.keys import ArmKeys, Key, digest
from fairtrial.training.backend import Backend, Job
from fairtrial.training.fingerprint import Unreadable
from fairtrial.training.inputs.states import CHANGED, Inputs, without_code
from fairtrial.training.inputs.watch import READ_AT_IMPORT, Watched, watching
from fairtrial.training.registry import make_backend

FILE_NAME = "runs.sqlite"


class Stored(NamedTuple):
    record: RunRecord
    row: Row
    is_outdated: bool
    """Its code or its inputs have changed, and it is offered only because of `keep_runs`."""


@dataclass
class _Arm:
    keys: ArmKeys
    inputs: ArmInputs
    lineage: bytes = field(default_factory=new_id)
    trusted: dict[bytes, bool] = field(default_factory=dict)
    """By lineage: what the retraining check found."""
    differences: dict[bytes, str | None] = field(default_factory=dict)
    """By the hash of a stored run's inputs: which of them has changed."""
    known_keys: dict[str, Key] = field(default_factory=dict)
    """Of the runs that were looked up and not found, by their requests' text."""
    keeps_state: bool = False
    files_considered: int = 0
    """How many files all arms had read when `keeps_state` was last worked out."""
    has_stored: bool = False


class Store:
    def __init__(
        self, folder: Path, announce: Callable[[str], None], *, fresh: bool, keep_runs: bool = False
    ) -> None:
        self.path = folder / FILE_NAME
        self._announce, self._fresh, self._keep_runs = announce, fresh, keep_runs
        self._database = Database(self.path, announce)
        self._claims = Locks(folder / f"{FILE_NAME}.locks")
        self._arms: dict[Job, _Arm | None] = {}
        self._data: dict[Hashable, bytes] = {}
        self._users: dict[bytes, str] = {}
        """The role that each row serves. Two arms never share one, or their noise would cancel."""
        self._read_by_any_arm: Inputs = {}
        self._said: set[tuple[str, str]] = set()
        try:
            self._database.open()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._database.close()
        self._claims.close()

    def admit(self, job: Job) -> None:
        """Hash the job's code and inputs as they are now. Call it before the job's first run."""
        if job in self._arms:
            return
        backend, watched = make_backend(job), Watched()
        declared = [str(path) for path in job.arm.inputs or ()]
        for path in declared:
            if not Path(backend.folder(), path).exists():
                raise InputError(f"The {job.role} arm's inputs name {path}, which does not exist.")
        try:
            with watching(watched):  # hashing imports the modules that functions import
                keys = ArmKeys(job, self._data)
        except Unreadable as reason:
            self._give_up(job, f"a change to its code would go unseen: {reason}")
            return
        arm = self._arms[job] = _Arm(keys, ArmInputs(backend, declared))
        arm.inputs.add(without_code(watched.inputs))
        for module in keys.modules:
            arm.inputs.add(READ_AT_IMPORT.get(module, {}))
        # Deleted, not just passed over, or resuming a fresh start would bring them back.
        if self._fresh:
            rows = [
                stored_row
                for stored_row in self._database.rows_of(keys.arm)
                if stored_row.key not in self._users
            ]
            self._database.delete(
                keys.arm, [row for row in rows if not self._changed_input(arm, row)]
            )

    def keeps(self, job: Job) -> bool:
        self.admit(job)
        return self._arms[job] is not None

    def find(
        self, job: Job, backend: Backend, requests: Sequence[RunRequest]
    ) -> list[Stored | None]:
        """The stored run for each request. It is not to be used until `is_checked`."""
        keys, arm = self._keys(job, backend, requests), self._arms[job]
        if arm is None:
            return [None] * len(requests)
        found = self._database.find([key.run for key in keys])
        return [self._choose(job, arm, *each) for each in zip(requests, keys, found, strict=True)]

    def is_checked(self, job: Job, stored: Stored) -> bool:
        return stored.row.lineage in self._arm(job).trusted

    def trust(self, job: Job, stored: Stored) -> None:
        """Accept the runs of this one's lineage. New runs join it, so one check covers them all."""
        arm = self._arm(job)
        arm.trusted[stored.row.lineage] = True
        if not (arm.has_stored or stored.is_outdated):
            arm.lineage = stored.row.lineage

    def distrust(self, job: Job, stored: Stored) -> None:
        """Never reuse the runs of this one's lineage, though they stay in the file."""
        self._arm(job).trusted[stored.row.lineage] = False
        if not stored.is_outdated:
            self._database.reject(stored.row.lineage)

    def use(self, job: Job, stored: Stored) -> None:
        self._users[stored.row.key] = job.role
        self._release(self._arm(job), stored.record.request)

    def claim(self, job: Job, request: RunRequest) -> bool:
        """Reserve a run that `find` did not find. False if another trial is training it."""
        if (arm := self._arms[job]) is None:
            return True
        with self._database.file.explaining_errors():
            return self._claims.take(_claim_name(arm, arm.known_keys[repr(request)]))

    def release_claims(self) -> None:
        self._claims.release_all()

    def note_inputs(self, job: Job, record: RunRecord) -> None:
        """Note what a run read, even one that is not stored: it may have filled a cache."""
        if job.arm.command is None:
            self._read_by_any_arm |= record.inputs
        if arm := self._arms[job]:
            arm.inputs.add(record.inputs, record.outputs)

    def identity(self, job: Job, backend: Backend, pack: Sequence[RunRequest]) -> Identity | None:
        """What a checkpoint or a Slurm job of these runs belongs to. None if not stored."""
        keys, arm = self._keys(job, backend, pack), self._arms[job]
        if arm is None:
            return None
        name = digest(job.role, keys, arm.inputs.identity, backend.folder()).hex()
        may_resume = not self._fresh and all(arm.trusted.values())
        return Identity(name, str(self.path.absolute().parent / "checkpoints" / name), may_resume)

    def put(
        self,
        job: Job,
        backend: Backend,
        pack: Sequence[RunRequest],
        records: Sequence[RunRecord],
        seconds: float,
    ) -> None:
        keys, arm = self._keys(job, backend, pack), self._arms[job]
        self.note_inputs(job, records[0])  # the runs of a pack share their inputs
        if arm is None:
            return
        inputs = json.dumps(self._inputs_so_far(job, arm), sort_keys=True)
        rows = [
            Row(
                *key,
                key=new_id(),
                inputs=digest(inputs),
                lineage=arm.lineage,
                role=storable(job.role),
                name=job.arm.name and storable(job.arm.name),
                configuration=_configuration(request),
                seed=int(request.seed),
                draw=int(request.draw),
                record=encode(replace(record, inputs={}, outputs=())),
                seconds=seconds / len(pack),
            )
            for key, request, record in zip(keys, pack, records, strict=True)
        ]
        self._database.put(rows, inputs)
        arm.has_stored = arm.trusted[arm.lineage] = True
        self._users |= {row.key: job.role for row in rows}
        for request in pack:
            self._release(arm, request)

    def put_failure(
        self, job: Job, backend: Backend, pack: Sequence[RunRequest], error: str, traceback: str
    ) -> None:
        for key, request in zip(self._keys(job, backend, pack), pack, strict=False):
            self._database.put_failure(key, job.role, job.where(request), error, traceback)

    def _choose(
        self, job: Job, arm: _Arm, request: RunRequest, key: Key, rows: list[Row]
    ) -> Stored | None:
        rows = [
            row
            for row in sorted(rows, key=lambda row: row.role != job.role)
            if arm.trusted.get(row.lineage, True) and self._users.get(row.key, job.role) == job.role
        ]
        for row in rows:
            if row[: len(key)] == key and not self._changed_input(arm, row):
                return Stored(decode(row.record, request), row, is_outdated=False)
        # Earlier versions of this arm, rather than other arms that share the store.
        own = [row for row in rows if (row.role, row.name) == (job.role, job.arm.name)]
        own = [stored_row for stored_row in own if stored_row.key not in self._users]
        alike = [
            stored_row
            for stored_row in own
            if (stored_row.data, stored_row.environment) == (key.data, key.environment)
        ]
        if alike and self._keep_runs:
            return Stored(decode(alike[0].record, request), alike[0], is_outdated=True)
        if own and not self._fresh and job.checkout is None:  # a new revision is a new arm
            self._say_once(job, "are not reused, because " + self._why(arm, key, (alike or own)[0]))
        return None

    def _why(self, arm: _Arm, key: Key, row: Row) -> str:
        if row.data != key.data:
            return "the track's data have changed."
        if row.environment != key.environment:
            return "the libraries, hardware, engine or batching have changed."
        what = self._changed_input(arm, row) if row.arm == key.arm else "its code or command"
        return f"{what} has changed. If that cannot affect the finished runs, add --keep-runs."

    def _changed_input(self, arm: _Arm, row: Row) -> str | None:
        if row.inputs not in arm.differences:
            stored = self._database.inputs(row)
            arm.differences[row.inputs] = (
                "the record of its inputs" if stored is None else arm.inputs.difference(stored)
            )
        return arm.differences[row.inputs]

    def _inputs_so_far(self, job: Job, arm: _Arm) -> Inputs:
        if job.arm.command is None:
            # Arms share a process, so one may use a module or a cache that another has loaded.
            read = self._read_by_any_arm
            if not arm.keeps_state and (count := len(without_code(read))) > arm.files_considered:
                arm.keeps_state, arm.files_considered = arm.keys.keeps_state(), count
            modules = {name: state for name, state in read.items() if name.startswith("module:")}
            arm.inputs.add(read if arm.keeps_state else modules)
        inputs = arm.inputs.so_far()
        if changed := next((name for name, state in inputs.items() if state == CHANGED), None):
            self._say_once(
                job,
                f"from here on cannot be reused, because {describe(changed)} changed during the "
                "trial. The verdict may mix runs from before and after that.",
            )
        return inputs

    def _keys(self, job: Job, backend: Backend, requests: Sequence[RunRequest]) -> list[Key]:
        self.admit(job)
        if (arm := self._arms[job]) is None:
            return []
        names = list(map(repr, requests))
        new = {
            name: request
            for name, request in zip(names, requests, strict=True)
            if name not in arm.known_keys
        }
        if new:
            watched = Watched()
            try:
                with watching(watched):  # a preflight runs the arm's code, and may fill its caches
                    for name, request in new.items():
                        arm.known_keys[name] = arm.keys.key(request, backend.placement(request))
            except Unreadable as reason:
                self._give_up(job, f"a change to its data or settings would go unseen: {reason}")
                return []
            arm.inputs.add(files := without_code(watched.inputs))
            self._read_by_any_arm |= files
        return [arm.known_keys[name] for name in names]

    def _release(self, arm: _Arm, request: RunRequest) -> None:
        if key := arm.known_keys.pop(repr(request), None):
            self._claims.release(_claim_name(arm, key))

    def _arm(self, job: Job) -> _Arm:
        arm = self._arms[job]
        assert arm is not None
        return arm

    def _say_once(self, job: Job, message: str) -> None:
        if (job.role, message) not in self._said:
            self._announce(f"The {job.role} arm's stored runs {message}")
        self._said.add((job.role, message))

    def _give_up(self, job: Job, reason: str) -> None:
        self._arms[job] = None
        self._announce(f"The {job.role} arm's runs are not stored, because {reason}.")


def _claim_name(arm: _Arm, key: Key) -> str:
    return digest(*key, arm.inputs.identity).hex()


def _configuration(request: RunRequest) -> str:
    plain = str | int | float | None
    items = request.cfg.items()
    return json.dumps(
        {str(name): item if isinstance(item, plain) else repr(item) for name, item in items}
    )


def stored_runs(path: Path) -> list[dict[str, Any]]:
    """Every run of the store at `path`, oldest first. Unknown and non-finite values are None."""
    file = path / FILE_NAME if path.is_dir() else path
    if not file.is_file():
        raise InputError(f"There is no store at {file}. Give the folder of --store or --out.")
    with closing(Database(file, partial(print, file=sys.stderr))) as database:
        return list(map(_exported, database.everything()))


def _exported(row: dict[str, Any]) -> dict[str, Any]:
    record = json.loads(row["record"], parse_constant=lambda _: None)
    return {
        "arm": row.get("role"),
        "name": row.get("name"),
        "code": row["arm"].hex()[:12],
        "seed": row.get("seed"),
        "draw": row.get("draw"),
        "val": record["val"],
        "test": record["test"],
        # The row has the run's share of the trial's wall time, which depends on the workers.
        "seconds": record.get("seconds") or row["seconds"],
        "rejected": bool(row.get("rejected")),
        "configuration": json.loads(row.get("configuration") or "null", parse_constant=str),
        "record": record,
    }


def flat(run: dict[str, Any]) -> dict[str, object]:
    """A run as one row of a table, with a column such as `cfg.lr` for each hyperparameter."""
    row = run | {f"cfg.{name}": value for name, value in (run["configuration"] or {}).items()}
    del row["configuration"], row["record"]
    return {name: "" if value is None else value for name, value in row.items()}
