"""Runs that no search ordered: short ones before it, and likely ones trained ahead of it."""

from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from engine_helpers import SMALL, prepare
from long_trials import lines, rows, scores
from synthetic_arms import surface

import fairtrial as ft
from fairtrial.core.options import RunOptions
from fairtrial.core.records import RunRequest
from fairtrial.execution.store.store import Store
from fairtrial.experiment.runner import Runner
from fairtrial.report.progress import Progress
from fairtrial.training.backend import Job
from fairtrial.tuning.budget import Budget


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("kept").mkdir()


@pytest.fixture
def runner_for():
    with ExitStack() as stack:

        def make(job, *, stored=False, **options):
            progress, store = Progress(shown=False), None
            if stored:
                store = Store(Path("kept"), progress.announce, fresh=False, keep_runs=False)
                stack.enter_context(closing(store)).admit(job)
            runner = Runner(progress, store, RunOptions(**{"workers": 1, **options}))
            return stack.enter_context(closing(runner))

        yield make


def note(*words):
    with open("calls.log", "a") as file:
        print(*words, file=file)


def calls():
    """Those since the last time, sorted."""
    found = sorted(" ".join(line) for line in lines(Path("calls.log")))
    Path("calls.log").write_text("")
    return found


def job_of(train):
    def noted(cfg, seed):
        note(seed)
        return train(seed)

    return Job(role="idea", arm=ft.Arm(train=noted), track=None, direction="lower", is_stored=True)


def fulfil(runner, job, seeds, likely=()):
    wanted, ahead = ([(job, RunRequest(cfg={}, seed=it)) for it in its] for its in (seeds, likely))
    return [record.test for record in runner.fulfil(wanted, lambda *_: None, ahead)]


def test_a_short_run_is_neither_stored_nor_counted(runner_for):
    runner = runner_for(job := job_of(float), stored=True)
    with runner.within(Budget(runs=1)):
        assert runner.try_out(job, RunRequest(cfg={}, seed=3)).test == 3
        assert (runner.runs, runner.runs_left) == (0, 1)
        assert fulfil(runner, job, [3]) == [3]
    assert (calls(), runner.runs, len(rows(Path("kept"), "runs"))) == (["3", "3"], 1, 1)


def test_a_file_that_only_a_short_run_opened_is_an_input(runner_for):
    def score(gain):
        Path("gain.txt").write_text(gain)
        cache = {}

        def train(seed):
            if not cache:
                cache["gain"] = float(Path("gain" + ".txt"[: seed + 4]).read_text())
            return cache["gain"]

        runner = runner_for(job := job_of(train), stored=True, trust_store=True)
        runner.try_out(job, RunRequest(cfg={}, seed=0))
        return fulfil(runner, job, [1]), calls()

    assert score("1") == ([1], ["0", "1"])
    assert score("1") == ([1], ["0"])
    assert score("22") == ([22], ["0", "1"])


def test_a_stored_trial_trains_only_its_short_runs_and_the_stores_check():
    def note_second_epoch(run):
        if run.steps == 4:
            note("whole")

    baseline = ft.Arm(hooks=[ft.every(1, note_second_epoch)], space={"lr": 0.01})
    idea = ft.Arm(space={"weight_decay": 0.1}, off={"weight_decay": 0.0})
    trial = ft.Trial(track=ft.track("tabular", **SMALL), baseline=baseline, idea=idea)

    def run(**options):
        result = ft.run(trial, seeds=2, engine="loop", store="kept", **options)
        return result.bench_report.protocol_notes, len(calls())

    first, whole_runs = run()
    assert whole_runs == first.runs == len(rows(Path("kept"), "runs"))
    again, whole_runs = run(trust_store=True)
    assert (whole_runs, again.stored_runs, again.runs) == (0, first.runs, first.runs)
    assert run()[1] == 2


def test_an_arm_that_equal_compute_lengthened_is_tried_out_and_stored():
    baseline = ft.Arm(space={"lr": 0.01})
    idea = ft.Arm(space={"epochs": 2 * SMALL["epochs"], "weight_decay": 0.1})
    trial = ft.Trial(track=ft.track("tabular", **SMALL), baseline=baseline, idea=idea)
    result = ft.run(trial, seeds=2, engine="loop", equal_compute=True, store="kept")
    notes = result.bench_report.protocol_notes
    assert notes.short_runs > 0
    assert notes.runs == len(rows(Path("kept"), "runs"))


