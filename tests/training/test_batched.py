"""The batched engine, against the loop."""

import math
import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from engine_helpers import (
    DYNAMICS,
    TABULAR,
    assert_agree,
    between,
    prepare,
    train,
    with_model,
    with_optimizer,
)
from torch import nn, optim
from torch.nn import functional

import fairtrial as ft
from fairtrial.training.batched.trainer import BatchedTrainer


@pytest.mark.parametrize("model", ["mlp_tiny", "cnn_small", "rnn_small", "transformer_tiny"])
@pytest.mark.parametrize("task", ["regression", "classification"])
def test_the_built_in_models_agree(model, task):
    images = torch.rand(80, 2, 5, 5, generator=torch.Generator().manual_seed(0))
    track = DYNAMICS
    if task == "classification":
        small = {"epochs": 3, "batch": 20}
        track = ft.Track.from_arrays(
            images, torch.arange(80) % 3, metric="cross_entropy", space=small
        )
    assert_agree(ft.Arm(model=model), track=track)


class Recurrent(nn.Module):
    def __init__(self, kind, **settings):
        super().__init__()
        self.layers = kind(3, 6, **settings)
        self.head = nn.Linear(6 * (1 + self.layers.bidirectional), 2)

    def forward(self, x):
        steps, last = self.layers(x if self.layers.batch_first else x.transpose(0, 1))
        memory = last[-1].sum(0).mean(-1, keepdim=True) if isinstance(last, tuple) else 0
        return self.head(steps.mean(int(self.layers.batch_first))) + memory


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (nn.GRU, {"num_layers": 2, "bidirectional": True, "batch_first": True}),
        (nn.GRU, {"num_layers": 2, "dropout": 0.3, "bias": False}),
        (nn.LSTM, {"num_layers": 2, "bidirectional": True}),
        (nn.RNN, {"batch_first": True}),
        (nn.RNN, {"nonlinearity": "relu"}),
    ],
)
def test_recurrent_layers_agree(kind, settings):
    assert_agree(ft.Arm(model=lambda spec, cfg: Recurrent(kind, **settings)), track=DYNAMICS)


class Attends(nn.Module):
    def __init__(self, how):
        super().__init__()
        self.how, self.embed, self.head = how, nn.Linear(3, 8), nn.Linear(8, 2)
        self.layer = nn.TransformerDecoderLayer(8, 2, 8, dropout=0.3, batch_first=True)
        self.plain = nn.MultiheadAttention(8, 2, dropout=0.3, bias=False)

    def forward(self, x):
        return self.head(self.how(self, self.embed(x), x[..., 0] > 1.5).mean(1))


def grouped(model, x, _):
    query = x.unflatten(2, (4, 2)).transpose(1, 2)
    allowed = torch.ones(4, 4, dtype=torch.bool).triu(1)  # the last row allows nothing
    mixed = functional.scaled_dot_product_attention(
        query, query[:, :2], query[:, 2:], allowed, 0.3 * model.training, scale=2, enable_gqa=True
    )
    return mixed.transpose(1, 2).flatten(2)


CAUSAL = nn.Transformer.generate_square_subsequent_mask(4)
ATTENTION = {
    "causal and cross": lambda model, x, _: model.layer(x, x.flip(1), CAUSAL, tgt_is_causal=True),
    "padded": lambda model, x, pad: model.layer(x, x, tgt_key_padding_mask=pad & CAUSAL[0].bool()),
    "with its weights": lambda model, x, _: model.plain(*[x.transpose(0, 1)] * 3)[0].transpose(
        0, 1
    ),
    "grouped and masked": grouped,
}


@pytest.mark.parametrize("name", ATTENTION)
def test_attention_with_dropout_agrees(name):
    # With SGD, since Adam would amplify the rounding in the keys' bias, which has no gradient.
    arm = with_optimizer(optim.SGD, momentum=0.9)
    assert_agree(arm.but(model=lambda spec, cfg: Attends(ATTENTION[name])), track=DYNAMICS)


