"""The store's tables. Each write is one transaction, so a killed process leaves them whole."""

import json
import os
import sqlite3
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fairtrial.core.errors import InputError
from fairtrial.execution.store.connection import Connector
from fairtrial.execution.store.keys import Key, digest
from fairtrial.training.inputs.states import Inputs

_VERSION = 2
_APPLICATION = int.from_bytes(b"FTRL", "big")
_DURABLE_SECONDS = 1.0  # runs that took longer wait for the disk
# A new store goes through the same steps as an old one.
_MIGRATIONS = (
    (
        "CREATE TABLE runs (arm BLOB, key BLOB, record TEXT, seconds REAL, checksum INTEGER, "
        "PRIMARY KEY (arm, key))",
        "CREATE TABLE failures (arm BLOB, key BLOB, run TEXT, error TEXT, traceback TEXT, "
        "PRIMARY KEY (arm, key))",
        f"PRAGMA application_id = {_APPLICATION}",
    ),
    (
        *(
            f"ALTER TABLE runs ADD COLUMN {column}"
            for column in (
                *("run BLOB", "data BLOB", "environment BLOB", "inputs BLOB", "lineage BLOB"),
                *("role TEXT", "name TEXT", "configuration TEXT", "seed INTEGER", "draw INTEGER"),
                "rejected INTEGER DEFAULT 0",
            )
        ),
        "CREATE INDEX runs_by_request ON runs (run)",
        "CREATE TABLE inputs (hash BLOB PRIMARY KEY, states TEXT)",
    ),
)


class Row(NamedTuple):
    """A stored run. `run`, `arm`, `data` and `environment` are the parts of its `Key`."""

    run: bytes
    arm: bytes
    data: bytes
    environment: bytes
    key: bytes
    """Identifies the row: one run may be stored several times, with different inputs."""
    inputs: bytes
    """The hash of its row in the table `inputs`."""
    lineage: bytes
    """Shared by the runs that one trial trained for an arm, and those of its resumptions."""
    role: str
    name: str | None
    configuration: str
    seed: int
    draw: int
    record: str
    seconds: float
    """Its share of the trial's wall time."""


_COLUMNS = ", ".join([*Row._fields, "checksum"])