def test_likely_runs_fill_idle_workers_and_are_not_trained_again(runner_for):
    runner = runner_for(job := job_of(float), workers=2)
    assert (fulfil(runner, job, [0], likely=[0, 1, 2]), calls()) == ([0], ["0", "1"])
    assert (fulfil(runner, job, [1], likely=[2]), calls()) == ([1], [])
    assert (fulfil(runner, job, [2, 3], likely=[4]), calls()) == ([2, 3], ["2", "3"])
    for seed, budget in [(5, Budget(runs=99)), (6, Budget(seconds=999))]:
        with runner.within(budget):
            assert (fulfil(runner, job, [seed], likely=[9]), calls()) == ([seed], [str(seed)])


def test_one_worker_trains_no_likely_run(runner_for):
    runner = runner_for(job := job_of(float))
    assert (fulfil(runner, job, [0], likely=[1]), calls()) == ([0], ["0"])


def test_likely_runs_fill_a_batchs_empty_places_and_start_no_other(runner_for):
    backend, (first, *_) = prepare(ft.Arm(), "batched")
    job = backend._job
    runner = runner_for(job)
    width = runner.backend(job).placement(first).width
    orders = [(job, RunRequest(cfg=first.cfg, seed=seed)) for seed in range(2 * width)]
    runner.fulfil(orders[:1], lambda *_: None, orders[1:])
    assert runner.runs == width > 1
    (ahead,) = runner.fulfil(orders[1:2], lambda *_: None)
    (alone,) = runner_for(job).fulfil(orders[1:2], lambda *_: None)
    assert (runner.runs, ahead.test) == (width, alone.test)


@pytest.mark.parametrize("stored", [False, True])
def test_a_likely_run_that_raises_matters_only_once_it_is_ordered(runner_for, stored):
    runner = runner_for(job := job_of(lambda seed: 1 / seed), workers=2, stored=stored)
    assert (fulfil(runner, job, [1], likely=[0]), calls()) == ([1], ["0", "1"])
    assert (fulfil(runner, job, [2], likely=[0]), calls()) == ([0.5], ["2"])
    assert not (stored and rows(Path("kept"), "failures"))
    with pytest.raises(ft.UserCodeError, match="ZeroDivisionError"):
        fulfil(runner, job, [0])


def test_a_likely_run_that_reports_no_score_matters_only_once_it_is_ordered(runner_for):
    runner = runner_for(job := job_of(lambda seed: seed or None), workers=2)
    assert fulfil(runner, job, [1], likely=[0]) == [1]
    with pytest.raises(ft.InputError, match="must report numbers"):
        fulfil(runner, job, [0])


def test_an_ordered_run_that_fails_beside_a_likely_one_gets_no_second_try(runner_for):
    runner = runner_for(job := job_of(lambda seed: 1 / seed), workers=2, stored=True)
    with pytest.raises(ft.UserCodeError, match="ZeroDivisionError"):
        fulfil(runner, job, [0], likely=[1])
    assert calls() == ["0", "1"]


def test_an_adaptive_trial_concludes_the_same_with_any_number_of_workers():
    def train(cfg, seed):
        note(seed)
        return surface(cfg, seed, gain=cfg["gain"], name=cfg["gain"])

    baseline = ft.Arm(train=train, space={"lr": ft.log(0.0005, 0.002), "gain": 0.0})
    trial = ft.Trial(baseline=baseline, idea=ft.Arm(space={"gain": 0.1}), direction="lower")
    alone, trained_alone = ft.run(trial, tuning="adaptive", workers=1), calls()
    shared, trained_shared = ft.run(trial, tuning="adaptive", workers=2), calls()
    assert len(trained_shared) > len(trained_alone) == alone.bench_report.protocol_notes.runs
    assert shared.bench_report.protocol_notes.runs == len(trained_alone)
    assert scores(shared) == scores(alone)
    assert shared.bench_report.comparison == alone.bench_report.comparison
    assert (shared.outcome, shared.findings) == (alone.outcome, alone.findings)
