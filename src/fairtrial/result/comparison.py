"""The statistics of one comparison, the findings that qualify it, and the revisions compared."""

from typing import Literal

from pydantic import Field

from fairtrial.core.vocabulary import Goal, Severity, Side
from fairtrial.result.base import Number, Record

V1Verdict = Literal["idea better (significant)", "idea worse (significant)", "no measurable effect"]


class Finding(Record):
    """Something that weakens a comparison."""

    code: str
    severity: Severity
    message: str
    """The evidence, and what to do."""
    bars: list[Side] = []  # noqa: RUF012 (Pydantic copies defaults)
    """The arms that this finding keeps from winning, unless it is allowed."""
    allowed: bool = False
    """Whoever ran the trial accepted this finding on purpose."""

    @property
    def status(self) -> str:
        return "allowed" if self.allowed else self.severity


class ExampleNoise(Record):
    """The luck of drawing the examples, where all seeds are tested on the same ones."""

    error: float
    """The standard error that it adds to that of the seeds."""
    groups: int
    """The examples, or groups of them, from which that was estimated."""


class Comparison(Record):
    """Idea against baseline. A diverged score counts as the worst finite score of either arm."""

    delta_mean: Number
    """Idea minus baseline, whatever the metric's direction."""
    idea_wins: int | None
    """The pairs in which the idea is strictly better; null for unpaired runs."""
    n_pairs: int | None
    per_seed_diffs: list[Number] | None
    p_value: float
    """Of a lead beyond the `allowance`, corrected for other looks. It agrees with `ci`."""
    p_exact: bool
    """False where the p-value comes from sampled rearrangements."""
    ci: tuple[float, float] | None
    """The interval for `delta_mean`, with `allowance`; null with too little data for one."""
    ci_level: float
    ci_method: Literal["permutation", "t", "sequential", "screen", "examples"]
    """`t` where there are too few runs to invert the permutation test. `sequential` is the
    t-interval of a trial that may stop at any of several looks. `examples` is for scores of
    single examples."""
    allowance: dict[Side, Number] = Field(default_factory=dict)
    """What more tuning could still gain each arm. It widens that arm's end of `ci`."""
    alpha_share: float = 1.0
    """The share of the error rate that this look at the scores spent."""
    example_noise: ExampleNoise | None = None
    """Where it is set, `p_value` and `ci` cover it too."""
    mde: Number
    """t(0.975) times the standard error: an effect of this size is found half the time."""
    mde80: Number
    """The effect that is found with 80% power."""
    mde_rel_pct: Number
    """`mde` as a percentage of the baseline's mean."""
    verdict: V1Verdict
    """The test at p <= 0.05, blind to every finding. Act on `outcome` instead."""
    system_worked: bool = False
    """Whether there is a win."""
    stopped_early: bool = False
    """True only in stored results whose `p_value` is 1, and which have no interval."""


class Revision(Record):
    ref: str
    """As it was given. `.` is the working tree."""
    commit: str
    uncommitted: bool
    """It has changes on top of `commit`."""


class ChangedFile(Record):
    path: str
    """From the repository's root."""
    added: int | None
    removed: int | None
    """Lines, or null for a binary file."""
    protected: bool


class Change(Record):
    """How the idea's files differ from the baseline's."""

    baseline: Revision
    idea: Revision
    files: list[ChangedFile]
    behind: int
    """The baseline's commits that the idea lacks. Undoing them is a part of the diff."""


# The earlier bench's threshold, and its words for a test's result.
V1_ALPHA = 0.05
GAIN: V1Verdict = "idea better (significant)"
LOSS: V1Verdict = "idea worse (significant)"
NO_EFFECT: V1Verdict = "no measurable effect"


def v1_verdict(ahead: Side, p_value: float, goal: Goal = "better") -> V1Verdict:
    """Showing that an idea is no worse shows no gain."""
    if p_value > V1_ALPHA or (ahead, goal) == ("idea", "no-worse"):
        return NO_EFFECT
    return GAIN if ahead == "idea" else LOSS
