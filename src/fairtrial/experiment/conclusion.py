"""Writes a trial's result from its evidence."""

import difflib
import inspect
import platform
import sys
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import numpy as np

from fairtrial.core.arm import Arm
from fairtrial.core.records import RunRecord
from fairtrial.core.secrets import masked
from fairtrial.core.vocabulary import BOTH, loss_sign
from fairtrial.execution.git_tree import git
from fairtrial.experiment.bench_report import bench_report, name_of
from fairtrial.experiment.evidence import Evidence
from fairtrial.experiment.plan import Setup
from fairtrial.report.change import revision_name
from fairtrial.report.prose import design_headline, limitations, metrics
from fairtrial.report.result import Result
from fairtrial.report.sentences import verdict_sentence
from fairtrial.result.across import Interval
from fairtrial.result.comparison import Finding
from fairtrial.result.result import LearningCurve
from fairtrial.training.numerics import hardware
from fairtrial.verdict import v1
from fairtrial.verdict.assess import Judgement

_NOT_TUNED = ("untuned_baseline", "grid_edge", "sampled_grid", "budget_spent")
_MOST_LINES = 200
_PENALTIES = {"invalid": 9, "blocks": 3, "warning": 1}


def conclude(evidence: Evidence, how_to_run: str) -> Result:
    judgement, setup, table = evidence.judgement, evidence.setup, evidence.table
    is_tested = len(evidence.predictions) == len(setup.trial.predictions)
    is_refuted = any(
        prediction.tested and not prediction.confirmed for prediction in evidence.predictions
    )
    confirmed: bool | None = bool(evidence.predictions) and not is_refuted
    if not is_refuted and not (
        is_tested and all(prediction.tested for prediction in evidence.predictions)
    ):
        confirmed = None
    v1_keys = v1.keys(judgement, setup.protocol, confirmed)
    report = bench_report(evidence, win=v1_keys["worked"])
    notes = report.protocol_notes
    is_tuned = notes.selection == "validation" and (notes.tuning != "none" or notes.baseline_tuned)
    is_tuned &= not any(finding.code in _NOT_TUNED for finding in judgement.findings)
    is_single = setup.change and table.baseline.records[0].single_score
    verdict = verdict_sentence(
        judgement,
        metric=report.metric if is_single else f"test {report.metric}",
        baseline="the tuned baseline" if is_tuned else "the baseline",
        tuning="" if notes.tuning == "screen" else design_headline(notes),
    )
    return Result(
        name=idea_name(setup.trial.idea),
        outcome=judgement.outcome,
        next="drop" if setup.is_attempt and judgement.next == "more_runs" else judgement.next,
        verdict=verdict,
        gain_pct=_gain_pct(judgement),
        findings=judgement.findings,
        confidence=confidence(judgement.findings),
        metrics=metrics(report),
        limitations=limitations(report, setup.track.notes if setup.track else ()),
        how_to_run=how_to_run,
        files=[],
        environment=_environment(setup),
        learning_curves={
            side: curve for side in BOTH if (curve := _learning_curve(table.arms[side].records))
        },
        validation_curves={
            side: curve
            for side in BOTH
            if (curve := _validation_curve(table.arms[side].records, report.metric))
        },
        bench_report=report,
        change=setup.change,
        code_diff=_code_diff(setup),
        **v1_keys,
    )


def _gain_pct(judgement: Judgement) -> Interval:
    difference, comparison = judgement.difference, judgement.comparison
    if replication := judgement.table.replication:
        comparison = replication.comparison
    if not difference.baseline_mean or comparison.delta_mean is None:
        return Interval()
    scale = -100 * loss_sign(judgement.criteria.direction) / abs(difference.baseline_mean)
    low, high = sorted(scale * end for end in comparison.ci) if comparison.ci else (None, None)
    return Interval(value=scale * comparison.delta_mean + 0.0, low=low, high=high)


def _code_diff(setup: Setup) -> str | None:
    """The source of the functions in which the arms differ. What those call is not followed."""

    def source(code: Any) -> list[str]:
        if isinstance(code, list | tuple):
            return [line for each in code for line in source(getattr(each, "action", None))]
        with suppress(OSError, TypeError, SyntaxError):  # it is no function, or has no file
            return masked(textwrap.dedent(inspect.getsource(code)).splitlines())
        return []

    lines: list[str] = []
    for part in setup.changed_parts:
        before, after = (source(getattr(setup.jobs[side].arm, part)) for side in BOTH)
        old, new = (f"the {side}'s {part}" for side in BOTH)
        lines += difflib.unified_diff(before, after, old, new, lineterm="")
    return "\n".join(lines[:_MOST_LINES] + ["..."] * (len(lines) > _MOST_LINES)) or None


def confidence(findings: Sequence[Finding]) -> int:
    kinds = {(each.code, each.severity) for each in findings}
    return max(1, 10 - sum(_PENALTIES[severity] for _, severity in kinds))


def idea_name(idea: Arm) -> str:
    """The idea's own name, or that of the first thing that it changes."""
    parts = (idea.train, idea.step, idea.loss, idea.optimizer, idea.model, idea.scheduler)
    names = [name_of(part) for part in parts if part is not None]
    unnamed = revision_name(idea.ref) if idea.ref else "idea"
    return idea.name or next((name for name in names if name != "custom"), unnamed)


def _environment(setup: Setup) -> dict[str, str]:
    found = {"python": platform.python_version()}
    try:
        found["fairtrial"] = version("fairtrial")
    except PackageNotFoundError:  # run from a source tree
        found["fairtrial"] = "unknown"
    if setup.backend("baseline").manages_device:
        found["hardware"] = hardware(setup.jobs["baseline"].device)
    if commit := git_commit():
        found["git_commit"] = commit
    loaded = [name for name in ("torch", "numpy") if name in sys.modules]
    return found | {name: str(sys.modules[name].__version__) for name in loaded}


def _learning_curve(records: Sequence[RunRecord]) -> LearningCurve | None:
    curves = [
        record.curve for record in records if record.curve and np.isfinite(record.curve).all()
    ]
    if not curves:
        return None
    low, median, high = np.quantile(curves, [0.25, 0.5, 0.75], axis=0).tolist()
    measure = "reported curve" if records[0].engine == "external" else "training loss"
    updates = [record.history[-1][0] for record in records if record.history and record.curve]
    shares = np.arange(1, len(median) + 1) / len(median)
    steps = (np.median(updates) * shares).tolist() if updates else None
    return LearningCurve(measure=measure, steps=steps, low=low, median=median, high=high)


def _validation_curve(records: Sequence[RunRecord], metric: str) -> LearningCurve | None:
    points = max(len(record.history) for record in records)
    histories = (record.history for record in records if len(record.history) == points)
    whole = [history for history in histories if np.isfinite(history).all()]
    if points < 2 or not whole:
        return None
    steps, scores = np.transpose(whole, (2, 0, 1))
    low, median, high = np.quantile(scores, [0.25, 0.5, 0.75], axis=0).tolist()
    return LearningCurve(
        measure=f"validation {metric}",
        steps=np.median(steps, axis=0).tolist(),
        low=low,
        median=median,
        high=high,
    )


def git_commit() -> str | None:
    """The working directory's commit, with `-dirty` if tracked files have changed."""
    status = git(".", "status", "--porcelain=v2", "--branch", "--untracked-files=no")
    lines = (status or "").splitlines()
    commit = next((line.split()[-1] for line in lines if line.startswith("# branch.oid")), "")
    if not commit.isalnum():  # there is no commit yet
        return None
    return commit + ("-dirty" if any(not line.startswith("#") for line in lines) else "")