class Database:
    def __init__(self, path: Path, announce: Callable[[str], None]) -> None:
        """The file is made by the first write, so that a trial that never starts leaves none."""
        self.file = Connector(path)
        self._announce, self._is_ready = announce, False
        self._has_damage = False
        self._saved_inputs: set[bytes] = set()

    def close(self) -> None:
        self.file.close()

    def open(self, *, create: bool = False) -> bool:
        """Bring the file to the present format. Returns whether there is one."""
        if self._is_ready or not (create or self.file.exists()):
            return self._is_ready
        with self.file.reading() as connection:
            self._version(connection)  # before a write could alter another program's file
        with self.file.writing() as connection:
            version = self._version(connection)
            for number, statements in enumerate(_MIGRATIONS[version:], version + 1):
                for statement in (*statements, f"PRAGMA user_version = {number}"):
                    connection.execute(statement)
            old = (
                connection.execute("SELECT count(*) FROM runs").fetchone()[0] if version == 1 else 0
            )
        if old:
            self._announce(
                f"The store {self.file.path} has {old:,} runs in format 1. They are kept and can "
                "be exported, but not reused: that format did not record the files a run read."
            )
        self._is_ready = True
        return True

    def find(self, runs: Sequence[bytes]) -> list[list[Row]]:
        """For each request's hash, its rows, newest first."""
        if not self.open():
            return [[] for _ in runs]
        query = f"SELECT {_COLUMNS} FROM runs WHERE run = ? AND NOT rejected ORDER BY rowid DESC"
        with self.file.reading() as connection:
            found = [connection.execute(query, (run,)).fetchall() for run in runs]
        return [[Row(*row[:-1]) for row in rows if self._is_intact(dict(row))] for rows in found]

    def inputs(self, row: Row) -> Inputs | None:
        """None if their record is damaged."""
        with self.file.reading() as connection:
            query = "SELECT states FROM inputs WHERE hash = ?"
            found = connection.execute(query, (row.inputs,)).fetchone()
        if found is None or digest(found[0]) != row.inputs:
            self._note_damage()
            return None
        return dict(json.loads(found[0]))

    def put(self, rows: Sequence[Row], inputs: str) -> None:
        self.open(create=True)
        insert = f"INSERT INTO runs ({_COLUMNS}) VALUES ({'?, ' * len(Row._fields)}?)"
        with self.file.writing(
            durable=sum(row.seconds for row in rows) > _DURABLE_SECONDS
        ) as opened:
            if rows[0].inputs not in self._saved_inputs:
                opened.execute(
                    "INSERT OR REPLACE INTO inputs VALUES (?, ?)", (rows[0].inputs, inputs)
                )
            opened.executemany(insert, [(*row, _checksum(row)) for row in rows])
            opened.executemany(
                "DELETE FROM failures WHERE arm = ? AND key = ?",
                [(row.arm, digest(row.run, row.role)) for row in rows],
            )
        self._saved_inputs.add(rows[0].inputs)

    def put_failure(self, key: Key, role: str, run: str, error: str, traceback: str) -> None:
        self.open(create=True)
        row = key.arm, digest(key.run, role), *map(storable, (run, error, traceback))
        with self.file.writing() as connection:
            connection.execute("INSERT OR REPLACE INTO failures VALUES (?, ?, ?, ?, ?)", row)

    def reject(self, lineage: bytes) -> None:
        with self.file.writing(durable=True) as connection:
            connection.execute("UPDATE runs SET rejected = 1 WHERE lineage = ?", (lineage,))

    def rows_of(self, arm: bytes) -> list[Row]:
        if not self.open():
            return []
        with self.file.reading() as connection:
            query = f"SELECT {_COLUMNS} FROM runs WHERE arm = ? AND run IS NOT NULL"
            return [Row(*found[:-1]) for found in connection.execute(query, (arm,))]

    def delete(self, arm: bytes, rows: Sequence[Row]) -> None:
        """Delete these rows of an arm, and its failures."""
        if self.open():
            with self.file.writing(durable=True) as connection:
                keys = [(arm, row.key) for row in rows]
                connection.executemany("DELETE FROM runs WHERE arm = ? AND key = ?", keys)
                connection.execute("DELETE FROM failures WHERE arm = ?", (arm,))

    def everything(self) -> list[dict[str, Any]]:
        """Every run's columns, in the file's own format. It changes nothing."""
        with self.file.reading() as connection:
            if not self._version(connection):
                return []
            rows = [dict(row) for row in connection.execute("SELECT * FROM runs ORDER BY rowid")]
        return list(filter(self._is_intact, rows))

    def _version(self, connection: sqlite3.Connection) -> int:
        if not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
            return 0
        path = self.file.path
        if connection.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION:
            raise InputError(f"{path} is a database, but no run store. Choose another store.")
        if (
            not 1
            <= (version := connection.execute("PRAGMA user_version").fetchone()[0])
            <= _VERSION
        ):
            raise InputError(
                f"The store {path} has format {version}, but this fairtrial reads formats 1 to "
                f"{_VERSION}. Choose another store."
            )
        return int(version)

    def _is_intact(self, row: dict[str, Any]) -> bool:
        if row.get("run") is None:
            is_intact = row["checksum"] == _version_1_checksum(row)
        else:
            is_intact = row["checksum"] == _checksum(Row(*(row[name] for name in Row._fields)))
        if not is_intact:
            self._note_damage()
        return bool(is_intact)

    def _note_damage(self) -> None:
        if not self._has_damage:
            self._announce(f"The store {self.file.path} has a damaged run, which is passed over.")
        self._has_damage = True


def new_id() -> bytes:
    return os.urandom(12)


def storable(text: str) -> str:
    """SQLite refuses the surrogates that stand for undecodable bytes."""
    return text.encode(errors="replace").decode()


def _checksum(row: Row) -> int:
    return zlib.crc32(ascii(tuple(row)).encode())


def _version_1_checksum(row: dict[str, Any]) -> int:
    return zlib.crc32(row["key"] + f"{row['record']}{row['seconds']!r}".encode())