class Noisy(nn.Module):
    def forward(self, x):
        return x + 0.3 * torch.randn_like(x) * torch.rand(8) if self.training else x


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(8, 8), nn.Linear(8, 8)
        self.second.weight = self.first.weight
        self.first.bias.requires_grad_(False)
        self.register_buffer("scale", torch.rand(8))

    def forward(self, x):
        return self.second(self.first(x).tanh()) * self.scale


class Spare(nn.Module):
    def __init__(self):
        super().__init__()
        self.unused = nn.Linear(2, 2)

    def forward(self, x):
        return x


LAYERS = {
    "dropout": lambda: nn.Dropout(0.3),
    "dropout in place": lambda: nn.Dropout(0.3, inplace=True),
    "batch norm": lambda: nn.Sequential(nn.Tanh(), nn.BatchNorm1d(8)),
    "layer norm": lambda: nn.LayerNorm(8),
    "layer norm without weights": lambda: nn.LayerNorm(8, elementwise_affine=False),
    "dropout of everything": lambda: nn.Dropout(1.0),
    "one unit, no bias": lambda: nn.Sequential(nn.Linear(8, 1, bias=False), nn.Linear(1, 8)),
    "wide": lambda: nn.Sequential(nn.Linear(8, 40, bias=False), nn.Tanh(), nn.Linear(40, 8)),
    "noise": Noisy,
    "tied, frozen and buffered": Tied,
    "unused parameters": Spare,
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers_agree(name):
    assert_agree(between(LAYERS[name]))


def test_a_class_defined_inside_the_model_function_is_batched():
    def model(spec, cfg):
        class Scaled(nn.Linear):
            def forward(self, x):
                return super().forward(x) * gain

        gain = cfg["gain"]
        return Scaled(10, 1)

    assert_agree(ft.Arm(model=model, space={"gain": 3}))


class Clipped(optim.Optimizer):
    """Not element-wise, counts in Python, draws noise, and rebinds `p.data`."""

    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})
        self.calls = 0

    def step(self, closure=None):
        self.calls += 1
        params = self.param_groups[0]["params"]
        norm = torch.linalg.svdvals(params[0].grad).sum()
        rate = 20 * self.param_groups[0]["lr"] * min(1, self.calls / 6) / float(norm)
        for param in params:
            param.data = param.data - rate * param.grad + 1e-3 * torch.randn_like(param)


class Halved(optim.Adam):
    def step(self, closure=None):
        if self.state and int(next(iter(self.state.values()))["step"]) >= 5:
            self.param_groups[0]["lr"] /= 2
        super().step()


def late_hook(params, cfg):
    optimizer, calls = optim.Adam(params, lr=cfg["lr"]), []

    def freeze_late(*_):
        calls.append(None)
        optimizer.param_groups[0]["lr"] *= len(calls) < 6

    optimizer.register_step_pre_hook(freeze_late)
    return optimizer


def by_name(params, cfg):
    weights = [param for name, param in params.named.items() if name.endswith("weight")]
    biases = [param for name, param in params.named.items() if name.endswith("bias")]
    groups = [{"params": weights[1:], "weight_decay": 2.0}, {"params": weights[:1], "lr": 0.02}]
    return [optim.AdamW(groups, lr=cfg["lr"]), optim.SGD(biases, lr=10 * cfg["lr"])]


def muon(params, cfg):
    matrices = [param for param in params if param.ndim == 2]
    rest = [param for param in params if param.ndim != 2]
    return optim.Muon(matrices, lr=cfg["lr"]), optim.AdamW(rest, lr=cfg["lr"])


