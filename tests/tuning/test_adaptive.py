"""`--tuning adaptive`: on score surfaces, and then from `ft.run` to the result."""

import math
from dataclasses import replace
from itertools import islice

import pytest
from run_tables import raised
from scipy import stats
from score_surfaces import BOTH_TUNED, LOWER, RATE, Lab, bowl, contest, less, noisy, strategy_for
from synthetic_arms import RATES, noise, surface, trial_with_gain

import fairtrial as ft
from fairtrial.tuning.strategy import TUNING_SEEDS_START

FIXED = {"baseline": {"lr": 1.0}, "idea": {"lr": 1.0}}


def gentle(at):
    """A doubling costs ten times the noise of `noisy`."""
    return lambda *run: 1 + bowl(at, floor=0)(*run) / 10


def lab_with(gain, budget=math.inf):
    return Lab(noisy(gentle(1.3)), noisy(less(gentle(0.6), gain), "idea"), budget)


def adaptive(lab, spaces=BOTH_TUNED, criteria=LOWER, **options):
    return contest(lab, spaces, criteria, "adaptive", **options)


@pytest.mark.parametrize(
    ("gain", "criteria", "outcome", "advice"),
    [
        (0.3, {}, "better", "keep"),
        (-0.3, {}, "worse", "drop"),
        (0, {}, "inconclusive", "drop"),
        (0, {"margin": 0.1}, "equivalent", "drop"),
        (0, {"margin": 0.1, "goal": "no-worse"}, "no_worse", "keep"),
        (-0.3, {"margin": 0.1, "goal": "no-worse"}, "worse", "drop"),
    ],
)
def test_every_outcome_comes_with_an_interval(gain, criteria, outcome, advice):
    judgement = adaptive(lab_with(gain), criteria=replace(LOWER, **criteria))
    low, high = judgement.comparison.ci
    assert (judgement.outcome, judgement.next) == (outcome, advice)
    assert low < -gain < high


def test_a_larger_gain_takes_fewer_runs():
    large, small = lab_with(0.5), lab_with(0.05)
    assert adaptive(large).outcome == adaptive(small).outcome == "better"
    assert len(large.runs) <= 30 < len(small.runs) <= 100


def test_one_configuration_is_scored_and_on_no_seed_that_chose_it():
    lab = lab_with(0.05)
    table = adaptive(lab).table
    for role, arm in table.arms.items():
        assert arm.scores.tolist() == [lab.scores(role, arm.cfg, seed)[1] for seed in table.seeds]
        assert max(table.seeds) < TUNING_SEEDS_START <= min(arm.search.tuning_seeds)


def test_the_looks_together_spend_the_error_rate_once():
    strategy = strategy_for("adaptive", seeds=12)
    tables = list(strategy.looks(FIXED, lab_with(0.3)))
    assert [len(it.seeds) for it in tables] == [3, 4, 6, 8, 12]
    assert [it.alpha_share for it in tables] == pytest.approx([0.2, 0.16, 0.128, 0.1024, 0.4096])


def test_all_seeds_is_one_paired_t_test():
    judgement = adaptive(lab_with(0.3), FIXED, all_seeds=True)
    expected = stats.ttest_rel(judgement.table.idea.scores, judgement.table.baseline.scores)
    assert judgement.comparison.n_pairs == 8
    assert judgement.comparison.p_value == pytest.approx(expected.pvalue, abs=0, rel=1e-6)
    assert judgement.comparison.ci == pytest.approx(expected.confidence_interval())


def test_a_small_alpha_gets_the_seeds_that_it_needs():
    usual, strict = (
        adaptive(lab_with(0.3), FIXED, replace(LOWER, alpha=it), baseline_tuned=True)
        for it in (0.05, 1e-6)
    )
    assert usual.outcome == strict.outcome == "better"
    assert usual.comparison.n_pairs < strict.comparison.n_pairs


def test_a_small_budget_gives_a_wider_interval():
    small, large = (adaptive(lab_with(0.3, it), FIXED, all_seeds=True) for it in (6, 16))
    assert small.comparison.ci[0] < large.comparison.ci[0] < -0.3
    assert small.comparison.ci[1] > large.comparison.ci[1]


def test_an_untuned_baseline_is_not_beaten_for_lack_of_budget():
    judgement = adaptive(Lab(noisy(gentle(6)), noisy(gentle(0), "idea"), budget=10))
    assert judgement.difference.gain > 0.5
    assert (judgement.outcome, judgement.next) == ("inconclusive", "more_runs")
    assert ("budget_spent", "idea") in raised(judgement)


def test_per_seed_tuning_is_advised_where_noise_kept_a_lead_undecided():
    def lab(gain):
        return Lab(noisy(gentle(0), sigma=0.2), noisy(less(gentle(0), gain), "idea", sigma=0.2))

    judgement = adaptive(lab(0.3))
    assert judgement.outcome == "inconclusive"
    assert "--tuning per-seed" in judgement.table.advice
    assert not adaptive(lab(-0.5)).table.advice


