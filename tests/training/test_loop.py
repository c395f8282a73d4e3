"""The loop, against training written out by hand."""

import copy
import math

import pytest
import torch
from engine_helpers import TABULAR, train
from torch import nn
from torch.utils.checkpoint import checkpoint

import fairtrial as ft
from fairtrial.data.problem import problem_for


def recorded(arm, track=TABULAR, seed=0, cfg=None):
    """The initial model and the batches of one run."""
    seen = {}

    def loss(run, batch):
        if run.steps == 0:
            seen.update(start=copy.deepcopy(run.model), batches=[])
        seen["batches"].append(batch)
        return run.loss(batch)

    ft.train_model(track, arm.but(loss=loss), cfg, seed, device="cpu")
    return seen["start"], seen["batches"]


def test_a_cosine_schedule_gives_what_a_handwritten_loop_does():
    def sgd(params, cfg):
        return torch.optim.SGD(params, lr=cfg["lr"], momentum=0.9)

    def cosine(optimizer, cfg, total_steps):
        return torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, total_steps)

    model, batches = recorded(ft.Arm())
    assert [len(x) for x, _ in batches] == [20, 20, 8] * 3
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    for step, (x, y) in enumerate(batches):
        optimizer.param_groups[0]["lr"] = 0.05 * (1 + math.cos(math.pi * step / 9)) / 2
        optimizer.zero_grad()
        ((model(x) - y) ** 2).mean().backward()
        optimizer.step()

    arm = ft.Arm(optimizer=sgd, scheduler=cosine)
    trained, scores = ft.train_model(TABULAR, arm, {"lr": 0.05}, 0, device="cpu")
    for ours, theirs in zip(trained.parameters(), model.parameters(), strict=True):
        torch.testing.assert_close(ours, theirs)
    problem = problem_for(TABULAR, 0)
    raw = problem.sources["train"].y
    predictions = model(problem.test.x).detach() * raw.std() + raw.mean()
    assert scores["test"] == pytest.approx(float(((predictions - problem.test.y) ** 2).mean()))


def test_each_epoch_serves_every_example_once_in_a_new_order():
    _, batches = recorded(ft.Arm())
    epochs = torch.cat([x for x, _ in batches])[:, 0].split(48)
    expected = problem_for(TABULAR, 0).sources["train"].x[:, 0].sort().values
    assert all(epoch.sort().values.equal(expected) for epoch in epochs)
    assert not epochs[0].equal(epochs[1])


def test_arms_share_data_and_order_whatever_their_models_draw():
    def noisy(spec, cfg):
        return nn.Sequential(nn.Linear(10, 99), nn.Dropout(0.5), nn.Linear(99, 1))

    (_, plain), (_, other) = recorded(ft.Arm()), recorded(ft.Arm(model=noisy))
    assert all(a.x.equal(b.x) for a, b in zip(plain, other, strict=True))
    assert not plain[0].x.equal(recorded(ft.Arm(), seed=1)[1][0].x)


def test_a_redraw_changes_the_order_and_nothing_else():
    (start, plain), (again, redrawn) = recorded(ft.Arm()), recorded(ft.Arm(), cfg={"draw": 1})
    assert all(a.equal(b) for a, b in zip(start.parameters(), again.parameters(), strict=True))
    first, second = (torch.cat([x for x, _ in each[:3]])[:, 0] for each in (plain, redrawn))
    assert not first.equal(second)
    assert first.sort().values.equal(second.sort().values)


def test_the_callers_generators_and_threads_are_left_alone():
    torch.manual_seed(5)
    before, threads = torch.get_rng_state(), torch.get_num_threads()
    train(ft.Arm(), "auto")
    assert torch.get_rng_state().equal(before)
    assert torch.get_num_threads() == threads


def two_passes(run):
    batch = run.take(run.cfg["batch"])
    for _ in range(2):
        run.optimizer.zero_grad()
        run.loss(batch).backward()
    run.optimizer.step()


def second_derivative(run):
    params = list(run.model.parameters())
    gradients = torch.autograd.grad(run.loss(run.take()), params, create_graph=True)
    torch.autograd.grad(sum(each.square().sum() for each in gradients), params, allow_unused=True)


def round_the_forward(run):
    x, y = run.take()
    for _ in range(3):
        run.criterion(run.model.forward(x), y).backward()


def two_batches(run):
    run.optimizer.zero_grad()
    for _ in range(2):
        run.loss(run.take(12, exact=True)).backward()
    run.optimizer.step()


@pytest.mark.parametrize(
    ("step", "passes"),
    [(None, 1), (two_passes, 2), (second_derivative, 2), (two_batches, 1), (round_the_forward, 3)],
)
def test_gradient_passes_are_counted(step, passes):
    (record,) = train(ft.Arm(step=step), "loop", rates=[0.01])
    assert (record.samples, record.gradient_evaluations) == (144, 144 * passes)


def test_a_step_written_like_the_default_equals_it_bit_for_bit():
    ours, default = (train(ft.Arm(step=it), "loop", rates=[0.01])[0] for it in (two_passes, None))
    assert ours.digest == default.digest


def test_a_schedule_ends_with_the_samples_however_they_are_taken():
    rates = []

    def linear(optimizer, cfg, total_steps):
        return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / total_steps)

    note = ft.every(1, lambda run: rates.append(run.optimizer.param_groups[0]["lr"]))
    train(ft.Arm(step=two_batches, scheduler=linear, hooks=[note]), "loop", rates=[0.9])
    assert rates[-6:] == pytest.approx([0.8, 0.6, 0.5, 0.3, 0.2, 0.0])


