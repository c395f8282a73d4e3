"""Training a few runs through an engine, without a trial around them."""

from dataclasses import replace

import pytest
from torch import nn

import fairtrial as ft
from fairtrial.core.arm import inherit
from fairtrial.core.records import RunRequest
from fairtrial.core.space import centre_of
from fairtrial.training.backend import Job
from fairtrial.training.registry import make_backend

SMALL = {"n_train": 48, "n_val": 20, "n_test": 20, "epochs": 3, "batch": 20}
TINY_LANGUAGE = {"steps": 4, "width": 16, "depth": 1, "context": 8, "n_val": 32, "n_test": 32}
TABULAR = ft.track("tabular", standardize_targets=True, **SMALL)
DYNAMICS = ft.track("dynamics", window=4, **SMALL)


def train(arm, engine, **options):
    """One run for each rate, on seeds 0, 1, ..."""
    chosen, requests = prepare(arm, engine, **options)
    return [record for pack in chosen.pack(requests) for record in chosen.train(pack)]


def prepare(arm, engine, *, track=TABULAR, rates=(0.004, 0.008, 0.002), device="cpu", **more):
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
    return make_backend(job), requests


def with_model(*layers):
    """Each layer is a function that builds it."""
    return ft.Arm(model=lambda spec, cfg: nn.Sequential(*(layer() for layer in layers)))


def between(middle):
    return with_model(lambda: nn.Linear(10, 8), middle, lambda: nn.Linear(8, 1))


def with_optimizer(kind, **settings):
    return ft.Arm(optimizer=lambda params, cfg: kind(params, lr=cfg["lr"], **settings))


def assert_agree(arm, *, batched=True, because=None, rel=2e-4, **options):
    """`auto` must give the loop's results, whether it batches or says why it does not."""
    ours, plain = (
        train(arm, "batched" if batched else "auto", **options),
        train(arm, "loop", **options),
    )
    for record, expected in zip(ours, plain, strict=True):
        assert record.engine == ("batched" if batched else "loop")
        assert batched or because in record.not_batched_because, record.not_batched_because
        assert (record.val, record.test) == pytest.approx((expected.val, expected.test), rel=rel)
        assert record.curve == pytest.approx(expected.curve, rel=10 * rel)
        assert record.samples == expected.samples
        assert record.gradient_evaluations == expected.gradient_evaluations
        assert record.logged.keys() == expected.logged.keys()
        for key, series in record.logged.items():
            assert series.count == expected.logged[key].count
            assert series.total == pytest.approx(expected.logged[key].total, rel=10 * rel, abs=1e-6)
    return ours


def runs_soundly(trial, **options):
    if isinstance(trial.track, str):
        sizes = TINY_LANGUAGE if trial.track == "language" else SMALL
        trial = replace(trial, track=ft.track(trial.track, **sizes))
    result = ft.run(trial, seeds=2, budget=12, **options)
    # Two seeds allow no win, so this asks that nothing but their number stands in the way of one.
    mistakes = {"data_leak", "diverged", "parameter_mismatch", "carried_state", "duplicate_runs"}
    scores = [arm.per_seed for arm in result.bench_report.arms.values()]
    is_sound = result.outcome != "invalid" and mistakes.isdisjoint(
        it.code for it in result.findings
    )
    return is_sound and None not in scores[1] and scores[0] != scores[1]
