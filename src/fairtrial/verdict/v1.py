"""The keys of the earlier bench's reports, which say the outcome in its own words."""

from typing import Any, Literal

from fairtrial.result.comparison import GAIN, LOSS, V1Verdict
from fairtrial.verdict.assess import Judgement

TRACKS = ("tabular", "vision", "sequence", "dynamics")
"""The tracks that the earlier bench had built in."""


def keys(judgement: Judgement, protocol: str, mechanism_confirmed: bool | None) -> dict[str, Any]:
    """The top-level keys. `mechanism_confirmed` is None for predictions that were not tested."""
    win, difference = worked(protocol, judgement), judgement.difference
    practical: str | None = practical_verdict(win, judgement.comparison.verdict)
    if protocol == "fair" and difference.leader_as_trained == "baseline":
        practical = "harms"
    elif protocol == "fair" and not (difference.can_decide and difference.level):
        practical = None
    return {
        "worked": win,
        "system_verdict": system_verdict(win, bool(mechanism_confirmed)),
        "practical_verdict": practical,
        "mechanism_ok": None if mechanism_confirmed is None else int(mechanism_confirmed),
        "system_judged": True,
    }


def worked(protocol: str, judgement: Judgement) -> bool:
    """Whether the idea won. Any protocol but `fair` asks only for a significant gain."""
    if protocol == "fair":
        return judgement.outcome == "better"
    return judgement.comparison.verdict == GAIN and scores_can_win(judgement)


def scores_can_win(judgement: Judgement) -> bool:
    """False where the idea diverged on some seed, or the baseline on all."""
    return not any(
        finding.code == "diverged" and "idea" in finding.bars for finding in judgement.findings
    )


def system_verdict(win: bool, mechanism_confirmed: bool) -> Literal["worked", "partial", "failed"]:
    return "worked" if win else "partial" if mechanism_confirmed else "failed"


def practical_verdict(win: bool, tested: V1Verdict) -> Literal["helps", "harms", "no_effect"]:
    return "helps" if win else "harms" if tested == LOSS else "no_effect"
