"""Budgets, automatic seeds, confirmation and several trials at once."""

import itertools
from dataclasses import replace

import pytest
from synthetic_arms import RATES, codes, counted, surface, trial_with_gain

import fairtrial as ft
from fairtrial.experiment import runner


@pytest.mark.parametrize(("gain", "seeds", "alpha"), [(0.2, 8, 0.01), (0.0, 32, 0.035)])
def test_automatic_seeds_stop_when_it_is_clear(gain, seeds, alpha):
    report = ft.run(trial_with_gain(gain), seeds="auto").bench_report
    assert (report.n_seeds, 0.05 * report.comparison.alpha_share) == (seeds, pytest.approx(alpha))


def test_with_nothing_to_tune_each_arm_runs_once_a_seed():
    trial, calls = counted(replace(trial_with_gain(0.2), baseline=ft.Arm(train=surface)))
    result = ft.run(trial, seeds=8, first_seed=100)
    assert sorted(seed for *_, seed in calls) == [
        100,
        100,
        *sorted([*range(100, 108)] * 2),
    ]  # and one repeat each
    assert (result.outcome, "tuning_not_covered" in codes(result)) == ("better", True)


@pytest.mark.parametrize("tuning", ["per-seed", "adaptive"])
def test_one_score_is_chosen_on_one_seed_and_scored_on_another(tuning):
    def only_val(cfg, seed):
        return {"val": surface(cfg, seed, gain=cfg.get("gain", 0))["val"]}

    trial = ft.Trial(
        baseline=ft.Arm(train=only_val, space=RATES),
        idea=ft.Arm(space={"gain": 0.2}),
        direction="lower",
    )
    result = ft.run(trial, tuning=tuning, seeds=8)
    notes, idea = result.bench_report.protocol_notes, result.bench_report.idea
    assert (result.outcome, notes.one_score) == ("better", True)
    assert not codes(result) & {"selection_leak", "tuning_not_covered"}
    assert not set(notes.paired_seeds) & set(notes.tuning_seeds["idea"])
    for seed, cfg, score in zip(notes.paired_seeds, idea.per_seed_cfg, idea.per_seed, strict=True):
        assert only_val({**cfg, "draw": 0}, seed)["val"] == score


@pytest.mark.parametrize("tuning", [None, "per-seed"])
@pytest.mark.parametrize("budget", [2, 7, 30, 100])
def test_a_budget_of_runs_is_a_ceiling_and_is_never_refused(budget, tuning):
    trial, calls = counted(trial_with_gain(0.2))
    result = ft.run(trial, budget=budget, tuning=tuning)
    assert len(calls) <= budget
    assert result.outcome == ("better" if budget >= 30 else "inconclusive")


def far_from_its_best(cfg, seed):
    return surface({**cfg, "lr": cfg["lr"] / 2**9}, seed, gain=cfg.get("gain", 0))


def test_a_budget_that_runs_out_gives_a_report_and_a_larger_one_resumes(tmp_path):
    baseline = ft.Arm(train=far_from_its_best, space=RATES)
    trial = ft.Trial(baseline=baseline, idea=ft.Arm(space={"gain": 0.2}), direction="lower")
    first = ft.run(trial, budget=16, out=tmp_path)
    assert (first.outcome, first.next) == ("inconclusive", "more_runs")
    assert "budget_spent" in codes(first)
    assert ft.audit(tmp_path / "result.json")[0].outcome == "inconclusive"
    second = ft.run(trial, budget=100, out=tmp_path)
    assert second.outcome == "better"
    assert second.bench_report.protocol_notes.stored_runs >= 4


def test_an_ample_budget_changes_nothing():
    with_budget, without = (
        ft.run(trial_with_gain(0.2), seeds=8, tuning="adaptive", **it)
        for it in ({"budget": 999}, {})
    )
    assert with_budget.bench_report.comparison == without.bench_report.comparison


def test_a_budget_of_time_is_kept(monkeypatch):
    trial, calls = counted(trial_with_gain(0.005))
    monkeypatch.setattr(runner.time, "monotonic", lambda: 180.0 * len(calls))  # 3 minutes a run
    ft.run(trial, budget="45m")
    assert 10 < len(calls) <= 15


