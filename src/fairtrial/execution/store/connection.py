"""Opens the store's SQLite file in a way that is safe on its file system."""

import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil

from fairtrial.core.errors import InputError
from fairtrial.core.locks import Locks

_PATIENCE_SECONDS = 120
_NETWORK_FILE_SYSTEMS = (
    *("nfs", "cifs", "smb", "lustre", "gpfs", "beegfs", "ceph", "panfs", "wekafs", "afs"),
    *("fuse.", "9p", "virtiofs", "pvfs", "ocfs", "gfs", "afpfs", "webdav", "macfuse"),
)


class Connector:
    """On a local disk, it keeps one connection, with SQLite's locks and its write-ahead log.

    That log needs shared memory, and network file systems may lack locks. There, each use takes a
    lock file and opens the database anew, which also refreshes this machine's cached copy.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._place = path.absolute()  # the user's code may change directory
        self._is_shared = is_shared(self._place.parent)
        self._locks = Locks(self._place.with_name(f"{path.name}.locks"))
        self._kept: sqlite3.Connection | None = None
        self._is_durable: bool | None = None

    def exists(self) -> bool:
        return self._kept is not None or self._place.exists()

    def close(self) -> None:
        if self._kept:
            self._kept.close()
        self._kept = self._is_durable = None
        self._locks.close()

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with self.explaining_errors():
            if not self._is_shared:
                self._kept = self._kept or self._connect("")
                yield self._kept
                return
            with (
                self._locks.holding("database"),
                closing(self._connect("?vfs=unix-none")) as opened,
            ):
                opened.execute("PRAGMA locking_mode = EXCLUSIVE")  # so no shared memory is needed
                yield opened

    @contextmanager
    def writing(self, *, durable: bool = False) -> Iterator[sqlite3.Connection]:
        """One transaction. A `durable` one waits for the disk, and so survives a power cut."""
        with self.reading() as connection:
            if self._is_shared:
                connection.execute("PRAGMA journal_mode = DELETE")
            elif durable != self._is_durable:
                _use_write_ahead_log(connection)
                connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                self._is_durable = durable
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                yield connection

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(f"Cannot use the store {self.path}: {error.strerror}.") from None
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
                raise self.damaged(str(error)) from None
            advice = "Give --store a folder on another file system."
            name = getattr(error, "sqlite_errorname", "")
            if name in ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE"):
                advice = "Free some space, and run again to resume."
            raise InputError(f"Cannot use the store {self.path}: {error}. {advice}") from None

    def damaged(self, how: str) -> InputError:
        return InputError(
            f"The store {self.path} is damaged ({how}). Move it aside to train its runs again. "
            "The sqlite3 program's .recover command may save them."
        )

    def _connect(self, query: str) -> sqlite3.Connection:
        address = self._place.as_uri() + query
        connection = sqlite3.connect(
            address, timeout=_PATIENCE_SECONDS, isolation_level=None, uri=True
        )
        connection.text_factory = lambda data: data.decode(errors="replace")
        connection.row_factory = sqlite3.Row
        connection.execute("PRAGMA trusted_schema = OFF")
        return connection


def is_shared(folder: Path) -> bool:
    """Whether the folder is on a network file system, or on one without locks."""
    import fcntl

    real = folder.resolve()
    above = [m for m in psutil.disk_partitions(all=True) if real.is_relative_to(m.mountpoint)]
    mount = max(reversed(above), key=lambda mount: len(mount.mountpoint), default=None)
    if mount and mount.fstype.startswith(_NETWORK_FILE_SYSTEMS):
        return True
    with suppress(OSError), tempfile.TemporaryFile(dir=folder) as probe:
        try:
            fcntl.lockf(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return True
    return False


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    """SQLite does not wait for its turn here, as it does for other statements."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
