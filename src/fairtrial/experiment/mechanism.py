"""The mechanism stage: tune the control arms, and measure every arm that a prediction names."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from fairtrial.core.prediction import Prediction
from fairtrial.core.records import RunRecord, RunRequest, mean_logged
from fairtrial.experiment.contest import Contest
from fairtrial.experiment.evidence import Evidence
from fairtrial.experiment.figures import mechanism_figures
from fairtrial.experiment.trial_runs import TrialRuns, requests_for
from fairtrial.result.bench_report import PredictionReport
from fairtrial.tuning.design import Design
from fairtrial.tuning.sweep import BudgetSpent
from fairtrial.tuning.tuned import Tuned
from fairtrial.verdict.codes import BOTH, finding
from fairtrial.verdict.mechanism import judge_prediction, roles_of, unverified
from fairtrial.verdict.rules.collapsed import why_collapsed


def with_mechanism(evidence: Evidence) -> Evidence:
    """Adds the control arms, predictions and probes, as far as the budget allows."""
    runs, contest = evidence.runs, evidence.contest
    findings = [*evidence.findings, *unverified(runs.setup.trial.predictions)]
    try:
        controls = _tune_controls(runs, evidence.design, len(contest.tuned.seeds))
        evidence = replace(evidence, controls=controls)
        predictions = _check_predictions(evidence)
        evidence = replace(evidence, predictions=predictions)
        probed = {side: _probed_runs(runs, contest, side) for side in BOTH}
        logged = {side: {**mean_logged(probed[side]), **evidence.logged[side]} for side in BOTH}
        evidence = replace(evidence, logged=logged, figures=mechanism_figures(evidence, probed))
    except BudgetSpent:
        message = "The budget ended before the control arms and probes did. Raise it."
        findings.append(finding("unverified_mechanism", message))
    return replace(evidence, findings=findings)


def _tune_controls(runs: TrialRuns, design: Design, seeds: int) -> dict[str, Tuned]:
    """Each has a search of its own, so that adding a control never changes the verdict."""
    return {
        role: design.tune({role: space}, seeds, runs.evaluate, runs.setup.criteria.direction)
        for role, space in runs.setup.spaces.items()
        if role in runs.setup.trial.controls
    }


def _check_predictions(evidence: Evidence) -> list[PredictionReport]:
    """Only the chosen runs are trained again with the probes."""
    runs, contest, controls = evidence.runs, evidence.contest, evidence.controls
    codes = {each.code for each in evidence.findings}
    reports = []
    for prediction in runs.setup.trial.predictions:
        records = {
            role: runs.records(role, _measured_runs(role, prediction, contest, controls))
            for role in roles_of(prediction)
        }
        spoiled = {
            role: "collapsed"
            for role in records
            if why_collapsed(records[role], contest.criteria.direction)
        }
        if "inactive_idea" in codes and not _acts_only_in(records["idea"], evidence):
            spoiled["idea"] = "never acted"
        elif "off_switch_differs" in codes:
            spoiled["idea"] = "is not the baseline when switched off"
        alpha = runs.setup.criteria.alpha
        reports.append(judge_prediction(prediction, records, alpha=alpha, spoiled=spoiled))
    return reports


def _acts_only_in(measured: Sequence[RunRecord], evidence: Evidence) -> bool:
    """A safeguard may be idle as tuned, and act at the values that a prediction names."""
    is_valid = all(each.severity != "invalid" for each in evidence.findings)
    is_idle_as_tuned = evidence.logged["idea"].get("acted") == 0
    return is_valid and is_idle_as_tuned and mean_logged(measured).get("acted", 0) > 0


def _probed_runs(runs: TrialRuns, contest: Contest, side: str) -> Sequence[RunRecord]:
    """An arm's chosen runs with all that the probes measured, not only the keys predicted."""
    for prediction in runs.setup.jobs[side].predictions:
        if prediction.probe and not prediction.at:
            return runs.records(side, _measured_runs(side, prediction, contest, {}))
    return []


def _measured_runs(
    role: str, prediction: Prediction, contest: Contest, controls: Mapping[str, Tuned]
) -> list[RunRequest]:
    tuned = controls.get(role, contest.tuned)
    selection = contest.selections[role] if role in BOTH else tuned.selections[role]
    return [
        replace(request, cfg={**request.cfg, **(prediction.at or {})}, probed=True)
        for request in requests_for(tuned.sweeps[role].grid, selection, tuned.seeds)
    ]
