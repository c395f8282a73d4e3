"""Locks made of plain files. They work on any shared file system, and end with their process."""

import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

_HEARTBEAT_SECONDS = 5.0
# A lock that stays empty for this long was left by a process that died while making it.
_WRITING_SECONDS = 3.0
SILENT_SECONDS = 60.0
"""After this long without a heartbeat, a process is taken for dead."""


class Locks:
    """A lock is a file that names its owner. An owner keeps touching a file of its own."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()
        self._owner = f"{_machine()}_{os.getpid()}_{uuid.uuid4().hex[:8]}.owner"
        self._held: set[str] = set()
        self._stop: threading.Event | None = None

    def take(self, name: str) -> bool:
        """Take a lock, unless another live process holds it."""
        if name in self._held:
            return True
        self._start()
        path = self._folder / name
        if not self._create(path):
            self._remove_if_abandoned(path)
            if not self._create(path):
                return False
        self._held.add(name)
        return True

    def take_first_free(self) -> int:
        """Take the lock with the lowest number that no live process holds."""
        return next(number for number in count(1) if self.take(str(number)))

    def release(self, name: str) -> None:
        if name in self._held:
            self._held.remove(name)
            with suppress(OSError):
                if (self._folder / name).read_text() == self._owner:
                    (self._folder / name).unlink()

    def release_all(self) -> None:
        for name in list(self._held):
            self.release(name)

    @contextmanager
    def holding(self, name: str) -> Iterator[None]:
        while not self.take(name):
            time.sleep(0.01)
        try:
            yield
        finally:
            self.release(name)

    def close(self) -> None:
        self.release_all()
        if self._stop is None:
            return
        with suppress(OSError):
            for path in list(self._folder.iterdir()):
                if path.suffix != ".owner":
                    self._remove_if_abandoned(path)
                elif self._is_dead(path.name, path):
                    path.unlink(missing_ok=True)
        self._stop.set()
        self._stop = None
        with suppress(OSError):
            (self._folder / self._owner).unlink()
            self._folder.rmdir()

    def _start(self) -> None:
        while self._stop is None:
            self._folder.mkdir(exist_ok=True)
            with suppress(FileNotFoundError):  # another trial has just removed the empty folder
                (self._folder / self._owner).touch()
                self._stop = threading.Event()
                threading.Thread(target=self._beat, args=(self._stop,), daemon=True).start()

    def _beat(self, stop: threading.Event) -> None:
        while not stop.wait(_HEARTBEAT_SECONDS):
            with suppress(OSError):
                os.utime(self._folder / self._owner)

    def _create(self, path: Path) -> bool:
        try:
            with open(path, "xb", buffering=0) as file:
                file.write(self._owner.encode())
        except FileExistsError:
            return False
        except FileNotFoundError:  # this process was suspended, taken for dead and cleared away
            self.close()
            self._start()
            return False
        except OSError:  # the disk is full, and an empty lock would name no owner
            path.unlink(missing_ok=True)
            raise
        return True

    def _remove_if_abandoned(self, path: Path) -> None:
        with suppress(FileNotFoundError):
            if not self._is_dead(path.read_text(), path):
                return
            # One at a time, or the second to remove it would remove the first one's new lock.
            turn = path.with_name(f"{path.name}-")
            if not self._create(turn):
                self._remove_if_abandoned(turn)
                return
            try:
                if self._is_dead(path.read_text(), path):
                    path.unlink()
            finally:
                turn.unlink()

    def _is_dead(self, owner: str, lock: Path) -> bool:
        machine, _, rest = owner.partition("_")
        if machine == _machine() and not _is_running(rest.partition("_")[0]):
            return True
        # Both times come from the file server, since machines' clocks differ.
        own = self._folder / self._owner
        own.touch()
        heartbeat = self._folder / owner
        last = (heartbeat if owner and heartbeat.exists() else lock).stat().st_mtime
        return own.stat().st_mtime - last > (SILENT_SECONDS if owner else _WRITING_SECONDS)


def _machine() -> str:
    """Containers may share a host name, but then they number their processes apart."""
    namespace = os.stat("/proc/self/ns/pid").st_ino if os.path.exists("/proc/self/ns/pid") else 0
    return uuid.uuid5(uuid.NAMESPACE_DNS, f"{socket.gethostname()}/{namespace}").hex[:12]


def _is_running(pid: str) -> bool:
    with suppress(OSError):
        if Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z":
            return False
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return False
    except (PermissionError, ValueError):
        pass
    return True
