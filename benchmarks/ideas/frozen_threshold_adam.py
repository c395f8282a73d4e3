"""The tables of docs/ideas/frozen-threshold-adam.md.

Run with `python benchmarks/ideas/frozen_threshold_adam.py [TABLE...]`.
"""

import copy
import statistics
import sys
import time
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import torch
from scipy.sparse.linalg import LinearOperator, eigsh
from torch.nn.functional import mse_loss
from torch.nn.utils import parameters_to_vector
from trial_rows import print_trials, row, with_space

import fairtrial as ft
from fairtrial import ideas
from fairtrial.ideas.frozen_threshold_adam import arms

TRACKS = ("dynamics", "tabular", "vision", "sequence")
RATES = (0.03, 0.1, 0.3, 1.0, 3.0)
SEEDS = range(5)

trial = partial(ideas.trial, "frozen-threshold-adam")


def default() -> None:
    print_trials([("sine", trial())])


def v1() -> None:
    print_trials(((name, trial(track=name, protocol="v1")) for name in TRACKS), protocol="v1")


def tracks() -> None:
    print_trials(((name, trial(track=name)) for name in TRACKS), seeds=8)


def larger() -> None:
    longer = ft.track("tabular", n_train=2000, epochs=36)
    trials = {
        "tabular, 2,000 examples, 36 epochs": trial(track=longer),
        "vision, transformer_tiny": trial(track="vision", model="transformer_tiny"),
    }
    sparse = ((label, with_space(it, probe_every=10)) for label, it in trials.items())
    print_trials(sparse, seeds=8)


def rates() -> None:
    compared = {
        **arms.remedies(),
        "controller, every step": arms.controller(),
        "controller, every 3 steps": arms.controller(probe_every=3),
        "every 3 steps, no global check": arms.controller(probe_every=3, global_check=False),
    }
    print_rates(compared, RATES)


def decay() -> None:
    compared = {}
    for rule, kind in (("coupled", torch.optim.Adam), ("decoupled", torch.optim.AdamW)):
        space = {"weight_decay": 1e-4 if rule == "coupled" else 1e-2}
        compared[kind.__name__] = replace(
            arms.remedies()["adam"],
            optimizer=lambda params, cfg, kind=kind, space=space: kind(params, cfg["lr"], **space),
        )
        compared[f"controller, {rule}"] = arms.controller(
            probe_every=3, decoupled_weight_decay=rule == "decoupled", **space
        )
    print_rates(compared, RATES[::2])


def print_rates(compared: dict[str, ft.Arm], rates: tuple[float, ...]) -> None:
    row("peak loss over the first / final loss / test MSE", *rates)
    for name, arm in compared.items():
        cells = []
        for rate in rates:
            runs = [ft.train_model("sine", arm, {"lr": rate}, seed).scores for seed in SEEDS]
            keys = ("peak_loss_ratio", "final_loss", "test")
            cells.append(" / ".join(f"{np.median([it[key] for it in runs]):.2g}" for key in keys))
        row(name, *cells)


def audit() -> None:
    row("setting", "median true w", "largest", "share over 2")
    settings = {
        "every step": {},
        "every 3 steps": {"probe_every": 3},
        "every step, no global check": {"global_check": False},
    }
    for name, options in settings.items():
        ws = np.array([w for seed in SEEDS[:3] for w in audited_run(seed, options)])
        row(name, float(np.median(ws)), float(ws.max()), float((ws > 2).mean()))


def audited_run(seed: int, options: dict) -> list[float]:
    torch.manual_seed(seed)
    track = ft.track("sine")
    x, y = (torch.tensor(each, dtype=torch.float32) for each in track.data(seed)["train"])
    model = track.model(SimpleNamespace(input_shape=(4,), output_size=1), {})
    optimizer = ideas.FrozenThresholdAdam(model.named_parameters(), lr=0.3, **options)
    ws = []
    for step in range(1, 201):
        before = copy.deepcopy(model) if step % 10 == 0 else None
        optimizer.step(closure_for(model, optimizer, x, y[:, None]))
        if before is not None:
            ws.append(lanczos_w(before, optimizer, step, x, y[:, None]))
    return ws


def lanczos_w(model, optimizer, step, x, y) -> float:
    """The w of the step just made, by SciPy, from the moments and scales that it used."""
    params = list(model.parameters())
    own = optimizer.param_groups[0]
    gains = [
        (0.1 / 1.9 * own["lr"] * scale / (1 - 0.9**step))
        / ((optimizer.state[param]["exp_avg_sq"] / (1 - 0.999**step)).sqrt() + 1e-8)
        for param, scale in zip(own["params"], optimizer.scales, strict=True)
    ]
    q = parameters_to_vector(gains).sqrt()
    gradients = torch.autograd.grad(mse_loss(model(x), y), params, create_graph=True)
    gradient = torch.cat([each.flatten() for each in gradients])

    def times(vector: np.ndarray) -> np.ndarray:
        scaled = q * torch.tensor(vector, dtype=q.dtype)
        parts = torch.autograd.grad(gradient, params, scaled, retain_graph=True)
        return (q * torch.cat([each.flatten() for each in parts])).numpy()

    operator = LinearOperator((len(q), len(q)), times, dtype=np.float64)
    return float(eigsh(operator, 1, which="LA", tol=1e-3, v0=np.ones(len(q)))[0][0])


def overhead() -> None:
    row("model", "Adam, ms", "every step", "every 3", "every 10", "off")
    shapes = {"mlp_tiny": (10,), "cnn_small": (1, 8, 8), "rnn_small": (8, 3)}
    variants = [{}, {"probe_every": 3}, {"probe_every": 10}, {"target": float("inf")}]
    for name, shape in (shapes | {"transformer_tiny": (8, 3)}).items():
        model = ft.build_model(name, SimpleNamespace(input_shape=shape, output_size=1))
        x, y = torch.randn(64, *shape), torch.randn(64, 1)
        optimizers = [torch.optim.Adam(model.parameters())]
        optimizers += [ideas.FrozenThresholdAdam(model.named_parameters(), **it) for it in variants]
        rounds = [[step_ms(model, each, x, y) for each in optimizers] for _ in range(5)]
        plain, *others = map(statistics.median, zip(*rounds, strict=True))
        row(name, plain, *(f"{each / plain:.1f}x" for each in others))


def step_ms(model, optimizer, x, y, steps: int = 30) -> float:
    closure, started = closure_for(model, optimizer, x, y), time.process_time()
    for _ in range(steps):
        optimizer.step(closure)
    return 1000 * (time.process_time() - started) / steps


def closure_for(model, optimizer, x, y):
    def closure() -> torch.Tensor:
        optimizer.zero_grad()
        loss = mse_loss(model(x), y)
        loss.backward()
        return loss

    return closure


if __name__ == "__main__":
    torch.set_num_threads(1)
    tables = {
        it.__name__: it for it in (default, v1, tracks, larger, rates, decay, audit, overhead)
    }
    for table in sys.argv[1:] or tables:
        print(f"\n{table}")
        tables[table]()
