"""A run on the loop resumes bit for bit, or starts again. The oracle is the unbroken run."""

import warnings
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from engine_helpers import SMALL, TINY_LANGUAGE, between, prepare, with_optimizer
from ordinary_arms import ARMS
from torch import nn

import fairtrial as ft
from fairtrial.training.backend import CHECKPOINT_FOLDER
from fairtrial.training.loop import checkpoints
from fairtrial.training.loop.trainer import Loop


@pytest.fixture
def resumes(tmp_path, monkeypatch):
    """Interrupts a run, and checks the second attempt's record. True if that did not start again.

    Each attempt makes its arm and options anew, as a new process would.
    """
    steps, step = [], Loop.step
    monkeypatch.setattr(Loop, "step", lambda loop: steps.append(1) or step(loop))

    def stop_after_saving(loop, path):
        def between_steps():
            if loop.training.clock.progress > 0.6:
                with warnings.catch_warnings(action="ignore"), monkeypatch.context() as patch:
                    patch.setattr(checkpoints, "INTERVAL_SECONDS", -1)
                    saver(loop, path)()
                raise KeyboardInterrupt

        return between_steps

    def attempt(make, options, folder):
        backend, (request,) = prepare(make(), "loop", rates=[0.004], **options())
        plan, token = backend.plan(request), CHECKPOINT_FOLDER.set(folder)
        steps.clear()
        try:
            return repr(replace(backend.train([request], plan)[0], seconds=0)), len(steps)
        finally:
            CHECKPOINT_FOLDER.reset(token)

    def check(make, options=dict, damage=lambda path: None):
        expected, all_steps = attempt(make, options, None)
        (tmp_path / "loop.pt").unlink(missing_ok=True)
        with monkeypatch.context() as patch:
            patch.setattr(checkpoints, "_saver", stop_after_saving)
            with pytest.raises(KeyboardInterrupt):
                attempt(make, options, tmp_path)
        damage(tmp_path / "loop.pt")
        with warnings.catch_warnings(record=True) as check.warnings:
            found, steps_taken = attempt(make, options, tmp_path)
        assert found == expected
        return steps_taken < all_steps

    saver = checkpoints._saver
    return check


def test_ordinary_arms_get_their_unbroken_records_and_most_resume(resumes):
    again = {name for name, make in ARMS.items() if not resumes(make)}
    assert {"global_step", "own_generator", "cycled_strengths", "teacher_in_state"} <= again
    assert len(again) < len(ARMS) / 3, again


class Counting(nn.Module):
    """Its state is in no `state_dict`."""

    def __init__(self):
        super().__init__()
        self.calls, self.noise = 0, torch.Generator().manual_seed(1)
        self.register_buffer("mean", torch.zeros(8), persistent=False)

    def forward(self, x):
        if self.training:
            self.calls += 1
            self.mean += x.detach().mean(0) + torch.rand(8, generator=self.noise)
        return x + self.mean / self.calls


def view_of_a_weight(run):
    run.state.setdefault("bias", run.model[0].bias.data).mul_(0.5)


def with_a_counter_in_a_closure(spec, cfg):
    calls = []
    model = nn.Linear(10, 1)
    model.register_forward_hook(lambda _, __, output: calls.append(1) or output / len(calls))
    return model


def late_gradient_hook(run):
    if run.steps == 2:
        run.model[0].weight.register_hook(lambda gradient: gradient.sign())


class Drifting(torch.utils.data.Dataset):
    def __init__(self):
        self.rng = torch.Generator().manual_seed(0)

    def __len__(self):
        return 40

    def __getitem__(self, at):
        x = torch.rand(10, generator=self.rng)
        return x, x[:1]


def drifting():
    fixed = torch.ones(4, 10), torch.ones(4, 1)
    track = ft.Track(name="own", data=lambda seed: (Drifting(), fixed, fixed), space={"epochs": 4})
    return {"track": track}


LAYERS = between(nn.Tanh)


@pytest.mark.parametrize(
    ("arm", "options", "expected"),
    [
        (between(Counting), dict, True),
        (between(nn.Dropout), lambda: {"repeat": 1}, True),
        (between(nn.Dropout).but(precision="float16", accumulate=2, clip_grad_norm=1), dict, True),
        (with_optimizer(torch.optim.LBFGS, max_iter=2), dict, True),
        (ft.Arm(), lambda: {"track": ft.track("language", **TINY_LANGUAGE)}, True),
        (ft.Arm(), lambda: {"track": ft.track("dynamics", window=4, **SMALL)}, True),
        (LAYERS.but(hooks=[ft.every(1, view_of_a_weight)]), dict, False),
        (LAYERS.but(hooks=[ft.every(1, late_gradient_hook)]), dict, False),
        (ft.Arm(model=with_a_counter_in_a_closure), dict, False),
        (LAYERS, drifting, False),
    ],
)
def test_a_run_resumes_only_if_its_checkpoint_holds_all_its_state(resumes, arm, options, expected):
    assert resumes(arm.but, options) == expected, [str(it.message) for it in resumes.warnings]
    assert expected or "starts again, because it holds" in str(resumes.warnings[0].message)


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_damaged_checkpoint_is_dropped_and_none_runs_code(resumes, tmp_path):
    assert not resumes(LAYERS.but, damage=lambda it: it.write_bytes(it.read_bytes()[:999]))
    assert not resumes(LAYERS.but, damage=lambda it: torch.save(Touches(tmp_path / "ran"), it))
    assert not (tmp_path / "ran").exists()
