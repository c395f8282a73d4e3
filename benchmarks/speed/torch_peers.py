"""PyTorch as careful users write it: tensors on the device, no DataLoader, nothing logged."""

import copy
import time
from itertools import groupby

import torch
from torch import nn
from torch.func import functional_call, stack_module_state, vmap
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode


def plain_loop(run):
    model = run.model()
    optimizer = run.optimizer(model)
    for order in run.orders():
        for rows in order.split(run.cfg["batch"]):
            optimizer.zero_grad()
            run.loss(model(run.x[rows]), run.y[rows]).backward()
            optimizer.step()
    model.eval()
    with torch.no_grad():
        return run.test_score(*map(model, run.held_out))


def ensembles(runs):
    """The model-ensembling recipe. An optimiser has one rate, so an ensemble is a rate's seeds."""
    with sdpa_kernel(SDPBackend.MATH):
        groups = groupby(runs, key=lambda run: run.cfg["lr"])
        return [score for _, group in groups for score in _ensemble(list(group))]


def _ensemble(runs):
    models, first = [_mappable(run.model()) for run in runs], runs[0]
    params, buffers = stack_module_state(models)
    base = copy.deepcopy(models[0]).to("meta")

    def predict(params, buffers, x):
        return functional_call(base, (params, buffers), (x,))

    losses = vmap(lambda params, buffers, x, y: first.loss(predict(params, buffers, x), y))
    optimizer = torch.optim.Adam(params.values(), lr=first.cfg["lr"], fused=True)
    x, y = torch.stack([run.x for run in runs]), torch.stack([run.y for run in runs])
    each = torch.arange(len(runs), device=x.device)[:, None]
    for order in torch.stack([run.orders() for run in runs], 1):
        for rows in order.split(first.cfg["batch"], 1):
            optimizer.zero_grad()
            losses(params, buffers, x[each, rows], y[each, rows]).sum().backward()
            optimizer.step()
    with torch.no_grad():
        held_out = map(torch.stack, zip(*(run.held_out for run in runs), strict=True))
        on_val, on_test = (vmap(predict)(params, buffers, part) for part in held_out)
    return [run.test_score(on_val[at], on_test[at]) for at, run in enumerate(runs)]


class _WrittenOutGRU(nn.Module):
    """vmap has no rule for nn.GRU."""

    def __init__(self, gru):
        super().__init__()
        self.weights = nn.ParameterList(gru.parameters())

    def forward(self, x):
        input_weight, state_weight, input_bias, state_bias = self.weights
        state = x.new_zeros(len(x), state_weight.shape[1])
        for step in nn.functional.linear(x, input_weight, input_bias).unbind(1):
            a = step.chunk(3, 1)
            b = nn.functional.linear(state, state_weight, state_bias).chunk(3, 1)
            reset, keep = (a[0] + b[0]).sigmoid(), (a[1] + b[1]).sigmoid()
            new = (a[2] + reset * b[2]).tanh()
            state = new + keep * (state - new)
        return None, state[None]


def _mappable(model):
    if hasattr(model, "gru"):
        model.gru = _WrittenOutGRU(model.gru)
    return model


def operations_in(run):
    """Those of a run's matrix products and convolutions, scoring included."""
    # Fused attention and oneDNN's LSTM hide theirs from the counter.
    with sdpa_kernel(SDPBackend.MATH), torch.backends.mkldnn.flags(False, allow_tf32=None):
        counter = FlopCounterMode(display=False)
        with counter:
            plain_loop(run)
    return counter.get_total_flops()


def seconds_per_operation(device):
    """At the library's best: on matrices that fill the registers and stay in the cache."""
    count, side = (16, 128) if device == "cpu" else (128, 512)
    a, b, out = torch.rand(3, count, side, side, device=device)
    started = time.perf_counter()
    for _ in range(200):
        torch.bmm(a, b, out=out)
    out.sum().item()
    return (time.perf_counter() - started) / (200 * count * 2 * side**3)
