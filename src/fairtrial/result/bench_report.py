"""`bench_report.json`: a superset of the earlier bench's report, whose keys keep their meaning."""

from contextlib import suppress
from typing import Any, Literal

from pydantic import ConfigDict, Field, JsonValue, computed_field, model_validator

from fairtrial.core.vocabulary import Direction, Equal, Goal, ProtocolName, Side
from fairtrial.result.base import Number, Record
from fairtrial.result.comparison import Comparison, Finding

Cfg = dict[str, JsonValue]


class SweepPoint(Record):
    """One point of an arm's search, summarised over the seeds that tuned on it."""

    cfg: Cfg
    """Under per-seed tuning, before each seed's own shift."""
    mean: Number
    """The mean test score; null if a run diverged."""
    val_median: Number
    """Where seeds ran different points, each seed's scores are first levelled with the rest."""
    seeds: int | None = None
    """How many seeds ran it."""
    diverged: int
    draw: int
    """Above 0 for a re-draw that tops up the arm with fewer trials."""


class Scores(Record):
    mean: Number
    std: Number
    """The population deviation."""
    per_seed: list[Number]
    """Test scores, in the order of `protocol_notes.paired_seeds`; null where a run diverged."""
    n: int


class ArmReport(Scores):
    best_cfg: Cfg
    """The best configuration that was trained."""
    per_seed_cfg: list[Cfg]
    """The configuration behind each seed's score."""
    sweep: list[SweepPoint]


class BaselineReport(Record):
    best_cfg: Cfg
    per_seed_cfg: list[Cfg]
    sweep: list[SweepPoint]
    full: Scores


class IdeaReport(Scores):
    best_cfg: Cfg
    per_seed_cfg: list[Cfg]


class CustomTrack(Record):
    name: str
    file: str | None
    domain: str


class Reference(Record):
    """A classical model, fitted on the arms' own splits and tuned on their validation data."""

    name: str
    score: float
    """Its mean test score over `seeds`."""
    seeds: list[int]
    """The paired seeds, or the first few where a fit is slow."""
    baseline_score: Number = None
    """The baseline's mean test score over the same seeds."""


class Cost(Record):
    """What one run of an arm costs, at its chosen configuration. Null where it is not known."""

    parameters: Number = None
    """Trainable parameters."""
    samples: Number = None
    """Samples consumed; the mean over seeds."""
    gradient_evaluations: Number = None
    """Samples times the backward passes through them; the mean over seeds."""
    seconds: Number = None
    """The wall time of one run on its own, never of a batch of runs."""
    samples_per_second: Number = None
    peak_memory_bytes: Number = None


class PredictionReport(Record):
    name: str
    key: str
    bound: Literal["at_most", "at_least"]
    threshold: float
    relative_to: str | None
    """The arm by whose value both `observed` and `control_value` were divided."""
    at: Cfg | None = None
    """Settings that replaced the tuned ones for this measurement."""
    observed: Number
    interval: tuple[float, float] | None
    """A bootstrap interval over seeds for `observed`."""
    control: str | None
    control_value: Number
    p_value: Number
    """The paired test of the idea's values against the control's."""
    confirmed: bool
    tested: bool = True
    """False where too few seeds ran to confirm it, though they do not refute it."""
    reason: str


class MechanismSignature(Record):
    """Any further keys are the trial's own `mechanism_figures`."""

    model_config = ConfigDict(extra="allow")

    predictions: list[PredictionReport]
    confirmed: bool
    """Predictions exist, and all are confirmed."""


class ControlReport(Scores):
    best_cfg: Cfg


class GuardReport(Record):
    """A further metric that must not get worse, on the runs that were scored."""

    metric: str
    direction: Direction
    margin: float
    status: Literal["holds", "worse", "not shown"]
    """`worse` is significantly beyond the margin. `not shown` fails too."""
    baseline_mean: Number = None
    idea_mean: Number = None
    limit: Number = None
    """The margin as a difference, idea minus baseline, which `comparison.ci` must not pass."""
    comparison: Comparison | None = None
    missing: int = 0
    """The seeds that were left out, because an arm's value was not finite."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def holds(self) -> bool:
        return self.status == "holds"


class AblationReport(Scores):
    """The test scores of the idea with one part switched off, and tuned again."""

    overrides: Cfg
    best_cfg: Cfg
    whole: Scores
    """The whole idea's. They differ from `idea`'s where it had to be searched as widely."""
    comparison: Comparison
    """The whole idea minus this arm, on paired seeds."""
    p_adjusted: float
    """The p-value after Holm's correction for all the trial's ablations."""
    part: Literal["helps", "hurts", "makes no difference", "not shown to matter"]
    """What the part that was switched off does for the idea."""
    held_back_by: list[str]
    """The codes of findings that keep a difference from counting."""


class Replication(Record):
    """A win, repeated on fresh seeds."""

    seeds: list[int]
    comparison: Comparison
    replicated: bool
    held_back_by: list[str] = Field(default_factory=list)
    """The messages of the findings that barred the idea on those seeds."""


class EngineUse(Record):
    engine: Literal["batched", "loop", "external"]
    """`external` is the user's own `train` function or command."""
    reason: str | None = None
    """Why the runs were not batched."""


