"""What a win needs besides its scores, through whole trials of arms that train themselves."""

import itertools
import math
import random
from collections import Counter
from dataclasses import replace

import pytest
from synthetic_arms import (
    RATES,
    codes,
    counted,
    noise,
    severity,
    surface,
    trial_of,
    trial_with_gain,
)

import fairtrial as ft
from fairtrial.experiment.check import dry_run
from fairtrial.experiment.options import CheckedOptions
from fairtrial.experiment.plan import set_up

both_designs = pytest.mark.parametrize("tuning", ["adaptive", "per-seed"])


def reporting(extras, gain=0.2):
    """The idea gains, and each run also reports `extras(is_idea, seed)`."""

    def train(cfg, seed):
        return surface(cfg, seed, gain=gain * cfg["on"], name=cfg["on"]) | extras(cfg["on"], seed)

    baseline = ft.Arm(train=train, space={**RATES, "on": 0})
    return trial_of(baseline, ft.Arm(space={"on": 1}, off={"on": 0}))


def barred_by(result, code):
    return [side for item in result.findings if item.code == code for side in item.bars]


# Equal work


@both_designs
@pytest.mark.parametrize("unit", ["steps", "tokens"])
@pytest.mark.parametrize(("more", "outcome"), [(0, "better"), (500, "inconclusive")])
def test_an_idea_that_logs_more_work_cannot_win(tuning, unit, more, outcome):
    trial = reporting(lambda on, seed: {unit: 1000 + more * on})
    result = ft.run(trial, tuning=tuning, seeds=8)
    assert (result.outcome, result.next) == (outcome, "fix" if more else "keep")
    assert barred_by(result, "unequal_budget") == (["idea"] if more else [])


@pytest.mark.parametrize(
    ("steps", "seconds", "options", "outcome"),
    [
        (None, 110, {}, "better"),
        (None, 200, {}, "inconclusive"),
        (None, 200, {"allow": ["unequal_budget"]}, "better"),
        (1000, 200, {}, "better"),
        (1500, 100, {}, "inconclusive"),
        (1500, 100, {"equal": "time"}, "better"),
        (1000, 110, {"equal": "time"}, "inconclusive"),
    ],
)
def test_time_counts_where_no_steps_are_logged_or_the_user_asks(steps, seconds, options, outcome):
    def extras(on, seed):
        work = {"steps": steps if on else 1000} if steps else {}
        return {"seconds": seconds if on else 100, **work}

    result = ft.run(reporting(extras), tuning="adaptive", **options)
    assert result.outcome == outcome
    assert outcome == "better" or barred_by(result, "unequal_budget") == ["idea"]


# Finished runs


@both_designs
@pytest.mark.parametrize("early", [0, 1], ids=["baseline", "idea"])
def test_a_run_that_ends_early_bars_a_win_unless_it_is_on_purpose(tuning, early):
    trial = reporting(lambda on, seed: {"steps": 400 if (on, seed) == (early, 1) else 1000})
    result = ft.run(trial, tuning=tuning, seeds=8)
    assert (result.outcome, result.next) == ("inconclusive", "fix")
    assert "seed 1 after 400 of 1,000 steps" in " ".join(it.message for it in result.findings)
    assert ft.run(trial, tuning=tuning, seeds=8, allow=["missing_scores"]).outcome == "better"


# Independent runs


@both_designs
@pytest.mark.parametrize("space", [RATES, {}], ids=["tuned", "fixed"])
@pytest.mark.parametrize("off", [None, {"variant": 0}])
def test_resuming_from_the_other_arms_checkpoint_is_no_win(tuning, space, off):
    visits = Counter()

    def train(cfg, seed):
        visits[seed] += 1
        return surface(cfg, seed, gain=0.2 * math.log(visits[seed]) + 1e-6 * cfg["variant"])

    baseline = ft.Arm(train=train, space={**space, "variant": 0})
    result = ft.run(trial_of(baseline, ft.Arm(space={"variant": 1}, off=off)), tuning=tuning)
    assert result.outcome != "better"
    if result.bench_report.comparison.verdict == "idea better (significant)":
        assert (severity(result, "carried_state"), result.next) == ("blocks", "fix")


def test_state_that_builds_up_slowly_is_found_though_the_off_switch_made_repeats():
    clock = itertools.count()

    def train(cfg, seed):
        now = next(clock)
        return surface(cfg, seed, gain=0.2 * cfg["on"] + (now > 10) + noise(now) / 1000)

    baseline = ft.Arm(train=train, space={**RATES, "on": 0})
    result = ft.run(trial_of(baseline, ft.Arm(space={"on": 1}, off={"on": 0})), tuning="adaptive")
    assert barred_by(result, "carried_state")[:2] == ["baseline", "idea"]


