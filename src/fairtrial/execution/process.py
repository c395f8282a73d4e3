"""Manages one worker process: starts it on demand, and replaces it when it dies."""

import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress

from fairtrial.core.errors import UserCodeError
from fairtrial.execution import replies
from fairtrial.execution.interface import Reply, Task
from fairtrial.training.backend import SCRATCH_VARIABLE
from fairtrial.training.external.processes import descendants, end

# A worker may be killed from outside. One that dies each time is killed by its run.
_ATTEMPTS = 3
_THREAD_VARIABLES = (
    *("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"),
    *("VECLIB_MAXIMUM_THREADS", "NUMEXPR_NUM_THREADS", "NUMBA_NUM_THREADS"),
)
_START = (
    "import sys; sys.path[:] = sys.argv[1:]; del sys.argv[1:]; "
    "from fairtrial.execution.worker import serve; serve()"
)
VISIBLE = "CUDA_VISIBLE_DEVICES"


class WorkerProcess:
    def __init__(self, threads: int | None, gpus: str | None = None) -> None:
        """`threads` limits numerical libraries, unless the user has. It sees only these `gpus`."""
        self.gpus = gpus
        is_limited = threads is not None and os.environ.keys().isdisjoint(_THREAD_VARIABLES)
        self._limits = dict.fromkeys(_THREAD_VARIABLES, str(threads)) if is_limited else {}
        if gpus is not None:
            self._limits[VISIBLE] = gpus
        self._process: subprocess.Popen[bytes] | None = None
        self._jobs: set[str] = set()
        self._scratch = ""
        self._lock = threading.Lock()
        self._is_closed = False

    def train(self, task: Task, shipment: bytes) -> Reply:
        for _ in range(_ATTEMPTS):
            process, overdue = self._started(), threading.Event()
            reply = self._exchange(process, task, shipment, overdue)
            if reply is None or overdue.is_set():
                self.stop()
            if reply is not None:
                return reply
            if overdue.is_set():
                message = f"{task.where} did not finish within {task.timeout:g} s."
                return replies.failure(UserCodeError(message))
        ending = _ending(process.returncode)
        message = f"{task.where} ended its worker {_ATTEMPTS} times, the last {ending}."
        return replies.failure(UserCodeError(message))

    def interrupt(self) -> None:
        """From any thread: ends the process, and lets no other start."""
        with self._lock:
            self._is_closed = True
        self._kill()

    def stop(self) -> None:
        self._kill()
        with self._lock:
            process, self._process = self._process, None
        if process is not None:
            with suppress(OSError), process:  # closes its pipes, and waits
                pass
            process.wait()
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _started(self) -> "subprocess.Popen[bytes]":
        with self._lock:
            if self._is_closed:
                raise RuntimeError("The worker is closed.")
            if self._process is None:
                self._jobs, self._scratch = set(), tempfile.mkdtemp(prefix="fairtrial-")
                self._process = subprocess.Popen(
                    [sys.executable, "-X", "faulthandler", "-c", _START, *map(str, sys.path)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    env={**os.environ, **self._limits, SCRATCH_VARIABLE: self._scratch},
                    # A group of its own: Ctrl-C passes it by, and its children end with it.
                    start_new_session=True,
                )
            return self._process

    def _exchange(
        self,
        process: "subprocess.Popen[bytes]",
        task: Task,
        shipment: bytes,
        overdue: threading.Event,
    ) -> Reply | None:
        """None if the process ends first."""
        assert process.stdin is not None
        assert process.stdout is not None

        def expire() -> None:
            overdue.set()
            self._kill()

        timer = None
        try:
            pickle.dump((task, None if task.job in self._jobs else shipment), process.stdin)
            process.stdin.flush()
            for line in process.stdout:
                if not (line.startswith(b'{"') and line.endswith(b"}\n")):
                    continue  # printed while Python started, or cut short
                reply: Reply = json.loads(line)
                if "started" not in reply:
                    return reply
                self._jobs.add(task.job)
                if task.timeout is not None:
                    timer = threading.Timer(min(task.timeout, threading.TIMEOUT_MAX), expire)
                    timer.start()
        except OSError:
            return None
        finally:
            if timer:
                timer.cancel()
                timer.join()
        return None

    def _kill(self) -> None:
        # Never after it was waited for, when its number may be another's.
        with self._lock, suppress(ProcessLookupError, PermissionError):
            if self._process is None:
                return
            commands = descendants(self._process.pid)
            # The worker goes first, or it would report its command's end as a failed run.
            os.kill(self._process.pid, signal.SIGKILL)
            end(commands)
            os.killpg(self._process.pid, signal.SIGKILL)  # for any whose parent had already ended


def _ending(status: int) -> str:
    if status >= 0:
        return f"with status {status}"
    hint = ", as when memory runs out" if -status == signal.SIGKILL else ""
    return f"by signal {-status} ({signal.strsignal(-status)}){hint}"


def gpu_shares(workers: int) -> list[str | None]:
    """Each worker's `CUDA_VISIBLE_DEVICES`, or None to leave it as it is."""
    gpus = _visible_gpus() if workers > 1 else []
    if len(gpus) < 2:
        return [None] * workers
    # Equal shares, so that no arm's run gets more GPUs than another's.
    each = max(1, len(gpus) // workers)
    starts = (number * each % len(gpus) for number in range(workers))
    return [",".join(gpus[start : start + each]) for start in starts]


def _visible_gpus() -> list[str]:
    if VISIBLE in os.environ:
        # CUDA stops reading at the first entry that is no device, such as -1.
        names = [name.strip() for name in os.environ[VISIBLE].split(",")]
        ends = [at for at, name in enumerate(names) if not name or name.startswith("-")]
        return names[: min(ends, default=len(names))]
    try:
        listed = subprocess.check_output(["nvidia-smi", "-L"], text=True, timeout=60)
    except (OSError, subprocess.SubprocessError):
        return []
    count = sum(line.startswith("GPU ") for line in listed.splitlines())
    return list(map(str, range(count)))
