"""When a stored run may be reused: its cache key, and the test of retraining it."""

import hashlib
import math
import statistics
from collections.abc import Callable, Hashable
from fractions import Fraction
from typing import NamedTuple

from fairtrial.core.records import RunRecord, RunRequest
from fairtrial.training.backend import Job, Placement, probes_of
from fairtrial.training.fingerprint import Fingerprint, Unreadable
from fairtrial.training.inputs.libraries import library_stamp
from fairtrial.training.numerics import torch_settings
from fairtrial.training.registry import make_backend

TRAINING_VERSION = 1
"""Raise it with any change to fairtrial that changes a run's record, to retire stored runs."""


class Key(NamedTuple):
    """In parts, so that the store can say which one differs. The arm's role is in none."""

    run: bytes
    """The configuration, the seed, and the rest of the request."""
    arm: bytes
    """The code, or the command."""
    data: bytes
    environment: bytes
    """The software, hardware and settings that decide rounding."""


class ArmKeys:
    """The keys of one job's runs. Make it before any run, since runs may change their code."""

    def __init__(self, job: Job, data: dict[Hashable, bytes]) -> None:
        """`data` caches the hash of each seed's data, which arms share."""
        self._job, self._data = job, data
        self._backend = backend = make_backend(job)
        reading = Fingerprint()
        self._code = self._read_code(reading)
        self.arm = digest(self._code, backend.command(), job.arm.output)
        self._probes = reading.fresh().of(probes_of(job))
        self.modules, self._reaches_cache = reading.modules, reading.reaches_cache
        self._values: dict[int, tuple[str, object]] = {}
        software = map(library_stamp, ("sys", "numpy", *backend.libraries))
        self._environment = digest(
            TRAINING_VERSION, *software, *backend.environment(), torch_settings()
        )

    def key(self, request: RunRequest, placement: Placement) -> Key:
        cfg = sorted((ascii(name), self._value(value)) for name, value in request.cfg.items())
        # The placement's slot covers the lane. Unset fields are left out, so new ones cost nothing.
        rest = [
            value for value in vars(request).items() if value[1] and value[0] not in ("cfg", "lane")
        ]
        return Key(
            run=digest(cfg, rest, self._probes if request.probed else None),
            arm=self.arm,
            data=self._data_digest(request.seed),
            environment=digest(self._environment, tuple(placement)),
        )

    def keeps_state(self) -> bool:
        """Whether the arm's code holds values from earlier runs, such as a cached file."""
        try:
            return self._reaches_cache or self._read_code(Fingerprint()) != self._code
        except Unreadable:
            return True

    def _read_code(self, reading: Fingerprint) -> str:
        parts = [part for part in self._backend.code() if part[1] is not None]
        return reading.of(self._job.direction, sorted(parts, key=lambda part: part[0]))

    def _value(self, value: object) -> object:
        if value is None or type(value) in (bool, int, float):
            return value
        if id(value) not in self._values:
            self._values[id(value)] = Fingerprint().of(value), value
        return self._values[id(value)][0]

    def _data_digest(self, seed: int) -> bytes:
        """A hash of the examples themselves, wherever they came from."""
        shared = self._job.track, seed
        if shared not in self._data:
            self._data[shared] = digest(Fingerprint().of(*self._backend.data(seed)))
        return self._data[shared]


def digest(*plain: object) -> bytes:
    return hashlib.sha256(ascii(plain).encode()).digest()[:16]


_FEWEST_REPEATS, _MOST_REPEATS = 3, 6
# In standard errors of a new observation. With six repeats, chance passes 7 once in a thousand.
_CLOSE, _FAR = 3, 7


def disagreement(stored: RunRecord, retrain: Callable[[], RunRecord]) -> RunRecord | None:
    """A retrained run that shows the stored one to be stale, or None if they agree.

    An arm that repeats exactly costs one run, and must agree bit for bit. Otherwise, the stored
    scores must lie within the spread of several repeats.
    """
    repeats: list[RunRecord] = []
    while len(repeats) < _MOST_REPEATS:
        repeats.append(retrain())
        if _bits(repeats[-1]) == _bits(stored):
            return None
        if len(repeats) >= _FEWEST_REPEATS:
            # A track's digest covers every prediction, but a script's accuracies can tie by chance.
            if len(set(map(_bits, repeats))) == 1 and stored.engine != "external":
                return repeats[0]
            if _is_within(_CLOSE, stored, repeats):
                return None
    return None if _is_within(_FAR, stored, repeats) else repeats[0]


def _bits(record: RunRecord) -> str:
    return repr((record.val, record.test, record.digest))


def _is_within(errors: float, stored: RunRecord, repeats: list[RunRecord]) -> bool:
    for split in ("val", "test"):
        scores = [score for repeat in repeats if math.isfinite(score := getattr(repeat, split))]
        if len(scores) < _FEWEST_REPEATS:
            return False
        error = statistics.stdev(scores) * math.sqrt(1 + 1 / len(scores))
        gap = abs(getattr(stored, split) - statistics.fmean(scores))
        if not gap <= errors * error + 2.5 * _one_example([getattr(stored, split), *scores]):
            return False
    return True


def _one_example(scores: list[float]) -> float:
    """How far one example moves these scores, if they are close and could be accuracies."""
    whole = 1 if max(scores) <= 1 else 100
    if not all(0 <= score <= 100 for score in scores) or max(scores) - min(scores) > whole / 200:
        return 0.0
    shares = [Fraction(score / whole).limit_denominator(100_000) for score in scores]
    return whole / math.lcm(*(share.denominator for share in shares))