class ProtocolNotes(Record):
    protocol: ProtocolName
    tuning: str
    """`per-seed`, `adaptive`, `fixed-grid` under protocol v1, or `none` with nothing to tune."""
    recipe: Literal["shipped", "changed"] | None = None
    """The baseline is a standard track's tuned recipe, or the trial has changed that recipe."""
    sealed: bool | None = None
    """For commands that should be sealed: whether every scored run was."""
    mixed_seeds: bool = False
    """The command has no {seed}, so each run's seed was mixed into the script's own."""
    baseline_tuned: bool = False
    """The user declared the baseline tuned, so it ran as configured."""
    goal: Goal = "better"
    equal: Equal = "steps"
    selection: Literal["validation", "test"]
    """The data on which configurations were chosen."""
    alpha: float
    """The significance threshold used, after any correction for several comparisons."""
    margin: float | None
    allow: list[str]
    paired_seeds: list[int]
    tuning_seeds: dict[Side, list[int]]
    trials: dict[Side, int]
    """The configurations that each arm tried per tuning seed, re-draws included."""
    tuned: dict[Side, list[str]] = Field(default_factory=dict)
    """The hyperparameters that each arm searched over."""
    fixed: dict[Side, Cfg] = Field(default_factory=dict)
    """The other entries of each arm's space."""
    frozen: Cfg = Field(default_factory=dict)
    """Only in stored results: the idea's own values, where one seed chose them."""
    allowance: dict[Side, Number] = Field(default_factory=dict)
    """What more tuning could still gain each arm. The other arm must lead by more."""
    only_better: bool = False
    """True only in stored results whose design could not show `worse` or `equivalent`."""
    one_score: bool = False
    """An arm reported one score, so `tuning_seeds` chose what `paired_seeds` then scored."""
    runs_needed: int | None = None
    """About how many more runs a verdict needs, where the budget ended a search."""
    topped_up: Side | None
    """The arm whose scores here include re-draws."""
    runs: int
    """Training runs in all, controls included."""
    short_runs: int = 0
    """Further runs of a few steps, which checked the arms before the search."""
    stored_runs: int = 0
    """Those of them that came from the store."""
    kept_runs: int = 0
    """Stored runs from before a change to their code or files, which `keep_runs` kept."""
    unchecked_runs: int = 0
    """Stored runs that `trust_store` accepted without retraining one."""
    engines: dict[str, EngineUse]
    fallback: str | None = None
    """What was done because the GPU ran out of memory."""
    device: str
    resplit_ci: tuple[float, float] | None = None
    """Where seeds re-split one data set: `ci`, widened by Nadeau and Bengio's factor."""
    unseen_failure_rate: float
    """Failures as rare as this could have missed every seed."""


class BenchReport(Record):
    bench_version: Literal[1] = 1
    track: str
    model: str
    metric: str
    metric_direction: Literal["lower is better", "higher is better"]
    validation_metric: tuple[str, Direction] | None = None
    """Its name and direction, where another metric chose the configurations."""
    n_seeds: int
    arms: dict[Side, ArmReport]
    comparison: Comparison
    findings: list[Finding]
    """The result's findings again, so that this file never travels without them."""
    mechanism_signature: MechanismSignature
    controls: dict[str, ControlReport]
    guards: list[GuardReport] = Field(default_factory=list)
    ablations: dict[str, AblationReport] = Field(default_factory=dict)
    replication: Replication | None
    reference: Reference | None = None
    """Null where no classical model applies cheaply."""
    custom_track: CustomTrack | None
    track_version: str | None = None
    """A standard track's version and a hash of its data. Scores compare only where it is equal."""
    track_choice: str | None
    recipes: dict[Side, dict[str, str]] = Field(default_factory=dict)
    """Each arm's model, optimiser, schedule and so on, as seen in one of its runs."""
    split_sizes: dict[str, int] = Field(default_factory=dict)
    """The examples in each split of the first seed."""
    parameter_counts: dict[Side, int | None]
    cost: dict[Side, Cost]
    logged: dict[Side, dict[str, Number]] = Field(default_factory=dict)
    """What `run.log` and the probes gave: the mean over each scored run, then over seeds."""
    further_metrics: dict[Side, dict[str, Scores]] = Field(default_factory=dict)
    """The test scores of the same runs on the track's `metrics`. Only guards act on them."""
    protocol_notes: ProtocolNotes

    # The earlier bench's keys, which lay the two arms out differently.

    @computed_field  # type: ignore[prop-decorator]
    @property
    def baseline(self) -> BaselineReport:
        """`arms.baseline`, with its scores under `full`."""
        arm = dict(self.arms["baseline"])
        return BaselineReport(**arm, full=Scores(**arm))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def idea(self) -> IdeaReport:
        """`arms.idea`, without its sweep."""
        return IdeaReport(**dict(self.arms["idea"]))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def idea_sweep(self) -> list[SweepPoint]:
        return self.arms["idea"].sweep

    @model_validator(mode="before")
    @classmethod
    def _with_arms(cls, stored: Any) -> Any:
        """A stored report may have only those keys."""
        with suppress(KeyError, TypeError):
            arms = {
                "baseline": {**stored["baseline"], **stored["baseline"]["full"]},
                "idea": {**stored["idea"], "sweep": stored["idea_sweep"]},
            }
            return {"arms": arms, **stored}
        return stored
