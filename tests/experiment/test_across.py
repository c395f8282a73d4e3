import math
from dataclasses import replace

import pytest
from synthetic_arms import RATES, noise, surface, trial_with_speedup

import fairtrial as ft
from fairtrial.experiment.across import Repeats
from fairtrial.experiment.options import CheckedOptions
from fairtrial.experiment.plan import set_up
from fairtrial.report.across import across_table

LENGTHS = {"steps": [400, 1600, 800]}


def across(trial, values=LENGTHS, **options):
    return ft.run_all([trial], across=values, **{"seeds": 8, **options})[0].across


def by_width(gain, limits=None):
    """The best learning rate falls as the width rises, so each value needs its own tuning."""

    def train(cfg, seed):
        moved = {**cfg, "lr": cfg["lr"] * cfg["width"]}
        return surface(moved, seed, gain=gain(cfg["width"]) * cfg["on"], name=cfg["on"])

    baseline = ft.Arm(train=train, space={"lr": limits or RATES["lr"], "width": 1, "on": 0})
    return ft.Trial(baseline=baseline, idea=ft.Arm(space={"on": 1}), direction="lower")


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("speedup", [1.5, 0.7])
def test_the_speedup_in_steps_and_in_seconds(speedup, sign):
    summary = across(trial_with_speedup(speedup, cost=1.2, sign=sign))
    found = summary.speedup
    assert found.length == (800 if speedup > 1 else 1600)
    for ratio, truth in ((found.steps, speedup), (found.seconds, speedup / 1.2)):
        assert 0.85 * truth < ratio.low < truth < ratio.high < 1.15 * truth
    assert [it.speedup.extrapolated for it in summary.points] == [speedup < 1, False, speedup > 1]
    assert summary.leader == ("idea" if speedup > 1 else "baseline")
    assert summary.trend == "fades"
    assert summary.verdict.startswith(f"The idea's {'gain' if speedup > 1 else 'deficit'} fades")


def test_a_gain_that_turns_into_a_deficit_is_not_only_said_to_fade():
    summary = across(by_width(lambda width: 0.1 if width == 1 else -0.1), {"width": [1, 2]})
    assert summary.verdict.endswith("It is worse than the baseline at width=2.")


def test_a_baseline_that_is_far_ahead_is_not_said_to_fall_short():
    verdict = across(trial_with_speedup(0.05)).verdict
    assert "the baseline's scores from 400 to 1600 steps span none of the idea's" in verdict


def test_the_verdict_never_extrapolates():
    summary = across(trial_with_speedup(6))
    assert summary.speedup is None
    assert "without extrapolating" in summary.verdict
    assert summary.verdict.endswith("At 800 steps, it needs over 2.00x as many.")
    assert summary.points[-1].speedup.steps.value is None
    assert [row[-2] for row in across_table(summary).rows[1:]] == ["over 2.00x", "over 1.00x"]


def test_a_copy_of_the_baseline_is_given_no_speedup():
    assert "may be no speed-up at all" in across(trial_with_speedup(1 + 1e-9)).verdict
    assert "may be no speed-up at all" not in across(trial_with_speedup()).verdict


def test_lengths_far_apart_get_a_caution():
    assert "far apart" in across(trial_with_speedup(), "steps=400,1600").verdict
    assert "far apart" not in across(trial_with_speedup()).verdict


def test_two_lengths_give_a_wider_interval():
    two = across(trial_with_speedup(), "steps=400,800").speedup.steps
    three = across(trial_with_speedup()).points[0].speedup.steps
    assert two.low < three.low < 1.5 < three.high < two.high


def test_a_baseline_that_does_not_improve_gives_no_speedup():
    def train(cfg, seed):
        return surface(cfg, seed, gain=cfg["gain"], name=cfg["steps"])

    baseline = ft.Arm(train=train, space={**RATES, "steps": 1, "gain": 0})
    summary = across(
        ft.Trial(baseline=baseline, idea=ft.Arm(space={"gain": 0.2}), direction="lower")
    )
    assert (summary.trend, summary.speedup) == ("holds", None)
    assert "not shown to improve" in summary.verdict


@pytest.mark.parametrize(
    ("gain", "trend"),
    [
        (lambda width: 0.1 + 0.05 * math.log2(width), "grows"),
        (lambda width: 0.2, "holds"),
        (lambda width: 0.2 * (width < 16), "fades"),
        (lambda width: 0.02, "unclear"),
        (lambda width: 0, "unclear"),
    ],
)
def test_both_arms_are_tuned_again_at_each_size(gain, trend):
    results = ft.run_all([by_width(gain)], across="width=1,4,16", seeds=8)
    assert [(it.across.value, it.across.trend) for it in results] == [
        (1, trend),
        (4, trend),
        (16, trend),
    ]
    for result, best in zip(results, (0.02, 0.005, 0.00125), strict=True):
        assert result.bench_report.baseline.best_cfg["lr"] == pytest.approx(best, rel=0.2)
        assert result.bench_report.idea.best_cfg["lr"] == pytest.approx(best, rel=0.2)
        assert result.across.speedup is None
    assert min(it.bench_report.protocol_notes.alpha for it in results) == 0.05 / 3


