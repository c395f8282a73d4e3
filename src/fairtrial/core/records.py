"""What passes between the protocol and the engines: a request for one run, and its record."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Cfg = Mapping[str, Any]

CURVE_POINTS = 24


@dataclass(frozen=True, kw_only=True)
class RunRequest:
    cfg: Cfg
    seed: int
    draw: int = 0
    """Above 0, the seed's data and initialisation get a fresh batch order."""
    lane: float = 0.0
    """Where in a batch of runs this one sits, as a fraction of the batch's width. Rounding
    depends on the place, so it follows from the run and never from its neighbours."""
    alone: bool = False
    """Train on the plain loop and time it: for controls and costs."""
    probed: bool = False
    repeat: int = 0
    """Tells apart deliberate repetitions of one run."""

    def describe(self) -> str:
        # Past a watched configuration's own `items`, since naming a run is no use of its keys.
        entries = dict.items(self.cfg) if isinstance(self.cfg, dict) else self.cfg.items()
        settings = ", ".join(f"{key}={value!r}" for key, value in entries)
        return f"seed {self.seed}" + (f", {settings}" if settings else "")


@dataclass
class Series:
    """What is kept of the values logged under one key."""

    count: int = 0
    total: float = 0.0
    last: float = math.nan
    min: float = math.inf
    max: float = -math.inf

    def add(self, value: float) -> None:
        self.count += 1
        self.total += value
        self.last = value
        if math.isnan(value):  # min and max would hide it
            self.min = self.max = value
        elif not math.isnan(self.min):
            self.min, self.max = min(self.min, value), max(self.max, value)

    @property
    def mean(self) -> float:
        return self.total / self.count


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    """One finished run, as every backend reports it and every later stage reads it."""

    request: RunRequest
    val: float
    test: float
    """The scores that choose and judge. They are not finite where the run diverged."""
    metrics: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """Every named metric, under `val` and `test`."""
    test_parts: tuple[float, ...] = ()
    """The test score split over groups of examples, whose mean it is, if the metric is a mean."""
    test_digest: str = ""
    """Equal for two runs that were tested on the same examples."""
    history: tuple[tuple[int, float], ...] = ()
    """Validation scores during training, each after the number of updates made by then."""
    engine: Literal["batched", "loop", "external"]
    not_batched_because: str | None = None
    single_score: bool = False
    """The user's code reported one score, which stands as both `val` and `test`."""
    digest: str = ""
    """Equal for two runs exactly where they predict the same, bit for bit."""
    start_digest: str = ""
    """The same for the model's weights before training; only from the loop."""
    unread: tuple[str, ...] | None = None
    """The keys of the configuration that no code read; only known on a repeated run."""
    recipe: Mapping[str, str] = field(default_factory=dict)
    """The model, optimiser and schedule that trained, in words; only known on a repeated run."""
    noisy_evaluation: bool = False
    """Asked twice, the trained model predicted two things; only checked on a repeated run."""
    sees_later_tokens: bool = False
    """A language model's outputs depend on later inputs; only checked on a repeated run."""
    out_of_memory: bool = False
    jitter: float | None = None
    """The noise of one logged score, where a command is scored by the last of many."""
    seeding: str | None = None
    """A hash of the seeds that a command's Python code set; None if it set none."""
    is_sealed: bool | None = None
    """For a command that should be sealed: whether its machine could do that."""
    constant_test: float | None = None
    """The test score of a constant predictor."""
    predicts_constant: bool = False
    parameters: float | None = None
    samples: float | None = None
    gradient_evaluations: float | None = None
    updates: float | None = None
    seconds: float | None = None
    peak_memory_bytes: float | None = None
    logged: Mapping[str, Series] = field(default_factory=dict)
    curve: tuple[float, ...] = ()
    """The training loss, or what the user's code reported, at `CURVE_POINTS` even intervals."""
    inputs: Mapping[str, str] = field(default_factory=dict)
    """For the store: a hash of each file that the run read, by its kind and path."""
    outputs: tuple[str, ...] = ()
    """For the store: the files that the run wrote."""

    @property
    def cfg(self) -> Cfg:
        return self.request.cfg

    @property
    def seed(self) -> int:
        return self.request.seed

    @property
    def status(self) -> Literal["finished", "diverged"]:
        """A run that raises has no record."""
        return "finished" if math.isfinite(self.test) else "diverged"


def mean_logged(records: Sequence[RunRecord]) -> dict[str, float]:
    """Each key's mean over a run, averaged over the runs that logged it."""
    means: dict[str, list[float]] = {}
    for record in records:
        for key, series in record.logged.items():
            if key not in ("val", "test"):  # an arm that trains itself logs its scores too
                means.setdefault(key, []).append(series.mean)
    return {key: sum(values) / len(values) for key, values in means.items()}


def mean_of(records: Sequence[RunRecord], name: str) -> float | None:
    """The mean of one field of the records, unless some record lacks it."""
    values = [getattr(record, name) for record in records]
    return None if not values or None in values else sum(values) / len(values)


def never_acted(records: Sequence[RunRecord]) -> bool:
    """Whether the runs log `acted`, and never as true."""
    acted = [record.logged["acted"] for record in records if "acted" in record.logged]
    return bool(acted) and not any(series.max for series in acted)