OPTIMIZERS = {
    "adam with decay": with_optimizer(optim.Adam, weight_decay=0.1, amsgrad=True),
    "adam ascending": with_optimizer(optim.Adam, weight_decay=0.1, maximize=True),
    "adamw": with_optimizer(optim.AdamW, weight_decay=3.0, betas=(0.8, 0.9)),
    "sgd": with_optimizer(optim.SGD, momentum=0.9, nesterov=True, weight_decay=0.5),
    "nadam": with_optimizer(optim.NAdam, weight_decay=3.0, decoupled_weight_decay=True),
    "radam": with_optimizer(optim.RAdam, weight_decay=0.1),
    "rmsprop": with_optimizer(optim.RMSprop, momentum=0.5, centered=True, weight_decay=0.1),
    "adamax": with_optimizer(optim.Adamax, weight_decay=0.1),
    "adadelta": with_optimizer(optim.Adadelta, weight_decay=0.1),
    "adagrad": with_optimizer(optim.Adagrad),
    "adafactor": with_optimizer(optim.Adafactor),
    "hand-written": with_optimizer(Clipped),
    "subclass": with_optimizer(Halved),
    "hooked": ft.Arm(optimizer=late_hook),
    "groups, by name": ft.Arm(optimizer=by_name),
    "eps follows the rate": ft.Arm(optimizer=lambda p, c: optim.Adam(p, c["lr"], eps=c["lr"])),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimisers_agree(name):
    assert_agree(OPTIMIZERS[name])


def test_muon_agrees():
    assert_agree(ft.Arm(optimizer=muon), rel=5e-3)  # it rounds to bfloat16


@pytest.mark.parametrize("optimizer", [ft.Arm(), with_optimizer(Halved)])
def test_a_schedule_of_rate_and_momentum_agrees(optimizer):
    def one_cycle(optimizer, cfg, total_steps):
        return optim.lr_scheduler.OneCycleLR(optimizer, 5 * cfg["lr"], total_steps)

    assert_agree(optimizer.but(scheduler=one_cycle))


def mixup(run, batch):
    share = torch.rand((), generator=run.rng("mixup"))
    partner = torch.randperm(len(batch.x), generator=run.rng("mixup"))
    outputs = run.model(share * batch.x + (1 - share) * batch.x[partner])
    losses = [run.criterion(outputs, y) for y in (batch.y, batch.y[partner])]
    return share * losses[0] + (1 - share) * losses[1]


def consistency(run, batch):
    spread = run.model(run.take(5, "unlabelled").x).var()
    run.log(spread=spread, acted=True)
    return run.loss(batch) + 100 * run.cfg["lr"] * run.progress * spread


def with_unlabelled(seed):
    return {**TABULAR.data(seed), "unlabelled": torch.rand(12, 10)}


def test_mixup_agrees():
    assert_agree(ft.Arm(loss=mixup))


def test_a_loss_with_its_own_source_ranges_and_log_agrees():
    track = ft.Track(name="semi", data=with_unlabelled, space={"epochs": 3, "batch": 20})
    assert assert_agree(ft.Arm(loss=consistency), track=track)[0].samples == 144 + 3 * 12


def test_a_hook_that_replaces_a_buffer_keeps_its_batching():
    def rescale(run):
        layer = run.model[1]
        run.state["calls"] = run.state.get("calls", 0) + 1
        layer.scale = layer.second.bias.grad.sign() + torch.rand(8) * run.state["calls"]

    assert_agree(between(Tied).but(hooks=[ft.every(4, rescale)]))


def halve_rate(run):
    run.optimizer.param_groups[0]["lr"] /= 2


@pytest.mark.parametrize("optimizer", [ft.Arm(), with_optimizer(optim.Adagrad)])
def test_a_hook_that_uses_the_optimiser_late_keeps_its_batching(optimizer):
    assert_agree(optimizer.but(hooks=[ft.every(5, halve_rate)]))


def test_augmented_datasets_agree():
    examples = [(torch.full((3,), index / 40), index / 20.0) for index in range(60)]
    track = ft.Track.from_datasets(
        examples[:48], examples[48:], augment=lambda x: x + torch.randn_like(x), space={"epochs": 3}
    )
    assert_agree(ft.Arm(), track=track)


def penalised_late(is_penalised):
    """From the fifth step on."""

    def loss(run, batch):
        chosen = [param for param in run.model.parameters() if is_penalised(param)]
        return run.loss(batch) + (run.steps > 3) * sum(param.abs().sum() for param in chosen)

    return between(tagged).but(loss=loss)


def tagged():
    layer = nn.Linear(8, 8)
    layer.weight.sparse = True
    layer.bias.requires_grad_(False)
    return layer


def halves_its_strength(run, batch):
    strength = abs(run.cfg["lr"])
    same = strength
    same *= 0.5 if run.steps > 3 else 1
    rate = run.cfg["lr"]
    rate += strength * (run.steps > 3)
    return run.loss(batch) + 100 * (rate + same) * run.model(batch.x).square().mean()


class Embeds(nn.Module):
    def __init__(self, **settings):
        super().__init__()
        self.table = nn.Embedding(4, 8, **settings)

    def forward(self, x):
        return x + self.table((2 * x[:, 0] + 2).long().clamp(0, 3))


def extrapolates(run):
    for param in run.model.parameters():
        before, run.state[param] = run.state.get(param, param.data), param.data
        param.data = 2 * param.data - before


def slows_by(read):
    def scheduler(optimizer, cfg, total_steps):
        param = optimizer.param_groups[0]["params"][0]
        return optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: 1 / (1 + float(read(optimizer, param))) if step > 3 else 1
        )

    return ft.Arm(scheduler=scheduler)


