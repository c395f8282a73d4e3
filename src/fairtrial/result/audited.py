"""What an audit says about one file."""

from typing import Literal

from fairtrial.core.vocabulary import Next, Outcome
from fairtrial.result.base import Number, Record
from fairtrial.result.comparison import Comparison, Finding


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