def test_a_badly_tuned_value_is_not_taken_for_a_trend():
    trial = by_width(lambda width: 0.2, ft.log(0.01, 0.04, min=0.004))
    trial = replace(trial, idea=trial.idea.but(space=RATES))
    summary = across(trial, "width=1,64")
    assert summary.trend == "unclear"
    assert "width=64 is in doubt, since the baseline is not tuned" in summary.verdict


def test_a_key_that_changes_nothing_is_not_said_to_hold():
    trial = by_width(lambda width: 0.2)
    trial = replace(trial, baseline=trial.baseline.but(space={"depth": 1}))
    assert "check that the code reads depth" in across(trial, "depth=1,2").verdict


def test_too_few_seeds_give_no_trend():
    assert "it takes 6 seeds" in across(trial_with_speedup(), seeds=4).verdict


def test_each_trial_of_several_has_its_own_summary():
    trials = [trial_with_speedup(1.2), trial_with_speedup(1.8)]
    results = ft.run_all(trials, across=LENGTHS, seeds=8)
    found = [it.across.speedup.steps.value for it in results]
    assert found == pytest.approx([1.2] * 3 + [1.8] * 3, rel=0.06)


def setups(trial, text):
    options = CheckedOptions()
    return [set_up(it, options) for it in Repeats.parse(text).trials([trial], options)]


def test_a_tracks_option_builds_the_track_again():
    track = ft.track("tabular", n_val=7)
    trial = ft.Trial(track=track, idea=ft.Arm(), guards=[ft.Guard("mae")])
    for setup, size in zip(setups(trial, "n_train=1e2,20"), (20, 100), strict=True):
        splits = setup.track.data(0)
        assert (len(splits["train"][0]), len(splits["val"][0])) == (size, 7)
        assert "mae" in setup.track.named_metrics
    with pytest.raises(ft.InputError, match="undo the change to its loss"):
        setups(replace(trial, track=replace(track, loss="mae")), "n_train=20,40")


def test_every_arm_gets_the_value():
    idea = ft.Arm(space={"epochs": 18, "k": 1})
    trial = ft.Trial(
        track="tabular", idea=idea, controls={"c": idea.but()}, ablations={"a": {"k": 0}}
    )
    lengths = [{it["epochs"] for it in at.spaces.values()} for at in setups(trial, "epochs=2,4")]
    assert lengths == [{2}, {4}]
    assert [it.get("k") for it in setups(trial, "k=5,6")[0].spaces.values()] == [None, 5, 5, 0]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("steps", "one key and its numbers"),
        ({"steps": [1, 2], "cost": [1, 2]}, "one key and its numbers"),
        ("steps=100", "at least two values"),
        ("steps=100,100", "all different"),
        ("steps=0,100", "positive numbers"),
        ("steps=1k,2k", "positive numbers"),
        ("lr=0.1,high", "mix numbers and text"),
        ("stepz=1,2", "Did you mean 'steps'"),
        ("cost=1,2", "erase that difference"),
    ],
)
def test_bad_values_are_refused(given, message):
    with pytest.raises(ft.InputError, match=message):
        across(trial_with_speedup(), given)


def test_across_is_refused_where_each_trial_must_count_once(tmp_path):
    with pytest.raises(ft.InputError, match="cannot be used with across"):
        across(trial_with_speedup(), ledger=tmp_path)
    with pytest.raises(ft.InputError, match="cannot be used with across"):
        ft.run_suite(ft.Trial(idea=ft.Arm()), across=LENGTHS)


def test_run_points_to_run_all():
    with pytest.raises(ft.InputError, match="run_all"):
        ft.run(trial_with_speedup(), across=LENGTHS)


def test_adaptive_tuning_gives_the_speedup():
    speedup = across(trial_with_speedup(), tuning="adaptive").speedup.steps
    assert 1.3 < speedup.low < 1.5 < speedup.high < 1.75


def test_adaptive_tuning_runs_every_seed_where_the_gain_has_gone():
    trial = by_width(lambda width: 0.2 if width == 1 else -0.1)
    summary = across(trial, "width=1,4", tuning="adaptive")
    assert (summary.trend, summary.n_seeds) == ("fades", 8)
    assert [it.outcome for it in summary.points] == ["better", "worse"]


def test_equal_compute_counts_each_arms_own_length():
    plain = trial_with_speedup(3, cost=2)

    def train(cfg, seed):
        scores = plain.baseline.train({**cfg, "steps": 100 * cfg["epochs"]}, seed)
        return scores | {"gradient_evaluations": cfg["epochs"] * cfg["cost"]}

    trial = replace(plain, baseline=plain.baseline.but(train=train, space={"epochs": 1}))
    speedup = across(trial, "epochs=4,8,16", equal_compute=True).speedup
    assert (speedup.steps.value, speedup.seconds.value) == pytest.approx((3, 1.5), rel=0.05)


def test_noisy_timings_widen_the_interval_in_seconds():
    plain = trial_with_speedup(cost=1)

    def train(cfg, seed):
        scores = plain.baseline.train(cfg, seed)
        return scores | {"seconds": scores["seconds"] * math.exp(noise(seed, cfg) / 3)}

    speedup = across(replace(plain, baseline=plain.baseline.but(train=train))).speedup
    assert speedup.seconds.low < speedup.steps.low < speedup.steps.high < speedup.seconds.high