def test_the_baselines_climb_depends_on_nothing_but_itself():
    """So a store of its runs serves any idea."""

    def first_runs(idea_space, **options):
        lab = Lab(noisy(gentle(4.2)), noisy(gentle(-2), "idea"))
        adaptive(lab, {"baseline": {"lr": RATE}, "idea": idea_space}, **options)
        return list(islice((run for run in lab.runs.values() if run[0] == "baseline"), 10))

    plain = first_runs({"lr": RATE})
    assert [seed for _, _, seed, _ in plain[-3:]] == [0, 1, 2]
    assert first_runs({"lr": ft.log(1e-5, 1), "own": RATE}, seeds=12) == plain
    assert first_runs({"lr": RATE}, all_seeds=True) == plain


def run(trial, **options):
    return ft.run(trial, tuning="adaptive", **options)


def test_a_gain_is_found_confirmed_and_described(tmp_path):
    result = run(trial_with_gain(0.2), confirm=True, out=tmp_path)
    report, notes = result.bench_report, result.bench_report.protocol_notes
    assert (result.outcome, result.next) == ("better", "keep")
    assert report.replication.replicated
    assert min(report.replication.seeds) > max(notes.paired_seeds)
    assert notes.tuned == {"baseline": ["lr"], "idea": ["lr"]}
    assert "lr" in result.verdict
    for seed, cfg, score in zip(
        notes.paired_seeds, report.idea.per_seed_cfg, report.idea.per_seed, strict=True
    ):
        assert surface({**cfg, "draw": 0}, seed, gain=0.2, name="idea")["test"] == score
    assert ft.audit(tmp_path / "bench_report.json")[0].outcome == "better"


def test_a_harmful_idea_is_said_to_harm():
    result = run(trial_with_gain(-0.2))
    assert (result.outcome, result.practical_verdict, result.next) == ("worse", "harms", "drop")


def test_the_verdict_says_that_the_baseline_was_declared_tuned():
    result = ft.run(trial_with_gain(0.2), baseline_tuned=True, budget=20)
    notes = result.bench_report.protocol_notes
    assert (result.outcome, notes.tuning, notes.baseline_tuned) == ("better", "adaptive", True)
    assert "declared" in result.verdict
    assert notes.runs <= 20


def test_the_ideas_own_hyperparameters_are_tuned():
    def train(cfg, seed):
        return surface(cfg, seed, gain=0.2 - 0.05 * math.log2(cfg["own"] / 16) ** 2, name="idea")

    idea = ft.Arm(train=train, space={"own": ft.log(1, 4), "width": 3})
    result = run(
        ft.Trial(baseline=ft.Arm(train=surface, space=RATES), idea=idea, direction="lower")
    )
    notes = result.bench_report.protocol_notes
    assert result.outcome == "better"
    assert all(8 < cfg["own"] < 32 for cfg in result.bench_report.idea.per_seed_cfg)
    assert (notes.tuned["idea"], notes.fixed["idea"]) == (["lr", "own"], {"width": 3})


def test_every_kind_of_hyperparameter_is_climbed_and_three_make_adaptive_the_default():
    def train(cfg, seed):
        assert type(cfg["depth"]) is int
        assert cfg["dropout"] >= 0
        assert 0 < cfg["beta"] < 1
        rate, floor = {"adam": (0.02, 0.5), "sgd": (1.28, 0)}[cfg["optimizer"]]
        score = floor + math.log2(cfg["lr"] / rate) ** 2 / 10 + (cfg["depth"] - 7) ** 2 / 10
        score += cfg["dropout"] + math.log2(cfg["beta"] / (1 - cfg["beta"]) / 99) ** 2 / 10
        score += noise(seed) + noise(seed, cfg["lr"], cfg["gain"]) / 100 - cfg["gain"]
        return {"val": score, "test": score + 1}

    space = {
        **RATES,
        "depth": ft.integer(3, 5),
        "dropout": ft.linear(0, 0.4),
        "beta": ft.logit(0.8, 0.95),
        "optimizer": ft.choice("adam", "sgd"),
        "gain": 0,
    }
    trial = ft.Trial(
        baseline=ft.Arm(train=train, space=space),
        idea=ft.Arm(space={"gain": 0.5}),
        direction="lower",
    )
    result = ft.run(trial)
    assert (result.outcome, result.bench_report.protocol_notes.tuning) == ("better", "adaptive")
    for cfg in result.bench_report.baseline.per_seed_cfg:
        assert (cfg["depth"], cfg["dropout"], cfg["optimizer"]) == (7, 0, "sgd")
        assert abs(math.log2(cfg["lr"] / 1.28)) <= 0.5
        assert 0.985 < cfg["beta"] < 0.993


@pytest.mark.parametrize("budget", [None, 24])
def test_runs_that_a_wider_wave_trains_ahead_do_not_change_the_result(budget):
    one, two = (run(trial_with_gain(0.06), workers=it, budget=budget) for it in (1, 2))
    assert one.verdict == two.verdict
    one, two = one.bench_report, two.bench_report
    assert (one.baseline, one.idea, one.comparison) == (two.baseline, two.idea, two.comparison)
