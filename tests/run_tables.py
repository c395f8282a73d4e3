"""Run tables written by hand, for the rules to judge."""

import numpy as np

from fairtrial.core.records import RunRecord, RunRequest, Series
from fairtrial.verdict.assess import assess
from fairtrial.verdict.criteria import Criteria
from fairtrial.verdict.table import ArmRuns, RunTable

BASELINE = np.array([10.1, 9.7, 10.4, 9.9, 10.2, 9.6, 10.3, 9.8])
NOISE = np.array([0.03, -0.02, 0.01, -0.04, 0.05, -0.01, 0.02, -0.03])
GAIN, LOSS, SAME = BASELINE - 1 + NOISE, BASELINE + 1 + NOISE, BASELINE + NOISE
LOWER = Criteria(direction="lower")


def arm(scores, **fields):
    return ArmRuns(scores=np.array(scores, dtype=float), **fields)


def judge(baseline, idea, criteria=LOWER, *, paired=True, **fields):
    """Each arm is its scores or its `ArmRuns`. The fields are the table's."""
    baseline, idea = (it if isinstance(it, ArmRuns) else arm(it) for it in (baseline, idea))
    fields.setdefault("seeds", range(len(idea.scores)) if paired else None)
    return assess(RunTable(arms={"baseline": baseline, "idea": idea}, **fields), criteria)


def record(score=1.0, seed=0, *, cfg=None, engine="external", logged=None, **fields):
    """`logged` has the one value logged under each key."""
    series = {key: Series(1, it, it, it, it) for key, it in (logged or {}).items()}
    return RunRecord(
        request=RunRequest(cfg=cfg or {}, seed=seed),
        val=score,
        test=score,
        engine=engine,
        logged=series,
        **{"digest": repr(score), **fields},
    )


def raised(judgement):
    """Each finding's code, with the arms that it bars."""
    return [(item.code, *item.bars) for item in judgement.findings]
