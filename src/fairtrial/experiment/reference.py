"""The reference stage: does the tuned baseline beat a classical model on the same splits?"""

from collections.abc import Sequence
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np

from fairtrial.core.errors import UserCodeError
from fairtrial.experiment.evidence import Evidence
from fairtrial.result.bench_report import Reference
from fairtrial.training.backend import Job

if TYPE_CHECKING:
    from fairtrial.data.track import Track


def with_reference(evidence: Evidence) -> Evidence:
    records = evidence.table.baseline.records
    scores = {it.seed: it.test for it in records if it.status == "finished"}
    if evidence.setup.track is None or not scores:
        return evidence
    if (reference := evidence.runs.compute("baseline", _fit_for, list(scores))) is None:
        return evidence
    baseline = fmean(scores[seed] for seed in reference.seeds)
    return evidence.with_table(reference=reference.model_copy(update={"baseline_score": baseline}))


def _fit_for(job: Job, seeds: Sequence[int]) -> Reference | None:
    return fit_reference(job.track, seeds) if job.track else None


def fit_reference(track: "Track", seeds: Sequence[int]) -> Reference | None:
    """The track's classical model on the first of these seeds, or None where none applies."""
    from fairtrial.builtin.named_tracks import BuiltinTrack
    from fairtrial.data.problem_cache import problem_for
    from fairtrial.data.references.boosting import BOOSTING
    from fairtrial.data.references.fitting import tuned_score
    from fairtrial.data.references.linear import linear_model
    from fairtrial.data.references.ngram import trigram_model
    from fairtrial.training.conditions import training_conditions

    first = problem_for(track, seeds[0])
    # Boosting takes seconds, which only a standard track's runs dwarf.
    is_regression = isinstance(track, BuiltinTrack) and track.name == "regression"
    model = BOOSTING if is_regression else trigram_model(first) or linear_model(first)
    if model is None:
        return None
    seeds = list(seeds[: model.most_seeds])
    try:
        with training_conditions():
            score = fmean(tuned_score(model, problem_for(track, it), it) for it in seeds)
    except UserCodeError:  # a metric of the user's may need outputs that only their model gives
        return None
    return Reference(name=model.name, score=score, seeds=seeds) if np.isfinite(score) else None