@pytest.mark.parametrize(
    ("jitter", "examples"), [(0.003, 10**9), (0.01, 10**9), (0.003, 100), (0.0, 50)]
)
def test_gpu_noise_and_tied_accuracies_trip_nothing(jitter, examples):
    unseeded = random.Random(0)

    def train(cfg, seed):
        scores = surface(cfg, seed, gain=0.15 * cfg["on"], name=cfg["on"])
        accuracies = {key: 1.5 - it + unseeded.gauss(0, jitter) for key, it in scores.items()}
        return {key: round(it * examples) / examples for key, it in accuracies.items()}

    baseline = ft.Arm(train=train, space={**RATES, "on": 0})
    trial = trial_of(baseline, ft.Arm(space={"on": 1}, off={"on": 0}), direction="higher")
    for first_seed in range(0, 1000, 100):
        result = ft.run(trial, tuning="adaptive", first_seed=first_seed)
        assert codes(result) <= {"nondeterministic", "outlier_seeds"}
        assert result.outcome == "better"


# A known direction


@pytest.mark.parametrize("start", [ft.run, lambda trial: dry_run(trial, CheckedOptions())])
def test_an_unknown_direction_is_asked_for_before_any_run(start):
    trial, calls = counted(trial_with_gain(0.2, direction=None))
    with pytest.raises(ft.InputError, match="Is a lower or a higher value of the score better"):
        start(trial)
    assert not calls


@pytest.mark.parametrize(
    ("val", "test", "given", "expected"),
    [
        ("val_loss", "test_loss", None, ("lower", "lower")),
        ("val_loss", "test_acc", None, ("lower", "higher")),
        ("val_loss", "test_acc", "higher", ("lower", "higher")),
        ("val_loss", "zeta", "higher", ("lower", "higher")),
        ("zeta", "test_acc", "lower", ("lower", "higher")),
        ("val_loss", "zeta", None, "value of zeta better"),
        ("zeta", "test_acc", None, "value of zeta better"),
        ("val_loss", "test_acc", "lower", "acc, is better when higher"),
    ],
)
def test_the_validation_and_the_test_score_each_have_a_direction(val, test, given, expected):
    baseline = ft.Arm(command=["python", "{seed}"], output=ft.Output(val=val, test=test))
    trial = trial_of(baseline, ft.Arm(), direction=given)
    if isinstance(expected, str):
        with pytest.raises(ft.InputError, match=expected):
            set_up(trial, CheckedOptions())
    else:
        setup = set_up(trial, CheckedOptions())
        assert (setup.strategy.val_direction, setup.criteria.direction) == expected


# A change that acts


def with_idle_idea(**logged):
    idea = ft.Arm(train=lambda cfg, seed: surface(cfg, seed) | logged)
    return trial_of(ft.Arm(train=surface, space=RATES), idea)


@both_designs
def test_other_code_with_the_same_scores_is_invalid_and_says_what_to_look_for(tuning):
    result = ft.run(with_idle_idea(), tuning=tuning, seeds=6)
    (found,) = (item for item in result.findings if item.code == "inactive_idea")
    assert (result.outcome, result.next, found.severity) == ("invalid", "fix", "invalid")
    assert "a flag that is not passed" in found.message


def test_costly_runs_are_not_spent_on_an_idle_idea_and_check_finds_it_too():
    trial, calls = counted(with_idle_idea())
    ft.run(trial, tuning="adaptive")
    assert len(calls) <= 8
    assert [it.code for it in dry_run(trial, CheckedOptions()).mistakes] == ["inactive_idea"]


@both_designs
def test_an_idea_may_be_idle_if_it_says_so_or_only_must_not_hurt(tuning):
    says_so = ft.run(with_idle_idea(acted=False), tuning=tuning, seeds=6)
    assert (says_so.next, severity(says_so, "inactive_idea")) == ("drop", "warning")
    harmless = ft.run(with_idle_idea(), tuning=tuning, seeds=6, goal="no-worse", margin=0.01)
    assert (harmless.outcome, harmless.next) == ("no_worse", "keep")


@both_designs
def test_ties_on_the_first_three_seeds_are_not_taken_for_an_idle_idea(tuning):
    idea = ft.Arm(train=lambda cfg, seed: surface(cfg, seed, gain=0.01 * (seed >= 3)))
    result = ft.run(trial_of(ft.Arm(train=surface), idea), tuning=tuning)
    assert "inactive_idea" not in codes(result)


# Inherited keys


