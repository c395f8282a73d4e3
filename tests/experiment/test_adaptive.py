"""`--tuning adaptive`, from `ft.run` to the result."""

import math

import pytest
from fairtrial.tuning.design import Design
from score_surfaces import RATE, Lab, bowl
from synthetic_arms import RATES, codes, noise, surface, trial_with_gain

import fairtrial as ft


def run(trial, **options):
    return ft.run(trial, **{"tuning": "adaptive", **options})


def test_a_gain_is_found_confirmed_and_described(tmp_path):
    result = run(trial_with_gain(0.1), confirm=True, out=tmp_path)
    report, notes = result.bench_report, result.bench_report.protocol_notes
    assert (result.outcome, notes.paired_seeds) == ("better", list(range(8)))
    assert report.replication.seeds == list(range(8, 16))
    assert notes.runs <= 2 * 75
    assert notes.tuned == {"baseline": ["lr"], "idea": ["lr"]}
    assert "Both arms tuned lr" in result.limitations
    for seed, cfg, score in zip(
        range(8), report.idea.per_seed_cfg, report.idea.per_seed, strict=True
    ):
        assert surface({**cfg, "draw": 0}, seed, gain=0.1, name="idea")["test"] == score
    assert "Tuning lr" in (tmp_path / "report.html").read_text()
    assert ft.audit(tmp_path / "bench_report.json")[0].outcome == "better"


def test_a_losing_idea_is_dropped_with_no_test_and_no_interval(tmp_path):
    result = run(trial_with_gain(-0.1), out=tmp_path)
    comparison = result.bench_report.comparison
    assert (result.outcome, comparison.n_pairs, comparison.stopped_early) == (
        "inconclusive",
        3,
        True,
    )
    assert (comparison.p_value, comparison.ci, comparison.mde80) == (1, None, None)
    assert "stopped early" in result.verdict
    assert "too_few_seeds" not in codes(result)
    assert ft.audit(tmp_path / "bench_report.json")[0].outcome == "inconclusive"


@pytest.mark.parametrize(("gain", "outcome"), [(-0.1, "worse"), (0, "equivalent"), (0.1, "better")])
def test_all_seeds_gives_every_outcome_and_an_interval(gain, outcome):
    result = run(trial_with_gain(gain), all_seeds=True, margin=0.04)
    low, high = result.bench_report.comparison.ci
    assert (result.outcome, result.bench_report.n_seeds) == (outcome, 8)
    assert low < -gain < high


def test_a_small_alpha_gets_the_seeds_that_it_needs():
    result = run(trial_with_gain(0.1), alpha=1e-4)
    assert (result.outcome, result.bench_report.n_seeds) == ("better", 17)


def test_the_baselines_runs_depend_on_nothing_but_itself():
    def baseline_runs(idea_space, seeds=8, **design):
        lab = Lab(lambda cfg, seed, draw: bowl(4.2)(cfg, seed, draw) + noise(cfg["lr"]), bowl(-2))
        spaces = {"baseline": {"lr": RATE}, "idea": idea_space}
        Design(tuning="adaptive", **design).tune(spaces, seeds, lab, "lower")
        return [lab.steps("baseline", seed) for seed in range(7)]

    plain = baseline_runs({"lr": RATE})
    assert baseline_runs({"lr": ft.log(1e-5, 1), "own": RATE}, seeds=12) == plain
    assert baseline_runs({"lr": RATE}, seeds=7, all_seeds=True) == plain


def test_the_ideas_own_hyperparameters_are_frozen_on_another_seed():
    seen = {}

    def train(cfg, seed):
        seen.setdefault(seed, set()).add(cfg["own"])
        return surface(cfg, seed, gain=0.1 - 0.05 * math.log2(cfg["own"] / 16) ** 2)

    idea = ft.Arm(train=train, space={"own": ft.log(1, 4), "width": 3})
    result = run(ft.Trial(baseline=ft.Arm(train=surface, space=RATES), idea=idea))
    notes = result.bench_report.protocol_notes
    assert result.outcome == "better"
    assert 8 < notes.frozen["own"] < 32
    assert all(seen[seed] == {notes.frozen["own"]} for seed in notes.paired_seeds)
    assert (notes.tuned["idea"], notes.fixed["idea"]) == (["lr", "own"], {"width": 3})


def test_a_finer_grid_is_within_tuning_noise():
    def train(cfg, seed):
        score = 1 + 0.2 * (cfg["power"] * math.log2(cfg["lr"] / 0.02)) ** 2 + 0.1 * noise(seed)
        return {"val": score, "test": score + 0.01}

    baseline = ft.Arm(train=train, space={**RATES, "power": 1})
    result = run(ft.Trial(baseline=baseline, idea=ft.Arm(space={"power": 0.5})), seeds=16)
    assert result.bench_report.comparison.p_value < 0.001
    assert result.outcome == "inconclusive"
    assert "within_tuning_noise" in codes(result)
    allowance = result.bench_report.protocol_notes.allowance["baseline"]
    assert allowance == pytest.approx(8 * (0.2 - 0.2 / 4) / 12)


def test_every_kind_of_hyperparameter_is_climbed_and_three_make_adaptive_the_default():
    def train(cfg, seed):
        assert type(cfg["depth"]) is int
        assert cfg["dropout"] >= 0
        assert 0 < cfg["beta"] < 1
        rate, floor = {"adam": (0.02, 0.5), "sgd": (1.28, 0)}[cfg["optimizer"]]
        score = floor + math.log2(cfg["lr"] / rate) ** 2 / 10 + (cfg["depth"] - 7) ** 2 / 10
        score += cfg["dropout"] + math.log2(cfg["beta"] / (1 - cfg["beta"]) / 99) ** 2 / 10
        score += noise(seed) - cfg["gain"]
        return {"val": score, "test": score + 1}

    space = {
        **RATES,
        "depth": ft.integer(3, 5),
        "dropout": ft.linear(0, 0.4),
        "beta": ft.logit(0.8, 0.95),
        "optimizer": ft.choice("adam", "sgd"),
        "gain": 0,
    }
    trial = ft.Trial(baseline=ft.Arm(train=train, space=space), idea=ft.Arm(space={"gain": 0.5}))
    result = ft.run(trial)
    assert (result.outcome, result.bench_report.protocol_notes.tuning) == ("better", "adaptive")
    for cfg in result.bench_report.baseline.per_seed_cfg:
        assert (cfg["depth"], cfg["dropout"], cfg["optimizer"]) == (7, 0, "sgd")
        assert abs(math.log2(cfg["lr"] / 1.28)) <= 0.5
        assert 0.985 < cfg["beta"] < 0.993


def test_workers_do_not_change_the_result():
    one, two = (run(trial_with_gain(0.1), workers=count).bench_report for count in (1, 2))
    assert (one.baseline, one.idea, one.comparison) == (two.baseline, two.idea, two.comparison)
