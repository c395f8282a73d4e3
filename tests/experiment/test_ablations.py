from dataclasses import replace

import pytest
from scipy.stats import permutation_test
from synthetic_arms import RATES, codes, surface

import fairtrial as ft
from fairtrial.experiment.check import dry_run
from fairtrial.experiment.options import CheckedOptions
from fairtrial.verdict.stats.multiplicity import holm_adjusted

PARTS = {"useful": 0.2, "harmful": -0.1, "idle": 0, "scale": 8}
OFF = {
    "no useful": {"useful": 0},
    "no harmful": {"harmful": 0},
    "no idle": {"idle": 1},
    "no scale": {"scale": 1},
}


def train(cfg, seed):
    """`scale` only moves the best learning rate, so it matters only to an arm not tuned again."""
    moved = {**cfg, "lr": cfg["lr"] * cfg.get("scale", 8) / 8}
    gain = cfg.get("useful", 0) + cfg.get("harmful", 0)
    return surface(moved, seed, gain=gain, name=(cfg.get("scale"), gain))


def ablated(ablations=OFF):
    baseline = ft.Arm(train=train, space=RATES)
    return ft.Trial(
        baseline=baseline, idea=ft.Arm(space=PARTS), ablations=ablations, direction="lower"
    )


@pytest.fixture(scope="module")
def result():
    return ft.run(ablated(), seeds=10)


def test_each_part_is_judged_after_tuning_again(result):
    reports = result.bench_report.ablations
    assert [it.part for it in reports.values()] == [
        "helps",
        "hurts",
        "makes no difference",
        "not shown to matter",
    ]
    differences = [it.comparison.delta_mean for it in reports.values()]
    assert differences == pytest.approx([-0.2, 0.1, 0, 0], abs=0.015)
    assert reports["no scale"].best_cfg["lr"] == pytest.approx(0.16, rel=0.2)
    assert result.bench_report.controls == {}


@pytest.mark.parametrize("useful", [0.2, 0.05])
def test_adaptive_tuning_judges_every_part_whether_the_idea_wins_or_loses(useful):
    trial = replace(ablated(), idea=ft.Arm(space={**PARTS, "useful": useful}))
    report = ft.run(trial, tuning="adaptive").bench_report
    parts = [it.part for it in report.ablations.values()]
    assert parts[:2] == ["helps", "hurts"]
    assert set(parts[2:]) <= {"makes no difference", "not shown to matter"}
    for it in report.ablations.values():
        assert it.comparison.delta_mean == pytest.approx(it.whole.mean - it.mean)


def test_the_p_values_have_holms_correction(result):
    report = result.bench_report.ablations["no useful"]
    exact = permutation_test(
        [report.comparison.per_seed_diffs], sum, permutation_type="samples", vectorized=False
    )
    assert report.p_adjusted == pytest.approx(4 * exact.pvalue)
    assert holm_adjusted([0.04, 0.01, 0.03, 0.5]) == pytest.approx([0.09, 0.04, 0.09, 0.5])


def test_a_part_that_would_pass_alone_does_not_among_many():
    report = ft.run(ablated(), seeds=6).bench_report.ablations["no useful"]
    assert (report.part, report.held_back_by) == ("not shown to matter", ["too_few_seeds"])
    alone = ablated({"no useful": OFF["no useful"]})
    assert ft.run(alone, seeds=6).bench_report.ablations["no useful"].part == "helps"


def test_check_names_the_seeds_that_many_ablations_need():
    def notes(seeds):
        report = dry_run(ablated(), CheckedOptions(seeds=seeds))
        return [it for it in report.notes if "ablations" in it]

    assert "--seeds 8 or more" in notes(7)[0]
    assert notes(8) == []
    parts = [ft.run(ablated(), seeds=it).bench_report.ablations["no useful"].part for it in (7, 8)]
    assert parts == ["not shown to matter", "helps"]


def test_ablations_leave_the_verdict_alone(result):
    plain = ft.run(ablated({}), seeds=10)
    assert (plain.verdict, plain.bench_report.idea) == (result.verdict, result.bench_report.idea)


def test_a_budget_covers_the_ablations():
    result = ft.run(ablated(), budget=400)
    assert result.bench_report.protocol_notes.runs <= 400
    assert len(result.bench_report.ablations) == 4 or "unverified_mechanism" in codes(result)


def test_a_misspelt_key_is_refused():
    with pytest.raises(ft.InputError, match=r"'usefull'\. Did you mean 'useful'"):
        ft.run(ablated({"no useful": {"usefull": 0}}))


@pytest.mark.parametrize("ablations", [["useful"], {"a": {}}, {"a": ft.Arm()}, {"a": {"seed": 1}}])
def test_a_malformed_ablation_is_refused(ablations):
    with pytest.raises(ft.InputError):
        ablated(ablations)