AS_ON_THE_LOOP = {
    "requires_grad": penalised_late(lambda param: param.requires_grad),
    "isinstance": penalised_late(lambda param: isinstance(param, nn.Parameter)),
    "a tag on a parameter": penalised_late(lambda param: getattr(param, "sparse", False)),
    "arithmetic on a range's value": ft.Arm(loss=halves_its_strength),
    "padding": between(lambda: Embeds(padding_idx=-2)),
    "padding, by frequency": between(lambda: Embeds(padding_idx=1, scale_grad_by_freq=True)),
    "a hook that keeps and rebinds p.data": ft.Arm(hooks=[ft.every(4, extrapolates)]),
    "a scheduler that reads the state": slows_by(lambda it, param: it.state[param]["step"]),
    "a scheduler that reads a gradient": slows_by(lambda it, param: 9 * param.grad.norm()),
}


@pytest.mark.parametrize("name", AS_ON_THE_LOOP)
def test_code_sees_in_a_batch_what_it_sees_on_the_loop(name):
    assert_agree(AS_ON_THE_LOOP[name])


class WarmsUp(nn.Module):
    """Looks stateless for its first steps."""

    calls = 0

    def forward(self, x):
        self.calls += self.training
        return x * (2 if self.calls > 6 else 1)


class Projects(nn.Module):
    def __init__(self):
        super().__init__()
        self.matrix = torch.randn(8, 8)

    def forward(self, x):
        return x @ self.matrix


class Branches(nn.Module):
    def forward(self, x):
        return x if x.mean() > 0 else -x


class Averages(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(8))

    def forward(self, x):
        self.mean = 0.5 * self.mean + 0.5 * x.detach().mean(0)
        return x - self.mean


class Aliases(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(8))
        self.gains = [self.gain]

    def forward(self, x):
        return x * self.gains[0]


def clips_gradients():
    layer = nn.Linear(8, 8)
    layer.weight.register_hook(lambda gradient: gradient.clamp(-1e-3, 1e-3))
    return layer


def reads_the_rate(spec, cfg):
    model = nn.Linear(10, 1)
    model.register_forward_hook(lambda module, inputs, output: output * (1 + 50 * cfg["lr"]))
    return model


def late(draw):
    return ft.Arm(loss=lambda run, b: run.loss(b) * (draw(run) if run.steps > 5 else 1))


