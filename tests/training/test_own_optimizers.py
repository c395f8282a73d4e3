"""Users' optimisers in a batch, against the loop."""

import math
from dataclasses import replace

import pytest
import torch
from engine_helpers import assert_agree, prepare, train, with_optimizer
from torch import optim

import fairtrial as ft


def stepping_by(rule, start=None, **settings):
    """An arm whose optimiser calls `rule(param, state, group)`, where `state["t"]` counts steps."""

    class Own(optim.Optimizer):
        def __init__(self, params, lr, **more):
            super().__init__(params, {"lr": lr, **more})
            for param in params if start else ():
                self.state[param].update(start(param))

        @torch.no_grad()
        def step(self, closure=None):
            for group in self.param_groups:
                for param in group["params"]:
                    if param.requires_grad and param.grad is not None:
                        state = self.state[param]
                        state["t"] = state.get("t", 0) + 1
                        rule(param, state, group)

    return with_optimizer(Own, **settings)


def adam(p, state, group):
    m, v = (state.setdefault(key, torch.zeros_like(p)) for key in "mv")
    m.lerp_(p.grad, 0.1)
    v.mul_(0.99).addcmul_(p.grad, p.grad, value=0.01)
    rate = group["lr"] * math.sqrt(1 - 0.99 ** state["t"]) / (1 - 0.9 ** state["t"])
    p.data.addcdiv_(m, v.sqrt().add_(1e-8), value=-rate)


def keeps_what_it_was_given(p, state, group):
    """No copies: the old weights and the old gradient must stay as they were."""
    before, earlier = state.get("before", p.data), state.get("gradient", p.grad)
    state["before"], state["gradient"] = p.data, p.grad
    p.data = p.data + 0.5 * (p.data - before) - group["lr"] * (2 * p.grad - earlier)


def decays_to_its_start(p, state, group):
    p.lerp_(state["start"], 20 * group["lr"]).add_(p.grad, alpha=-5 * group["lr"])


class Clipping(optim.Adam):
    def step(self, closure=None):
        params = self.param_groups[0]["params"]
        norm = torch.stack([param.grad.norm() for param in params]).norm()
        for param in params:
            param.grad = param.grad * (0.1 / norm).clamp(max=1)
        super().step()


class Attributes(optim.Optimizer):
    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})
        self.params, self.rate, self.calls = list(params), 5 * lr, 0

    @torch.no_grad()
    def step(self, closure=None):
        self.calls += 1
        for param in self.params:
            param -= self.rate * min(1, self.calls / 6) * param.grad


def one_cycle(optimizer, cfg, total_steps):
    return optim.lr_scheduler.OneCycleLR(optimizer, 5 * cfg["lr"], total_steps)


def log_gradient(run):
    run.log(size=run.model.head.weight.grad.norm())
    run.model.head.bias.data.mul_(0.5)


def halves_its_rate(p, state, group):
    group["lr"] *= 0.9
    adam(p, state, group)


def follows_an_alias(p, state, group):
    p.sub_(p.grad + state["alias"], alpha=10 * group["lr"])


def closes_over_the_rate(params, cfg):
    return stepping_by(lambda p, *_: p.sub_(p.grad, alpha=cfg["lr"])).optimizer(params, cfg)


def by_its_calls(optimizer, cfg, total_steps):
    return optim.lr_scheduler.LambdaLR(optimizer, lambda _: 1 if optimizer.calls < 5 else 0.1)


class RaisesTheRate(optim.lr_scheduler.LRScheduler):
    def get_lr(self):
        self.optimizer.rate *= 1 + (self.last_epoch > 3) * 100 * self.base_lrs[0]
        return self.base_lrs


OPTIMISERS = {
    "adam": stepping_by(adam),
    "aliases": stepping_by(keeps_what_it_was_given),
    "an alias from the start": stepping_by(follows_an_alias, lambda p: {"alias": p.data}),
    "state from the start": stepping_by(
        decays_to_its_start, lambda p: {"start": p.detach().clone()}
    ),
    "noise": stepping_by(lambda p, _, group: p.sub_(p.grad + torch.randn_like(p), alpha=0.01)),
    "a changed rate": stepping_by(halves_its_rate),
    "a closure": ft.Arm(optimizer=closes_over_the_rate),
    "schedule": with_optimizer(Clipping).but(scheduler=one_cycle),
    "hook": with_optimizer(Clipping).but(hooks=[ft.every(2, log_gradient)]),
    "a scheduler that reads an attribute": with_optimizer(Attributes).but(scheduler=by_its_calls),
    "a scheduler that sets one": with_optimizer(Attributes).but(
        scheduler=lambda optimizer, *_: RaisesTheRate(optimizer)
    ),
    "beside a stock one": ft.Arm(
        optimizer=lambda p, c: [Attributes(p[:2], c["lr"]), optim.SGD(p[2:], c["lr"], momentum=0.9)]
    ),
}


@pytest.mark.parametrize("name", OPTIMISERS)
def test_each_runs_own_optimiser_agrees(name):
    assert_agree(OPTIMISERS[name])


def test_a_second_range_reaches_each_run():
    def decays(p, state, group):
        p.mul_(1 - group["decay"]).sub_(p.grad, alpha=group["lr"])

    kind = type(stepping_by(decays).optimizer([torch.zeros(1)], {"lr": 1}))
    arm = ft.Arm(
        optimizer=lambda params, cfg: kind(params, cfg["lr"], decay=cfg["decay"]),
        space={"decay": ft.log(0.01, 0.1)},
    )
    (batched, requests), (loop, _) = prepare(arm, "batched"), prepare(arm, "loop")
    pack = [replace(it, cfg={**it.cfg, "decay": 0.02 * (1 + it.seed)}) for it in requests]
    expected = [loop.train([request])[0].test for request in pack]
    assert [record.test for record in batched.train(pack)] == pytest.approx(expected, rel=2e-4)


def test_a_probe_sees_its_own_runs_state():
    def moment(run):
        return {"moment": run.optimizer.state[run.model.head.weight]["m"].norm()}

    probe = ft.Prediction("moment", at_most=1, probe=moment, every=4)
    assert_agree(OPTIMISERS["adam"], predictions=[probe], probed=True)


def test_a_run_is_the_same_alone_or_beside_one_that_diverges():
    alone = train(OPTIMISERS["adam"], "batched", rates=[0.01])
    beside = train(OPTIMISERS["adam"], "batched", rates=[0.01, 1e30])
    assert math.isnan(beside[1].test)
    assert beside[0].digest == alone[0].digest


def test_a_patch_to_a_stock_optimiser_is_heeded(monkeypatch):
    step = optim.Adam.step

    def stops_late(self):
        if not self.state or next(iter(self.state.values()))["step"] < 5:
            step(self)

    monkeypatch.setattr(optim.Adam, "step", stops_late)
    assert_agree(ft.Arm())
