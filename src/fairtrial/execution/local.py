"""Trains in worker processes on this machine. If one dies, the others' runs go on."""

import threading
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

from fairtrial.core.options import RunOptions
from fairtrial.execution.interface import Executor, Reply, Task
from fairtrial.execution.process import WorkerProcess, gpu_shares
from fairtrial.execution.worker_count import cores


class LocalWorkers(Executor):
    def __init__(self, count: int, cores: int) -> None:
        """Each worker's process starts with its first task."""
        self._count, self._cores = count, max(count, cores)
        threads = self._cores // count if count > 1 else None
        self._workers = [WorkerProcess(threads, gpus) for gpus in gpu_shares(count)]
        self._idle = list(self._workers)
        self._tasks_on: Counter[str | None] = Counter()
        self._lock = threading.Lock()
        self._waiters = ThreadPoolExecutor(count, "fairtrial")

    @classmethod
    def is_chosen(cls, options: RunOptions) -> bool:
        # A run can only be timed out in a process of its own.
        return bool(options.timeout or (options.workers or 1) > 1)

    @classmethod
    def start(cls, options: RunOptions) -> Self:
        return cls(options.workers or 1, cores())

    def has_room(self, task: Task, running: list[Task]) -> bool:
        """Runs with several threads take several cores: fewer threads would change rounding."""
        threads = sum(each.threads for each in (task, *running))
        return not running or (len(running) < self._count and threads <= self._cores)

    def submit(self, task: Task, shipment: bytes) -> "Future[Reply]":
        return self._waiters.submit(self._train, task, shipment)

    def close(self) -> None:
        # All at once, since each gives its command a few seconds to end.
        with ThreadPoolExecutor(self._count) as enders:
            list(enders.map(WorkerProcess.interrupt, self._workers))
        self._waiters.shutdown(cancel_futures=True)
        for worker in self._workers:
            worker.stop()

    def _train(self, task: Task, shipment: bytes) -> Reply:
        with self._lock:
            # On the least busy GPU, the worker that was used last, which has its data loaded.
            worker = min(self._idle, key=lambda each: self._tasks_on[each.gpus])
            self._idle.remove(worker)
            self._tasks_on[worker.gpus] += 1
        try:
            return worker.train(task, shipment)
        finally:
            with self._lock:
                self._idle.insert(0, worker)
                self._tasks_on[worker.gpus] -= 1
