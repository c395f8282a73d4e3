"""The retraining check, on arms that repeat exactly and on arms that do not."""

import math
import random

from fairtrial.core.records import RunRecord, RunRequest
from fairtrial.execution.store.keys import disagreement


def record(val, test=None):
    request = RunRequest(cfg={}, seed=0)
    return RunRecord(request=request, val=val, test=val if test is None else test, engine="loop")


def test_an_arm_that_repeats_costs_one_run_and_must_agree_exactly():
    for score in (0.3, math.nan):
        assert disagreement(record(score), iter([record(score)]).__next__) is None
    assert disagreement(record(0.3), lambda: record(0.3 + 1e-12))
    assert disagreement(record(0.3), lambda: record(math.nan))


def test_noise_is_allowed_for_and_a_shift_is_not():
    noise = random.Random(0)

    def rejections(shift):
        def noisy(mean=0):
            return record(noise.gauss(mean, 1), noise.gauss(mean, 1))

        return sum(disagreement(noisy(shift), noisy) is not None for _ in range(1000))

    assert rejections(0) <= 5
    assert rejections(15) >= 990
