"""`result.json`, and the `progress.json` of a trial that has not finished."""

import math
from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from fairtrial.core.vocabulary import Next, Outcome, Side
from fairtrial.result.across import Across, Interval
from fairtrial.result.base import Number, Record
from fairtrial.result.bench_report import BenchReport
from fairtrial.result.comparison import Change, Finding

FILE_NAME = "progress.json"


class SuiteSummary(Record):
    name: Literal["standard"] = "standard"
    verdict: str
    """The outcomes on all the tracks, in one sentence."""
    skipped: dict[str, str]
    """The tracks on which the trial did not run, each with the reason."""


class Unfinished(Record):
    progress_version: Literal[1] = 1
    state: Literal["running", "stopped"] = "running"
    """A trial that was killed outright stays `running`, with an old `updated`."""
    updated: datetime
    how_to_run: str
    stage: str
    runs: int
    """Finished so far, with those from the store."""
    expected_runs: int | None
    seconds: float
    seconds_left: float | None
    """None until a run has trained, and once the runs pass their estimate."""


class LearningCurve(Record):
    """The quartiles over an arm's scored runs, at even intervals up to the end of training."""

    measure: str
    steps: list[Number] | None = None
    """The updates made by each point, where they are known: the median over the runs."""
    low: list[Number]
    median: list[Number]
    high: list[Number]


class ResultFields(Record):
    """The fields of `ft.Result`, from which its tables and pages are made."""

    format_version: Literal[1] = 1
    name: str
    """The idea's name."""
    outcome: Outcome
    next: Next | None = None
    """What a program should do with the idea. Null only in stored results that lack it."""
    verdict: str
    """The outcome in a sentence."""
    gain_pct: Interval = Interval()
    """How much better the idea is, as a percentage of the baseline's mean. Negative if worse."""
    findings: list[Finding]
    worked: bool
    """There is a win: `outcome` is `better` or, under protocol v1, the bare test says so."""
    confidence: int = Field(ge=1, le=10)
    """10, less a penalty for each kind of finding. It is no probability."""
    metrics: dict[str, str]
    limitations: str
    how_to_run: str
    files: list[str]
    """What was written, relative to the output folder."""
    system_verdict: Literal["worked", "partial", "failed"]
    practical_verdict: Literal["helps", "harms", "no_effect"] | None
    """Null where too few seeds ran for any test."""
    mechanism_ok: Literal[0, 1] | None
    """Null where a prediction was neither confirmed nor refuted."""
    system_judged: bool
    environment: dict[str, str]
    """The versions and hardware that produced the scores, and the working directory's commit."""
    learning_curves: dict[Side, LearningCurve]
    validation_curves: dict[Side, LearningCurve] = Field(default_factory=dict)
    """The metric on the validation data, where the track evaluates during training."""
    across: Across | None = None
    """Under `--across`: this trial's value, and what all the values show together."""
    bench_report: BenchReport
    change: Change | None = None
    """Set where the arms are git revisions."""
    code_diff: str | None = None
    """How the source of the arms' own functions differs."""
    suite: SuiteSummary | None = None
    """Set where this trial is one track of a suite."""

    def without_curves(self) -> dict[str, Any]:
        """As `to_dict`, for the command line to print. Curves and code stay in `result.json`."""
        return self.to_dict() | {"learning_curves": {}, "validation_curves": {}, "code_diff": None}

    def scored_runs(self) -> list[dict[str, Any]]:
        """A row for each arm on each seed: its test score (NaN if it diverged) and settings."""
        report = self.bench_report
        arms = {side: (arm.per_seed, arm.per_seed_cfg) for side, arm in report.arms.items()}
        return [
            {"trial": self.name, "track": report.track, "arm": arm, "seed": seed}
            | ({f"across.{self.across.key}": self.across.value} if self.across else {})
            | {f"test_{report.metric}": math.nan if score is None else score}
            | {f"config.{key}": value for key, value in cfg.items()}
            for arm, columns in arms.items()
            for seed, score, cfg in zip(report.protocol_notes.paired_seeds, *columns, strict=True)
        ]

    def to_dataframe(self) -> Any:
        """`scored_runs` as a pandas frame. pandas is not installed with fairtrial."""
        import pandas

        return pandas.DataFrame(self.scored_runs())

    def __repr__(self) -> str:
        return f"Result(outcome={self.outcome!r}, verdict={self.verdict!r})"

    def __str__(self) -> str:
        return self.verdict
