"""`check` and `run` share their controls, and so agree."""

import itertools

import pytest
import torch
from rich.console import Console
from synthetic_arms import RATES, codes, surface

import fairtrial as ft
from fairtrial.experiment.check import dry_run
from fairtrial.experiment.options import CheckedOptions
from fairtrial.report.trial_summary import print_dry_run
from fairtrial.training.backend import Job


def mistakes(trial, **settings):
    return {mistake.code for mistake in dry_run(trial, CheckedOptions(**settings)).mistakes}


def gated(cfg, seed):
    return surface(cfg, seed, gain=cfg.get("gain", 0) + cfg.get("epochs", 0) / 100)


@pytest.mark.parametrize(
    ("baseline", "idea", "differs"),
    [
        ({"lr": 0.01}, RATES, False),
        ({"lr": 0.01}, {"lr": 0.03}, False),
        ({**RATES, "epochs": 4}, {}, False),
        ({**RATES, "epochs": 4}, {"epochs": 12}, True),
        ({**RATES, "epochs": 4}, {"epochs": 1}, True),
        ({**RATES, "epochs": 1}, {"epochs": 4}, True),
        ({**RATES, "epochs": ft.choice(4, 8)}, {"epochs": 8}, False),
    ],
)
def test_check_and_run_agree_on_the_off_switch(baseline, idea, differs):
    trial = ft.Trial(
        baseline=ft.Arm(train=gated, space=baseline),
        idea=ft.Arm(space={**idea, "gain": 0.1}, off={"gain": 0}),
        direction="lower",
    )
    assert ("off_switch_differs" in codes(ft.run(trial, seeds=2))) == differs
    assert mistakes(trial) == ({"off_switch_differs"} if differs else set())


def on_rows(*bounds):
    def data(seed):
        x = torch.randn(100, 2)
        return [(x[a:b], x[a:b].sum(1)) for a, b in bounds]

    return ft.Trial(track=ft.Track(name="rows", data=data, space={"epochs": 3}), idea=ft.Arm())


def test_check_and_run_both_find_overlapping_splits():
    sound, leaky = on_rows((0, 50), (50, 80), (80, 100)), on_rows((0, 50), (50, 80), (40, 50))
    assert (ft.run(sound, seeds=6).outcome, mistakes(sound)) == ("equivalent", set())
    result = ft.run(leaky, seeds=6)
    (found,) = (item for item in result.findings if item.code == "data_leak")
    assert "10 of the 10 test examples are also training examples" in found.message
    assert (result.outcome, "give the answers away" in result.verdict) == ("inconclusive", True)
    assert mistakes(leaky) == {"splits_overlap"}
    assert mistakes(leaky, allow=["data_leak"]) == set()


def test_a_control_arm_is_checked_too():
    counter = itertools.count()
    trial = ft.Trial(
        baseline=ft.Arm(train=surface, space=RATES),
        idea=ft.Arm(),
        controls={"noisy": ft.Arm(train=lambda cfg, seed: surface(cfg, next(counter)))},
        direction="lower",
    )
    (mistake,) = dry_run(trial, CheckedOptions()).mistakes
    assert (mistake.code, "of the noisy" in mistake.message) == ("nondeterministic", True)


@pytest.fixture
def in_steps(monkeypatch):
    """A trial whose length is `steps`, and the lengths that it trained for."""
    monkeypatch.setattr(Job, "length_key", "steps")
    lengths = []

    def train(cfg, seed):
        lengths.append(cfg["steps"])
        return surface(cfg, seed, gain=cfg["passes"] / 100) | {
            "samples": cfg["steps"] * cfg["passes"]
        }

    baseline = ft.Arm(train=train, space={**RATES, "steps": 1001, "passes": 2})
    return ft.Trial(baseline=baseline, idea=ft.Arm(space={"passes": 3}), direction="lower"), lengths


def test_check_trains_a_few_dozen_steps(in_steps):
    trial, lengths = in_steps
    assert (mistakes(trial), set(lengths)) == (set(), {24, 72})


def test_equal_compute_gives_whole_steps(in_steps):
    result = ft.run(in_steps[0], seeds=2, equal_compute=True)
    assert result.bench_report.baseline.best_cfg["steps"] == 1502
    assert "unequal_budget" not in codes(result)


def test_every_design_is_priced_near_its_real_cost_and_a_calibrated_one_is_recommended():
    trial = ft.Trial(
        baseline=ft.Arm(train=gated, space=RATES),
        idea=ft.Arm(space={"gain": 0.1}),
        direction="lower",
    )
    report = dry_run(trial, CheckedOptions())
    costs = {it.flags: it for it in report.designs}
    assert report.recommended == "--tuning per-seed"
    notes = ft.run(trial, tuning="adaptive").bench_report.protocol_notes
    assert notes.runs <= costs["--tuning adaptive"].runs < 2 * notes.runs  # this gain is large


@pytest.mark.parametrize("margin", [None, 0.01])
def test_slow_runs_get_adaptive_tuning_and_one_score_is_no_mistake(margin):
    def slow(cfg, seed):
        return {"val": surface(cfg, seed)["val"], "seconds": 600}

    trial = ft.Trial(
        baseline=ft.Arm(train=slow, space=RATES), idea=ft.Arm(), margin=margin, direction="lower"
    )
    report = dry_run(trial, CheckedOptions())
    assert (report.recommended, report.mistakes) == ("--tuning adaptive", [])
    assert report.seconds == 600 * report.runs


def test_a_large_grid_is_advised_against_for_the_right_reason():
    space = {**RATES, "decay": ft.log(1, 4), "width": ft.log(1, 4)}
    trial = ft.Trial(
        baseline=ft.Arm(train=gated, space=space),
        idea=ft.Arm(space={"gain": 0.1}),
        direction="lower",
    )
    console = Console(width=200, record=True)
    print_dry_run(console, dry_run(trial, CheckedOptions()))
    (row,) = (line for line in console.export_text().splitlines() if "per-seed" in line)
    assert "may sample its grid" in row
