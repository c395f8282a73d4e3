"""What `compare` and `audit` return."""

from typing import Literal

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from fairtrial.core.vocabulary import Direction, Next, Outcome
from fairtrial.result.base import Number, Record
from fairtrial.result.comparison import Comparison, Finding

COMPARISON = "comparison.json"


class Estimate(Record):
    value: float
    ci: tuple[float, float] | None
    """A percentile interval, from a bootstrap within each task; null with one run a task."""


class AcrossTasks(Record):
    """Descriptions of several tasks. With few runs their intervals are too narrow."""

    baseline_iqm: Estimate
    """The interquartile mean of all runs."""
    idea_iqm: Estimate
    iqm_delta: Estimate
    probability_of_improvement: Estimate
    """The chance that a run of the idea beats one of the baseline, on a random task."""
    rescaled: bool
    """Each task's scores were divided by their mean absolute value, here and in the test."""


class Verdict(Comparison):
    outcome: Outcome
    next: Next
    """What a program should do with the idea."""
    summary: str
    """The outcome in a sentence."""
    findings: list[Finding]
    paired: bool
    n_baseline: int
    """The runs that were tested, or the examples or clusters where `pairs` says so."""
    n_idea: int
    baseline_mean: Number
    idea_mean: Number
    baseline_std: Number
    """The sample standard deviation, or null for one run."""
    idea_std: Number
    pairs: str
    """What `n_pairs` counts: seeds, tasks, pairs (of runs on tasks), examples or clusters."""
    alpha: float
    """The threshold that `p_value` had to meet, after Holm's correction."""


class TaskVerdict(Verdict):
    task: str


class ChangedExamples(Record):
    examples: int
    """All that were compared."""
    n_better: int
    n_worse: int
    better: list[str]
    """The ids of up to 1,000 that the idea improved, by the size of the change."""
    worse: list[str]


class IdeaVerdict(Verdict):
    baseline: str
    idea: str
    tasks: list[TaskVerdict]
    """Empty unless there are several."""
    across_tasks: AcrossTasks | None
    changed: ChangedExamples | None = None
    """Set where the scores are of single examples."""


class RunCurve(Record):
    arm: str
    task: str
    points: list[tuple[float, float]]


class Curves(Record):
    """A sample of the runs' learning curves."""

    step: str
    metric: str
    target: float | None
    runs: list[RunCurve]


class Compared(IdeaVerdict):
    """The verdict on scores made elsewhere. With several ideas, on the first of `ideas`."""

    metric: str | None
    direction: Direction
    notes: list[str]
    """What was inferred, and what was left out."""
    ideas: list[IdeaVerdict]
    """Every idea: those that win first, then by their gain."""
    curves: SkipJsonSchema[Curves | None] = Field(default=None, exclude=True, repr=False)
    """For the page; not part of the JSON."""


class SavedComparison(Record):
    """What `compare --out` keeps in `comparison.json`, for `show`."""

    comparison_version: Literal[1] = 1
    how_to_run: str
    result: Compared
    curves: Curves | None


class UntestedComparison(Record):
    """What is left of a comparison without both arms' per-seed scores."""

    delta_mean: Number
    """The difference of the means that the report gives."""
    idea_wins: None = None
    n_pairs: None = None
    per_seed_diffs: None = None
    p_value: None = None
    p_exact: None = None
    ci: None = None
    ci_level: None = None
    ci_method: None = None
    mde: None = None
    mde80: None = None
    mde_rel_pct: None = None
    verdict: None = None
    system_worked: bool = False


class Audit(Record):
    """One report, recomputed and judged. Act on `outcome`."""

    file: str
    error: str | None = None
    """Why the file could not be read. Every other field is then empty."""
    outcome: Outcome | None = None
    next: Next | None = None
    """What a program should do with the idea."""
    verdict: str | None = None
    """The outcome in a sentence."""
    findings: list[Finding] = []  # noqa: RUF012 (Pydantic copies defaults)
    comparison: Comparison | UntestedComparison | None = None
    gain_pct: Number = None
    """How far the idea is ahead, as a percentage of the baseline's mean."""
    q_value: float | None = None
    """For a win or a loss in a folder: the lowest false-discovery rate at which it stands."""
    notes: list[str] = []  # noqa: RUF012 (Pydantic copies defaults)
    """How the file was read: its encoding, if that is not UTF-8."""
    system_verdict: Literal["worked", "partial", "failed"] | None = None
    """For a v1 report, by the v1 rule, which is blind to the findings."""
    practical_verdict: Literal["helps", "harms", "no_effect"] | None = None
    """For a v1 report, by the v1 rule, which is blind to the findings."""