@both_designs
@pytest.mark.parametrize("kept", [RATES, {}], ids=["one of two", "the only one"])
def test_an_arm_is_not_tuned_over_an_inherited_key_that_it_never_reads(tuning, kept):
    def decayed(cfg, seed):
        return surface(cfg, seed, gain=-0.02 * math.log2(cfg["decay"] / 2) ** 2)

    baseline = ft.Arm(train=decayed, space={**kept, "decay": ft.log(1, 4)})
    idea = ft.Arm(train=lambda cfg, seed: surface(cfg, seed, gain=0.3, name="other model"))
    trial, calls = counted(trial_of(baseline, idea))
    result = ft.run(trial, tuning=tuning, seeds=6)
    assert result.outcome == "better"
    assert codes(result) <= {"no_off_switch", "outlier_seeds"}
    decays = Counter(cfg["decay"] for role, cfg, _ in calls if role == "idea")
    assert decays.total() - decays[2] <= 1  # the run that showed it
    assert len({cfg["decay"] for role, cfg, _ in calls if role == "baseline"}) > 2


def test_an_inherited_key_that_one_choice_reads_is_still_tuned():
    def train(cfg, seed):
        scores = surface(cfg, seed, gain=0.2) if cfg["kind"] == "sgd" else None
        return scores or surface({"draw": cfg["draw"]}, seed)

    idea = ft.Arm(train=train, space={"kind": ft.choice("rate-free", "sgd")})
    trial, calls = counted(trial_of(ft.Arm(train=surface, space=RATES), idea))
    assert ft.run(trial, tuning="adaptive").outcome == "better"
    assert len({cfg["lr"] for _, cfg, _ in calls if cfg.get("kind") == "sgd"}) > 2


# What the controls cost


@pytest.mark.parametrize(
    ("gain", "outcome", "controls"), [(0.3, "better", 2), (-0.3, "worse", 0), (1e-4, None, 0)]
)
@pytest.mark.parametrize("off", [None, {"on": 0}])
def test_only_a_win_pays_for_controls_after_the_search(gain, outcome, controls, off):
    trial = reporting(lambda on, seed: {}, gain)
    baseline = replace(trial.baseline, space={"on": 0})
    trial, calls = counted(trial_of(baseline, ft.Arm(space={"on": 1}, off=off)))
    result = ft.run(trial, tuning="adaptive")
    assert result.outcome == (outcome or "inconclusive")
    assert len(calls) == 2 * result.bench_report.n_seeds + bool(off) + controls
    assert result.bench_report.protocol_notes.runs == len(calls)


@both_designs
def test_a_broken_off_switch_ends_the_trial_before_the_search(tuning):
    trial, calls = counted(reporting(lambda on, seed: {}))
    result = ft.run(replace(trial, idea=trial.idea.but(off={"on": 0.01})), tuning=tuning)
    assert (result.outcome, result.next, result.practical_verdict) == ("invalid", "fix", None)
    assert "off_switch_differs" in codes(result)
    assert len(calls) <= 10  # four repeats a side, in case it is noise


# What to do next


@both_designs
@pytest.mark.parametrize(
    ("gain", "options", "expected"),
    [
        (0.2, {}, ("better", "keep", "helps")),
        (-0.55, {}, ("worse", "drop", "harms")),
        (0, {"margin": 0.1}, ("equivalent", "drop", "no_effect")),
        (0, {"margin": 0.1, "goal": "no-worse"}, ("no_worse", "keep", "no_effect")),
        (-0.55, {"margin": 0.1, "goal": "no-worse"}, ("worse", "drop", "harms")),
        (0.2, {"seeds": 2}, ("inconclusive", "more_runs", None)),
    ],
)
def test_a_result_says_what_to_do(tuning, gain, options, expected):
    result = ft.run(trial_with_gain(gain), tuning=tuning, **options)
    assert (result.outcome, result.next, result.practical_verdict) == expected
    assert "_" not in result.verdict
    comparison = result.bench_report.comparison
    assert comparison.ci[0] < -gain < comparison.ci[1]


@both_designs
def test_the_configuration_shown_was_trained(tuning):
    trial, calls = counted(trial_with_gain(0.2))
    report = ft.run(trial, tuning=tuning, seeds=6).bench_report
    for side, arm in (("baseline", report.baseline), ("idea", report.idea)):
        assert arm.best_cfg["lr"] in {cfg["lr"] for role, cfg, _ in calls if role == side}


def test_a_baseline_that_is_declared_tuned_runs_as_it_is_and_the_verdict_says_so():
    trial = trial_with_gain(0.2)
    fixed = replace(trial.baseline, space={"lr": 0.02})
    trial = replace(trial, baseline=fixed, idea=trial.idea.but(space=RATES))
    assert barred_by(ft.run(trial, tuning="adaptive"), "untuned_baseline")[0] == "idea"
    result = ft.run(trial, baseline_tuned=True)
    assert (result.outcome, "declared" in result.verdict) == ("better", True)
    assert {cfg["lr"] for cfg in result.bench_report.baseline.per_seed_cfg} == {0.02}
