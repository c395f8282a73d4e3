import math
from dataclasses import replace

import numpy as np
import pytest
from run_tables import BASELINE, GAIN, arm, judge, record
from synthetic_arms import RATES, codes, noise, surface

import fairtrial as ft
from fairtrial.experiment.check import dry_run
from fairtrial.experiment.options import CheckedOptions


def guarded(ratio, *guards, name="ece", spread=0.01, calls=None):
    """The idea clearly wins, and multiplies a further metric by `ratio(seed)`."""

    def train(cfg, seed):
        if calls is not None:
            calls.append(seed)
        value = (ratio(seed) if cfg["gain"] else 1) * (1 + spread * noise(seed, cfg["gain"]))
        return surface(cfg, seed, gain=cfg["gain"]) | {name: 0.02 * value}

    baseline = ft.Arm(train=train, space={**RATES, "gain": 0})
    return ft.Trial(
        baseline=baseline, idea=ft.Arm(space={"gain": 0.2}), guards=guards, direction="lower"
    )


@pytest.mark.parametrize(
    ("ratio", "spread", "guard", "status"),
    [
        (16, 0.01, ft.Guard("ece", margin=0.1), "worse"),
        (1.05, 0.01, ft.Guard("ece", margin=0.1), "holds"),
        (1, 0.3, ft.Guard("ece", margin=0.01), "not shown"),
        (1, 0, ft.Guard("ece"), "holds"),
        (0.5, 0.01, ft.Guard("ece"), "holds"),
        (0.5, 0.01, ft.Guard("recall", margin=0.1), "worse"),
        (0.95, 0.01, ft.Guard("recall", margin=0.1), "holds"),
        (2, 0.01, ft.Guard("spare", direction="higher"), "holds"),
    ],
)
def test_a_win_needs_its_guard_to_hold(ratio, spread, guard, status):
    trial = guarded(lambda seed: ratio, guard, name=guard.metric, spread=spread)
    result = ft.run(trial, seeds=8)
    (report,) = result.to_dict()["bench_report"]["guards"]
    holds = status == "holds"
    assert (report["status"], report["holds"]) == (status, holds)
    assert (result.outcome, result.worked) == ("better" if holds else "inconclusive", holds)
    assert ("guard_failed" in codes(result)) is ("guarded metric" in result.verdict) is not holds
    assert ft.Result.model_validate_json(result.model_dump_json()) == result


def test_guards_under_adaptive_tuning():
    trial = guarded(lambda seed: 16, ft.Guard("ece"))
    verdict = ft.run(trial, tuning="adaptive").verdict
    assert ("guarded metric" in verdict, "Noise" in verdict) == (True, False)
    stopped = ft.run(replace(trial, idea=ft.Arm(space={"gain": -0.2})), tuning="adaptive")
    assert stopped.outcome == "worse"
    assert "guard_failed" not in codes(stopped)


def test_a_failed_guard_does_not_hide_that_there_is_no_gain():
    trial = guarded(lambda seed: 16, ft.Guard("ece"))
    noisy = ft.Arm(train=lambda cfg, seed: surface(cfg, seed, name="other") | {"ece": 1})
    assert "is ruled out" in ft.run(replace(trial, idea=noisy), seeds=8).verdict


def test_a_failed_guard_can_be_allowed():
    result = ft.run(guarded(lambda seed: 16, ft.Guard("ece")), seeds=8, allow="guard_failed")
    assert result.outcome == "better"
    assert "accept that a guarded metric" in result.verdict


def test_a_value_that_only_the_idea_lacks_fails_the_guard():
    trial = guarded(lambda seed: math.nan if seed == 3 else 0.5, ft.Guard("ece"))
    result = ft.run(trial, seeds=8)
    assert (result.outcome, result.bench_report.guards[0].missing) == ("inconclusive", 1)


def test_a_guard_must_hold_on_the_fresh_seeds_too():
    trial = guarded(lambda seed: 0.5 if seed < 8 else 16, ft.Guard("ece"))
    assert "not_replicated" in codes(ft.run(trial, seeds=8, confirm=True))


def test_a_guard_at_its_margin_holds_no_more_often_than_a_placebo_wins():
    rng, guard = np.random.default_rng(0), ft.Guard("ece", direction="lower", margin=0.1)

    def runs(scores, mean):
        return arm(scores, records=[record(logged={"ece": x}) for x in rng.normal(mean, 0.05, 8)])

    held = [
        judge(runs(BASELINE, 1), runs(GAIN, 1.1), guards=[guard]).outcome == "better"
        for _ in range(600)
    ]
    assert 0.01 < np.mean(held) < 0.04


def test_a_metric_that_an_arm_does_not_report_stops_the_trial_after_one_run():
    calls = []
    trial = guarded(lambda seed: 1, ft.Guard("ecce", direction="lower"), calls=calls)
    with pytest.raises(ft.InputError, match=r"'ecce'\. Did you mean 'ece'"):
        ft.run(trial)
    assert len(calls) == 1
    with pytest.raises(ft.InputError, match="'ecce'"):
        dry_run(trial, CheckedOptions())


@pytest.mark.parametrize(
    ("guard", "message"),
    [
        (ft.Guard("fairness"), "Unknown metric to guard: 'fairness'"),
        (ft.Guard("mae", direction="higher"), "For mae, lower is better"),
        (ft.Guard("mine"), "needs direction="),
    ],
)
def test_a_guard_on_a_track_is_checked_before_any_data_are_made(guard, message):
    track = ft.Track(name="t", data=lambda seed: 1 / 0, metrics={"mine": lambda outputs, y: 0})
    with pytest.raises(ft.InputError, match=message):
        ft.run(ft.Trial(track=track, idea=ft.Arm(), guards=[guard]))


def test_a_guard_adds_a_built_in_metric_to_the_track():
    idea = ft.Arm(clip_grad_norm=0.1)
    track = ft.track("tabular", epochs=1, n_train=64, n_val=32, n_test=48)
    trial = ft.Trial(
        track=track, baseline=ft.Arm(space={"lr": 0.01}), idea=idea, guards=[ft.Guard("mae")]
    )
    report = ft.run(trial, seeds=1, engine="loop").bench_report
    assert report.guards[0].idea_mean == report.further_metrics["idea"]["mae"].mean
    assert report.guards[0].idea_mean < math.sqrt(report.idea.mean)
    assert report.guards[0].status == "not shown"


def test_the_operators_guards_cannot_be_dropped():
    terms = guarded(lambda seed: 16, ft.Guard("ece"))
    trial = ft.Trial(idea=terms.idea).against(terms)
    assert "guard_failed" in codes(ft.run(trial, seeds=8))


@pytest.mark.parametrize(
    "make",
    [
        lambda: ft.Guard(len),
        lambda: ft.Guard("ece", margin=-0.1),
        lambda: ft.Guard("ece", direction="down"),
        lambda: ft.Trial(guards=["ece"]),
        lambda: ft.Trial(guards=ft.Guard("ece")),
    ],
)
def test_a_malformed_guard_is_refused(make):
    with pytest.raises(ft.InputError):
        make()