@pytest.mark.parametrize(("period", "steps"), [(4, [4, 8]), (1 / 3, [3, 6, 9]), (1.0, [9])])
def test_hooks_run_when_due(period, steps):
    hook = ft.every(period, lambda run: run.log(step=run.steps))
    logged = train(ft.Arm(hooks=[hook]), "loop", rates=[0.01])[0].logged["step"]
    assert (logged.count, logged.total) == (len(steps), sum(steps))


def test_an_optimiser_is_evaluated_in_its_eval_mode():
    class Zeroing(torch.optim.SGD):
        def train(self):
            pass

        def eval(self):
            for param in self.param_groups[0]["params"]:
                param.data.zero_()

    arm = ft.Arm(optimizer=lambda params, cfg: Zeroing(params, lr=cfg["lr"]))
    for record in [*train(arm, "loop"), *train(arm, "batched")]:
        assert record.test == pytest.approx(record.constant_test)
        assert record.predicts_constant


def test_an_optimiser_that_needs_a_closure_gets_one():
    arm = ft.Arm(optimizer=lambda params, cfg: torch.optim.LBFGS(params, lr=cfg["lr"], max_iter=3))
    (record,) = train(arm, "auto", rates=[0.1])
    assert "closure" in record.not_batched_because
    assert record.gradient_evaluations == 3 * record.samples


def test_hooks_can_take_neither_validation_nor_test_data():
    for source in ("val", "test"):
        with pytest.raises(ft.InputError, match=f"Unknown source '{source}'"):
            train(ft.Arm(step=lambda run, source=source: run.take(4, source)), "loop")


SHARED = nn.Linear(10, 1)
MISTAKES = {
    r"shape \(20, 3\).*needs \(20, 1\)": ft.Arm(model=lambda spec, cfg: nn.Linear(10, 3)),
    r"shape \(20,\).*needs \(20, 1\)": ft.Arm(
        model=lambda spec, cfg: nn.Sequential(nn.Linear(10, 1), nn.Flatten(0))
    ),
    "would broadcast": ft.Arm(loss=lambda run, b: ((run.model(b.x)[:, 0] - b.y) ** 2).mean()),
    "one number": ft.Arm(loss=lambda run, b: run.model(b.x)),
    "must return an nn.Module": ft.Arm(model=lambda spec, cfg: None),
    "fresh model": ft.Arm(model=lambda spec, cfg: SHARED),
    "no trainable parameters": ft.Arm(model=lambda spec, cfg: nn.ReLU()),
    "must return a torch.optim.Optimizer": ft.Arm(optimizer=lambda params, cfg: None),
    "takes no argument": ft.Arm(
        scheduler=lambda opt, cfg, steps: torch.optim.lr_scheduler.ReduceLROnPlateau(opt)
    ),
    "would never end": ft.Arm(step=lambda run: None),
    "Unknown model 'mlp'": ft.Arm(model="mlp"),
    "batch must be": ft.Arm(space={"batch": 0}),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_in_an_arm_is_named(message):
    with pytest.raises(ft.InputError, match=message):
        train(MISTAKES[message], "auto")


def test_a_pairwise_loss_is_no_mistake():
    def ranking(run, batch):
        outputs = run.model(batch.x)
        return ((outputs - outputs[:, 0]) - (batch.y - batch.y[:, 0])).square().mean()

    assert math.isfinite(train(ft.Arm(loss=ranking), "auto")[0].test)


def test_a_late_bug_in_the_users_code_names_the_run():
    with pytest.raises(ft.UserCodeError, match=r"idea arm \(seed 0, lr=0.004") as caught:
        train(ft.Arm(hooks=[ft.every(8, lambda run: 1 / 0)]), "auto")
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_peak_memory_follows_the_model():
    small, large = (
        train(ft.Arm(space={"width": width}), "loop", rates=[0.01])[0] for width in (64, 512)
    )
    # Adam holds four numbers of four bytes for each parameter, and a few temporaries.
    for record in (small, large):
        assert 16 * record.parameters < record.peak_memory_bytes < 32 * record.parameters


def through_numpy(run):
    x, y = run.take()
    params = dict(run.model.named_parameters())

    def loss(params):
        return run.criterion(torch.func.functional_call(run.model, params, x), y)

    for name, gradient in torch.func.grad(loss)(params).items():
        params[name].grad = torch.tensor(gradient.detach().numpy().tolist())
    run.optimizer.step()


def sparse(spec, cfg):
    class Binned(nn.EmbeddingBag):
        def forward(self, x):
            return super().forward((x * 4).long())

    return Binned(4, 1, sparse=True)


UNUSUAL = {
    "torch.func and numpy": ft.Arm(step=through_numpy),
    "lazy": ft.Arm(model=lambda spec, cfg: nn.LazyLinear(1)),
    "sparse": ft.Arm(model=sparse, optimizer=lambda p, cfg: torch.optim.SparseAdam(p, cfg["lr"])),
    "parametrised": ft.Arm(
        model=lambda spec, cfg: nn.utils.parametrizations.spectral_norm(nn.Linear(10, 1))
    ),
    "compiled": ft.Arm(model=lambda spec, cfg: torch.compile(nn.Linear(10, 1), backend="eager")),
    "checkpointed": ft.Arm(
        loss=lambda run, b: run.criterion(checkpoint(run.model, b.x, use_reentrant=False), b.y)
    ),
    "autocast": ft.Arm(loss=torch.autocast("cpu")(lambda run, batch: run.loss(batch))),
}


@pytest.mark.parametrize("name", UNUSUAL)
def test_unusual_pytorch_trains_as_on_the_loop(name):
    ours, plain = (train(UNUSUAL[name], engine) for engine in ("auto", "loop"))
    assert [it.test for it in ours] == pytest.approx([it.test for it in plain], rel=1e-3)