def counting_loss(run, batch):
    run.state["calls"] = run.state.get("calls", 0) + 1
    return run.loss(batch) * run.state["calls"]


def set_attribute(run):
    run.model[1].p = float(torch.rand(())) / 2


LATEST = {}


def noting_the_latest(spec, cfg):
    LATEST.update(model=nn.Linear(10, 1), rate=cfg["lr"])
    return LATEST["model"]


class AtTheLatestRate(optim.SGD):
    def step(self):
        for param in self.param_groups[0]["params"]:
            param.data -= LATEST["rate"] / 100 * param.grad


def masks_gradients(run):
    run.model.head.weight.register_hook(torch.zeros_like)


def recovers(run):
    try:
        return run.model.head.bias.item()
    except RuntimeError:
        return 1


def slightly_otherwise(run, batch):
    bias = run.model.head.bias
    return run.loss(batch) + hasattr(run.cfg["lr"], "hex") * (bias - bias.detach()).sum()


def twins():
    layers = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8))
    layers[1].bias.data = layers[0].bias.data
    return layers


class KeepsAView(nn.Module):
    def __init__(self):
        super().__init__()
        self.shift = nn.Parameter(torch.zeros(8))
        self.view = self.shift.data

    def forward(self, x):
        return x + self.shift + self.view


TRAPS = {
    "a rate in a global": (
        with_optimizer(AtTheLatestRate).but(model=noting_the_latest),
        "outside the run (`LATEST`)",
    ),
    "a model in a global": (
        late(lambda run: LATEST["model"].bias.sum()).but(model=noting_the_latest),
        "outside the run",
    ),
    "another gradient": (
        ft.Arm(loss=slightly_otherwise, space={"epochs": 0.4}),
        "its weights were updated differently",
    ),
    "late gradient hook": (ft.Arm(hooks=[ft.every(5, masks_gradients)]), "gradient hooks"),
    "caught error": (late(recovers), "reads a tensor's value"),
    "shared memory": (between(twins), "share their memory"),
    "view of a parameter": (between(KeepsAView), "plain attribute"),
    "Python state": (between(WarmsUp), "1.calls changes during training"),
    "plain tensor": (between(Projects), "1.matrix differs from run to run"),
    "control flow": (between(Branches), "branches on a tensor's value"),
    "replaced buffer": (between(Averages), "replaces 'mean'"),
    "aliased parameter": (between(Aliases), "plain attribute"),
    "gradient hook": (between(clips_gradients), "gradient hooks"),
    "closure": (ft.Arm(model=reads_the_rate), "_forward_hooks differs"),
    "unusual layer": (between(lambda: nn.AlphaDropout(0.2)), "random numbers"),
    "another result": (
        ft.Arm(loss=lambda run, b: run.loss(b) * (1 + hasattr(run.cfg["lr"], "hex"))),
        "its loss at update 1 was",
    ),
    "numpy": (late(lambda run: np.random.rand()), "random numbers"),
    "random": (late(lambda run: random.random()), "random numbers"),
    "in-place draw": (late(lambda run: torch.empty(()).uniform_()), "random numbers"),
    "own stream": (
        late(lambda run: torch.empty(()).uniform_(generator=run.rng("mine"))),
        "rng('mine')",
    ),
    "state": (ft.Arm(loss=counting_loss), "run.state"),
    "hook on an attribute": (
        between(nn.Dropout).but(hooks=[ft.every(5, set_attribute)]),
        "1.p is set by a hook",
    ),
    "hook that freezes": (
        ft.Arm(hooks=[ft.every(5, lambda run: run.model.first.requires_grad_(False))]),
        "freezes",
    ),
    "hook that takes": (ft.Arm(hooks=[ft.every(5, lambda run: run.take())]), "training data"),
    "step": (ft.Arm(step=lambda run: run.loss(run.take())), "own step"),
    "large": (ft.Arm(space={"width": 512}), "large enough"),
}


