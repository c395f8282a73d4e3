"""A worker's main loop: it reads tasks from standard input, and answers with JSON lines."""

import json
import os
import pickle
import shutil
import signal
import sys
import threading
import time
from dataclasses import replace
from queue import SimpleQueue
from typing import IO, Any, NoReturn

from fairtrial.core.open_files import flush, open_outputs
from fairtrial.execution import replies
from fairtrial.execution.checkpoints import cached_inputs, train_resumably
from fairtrial.execution.interface import Call, Reply, Task
from fairtrial.execution.shipping import receive
from fairtrial.training.backend import SCRATCH_VARIABLE, Backend
from fairtrial.training.device_memory import OutOfDeviceMemory
from fairtrial.training.external.processes import descendants, end
from fairtrial.training.inputs.watch import watching_preflight
from fairtrial.training.registry import make_backend

Message = tuple[Task, bytes | None]


def serve() -> NoReturn:
    source, sink = _private_pipes()
    messages: SimpleQueue[Message] = SimpleQueue()
    threading.Thread(target=_listen, args=(source, messages), daemon=True).start()
    backends: dict[str, Backend] = {}
    tracks: dict[int, Any] = {}
    own_outputs = open_outputs()
    while True:
        task, shipment = messages.get()
        try:
            if shipment is not None:
                backends[task.job] = _backend(shipment, tracks)
            contents = pickle.loads(task.pack)
            _send(sink, {"started": True})
            reply = _answer(task, backends[task.job], contents)
        except (Exception, OutOfDeviceMemory) as error:
            reply = replies.failure(error)
        # A worker ends by a kill, which flushes nothing.
        sys.stdout.flush()
        flush(open_outputs() - own_outputs)
        _send(sink, reply)


def _answer(task: Task, backend: Backend, contents: Any) -> Reply:
    if isinstance(contents, Call):
        function, args = contents
        with watching_preflight(backend):
            return replies.returned(function and backend.run_check(function, *args))
    (pack, plan), started = contents, time.monotonic()
    records = train_resumably(backend, pack, plan, task.identity, task.variables)
    reply = replies.success(records, time.monotonic() - started)
    if task.reports_caches:
        reply |= {"cached": cached_inputs(backend), "variables": task.variables}
    return reply


def _backend(shipment: bytes, tracks: dict[int, Any]) -> Backend:
    """Jobs that shared a track when they were sent share one here, and so share its data."""
    job, track = receive(shipment)
    backend = make_backend(replace(job, track=tracks.setdefault(track, job.track)))
    backend.warm_up()
    return backend


def _private_pipes() -> tuple[IO[bytes], IO[bytes]]:
    """Take stdin and stdout for messages. The user's code gets no input, and prints to stderr."""
    pipes = os.dup(0), os.dup(1)
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(2, 1)

    def let_go() -> None:
        for pipe in pipes:
            os.dup2(nothing, pipe)

    os.register_at_fork(after_in_child=let_go)  # a data loader would hide this process's death
    return os.fdopen(pipes[0], "rb"), os.fdopen(pipes[1], "wb")


def _listen(source: IO[bytes], messages: "SimpleQueue[Message]") -> None:
    """The pipe ends when the trial's process does, however it dies."""
    try:
        while True:
            messages.put(pickle.load(source))
    finally:
        _leave()


def _send(sink: IO[bytes], reply: Reply) -> None:
    try:
        sink.write(json.dumps(reply).encode() + b"\n")
        sink.flush()
    except OSError:
        _leave()


def _leave() -> NoReturn:
    """End this worker and its commands, and remove their temporary files."""
    try:
        end(descendants(os.getpid()))
        shutil.rmtree(os.environ[SCRATCH_VARIABLE], ignore_errors=True)
    finally:
        os.killpg(os.getpid(), signal.SIGKILL)
        os._exit(1)
