"""The tables of docs/ideas/multilevel-gradient.md.

Run with `python benchmarks/ideas/multilevel_gradient.py [TABLE...]`.
"""

import statistics
import sys
import time
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import torch
from torch.nn.functional import mse_loss
from trial_rows import print_trials, row, with_space

import fairtrial as ft
from fairtrial import ideas

STREAM = "markov_stream_regression"
TRACKS = ("tabular", "vision", "sequence", "dynamics")

trial = partial(ideas.trial, "multilevel-gradient")


def default() -> None:
    print_trials([(STREAM, trial())])


def v1() -> None:
    trials = ((name, trial(track=name, protocol="v1")) for name in (STREAM, *TRACKS))
    print_trials(trials, protocol="v1")


def tracks() -> None:
    """At each track's own batch size."""
    trials = ((name, with_space(replace(trial(track=name), baseline=ft.Arm()))) for name in TRACKS)
    print_trials(trials, seeds=8)


def batches() -> None:
    trials = ((name, with_space(trial(track=name))) for name in TRACKS[:3])
    print_trials(trials, seeds=8, tuning="pilot")


def td() -> None:
    print_trials([("markov_chain_td", trial(track="markov_chain_td"))], seeds=8)


def variants() -> None:
    """At the batch size that tuning picks for the default trial's baseline."""
    baseline = ft.Arm(space={"batch": 64})
    adamw = baseline.but(
        optimizer=lambda params, cfg: torch.optim.AdamW(params, cfg["lr"], weight_decay=0.1)
    )
    plain = replace(trial(), baseline=baseline)
    long = replace(plain, track=ft.track(STREAM, n_train=8000, epochs=1))
    trials = {
        "plain": with_space(plain),
        "adaptive": with_space(plain, adaptive=True),
        "AdamW": with_space(replace(plain, baseline=adamw)),
        "one pass over 8,000, fitted levels": with_space(long, pilot=2000),
    }
    print_trials(trials.items(), seeds=8)


def bias() -> None:
    own = trial(track="markov_chain_td")
    compared = {
        "multilevel": (own.idea, {}, True),
        "without the weights": (own.controls["unweighted"], {}, True),
        "batch 41": (own.baseline, {}, True),
        "batch 1024": (own.baseline, {"batch": 1024, "lr": 1.0}, True),
        "batch 41, no restarts": (own.baseline, {}, False),
    }
    row("estimator", "value error")
    for name, (given, cfg, restart) in compared.items():
        chain = ft.track("markov_chain_td", n_train=200_000, restart=restart)
        arm = replace(own.baseline, step=given.step, space=given.space)
        runs = (ft.train_model(chain, arm, {"lr": 0.1, "batch": 41, **cfg}, it) for it in range(3))
        row(name, statistics.mean(run.scores["test"] for run in runs))


def mixing() -> None:
    row("rho", "tau of a product of two AR(1)", "estimated", "levels")
    for rho in (0.0, 0.5, 0.9, 0.97):
        torch.manual_seed(0)
        data = ft.track(STREAM, n_train=4000, rho=rho).data(0)["train"]
        x, y = (torch.tensor(each, dtype=torch.float32) for each in data)
        model = ft.build_model("mlp_tiny", SimpleNamespace(input_shape=(8,), output_size=1))
        estimator = ideas.MultilevelGradient(model.parameters())
        tau = estimator.fit_levels(partial(loss_of, model), (x, y[:, None]))
        row(rho, (1 + rho**2) / (1 - rho**2), tau, estimator.levels)
    (features, _), *_ = ft.track("markov_chain_td", restart=False).data(0)
    print("relaxation time of the TD chain:", ideas.relaxation_time(features[:, 0].long()))


def speed() -> None:
    row("model", "batch 41, ms per 4,100 samples", "multilevel", "ratio")
    shapes = {"mlp_tiny": (8,), "cnn_small": (1, 8, 8), "rnn_small": (8, 3)}
    for name, shape in (shapes | {"transformer_tiny": (8, 3)}).items():
        model = ft.build_model(name, SimpleNamespace(input_shape=shape, output_size=1))
        pool = torch.randn(256, *shape), torch.randn(256, 1)
        estimator = ideas.MultilevelGradient(model.parameters())
        rounds = [[wall_ms(model, pool, it) for it in (None, estimator)] for _ in range(7)]
        plain, multilevel = map(statistics.median, zip(*rounds, strict=True))
        row(name, plain, multilevel, multilevel / plain)


def wall_ms(model, pool, estimator, samples: int = 4100) -> float:
    optimizer, taken = torch.optim.Adam(model.parameters()), []

    def take(n: int) -> tuple[torch.Tensor, ...]:
        taken.append(n)
        return tuple(each[:n] for each in pool)

    started = time.perf_counter()
    while sum(taken) < samples:
        optimizer.zero_grad()
        if estimator:
            estimator.backward(partial(loss_of, model), take)
        else:
            loss_of(model, take(41)).backward()
        optimizer.step()
    return 1000 * (time.perf_counter() - started) * samples / sum(taken)


def loss_of(model, batch) -> torch.Tensor:
    return mse_loss(model(batch[0]), batch[1])


if __name__ == "__main__":
    torch.set_num_threads(1)
    makers = (default, v1, tracks, batches, td, variants, bias, mixing, speed)
    tables = {it.__name__: it for it in makers}
    for table in sys.argv[1:] or tables:
        print(f"\n{table}")
        tables[table]()