@pytest.mark.parametrize("name", TRAPS)
def test_what_cannot_be_batched_goes_to_the_loop_with_a_reason(name):
    arm, reason = TRAPS[name]
    assert_agree(arm, batched=False, because=reason, rel=0)


def test_a_refusal_midway_is_met_once_and_not_in_every_batch(monkeypatch):
    built, build = [], BatchedTrainer.__init__
    monkeypatch.setattr(BatchedTrainer, "__init__", lambda *it: built.append(1) or build(*it))

    def count_batches(rates):
        built.clear()
        assert {it.engine for it in train(TRAPS["random"][0], "auto", rates=rates)} == {"loop"}
        return len(built)

    assert count_batches([0.01] * 17) == count_batches([0.01]) > 0


class Factorises(nn.Module):
    def forward(self, x):
        return x @ torch.linalg.cholesky(x.T @ x + torch.eye(8))


def test_one_runs_failed_factorisation_leaves_later_batches_batched():
    arm = between(Factorises).but(optimizer=with_optimizer(optim.SGD).optimizer)
    records = train(arm, "auto", rates=[math.inf] + [1e-4] * 16)
    assert math.isnan(records[0].test)
    assert (records[1].engine, records[16].engine) == ("loop", "batched")


def test_insisting_on_batching_fails_with_the_reason():
    for name in ("step", "numpy"):
        with pytest.raises(ft.InputError, match=f"cannot be batched: .*{TRAPS[name][1]}"):
            train(TRAPS[name][0], "batched")


@pytest.mark.parametrize("optimizer", [optim.SGD, Clipped])
def test_a_diverging_run_never_touches_its_neighbours(optimizer):
    arm = between(LAYERS["batch norm"]).but(optimizer=with_optimizer(optimizer).optimizer)
    calm = train(arm, "batched", rates=[0.01, 0.01, 0.02])
    for wild_one in (0, 1):
        rates = [0.01, 0.01, 0.02]
        rates[wild_one] = 1e30
        records = train(arm, "batched", rates=rates)
        assert math.isnan(records.pop(wild_one).test)
        assert [it.digest for it in records] == [calm[1 - wild_one].digest, calm[2].digest]
    assert math.isnan(train(arm, "loop", rates=[1e30])[0].test)


def test_a_run_is_the_same_bit_for_bit_with_or_without_neighbours():
    arm = ft.Arm(model="rnn_small")
    few, many = (train(arm, "batched", track=DYNAMICS, rates=[0.01] * n) for n in (2, 16))
    assert [record.digest for record in few] == [record.digest for record in many[:2]]


def test_nan_logits_are_a_diverged_run_and_no_accuracy():
    track = ft.Track.from_arrays(torch.rand(40, 3), torch.arange(40) % 2, space={"epochs": 4})
    (record,) = train(with_optimizer(optim.SGD), "auto", track=track, rates=[1e30])
    assert math.isnan(record.test)


def meddle(run):
    """Measures things, and does its best to disturb the run."""
    state = run.optimizer.state[run.model[0].weight]
    found = {"moment": state["exp_avg"].norm(), "gradient": run.model[0].weight.grad.norm()}
    found["val"] = functional.mse_loss(run.model((batch := run.take(9, "val")).x), batch.y)
    run.model.train()
    run.loss(run.take()).backward()
    run.optimizer.step()
    run.state["meddled"] = torch.rand(3, generator=run.rng("mixup")) + np.random.rand()
    return found


@pytest.mark.parametrize("engine", ["loop", "batched"])
def test_probes_leave_the_run_untouched(engine):
    layer = lambda: nn.Sequential(nn.Dropout(0.2), nn.BatchNorm1d(8))  # noqa: E731
    arm, probe = (
        between(layer).but(loss=mixup),
        ft.Prediction("val", at_most=1, probe=meddle, every=4),
    )
    probed, plain = (train(arm, engine, predictions=[probe], probed=it) for it in (True, False))
    for with_probe, without in zip(probed, plain, strict=True):
        assert with_probe.digest == without.digest
        assert with_probe.gradient_evaluations == without.gradient_evaluations
        assert (with_probe.logged["val"].count, without.logged) == (3, {})


