"""What a calibration found."""

from typing import Literal

from fairtrial.core.vocabulary import Tuning
from fairtrial.result.base import Number, Record

Procedure = Literal["v1"] | Tuning
Seeds = int | Literal["auto"]


class Rate(Record):
    """A share of the replications."""

    count: int
    rate: float
    ci: tuple[float, float]
    """Wilson's 95% interval."""


class Cell(Record):
    """One scenario under one design."""

    protocol: Procedure
    seeds: Seeds | None
    """Null for the design's default."""
    budget: int | None
    all_seeds: bool
    one_score: bool
    baseline_tuned: bool
    better: Rate
    """The false-win rate of a placebo, or the power for a gain. v1 goes by its own verdict."""
    worse: Rate
    coverage: Rate
    """How often the reported interval holds `true_delta`."""
    mean_seeds: float
    mean_runs: float
    """Without the controls."""
    mean_idea_runs: float
    """The idea's own, without controls: what a stored baseline leaves to pay."""


class ScenarioResult(Record):
    name: str
    kind: Literal["placebo", "gain", "loss"]
    description: str
    true_delta: Number
    """The difference of the arms' best mean scores, idea minus baseline. 0 for a placebo."""
    true_gain_pct: Number
    """The same, as a share of the baseline's error."""
    cells: list[Cell]


class TrackResult(Record):
    name: str
    description: str
    scenarios: list[ScenarioResult]


class Calibration(Record):
    replications: int
    alpha: float
    tracks: list[TrackResult]
