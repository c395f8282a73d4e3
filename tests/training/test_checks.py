"""Batching is checked against the loop."""

import ast
import random
import subprocess
import sys
from collections import deque
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from engine_helpers import TABULAR, assert_agree, prepare, train, with_optimizer
from long_trials import NO_COLLECTING
from ordinary_arms import ARMS, SHARING, l1, mlp
from torch import nn, optim

import fairtrial as ft
from fairtrial.core.records import RunRequest
from fairtrial.core.space import centre_of
from fairtrial.experiment.options import CheckedOptions
from fairtrial.experiment.plan import set_up
from fairtrial.training.batched import check, detections
from fairtrial.training.batched.passes import JointRun
from fairtrial.training.outside_state import OutsideState


@cache
def records(name, engine):
    return train(ARMS[name](), engine)


# These never reset their state, so even on the loop a run depends on how many came before it.
NEVER_RESET = {"global_step", "own_generator", "cycled_strengths"}


def assert_same(ours, plain):
    for record, expected in zip(ours, plain, strict=True):
        rel = 1e-3 if record.engine == "batched" else 0
        assert (record.val, record.test) == pytest.approx((expected.val, expected.test), rel=rel)
        for cost in ("samples", "gradient_evaluations", "updates"):
            assert getattr(record, cost) == getattr(expected, cost)


@pytest.mark.parametrize("name", sorted(ARMS.keys() - NEVER_RESET))
def test_an_ordinary_arm_agrees_between_auto_and_the_loop(name):
    assert_same(records(name, "auto"), records(name, "loop"))
    for record in records(name, "auto"):
        assert (record.engine == "loop") == bool(record.not_batched_because)
        assert "Error" not in (record.not_batched_because or "")


def test_at_least_half_of_fifty_ordinary_arms_are_batched():
    batched = [name for name in ARMS if records(name, "auto")[0].engine == "batched"]
    assert len(ARMS) >= 50
    assert 2 * len(batched) >= len(ARMS)


@pytest.fixture
def without_detections(monkeypatch):
    for name in dir(detections):
        if name.startswith("require_"):
            monkeypatch.setattr(detections, name, lambda *_, **__: None)
    monkeypatch.setattr(JointRun, "__hash__", object.__hash__)


@pytest.mark.parametrize("name", sorted(SHARING.keys() - NEVER_RESET - {"rate_or_schedule"}))
def test_the_general_check_alone_catches_a_known_case(name, without_detections, monkeypatch):
    expected = train(SHARING[name](), "loop")
    assert_same(train(SHARING[name](), "auto"), expected)
    monkeypatch.setattr(check, "_refuse", lambda difference: None)
    unchecked = train(SHARING[name](), "auto")
    assert [it.test for it in unchecked] != pytest.approx([it.test for it in expected], rel=1e-3)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("epoch_counter", "state outside the run (`self`)"),
        ("shared_config", "state outside the run (`CONFIG`)"),
        ("own_generator", "state outside the run (`rng`)"),
        ("global_step", "state outside the run (`step`)"),
        ("cycled_strengths", "state"),
        ("attribute_on_run", "sets run.beta"),
        ("strength_or_function", "tests the type of a number"),
        ("logged_huber", "reads a tensor's value"),
    ],
)
def test_a_known_case_is_named_in_the_reason(name, reason):
    assert reason in records(name, "auto")[0].not_batched_because


def test_state_in_a_file_is_caught_though_nothing_looks_for_it(tmp_path):
    def checkpoint(run):
        if run.progress < 1:
            torch.save(run.model.state_dict(), tmp_path / "half.pt")
        else:
            run.model.load_state_dict(torch.load(tmp_path / "half.pt"))

    arm = ft.Arm(hooks=[ft.every(0.5, checkpoint)])
    assert_agree(arm, batched=False, because="did not match the same run on the loop", rel=0)


def test_rounding_at_an_unstable_rate_is_no_error():
    arm = with_optimizer(optim.Adam).but(
        model=lambda spec, cfg: mlp(nn.BatchNorm1d(16), nn.ReLU()),
        space={"lr": ft.log(0.1, 1), "epochs": 30},
    )
    engine, requests = prepare(arm, "auto")
    assert engine.plan(requests[0]).layout.stepping != "separate"


def test_a_long_run_is_compared_every_few_updates(without_detections, monkeypatch):
    monkeypatch.setattr(check, "_MOST_BYTES", 3000)  # about four copies of these weights
    assert_agree(ARMS["dropout"]())
    assert_agree(SHARING["shared_config"](), batched=False, because="did not match", rel=0)


def test_a_check_run_that_diverges_is_tried_at_a_lower_rate():
    arm = with_optimizer(optim.SGD).but(space={"lr": ft.log(10, 100)})
    assert_agree(arm)
    assert_agree(arm.but(space={"lr": 1e30}), rates=[0.01])


def test_a_log_in_a_list_is_allowed_where_the_user_insists_on_batching():
    history = []
    arm = ft.Arm(hooks=[ft.every(3, lambda run: history.append(l1(run).item()))])
    assert {record.engine for record in train(arm, "batched")} == {"batched"}
    assert "`history`" in train(arm, "auto")[0].not_batched_because


