"""The per-seed scores that a report offers for testing, and what is wrong with them."""

import math
from dataclasses import dataclass

import numpy as np

from fairtrial.core.vocabulary import BOTH
from fairtrial.data.readers.cells import listed
from fairtrial.imported.reports.model import ArmReport, Report
from fairtrial.result.comparison import Finding
from fairtrial.verdict.codes import finding
from fairtrial.verdict.stats.permutation import Floats, sign_flip_test

_LARGEST_TEST_SET = 50_000


@dataclass(frozen=True, kw_only=True)
class Pairs:
    baseline: Floats
    idea: Floats
    seeds: list[str]
    left_out: list[str]
    """The seeds on which a score is missing."""
    rounding: float
    """How far rounding may have moved a difference."""


def pair_up(report: Report) -> Pairs | None:
    first, second = (report.arms[side].scores for side in BOTH)
    if first is None or second is None or len(first.value) != len(second.value):
        return None
    seeds = [str(position) for position in range(len(first.value))]
    if report.seeds and len(report.seeds.value) == len(seeds):
        seeds = report.seeds.value
    rows = list(zip(seeds, first.value, second.value, strict=True))
    whole = [row for row in rows if None not in row]
    if not whole:
        return None
    return Pairs(
        baseline=np.array([row[1] for row in whole]),
        idea=np.array([row[2] for row in whole]),
        seeds=[row[0] for row in whole],
        left_out=[row[0] for row in rows if None in row],
        rounding=sum(score_rounding(report.arms[side]) for side in BOTH),
    )


def finite_scores(arm: ArmReport) -> list[float] | None:
    """The arm's scores, unless one is missing or diverged."""
    scores = arm.scores.value if arm.scores else []
    finite = [score for score in scores if score is not None and math.isfinite(score)]
    return finite if finite and len(finite) == len(scores) else None


def deviation(scores: list[float]) -> float:
    mean = math.fsum(scores) / len(scores)
    return math.hypot(*(score - mean for score in scores)) / math.sqrt(len(scores))


def score_rounding(arm: ArmReport) -> float:
    """Accuracies such as 0.86 only look rounded: a `std` that fits to many digits shows that."""
    rounding, scores = arm.scores.rounding if arm.scores else 0.0, finite_scores(arm)
    if scores and arm.std and arm.std.rounding < 1e-4 * rounding:
        return 0.0 if abs(arm.std.value - deviation(scores)) < 1e-4 * rounding else rounding
    return rounding


def unpaired(report: Report) -> Finding:
    """Why `pair_up` found nothing."""
    counts = {
        side: sum(score is not None for score in arm.scores.value) if arm.scores else 0
        for side, arm in report.arms.items()
    }
    message = (
        f"The report has {counts['baseline']} per-seed scores for the baseline and "
        f"{counts['idea']} for the idea, so they cannot be paired and its test cannot be "
        "repeated. Give both arms' per_seed lists in full, in the same order of seeds."
    )
    return finding("missing_scores", message, bars=BOTH)


def missing(pairs: Pairs) -> list[Finding]:
    if not pairs.left_out:
        return []
    message = (
        f"A score is missing on seeds {listed(pairs.left_out)}, which are left out. Those runs "
        "may have failed, and could change the verdict. Run them again."
    )
    return [finding("missing_scores", message, bars=BOTH)]


def duplicates(pairs: Pairs, alpha: float, *, by_score: bool) -> list[Finding]:
    """Seeds listed twice or, with `by_score`, pairs of scores too alike to be separate runs."""
    keys: list[object] = list(pairs.seeds)
    scores = list(zip(pairs.baseline.tolist(), pairs.idea.tolist(), strict=True))
    if by_score and len(set(scores)) < len(set(keys)) and not _ties_are_natural(pairs, scores):
        keys = list(scores)
    distinct = sorted({key: index for index, key in reversed(list(enumerate(keys)))}.values())
    if len(distinct) == len(keys):
        return []
    first, second = pairs.baseline[distinct], pairs.idea[distinct]
    stands = (
        bool(np.isfinite(second - first).all())
        and (second - first).sum() * np.sign((pairs.idea - pairs.baseline).sum()) > 0
        and sign_flip_test(first, second).p_value <= alpha
    )
    message = (
        f"Only {len(distinct)} of the {len(keys)} pairs are distinct; the others repeat a seed or "
        f"its scores, which overstates the evidence. The difference is {'' if stands else 'not '}"
        "significant without them. List each seed once, and let the seed reach the training."
    )
    return [finding("duplicate_runs", message, bars=BOTH, mild=stands)]


def _ties_are_natural(pairs: Pairs, scores: list[tuple[float, float]]) -> bool:
    """Counts over a test set, and coarsely rounded scores, do repeat; but not on most seeds."""
    if 3 * len(set(scores)) <= len(scores) and len(set(scores)) < 4:
        return False
    values = np.unique(np.concatenate([pairs.baseline, pairs.idea]))
    sizes = np.arange(1.0, _LARGEST_TEST_SET + 1)
    for value in values[np.isfinite(values)][:32].tolist():
        counts = sizes * value
        sizes = sizes[np.abs(counts - np.rint(counts)) <= 1.2e-7 * np.abs(counts)]
    return len(sizes) > 0
