"""Arms on a track, whose rounding depends on where and how they train."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch
from engine_helpers import SMALL, TABULAR
from long_trials import lines, scores
from torch import nn

import fairtrial as ft
from fairtrial.execution import dispatch, worker_count
from fairtrial.experiment.options import CheckedOptions
from fairtrial.experiment.plan import set_up
from fairtrial.training.fingerprint import Fingerprint

FIXED = ft.Arm(space={"lr": 0.01, "width": ft.choice(8)})


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def workers_pay(monkeypatch):
    monkeypatch.setattr(worker_count, "START_SECONDS", 1e-9)
    monkeypatch.setattr(worker_count, "cores", lambda: 4)


class Sign(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.sign()

    @staticmethod
    def backward(context, gradient):
        return gradient


class Net(nn.Module):
    def __init__(self, spec, cfg):
        super().__init__()
        self.first, self.last = nn.Linear(spec.input_shape[0], 8), nn.Linear(8, 1)

    def forward(self, x):
        return self.last(Sign.apply(self.first(x)))


class Descent(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for param in group["params"]:
                param -= group["lr"] * param.grad


def note_process(run):
    with open("pids.log", "a") as file:
        file.write(f"{os.getpid()}\n")


def processes():
    return {int(pid) for (pid,) in lines(Path("pids.log"))}


def test_workers_start_when_they_pay_and_change_no_bit(workers_pay, monkeypatch):
    """In double precision: a batched arm, one with its own classes, and one that cannot travel."""
    pool = dispatch.LocalWorkers
    monkeypatch.setattr(dispatch, "LocalWorkers", lambda count, cores: pool(1, cores))  # one import
    idea = ft.Arm(model=Net, optimizer=lambda params, cfg: Descent(params, {"lr": cfg["lr"]}))
    monkeypatch.setattr(
        nn.functional, "mish", lambda x, inplace: x.sin()
    )  # a worker would have the true one
    patched = ft.Arm(model=lambda spec, cfg: nn.Sequential(nn.Mish(), nn.Linear(10, 1)))
    baseline = FIXED.but(hooks=[ft.every(1.0, note_process)])
    torch.set_default_dtype(torch.float64)
    try:
        track = ft.track("tabular", **SMALL)
        trials = [ft.Trial(track=track, baseline=baseline, idea=it) for it in (idea, patched)]
        alone = ft.run_all(trials, seeds=50, workers=1)
        assert processes() == {os.getpid()}
        shared = ft.run_all(trials, seeds=50)
    finally:
        torch.set_default_dtype(torch.float32)
    elsewhere = [it for it in lines(Path("pids.log")) if it != [str(os.getpid())]]
    assert len(elsewhere) > 2 * 16  # more than the pack that both workers check
    assert shared[0].bench_report.protocol_notes.engines["baseline"].engine == "batched"
    assert list(map(scores, shared)) == list(map(scores, alone))


def test_an_arm_with_side_effects_stays_in_this_process(workers_pay):
    seen = []
    baseline = FIXED.but(hooks=[ft.every(1.0, lambda run: seen.append(1))])
    result = ft.run(
        ft.Trial(track=TABULAR, baseline=baseline, idea=ft.Arm()), seeds=5, engine="loop"
    )
    notes = result.bench_report.protocol_notes
    assert len(seen) == notes.runs + notes.short_runs


def test_an_arm_that_trains_itself_stays_in_this_process(workers_pay):
    arm = ft.Arm(train=lambda cfg, seed: os.getpid())
    result = ft.run(ft.Trial(baseline=arm, idea=ft.Arm(), direction="lower"))
    assert set(scores(result)[1]) == {os.getpid()}


def test_little_work_gets_no_workers(monkeypatch):
    monkeypatch.setattr(worker_count, "cores", lambda: 3)
    job = set_up(ft.Trial(track=TABULAR, idea=ft.Arm()), CheckedOptions()).jobs["idea"]
    estimate = worker_count.WorkerEstimate()
    estimate.note(job, cpu_seconds=1.0)
    assert [estimate.workers({job: packs}) for packs in (19, 20, 1000)] == [1, 2, 3]


def test_small_rounds_of_slow_runs_get_workers_and_of_short_ones_do_not(monkeypatch):
    monkeypatch.setattr(worker_count, "cores", lambda: 3)
    job = set_up(ft.Trial(track=TABULAR, idea=ft.Arm()), CheckedOptions()).jobs["idea"]

    def workers_by_round(seconds):
        estimate = worker_count.WorkerEstimate()
        for _ in range(4):
            estimate.note_start(job)
            estimate.note(job, cpu_seconds=seconds)
            yield estimate.workers({job: 1})
            estimate.note_start(job)

    assert list(workers_by_round(17.0)) == [2, 3, 3, 3]
    assert list(workers_by_round(6.0)) == [1, 1, 2, 2]
    assert list(workers_by_round(1.0)) == [1, 1, 1, 1]


@pytest.mark.parametrize(
    ("options", "device"),
    [
        ({"slurm": "gpu", "device": "cuda"}, "cuda"),
        ({"slurm": "gpu", "slurm_gpus": 2}, "cuda"),
        ({"slurm": "gpu", "slurm_option": ["gres=gpu:a100:1"]}, "cuda"),
        ({"slurm": "gpu", "slurm_gpus": 1, "device": "cpu"}, "cpu"),
        ({"slurm": "main"}, "cpu"),
        ({"ray": "auto", "ray_gpus": 0.5}, "cuda"),
    ],
)
def test_a_clusters_gpus_need_none_on_this_machine(options, device):
    setup = set_up(ft.Trial(track=TABULAR, idea=ft.Arm()), CheckedOptions(**options))
    assert setup.jobs["idea"].device == device


def test_stored_runs_and_new_neighbours_change_no_bit():
    trial = ft.Trial(track=TABULAR, baseline=FIXED, idea=ft.Arm(space={"weight_decay": 0.1}))
    ft.run(trial, seeds=3, store="kept")
    widened = ft.run(trial, seeds=7, store="kept")
    assert widened.bench_report.protocol_notes.stored_runs >= 2 * 3
    assert scores(widened) == scores(ft.run(trial, seeds=7))
    looped = ft.run(trial, seeds=3, store="kept", engine="loop")
    assert looped.bench_report.protocol_notes.stored_runs == 0


def test_changed_data_are_seen_wherever_they_come_from():
    def stored_runs(last):
        np.save("x.npy", np.append(np.arange(29.0), last).reshape(30, 1))

        def data(seed):
            x = np.load(next(Path().glob("x*")))
            return [(part, part) for part in np.split(x, 3)]

        track = ft.Track(name="mine", data=data, space={"epochs": 1})
        trial = ft.Trial(track=track, baseline=FIXED, idea=ft.Arm())
        result = ft.run(trial, seeds=1, store="kept", engine="loop")
        return result.bench_report.protocol_notes.stored_runs

    assert [stored_runs(last) > 0 for last in (1, 2, 1)] == [False, False, True]


def test_weights_and_decorated_steps_are_read():
    def digest(weight, rate):
        class Own(torch.optim.SGD):
            @torch.no_grad()
            def step(self):
                return rate

        teacher = nn.Linear(2, 2, bias=False).bfloat16()
        teacher.weight.data.fill_(weight)
        before = Fingerprint().of(teacher, Own)
        Own(teacher.parameters())
        assert Fingerprint().of(teacher, Own) == before
        return before

    assert digest(1, 1) == digest(1, 1)
    assert len({digest(1, 1), digest(2, 1), digest(1, 2)}) == 3