def test_probes_see_the_same_on_both_engines():
    probe = ft.Prediction("val", at_most=1, probe=meddle, every=4)
    assert_agree(between(nn.Tanh), predictions=[probe], probed=True)


class Applies(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def applying(function):
    return between(lambda: Applies(function))


def writes_in_place(x):
    total = torch.zeros_like(x)
    total[:, :4] += x[:, 4:]
    total.add_(x.relu_()).unsqueeze_(1)
    with torch.no_grad():
        scale = x.abs().mean() + torch.tensor([1.0, 2.0]).sum().item()
    return total[:, 0] / scale


def noisy_loss(run, batch):
    noise = torch.randn(batch.x.shape, generator=run.rng("noise"))
    outputs = run.model(batch.x + run.cfg["lr"] * noise)
    run.log(spread=outputs.std(), acted=True)
    return run.criterion(outputs, batch.y) + run.loss(batch)


class Reversed(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x, sign):
        return x.clone()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.sign = inputs[1]

    @staticmethod
    def backward(ctx, gradient):
        return ctx.sign * gradient, None


GAIN = {"now": 1.0}


class Gained(nn.Module):
    def __init__(self):
        super().__init__()
        GAIN["now"] = 1.0

    def forward(self, x):
        return x * GAIN["now"]


def test_a_hook_that_steers_only_a_later_batch_is_followed():
    def steer(run):
        GAIN["now"] = 3.0 if run.cfg["lr"] > 0.005 else 1.0

    arm = between(Gained).but(hooks=[ft.every(7, steer)])
    ours, plain = (train(arm, it, rates=[0.002] * 16 + [0.008]) for it in ("auto", "loop"))
    assert [it.engine for it in ours] == ["batched"] * 16 + ["loop"]
    assert [it.test for it in ours] == pytest.approx([it.test for it in plain], rel=2e-4)


def test_a_hook_may_keep_a_gradient():
    def compare(run):
        gradient = run.model.head.weight.grad
        run.log(change=(gradient - run.state.get("kept", 0)).norm())
        run.state["kept"] = gradient

    assert_agree(ft.Arm(hooks=[ft.every(1, compare)]))


def draws_between_masks(run):
    if run.cfg["lr"] > 0.005:
        torch.rand(3)


def test_each_run_draws_the_masks_and_batches_that_it_would_alone():
    layers = [
        lambda: nn.Linear(10, 8),
        nn.Dropout,
        lambda: nn.Dropout(0.1),
        lambda: nn.Linear(8, 1),
    ]
    arm = with_model(*layers).but(hooks=[ft.every(4, draws_between_masks)])
    (batched, requests), (loop, _) = prepare(arm, "batched"), prepare(arm, "loop")
    for rate, draw in [(0.002, 0), (0.008, 0), (0.003, 0), (0.003, 1)]:
        pack = [replace(it, cfg={**it.cfg, "lr": rate}, draw=draw) for it in requests]
        expected = [loop.train([request])[0].test for request in pack]
        assert [record.test for record in batched.train(pack)] == pytest.approx(expected, rel=2e-4)


@pytest.mark.parametrize(
    "arm",
    [
        applying(writes_in_place),
        applying(lambda x: Reversed.apply(x, -1)),
        ft.Arm(loss=noisy_loss),
        ft.Arm(loss=lambda run, batch: run.loss(batch) * (2 - run.progress)),
    ],
    ids=["writes in place", "own backward", "own noise and log", "a loss that changes"],
)
def test_unusual_passes_agree(arm):
    assert_agree(arm)
