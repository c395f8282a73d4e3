"""Trains on a running Ray cluster. Each Ray task passes its pack to a `WorkerProcess`."""

import math
import os
import re
import socket
import threading
import time
from concurrent.futures import Future
from typing import Any, Self

from fairtrial.core.errors import InputError, UserCodeError
from fairtrial.core.options import RunOptions, is_positive
from fairtrial.execution import replies
from fairtrial.execution.interface import Executor, Reply, Task
from fairtrial.execution.process import WorkerProcess

_ADDRESS = re.compile(r"auto|([\w.-]+|\[[\da-fA-F:]+\]):\d{1,5}")
_WHERE_TO_RUN = (
    "Run fairtrial on a node of the cluster with --ray auto, or send it there with ray job submit."
)
_RETRIES = 5
_CONNECT_SECONDS = 10
_RECOUNT_SECONDS = 5
_GPU_LINGER_SECONDS = 2
_workers: dict[tuple[str, str | None], WorkerProcess] = {}
_lingering: list[threading.Timer] = []


class RayCluster(Executor):
    is_remote = True

    def __init__(self, options: RunOptions) -> None:
        assert options.ray is not None
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        try:
            import ray
        except ImportError:
            raise InputError(
                "--ray needs Ray. In fairtrial's folder: pip install '.[ray]'."
            ) from None
        self._ray: Any = ray
        self._options, self._cpus = options, options.ray_cpus
        self._owns_connection = not ray.is_initialized()
        if self._owns_connection:
            self._connect(options.ray)
        self._function = self._ray.remote(max_retries=_RETRIES)(_train)
        self._shipments: dict[str, Any] = {}
        self._running: set[Any] = set()
        self._nodes: list[dict[str, Any]] = []
        self._offers: dict[str, dict[str, float]] = {}
        self._counted = -math.inf

    @classmethod
    def is_chosen(cls, options: RunOptions) -> bool:
        if options.ray is None:
            if (options.ray_cpus, options.ray_gpus, options.ray_wait) != (1, None, 0):
                raise InputError("--ray-cpus, --ray-gpus and --ray-wait need --ray.")
            return False
        if str(options.ray).startswith("ray://"):
            raise InputError(f"Ray Client (ray://) is not supported. {_WHERE_TO_RUN}")
        if options.ray_wait != 0 and not is_positive(options.ray_wait):
            raise InputError(f"ray_wait must be a number of seconds, got {options.ray_wait!r}.")
        if not (isinstance(options.ray, str) and _ADDRESS.fullmatch(options.ray)):
            raise InputError(
                f"ray must be a running cluster's HOST:PORT or auto, got {options.ray!r}."
            )
        if options.workers is not None:
            raise InputError("Give --workers or --ray, not both: Ray uses the whole cluster.")
        for name, share in (("ray_cpus", options.ray_cpus), ("ray_gpus", options.ray_gpus or 1)):
            if not (is_positive(share) and (share < 1 or share == int(share))):
                raise InputError(
                    f"{name} must be a whole number or a fraction of 1, got {share!r}."
                )
        return True

    @classmethod
    def device(cls, options: RunOptions) -> str | None:
        return "cuda" if options.ray_gpus or options.device == "cuda" else None

    @classmethod
    def start(cls, options: RunOptions) -> Self:
        return cls(options)

    def has_room(self, task: Task, running: list[Task]) -> bool:
        """Allow twice the tasks that fit, so that no node idles and an autoscaler sees demand."""
        cpus = sum(node["Resources"].get("CPU", 0) for node in self._known_nodes() if node["Alive"])
        return len(running) < max(1, 2 * cpus / self._cpus)

    def submit(self, task: Task, shipment: bytes) -> "Future[Reply]":
        if task.job not in self._shipments:
            self._shipments[task.job] = self._ray.put(shipment)
        cpus, gpus = self._needs(task)
        reference = self._function.options(num_cpus=cpus, num_gpus=gpus).remote(
            task, self._shipments[task.job], math.ceil(self._cpus), gpus > 0
        )
        self._running.add(reference)
        self._wait_for_node(gpus)  # only now, since a waiting task is what makes a cluster grow
        future: Future[Reply] = Future()

        def finish(done: "Future[Reply]") -> None:
            self._running.discard(reference)
            try:
                future.set_result(done.result())
            except BaseException as error:
                future.set_result(self._lost(task, error))

        reference.future().add_done_callback(finish)
        return future

    def close(self) -> None:
        if self._owns_connection:
            self._ray.shutdown()  # which ends this trial's tasks and their processes
            return
        for reference in list(self._running):
            self._ray.cancel(reference, force=True)

    def _connect(self, address: str) -> None:
        try:
            if address != "auto":  # Ray itself goes on trying for minutes
                host, _, port = address.rpartition(":")
                socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
            self._ray.init(address=address, logging_level="ERROR")
        except (OSError, OverflowError, RuntimeError, ValueError) as error:
            reason = str(error).strip().partition("\n")[0].rstrip(".")
            raise InputError(
                f"Cannot join a Ray cluster at {address}: {reason}. {_WHERE_TO_RUN}"
            ) from None

    def _needs(self, task: Task) -> tuple[float, float]:
        """The CPUs and GPUs to reserve."""
        gpus, device = self._options.ray_gpus, self._options.device
        if gpus is None and task.needs_gpu is None:
            gpus = float(device == "cuda" or (device == "auto" and self._most_cpus(gpus=1) > 0))
        elif gpus is None:
            gpus = float(bool(task.needs_gpu))
        threads = min(task.threads, self._most_cpus(gpus)) if task.threads > 1 else 0
        return max(self._cpus, threads), gpus

    def _wait_for_node(self, gpus: float) -> None:
        needs = f"{self._cpus:g} CPU(s) and {gpus:g} GPU(s)"
        deadline = time.monotonic() + self._options.ray_wait
        if self._options.ray_wait and self._most_cpus(gpus) < self._cpus:
            self.announce(f"Waiting for a Ray node with {needs}.")
        while self._most_cpus(gpus) < self._cpus:
            if time.monotonic() >= deadline:
                raise InputError(
                    f"No node of the Ray cluster has {needs} for a task. Change --ray-cpus, "
                    "--ray-gpus or --device. If the cluster adds nodes on demand, give it time "
                    "with --ray-wait SECONDS."
                )
            time.sleep(1)
            self._counted = -math.inf

    def _most_cpus(self, gpus: float) -> float:
        """Of a node with this many GPUs. One that was lost may be replaced, so it still counts."""
        self._known_nodes()
        offers = self._offers.values()
        return float(
            max((offer.get("CPU", 0) for offer in offers if offer.get("GPU", 0) >= gpus), default=0)
        )

    def _known_nodes(self) -> list[dict[str, Any]]:
        if time.monotonic() - self._counted > _RECOUNT_SECONDS:
            self._nodes, self._counted = self._ray.nodes(), time.monotonic()
            # Ray lists a dead node without its resources.
            self._offers |= {n["NodeID"]: n["Resources"] for n in self._nodes if n["Alive"]}
        return self._nodes

    def _lost(self, task: Task, error: BaseException) -> Reply:
        reason = str(error).strip().rpartition("\n")[2]
        if isinstance(error, self._ray.exceptions.RayTaskError):
            return replies.failure(InputError(f"A Ray node cannot start fairtrial: {reason}"))
        message = f"{task.where} was lost by Ray ({type(error).__name__}): {reason}"
        return replies.failure(UserCodeError(message))


def _train(task: Task, shipment: bytes, threads: int, has_gpu: bool) -> Reply:
    """Runs on a node. The worker is reused by later tasks, and ends with its Ray process."""
    while _lingering:
        timer = _lingering.pop()
        timer.cancel()
        timer.join()
    key = task.trial, os.environ.get("CUDA_VISIBLE_DEVICES")
    if key not in _workers:
        while _workers:
            _workers.popitem()[1].stop()
        _workers[key] = WorkerProcess(threads)
    reply = _workers[key].train(task, shipment)
    if has_gpu:  # Ray now lends the GPU to others, so an idle worker must free its memory
        _lingering.append(threading.Timer(_GPU_LINGER_SECONDS, _workers[key].stop))
        _lingering[0].start()
    return reply
