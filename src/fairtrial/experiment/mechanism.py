"""The mechanism stage: tune the control arms, and measure every arm that a prediction names."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from fairtrial.core.errors import InputError, user_code
from fairtrial.core.prediction import Prediction
from fairtrial.core.records import RunRecord, never_acted
from fairtrial.core.vocabulary import BOTH
from fairtrial.experiment.evidence import Evidence
from fairtrial.result.bench_report import MechanismSignature, PredictionReport
from fairtrial.tuning.budget import BudgetSpent
from fairtrial.verdict.mechanism import judge_prediction, roles_of
from fairtrial.verdict.rules.controls import why_collapsed
from fairtrial.verdict.stats.power import fewest_pairs

# With the fewest seeds that its test needs, one unlucky seed would refute a prediction.
_SPARE_SEEDS = 2


def with_mechanism(evidence: Evidence) -> Evidence:
    """Adds the control arms, predictions and probes, as far as the budget allows."""
    setup, seeds = evidence.setup, evidence.table.seeds or ()
    try:
        # Each has a search of its own, so that adding a control never changes the verdict.
        controls = {
            role: evidence.strategy.tune_alone(role, setup.spaces[role], seeds, evidence.runs)
            for role in setup.trial.controls
        }
        evidence = replace(evidence, controls=controls)
        reports = [_test(evidence, prediction) for prediction in setup.trial.predictions]
        evidence = replace(evidence, predictions=reports)
        evidence = replace(evidence, probed={side: _probed_runs(evidence, side) for side in BOTH})
        return replace(evidence, figures=_own_figures(evidence))
    except BudgetSpent:
        return evidence.with_table(unexplained=["the control arms and probes"])


def _test(evidence: Evidence, prediction: Prediction) -> PredictionReport:
    """A trial may decide on fewer seeds than a prediction needs. The prediction then gets more."""
    report = _judged(evidence, prediction, 0)
    if not report.tested and evidence.table.is_sequential:
        needed = fewest_pairs(evidence.setup.criteria.alpha) + _SPARE_SEEDS
        with suppress(BudgetSpent):
            return _judged(evidence, prediction, needed - len(evidence.table.idea.records))
    return report


def _judged(evidence: Evidence, prediction: Prediction, more_seeds: int) -> PredictionReport:
    criteria = evidence.setup.criteria
    records = {
        role: _measured(evidence, role, prediction, more_seeds) for role in roles_of(prediction)
    }
    spoiled = {
        record: "collapsed"
        for record in records
        if why_collapsed(records[record], criteria.direction)
    }
    found = {item.code: item.severity for item in evidence.judgement.findings}
    # A safeguard may be idle as tuned, and act at the values that a prediction names.
    acts_here = never_acted(evidence.table.idea.records) and not never_acted(records["idea"])
    if "inactive_idea" in found and not (acts_here and "invalid" not in found.values()):
        spoiled["idea"] = "never acted"
    elif "off_switch_differs" in found:
        spoiled["idea"] = "is not the baseline when switched off"
    return judge_prediction(prediction, records, alpha=criteria.alpha, spoiled=spoiled)


def _measured(
    evidence: Evidence, role: str, prediction: Prediction, more_seeds: int = 0
) -> list[RunRecord]:
    """Only the scored runs are trained again with the probes."""
    requests = [
        record.request for record in {**evidence.table.arms, **evidence.controls}[role].records
    ]
    last = requests[-1]
    requests += [replace(last, seed=last.seed + 1 + index) for index in range(more_seeds)]
    at = prediction.at or {}
    return evidence.runs.records(
        role,
        [
            replace(request, cfg={**request.cfg, **at}, probed=True, repeat=0)
            for request in requests
        ],
    )


def _probed_runs(evidence: Evidence, side: str) -> Sequence[RunRecord]:
    for prediction in evidence.setup.jobs[side].predictions:
        if prediction.probe and not prediction.at:
            return _measured(evidence, side, prediction)
    return []


def _own_figures(evidence: Evidence) -> dict[str, object]:
    """The trial's own entries in `mechanism_signature`, as strict JSON."""
    if (figures_of := evidence.setup.trial.mechanism_figures) is None:
        return {}
    logged = {
        side: _logged_per_seed(evidence.probed[side] or evidence.table.arms[side].records)
        for side in BOTH
    }
    with user_code("The trial's mechanism_figures"):
        text = json.dumps(dict(figures_of(logged)), default=float)
    figures: dict[str, object] = json.loads(text, parse_constant=lambda _: None)
    if taken := sorted(figures.keys() & MechanismSignature.model_fields):
        raise InputError(f"mechanism_figures cannot set {taken[0]!r}: fairtrial does.")
    return figures


def _logged_per_seed(records: Sequence[RunRecord]) -> Mapping[str, list[float]]:
    """A value that a run did not log, as when it diverged, is NaN."""
    values: dict[str, list[float]] = defaultdict(lambda: [math.nan] * len(records))
    for at, record in enumerate(records):
        for key, series in record.logged.items():
            values[key][at] = series.mean
    return values
