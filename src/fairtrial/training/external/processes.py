"""Runs a command so that nothing that it started outlives it, or the trial."""

import io
import os
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import psutil

_GRACE_SECONDS = 3


def run_to_end(
    arguments: Sequence[str], outputs: Sequence[Path], log: Path | None = None, **options: Any
) -> int:
    """Run a command with no input, end all that it started, and return its status.

    Its standard output and error go to the two `outputs`. Both also go to `log` as they come, so
    that a long run can be followed.
    """
    pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with (
        _opened(log) as both,
        outputs[0].open("wb") as out,
        outputs[1].open("wb") as err,
        _watchdog() as watch,
    ):
        process = subprocess.Popen(
            arguments, stdin=subprocess.DEVNULL, start_new_session=True, **pipes, **options
        )
        os.write(watch, f"{process.pid}\n".encode())
        readers = [
            threading.Thread(target=_read, args=(pipe, file, both), daemon=True)
            for pipe, file in ((process.stdout, out), (process.stderr, err))
        ]
        try:
            for reader in readers:
                reader.start()
            process.wait()
        except BaseException:
            if process.returncode is None:
                end([psutil.Process(process.pid), *descendants(process.pid)])
                process.wait()
            raise
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
        for reader in readers:  # a helper in a session of its own may hold the pipes for ever
            reader.join(_GRACE_SECONDS)
    return process.returncode


@contextmanager
def _watchdog() -> Iterator[int]:
    """Gives a pipe. The process group that is written to it is killed if this process dies.

    Otherwise a command would outlive a kill, and share its checkpoint with its resumed copy.
    """
    script = "read group && { read _; kill -9 -$group; }"
    quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        ["/bin/sh", "-c", script], stdin=subprocess.PIPE, start_new_session=True, **quiet
    ) as watchdog:
        assert watchdog.stdin is not None
        try:
            yield watchdog.stdin.fileno()
        finally:
            watchdog.kill()


def _opened(log: Path | None) -> IO[bytes]:
    """A run does not fail for want of its log, as on a node that lacks the folder."""
    if log is not None:
        with suppress(OSError):
            log.parent.mkdir(parents=True, exist_ok=True)
            return log.open("wb", buffering=0)
    return open(os.devnull, "wb", buffering=0)


def _read(pipe: io.BufferedReader, own: IO[bytes], log: IO[bytes]) -> None:
    with pipe, suppress(ValueError):  # the files are closed once the run has ended
        while chunk := pipe.read1():
            own.write(chunk)
            with suppress(OSError):
                log.write(chunk)


def descendants(pid: int) -> list[psutil.Process]:
    """Also those in a process group of their own, as torchrun's workers are."""
    try:
        return list(psutil.Process(pid).children(recursive=True))
    except psutil.Error:
        return []


def end(processes: Sequence[psutil.Process]) -> None:
    """Send SIGTERM, which a launcher such as `docker run` passes on, and later SIGKILL."""
    deadline = time.monotonic() + _GRACE_SECONDS
    try:
        for process in processes:
            with suppress(psutil.Error):
                process.terminate()
        while any(map(_is_alive, processes)) and time.monotonic() < deadline:
            time.sleep(0.01)
    finally:
        for process in processes:
            with suppress(psutil.Error):
                process.kill()


def _is_alive(process: psutil.Process) -> bool:
    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False
