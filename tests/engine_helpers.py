"""Training a few runs through an engine, without a trial around them."""

import pytest

import fairtrial as ft
from fairtrial.engine.interface import Job, make_engine
from fairtrial.runs import RunRequest
from fairtrial.trial.arm import inherit
from fairtrial.trial.space import centre_of

SMALL = {"n_train": 48, "n_val": 20, "n_test": 20, "epochs": 3, "batch": 20}
TABULAR = ft.track("tabular", standardize_targets=True, **SMALL)


def train(arm, engine, *, track=TABULAR, rates=(0.004, 0.008, 0.002), device="cpu", **more):
    """One run for each rate, on seeds 0, 1, ..."""
    arm = inherit(arm, track.default_arm())
    job = Job(
        role="idea",
        arm=arm,
        track=track,
        direction=track.direction,
        engine=engine,
        device=device,
        predictions=more.pop("predictions", ()),
    )
    requests = [
        RunRequest(cfg=centre_of(arm.space) | {"lr": rate}, seed=seed, **more)
        for seed, rate in enumerate(rates)
    ]
    chosen = make_engine(job)
    return [record for pack in chosen.pack(requests) for record in chosen.train(pack)]


def assert_agree(arm, *, batched=True, because=None, rel=2e-4, **options):
    """`auto` must give the loop's results, whether it batches or says why it does not."""
    ours, plain = (
        train(arm, "batched" if batched else "auto", **options),
        train(arm, "loop", **options),
    )
    for record, expected in zip(ours, plain, strict=True):
        assert record.engine == ("batched" if batched else "loop")
        assert batched or because in record.not_batched_because
        assert (record.val, record.test) == pytest.approx((expected.val, expected.test), rel=rel)
        assert record.samples == expected.samples
        assert record.gradient_evaluations == expected.gradient_evaluations
        assert record.logged.keys() == expected.logged.keys()
        for key, series in record.logged.items():
            assert series.count == expected.logged[key].count
            assert series.total == pytest.approx(expected.logged[key].total, rel=10 * rel, abs=1e-6)
    return ours