class Slotted:
    __slots__ = ("count",)
    total = 0


STEP = 0


def test_every_kind_of_outside_state_is_noticed():
    slotted, recent, seen, table = Slotted(), deque([1], 2), set(), {"inner": [0]}
    layer, array = nn.Linear(1, 1), np.zeros(2)
    python, old, torchs = random.Random(0), np.random.RandomState(0), torch.Generator()

    def advance():
        global STEP
        STEP += 1

    changes = [
        advance,
        lambda: setattr(slotted, "count", 1),
        lambda: setattr(Slotted, "total", 1),
        lambda: recent.extend([2, 3]),
        lambda: seen.add(1),
        lambda: table["inner"].append(1),
        lambda: layer.weight.data.add_(1),
        lambda: layer.eval(),
        lambda: array.fill(1),
        lambda: python.random(),
        lambda: old.rand(),
        lambda: torch.rand(1, generator=torchs),
    ]
    for change in changes:
        outside = OutsideState({"changes": changes})
        assert outside.changed_variable() is None
        change()
        assert outside.changed_variable() is not None


def test_state_that_cannot_be_read_goes_to_the_loop():
    ones = (1 for _ in iter(int, 1))
    arm = ft.Arm(loss=lambda run, batch: next(ones) * run.loss(batch))
    assert_agree(arm, batched=False, because="holds a generator", rel=0)


@pytest.mark.parametrize("name", ["teacher_in_state", "pretrained_teacher", "weight_averaging"])
def test_a_frozen_teacher_costs_no_gradient_evaluations(name):
    passes = 2 if name == "pretrained_teacher" else 1  # which calls its own model twice
    for engine in ("auto", "loop"):
        assert records(name, engine)[0].gradient_evaluations == passes * 144


def test_private_names_of_pytorch_are_in_one_module():
    found = set()
    for path in (Path(ft.__file__).parent / "training").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Attribute | ast.ImportFrom):
                name = getattr(node, "module", None) or ast.unparse(node)
                if name.startswith("torch.") and "._" in name.replace(".__", ""):
                    found.add(path.name)
    # The memory meter's base class is documented, and the loop works without it.
    assert found == {"torch_internals.py", "memory.py"}


WITHOUT_A_PRIVATE_NAME = """
import sys, torch, torch._dynamo
from engine_helpers import ft, train
del torch._C._functorch._add_batch_dim
(plain,) = train(ft.Arm(), "loop", rates=[0.01])
assert "fairtrial.training.batched.torch_internals" not in sys.modules
(ours,) = train(ft.Arm(), "auto", rates=[0.01])
assert ours.digest == plain.digest
print(ours.not_batched_because)
"""


def test_without_a_private_name_runs_go_to_the_loop():
    script = f"{NO_COLLECTING}import sys; sys.path[:] = {sys.path!r}{WITHOUT_A_PRIVATE_NAME}"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "lacks (_add_batch_dim)" in done.stdout, done.stderr


def test_a_trial_says_why_an_arm_was_not_batched():
    trial = ft.Trial(track=TABULAR, idea=SHARING["attribute_on_run"]())
    engines = ft.run(trial, seeds=8, workers=1).bench_report.protocol_notes.engines
    assert (engines["baseline"].engine, engines["idea"].engine) == ("batched", "loop")
    assert "run.beta" in engines["idea"].reason


@pytest.mark.parametrize(
    ("options", "space", "width"),
    [
        ({"seeds": 3}, {}, 1),
        ({"seeds": 3, "engine": "batched"}, {}, 16),
        ({"seeds": 4}, {}, 4),
        ({"seeds": 8}, {}, 16),
        ({"seeds": 11}, {"lr": 0.01}, 1),
        ({"seeds": 12}, {"lr": 0.01}, 16),
        ({"tuning": "adaptive"}, {}, 1),
    ],
)
def test_the_design_decides_how_many_runs_a_batch_holds(options, space, width):
    baseline = ft.Arm(space=space or None)
    trial = ft.Trial(track=TABULAR, baseline=baseline, idea=ft.Arm(clip_grad_norm=1))
    setup = set_up(trial, CheckedOptions(device="cpu", **options))
    request = RunRequest(cfg=centre_of(setup.spaces["idea"]), seed=0)
    assert setup.backend("idea").placement(request).width == width


def test_a_probe_of_the_recipe_goes_to_the_loop_without_a_check_of_its_own():
    def model(spec, cfg):
        assert cfg["beta1"] != 0.123
        return ft.build_model("mlp_tiny", spec, cfg)

    track = ft.track("regression", steps=4, n_train=128)
    options = CheckedOptions(device="cpu", tuning="per-seed")
    setup = set_up(ft.Trial(track=track, idea=ft.Arm(model=model)), options)
    cfg, backend = centre_of(setup.spaces["idea"]), setup.backend("idea")
    assert backend.placement(RunRequest(cfg=cfg, seed=0)).width > 1
    assert backend.placement(RunRequest(cfg={**cfg, "beta1": 0.123}, seed=0)).width == 1
