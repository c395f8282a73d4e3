"""Decides how many local workers to start, when the user gave no number."""

from collections import Counter, defaultdict
from collections.abc import Mapping

import psutil

from fairtrial.training.backend import Backend, Job, probes_of
from fairtrial.training.fingerprint import Fingerprint, Unreadable

START_SECONDS = 5.0
"""What a worker spends on importing PyTorch."""


class WorkerEstimate:
    """Times finished packs, to tell how many workers would save more than they take to start."""

    def __init__(self) -> None:
        self._seconds: dict[Job, float] = defaultdict(float)
        self._packs: Counter[Job] = Counter()
        self._started: Counter[Job] = Counter()

    def note_start(self, job: Job) -> None:
        """Count a pack, wherever it trains."""
        self._started[job] += 1

    def note(self, job: Job, cpu_seconds: float) -> None:
        """Record the time of a pack that trained in this process."""
        self._seconds[job] += cpu_seconds
        self._packs[job] += 1

    def is_slow(self, job: Job) -> bool:
        """Whether one pack takes longer than starting a worker."""
        return self._mean(job) > START_SECONDS

    def workers(self, packs_left: Mapping[Job, int]) -> int:
        """How many are worth having, given this round's packs: 1 means this process alone."""
        # A search with small rounds does not say how many will follow. Guess half as many again.
        seconds = sum(
            (packs_left.get(job, 0) + self._started[job] / 2) * self._mean(job)
            for job in {*packs_left, *self._started}
        )
        # Each worker must get twice its start-up time in work, so that even two save time.
        useful = int(seconds / (2 * START_SECONDS))
        return min(useful, most_workers()) if useful > 1 else 1

    def _mean(self, job: Job) -> float:
        if self._packs[job]:
            return self._seconds[job] / self._packs[job]
        return sum(self._seconds.values()) / max(1, self._packs.total())


def state_of(job: Job, backend: Backend) -> str | None:
    """A hash of the job's code and the values it reaches. A run with side effects changes it."""
    try:
        return Fingerprint().of(backend.code(), probes_of(job), job.arm.space)
    except Unreadable:
        return None


def cores() -> int:
    from joblib import cpu_count  # which heeds affinity and a container's quota

    return int(cpu_count())


def most_workers() -> int:
    """One for each core. Each grows as large as this process, and all may take half the memory."""
    by_memory = psutil.virtual_memory().total // (2 * psutil.Process().memory_info().rss)
    return max(1, min(cores(), int(by_memory)))
