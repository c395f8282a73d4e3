"""Runs a command so that an interruption ends it, with every process that it started."""

import io
import os
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import psutil

_GRACE_SECONDS = 3


def run_to_end(
    arguments: Sequence[str], log: Path | None = None, **options: Any
) -> "subprocess.CompletedProcess[str]":
    """As `subprocess.run`, with no input and with both outputs captured as text.

    Both also go to `log` as they come, so that a long run can be followed.
    """
    pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with _opened(log) as file:
        process = subprocess.Popen(arguments, stdin=subprocess.DEVNULL, **pipes, **options)
        out, err = io.BytesIO(), io.BytesIO()
        readers = [
            threading.Thread(target=_read, args=(*both, file), daemon=True)
            for both in ((process.stdout, out), (process.stderr, err))
        ]
        try:
            for reader in readers:
                reader.start()
            for reader in readers:
                reader.join()
            process.wait()
        except BaseException:
            if process.returncode is None:
                end([psutil.Process(process.pid), *descendants(process.pid)])
                process.wait()
            raise
    texts = (
        io.TextIOWrapper(io.BytesIO(stream.getvalue()), errors="replace") for stream in (out, err)
    )
    return subprocess.CompletedProcess(
        arguments, process.returncode, *(text.read() for text in texts)
    )


def _opened(log: Path | None) -> IO[bytes]:
    """A run does not fail for want of its log, as on a node that lacks the folder."""
    if log is not None:
        with suppress(OSError):
            log.parent.mkdir(parents=True, exist_ok=True)
            return log.open("wb", buffering=0)
    return open(os.devnull, "wb", buffering=0)


def _read(pipe: io.BufferedReader, captured: io.BytesIO, log: IO[bytes]) -> None:
    with pipe:
        while chunk := pipe.read1():
            captured.write(chunk)
            with suppress(OSError, ValueError):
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
