"""The codes of findings: how grave each is, how a verdict words it, and what to do about it."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from fairtrial.core.errors import InputError, unknown
from fairtrial.core.vocabulary import BOTH, Next, Severity
from fairtrial.result.comparison import Finding


class Code(NamedTuple):
    severity: Severity
    """The gravest that it can have."""
    reason: str = ""
    """A clause for the verdict's sentence. Warnings need none."""
    next: Next | None = "fix"
    """What to do where it holds an arm back. With None, the scores say."""
    voids: bool = False
    """It rules out `equivalent` too."""


CODES = {
    "off_switch_differs": Code("invalid", "the idea, switched off, is not the baseline"),
    "inactive_idea": Code("invalid", "the idea does not act"),
    "numbers_disagree": Code("invalid", "the report's statistics contradict its scores"),
    "data_leak": Code("blocks", "the data give the answers away", voids=True),
    "protected_path": Code("blocks", "the idea changes protected files", voids=True),
    "carried_state": Code("blocks", "runs build on what earlier runs left", voids=True),
    "grid_edge": Code("blocks", "a best value lies at the edge of its search"),
    "sampled_grid": Code("blocks", "only a sample of the grid was searched"),
    "untuned_baseline": Code("blocks", "the baseline is not tuned"),
    "selection_leak": Code("blocks", "the judged scores also chose what is judged"),
    "unequal_tuning": Code("blocks", "one arm was tuned more than the other"),
    "unequal_budget": Code("blocks", "the arms may not have done equal work"),
    "parameter_mismatch": Code("blocks", "one model is larger than the other"),
    "unused_setting": Code("blocks", "no code reads a tuned setting"),
    "collapsed": Code("blocks", "a model does no better than a constant"),
    "diverged": Code("blocks", "some runs diverged"),
    "missing_scores": Code("blocks", "some runs have no final score"),
    "duplicate_runs": Code("blocks", "some runs are copies of others"),
    "mixed_settings": Code("blocks", "the runs were not set up alike"),
    "mixed_units": Code("blocks", "the arms' scores seem to be in different units"),
    "dependent_runs": Code("blocks", "the runs are not independent", "more_runs"),
    "unequal_spread": Code("blocks", "the noisier arm has fewer runs", "more_runs"),
    "multiple_testing": Code("blocks", "luck could explain it among so many", "more_runs"),
    "budget_spent": Code("blocks", "the budget ended before the trial did", "more_runs"),
    "within_tuning_noise": Code("blocks", "finer tuning might close that gap", None),
    "tasks_disagree": Code("blocks", "some tasks show the opposite", "drop"),
    "guard_failed": Code("blocks", "a guarded metric is not shown to hold", "drop"),
    "not_replicated": Code("blocks", "that did not repeat on fresh seeds", "drop"),
    "censored": Code("warning"),
    "fixed_test_set": Code("warning"),
    "ignored_pairing": Code("warning"),
    "no_off_switch": Code("warning"),
    "noisy_score": Code("warning"),
    "nondeterministic": Code("warning"),
    "outlier_seeds": Code("warning"),
    "own_track": Code("warning"),
    "too_few_seeds": Code("warning"),
    "tuning_not_covered": Code("warning"),
    "unverified_mechanism": Code("warning"),
    "weak_baseline": Code("warning"),
}


def code_of(item: Finding) -> Code:
    """A stored report may have codes that this version does not know."""
    known = CODES.get(item.code)
    return known if known and known.reason else Code(item.severity, "the report says so itself")


def finding(code: str, message: str, *, bars: Iterable[str] = (), mild: bool = False) -> Finding:
    """A finding at its code's severity or, if `mild`, as a warning."""
    severity = "warning" if mild else CODES[code].severity
    named = set(bars) if severity == "blocks" else set()
    barred = [side for side in BOTH if side in named]
    return Finding(code=code, severity=severity, message=message, bars=barred)


def check_allowances(codes: Collection[str]) -> None:
    """Only findings that block can be allowed."""
    blocking = [name for name, code in CODES.items() if code.severity == "blocks"]
    for code in codes:
        if code not in CODES:
            raise unknown("finding to allow", code, blocking)
        if code not in blocking:
            raise InputError(f"{code!r} cannot be allowed; only these can: {', '.join(blocking)}.")