@pytest.mark.parametrize(("lucky_until", "outcome"), [(99, "better"), (8, "inconclusive")])
def test_a_confirmed_win_must_hold_on_fresh_seeds(lucky_until, outcome):
    def train(cfg, seed):
        return surface(cfg, seed, gain=0.2 * (seed < lucky_until), name="idea")

    result = ft.run(replace(trial_with_gain(0), idea=ft.Arm(train=train)), seeds=8, confirm=True)
    assert result.bench_report.replication.seeds == list(range(8, 16))
    assert (result.outcome, "not_replicated" in codes(result)) == (outcome, outcome != "better")


def test_several_ideas_get_holms_thresholds():
    gains = [0.2, 0.3, 0.0]
    results = ft.run_all([trial_with_gain(it, name=f"gain {it}") for it in gains], seeds=8)
    assert [result.outcome for result in results] == ["better", "better", "inconclusive"]
    thresholds = [result.bench_report.protocol_notes.alpha for result in results]
    assert thresholds == pytest.approx([0.05 / 3, 0.05 / 2, 0.05])


def test_a_win_alone_may_be_none_among_many():
    trials = [trial_with_gain(0.2), trial_with_gain(0, name="other")]
    assert ft.run(trials[0], seeds=6).outcome == "better"  # p = 2/64
    assert ft.run_all(trials, seeds=6)[0].outcome == "inconclusive"


def test_one_baseline_is_trained_once_for_all_ideas():
    calls = itertools.count()

    def train(cfg, seed):
        next(calls)
        return surface(cfg, seed)

    baseline = ft.Arm(train=train, space=RATES)
    ft.run(replace(trial_with_gain(0.1), baseline=baseline), seeds=6)
    alone = next(calls)
    ft.run_all([replace(trial_with_gain(it), baseline=baseline) for it in (0.1, 0.2, 0.3)], seeds=6)
    assert next(calls) - alone < 1.2 * alone


def test_a_margin_decides_between_better_and_equivalent():
    outcomes = [ft.run(trial_with_gain(0.05, margin=it)).outcome for it in (0.02, 0.1)]
    assert outcomes == ["better", "equivalent"]


def test_higher_can_be_better():
    def accuracy(cfg, seed):
        return {key: -it for key, it in surface(cfg, seed, gain=cfg.get("gain", 0)).items()}

    baseline, idea = ft.Arm(train=accuracy, space=RATES), ft.Arm(space={"gain": 0.1})
    result = ft.run(ft.Trial(baseline=baseline, idea=idea, direction="higher"))
    assert (result.outcome, result.bench_report.idea.best_cfg["lr"]) == (
        "better",
        pytest.approx(0.02, rel=0.2),
    )
    assert result.bench_report.comparison.delta_mean == pytest.approx(0.1)


def test_a_seed_that_diverges_is_kept_and_bars_the_idea():
    def train(cfg, seed):
        failed = dict.fromkeys(("val", "test"), float("nan"))
        return failed if seed == 3 else surface(cfg, seed, gain=0.5)

    result = ft.run(replace(trial_with_gain(0), idea=ft.Arm(train=train)))
    assert (result.outcome, "diverged" in codes(result)) == ("inconclusive", True)
    assert result.to_dict()["bench_report"]["idea"]["per_seed"][3] is None


def test_nothing_is_written_without_out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert ft.run(trial_with_gain(0.1), seeds=2).files == []
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"seeds": 0}, "seeds must be"),
        ({"seed": 3}, "Did you mean 'seeds'"),
        ({"first_seed": -1}, "first_seed"),
        ({"tuning": "twice"}, "Unknown tuning"),
        ({"budget": "soon"}, "such as 90s"),
        ({"protocol": "v1", "seeds": "auto"}, "fixed design"),
        ({"margin": 5}, "fraction"),
        ({"allow": ["off_switch_differs"]}, "cannot be allowed"),
        ({"engine": "batched"}, "its own training"),
        ({"equal_compute": True}, "sets the epochs"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(ft.InputError, match=message):
        ft.run(trial_with_gain(0.1), **settings)
