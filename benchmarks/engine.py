"""Runs per second of fairtrial's engine against a plain PyTorch loop, on one core.

    python benchmarks/engine.py [--model mlp_tiny] [--runs 64] [--repeats 5] [--device cpu] [--json]

Both sides train the same runs (seeds times rates), build their models and optimisers inside the
timed part, and score validation and test data. The two are timed in turn, so that the ratio
survives a noisy machine.
"""

import argparse
import json
import statistics
import time

import torch

import fairtrial as ft
from fairtrial.engine.interface import Job, make_engine
from fairtrial.engine.problems import problem_for
from fairtrial.protocol.grid import Point
from fairtrial.runs import RunRequest
from fairtrial.trial.arm import inherit
from fairtrial.trial.space import centre_of

TRACK_OF = {
    "mlp_tiny": "tabular",
    "cnn_small": "vision",
    "rnn_small": "dynamics",
    "transformer_tiny": "dynamics",
}
SEEDS = 16


def plain_run(model_name, problem, cfg, seed, device):
    """As a careful user writes it: tensors on the device, no DataLoader, nothing logged."""
    torch.manual_seed(seed)
    model = ft.build_model(model_name, problem.spec).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=cfg["lr"])
    train = problem.sources["train"]
    x, y = train.x.to(device), problem.objective.training_targets(train.y).to(device)
    functional = torch.nn.functional
    loss = functional.cross_entropy if problem.objective.classifies else functional.mse_loss
    for _ in range(cfg["epochs"]):
        for rows in torch.randperm(len(x), device=device).split(cfg["batch"]):
            optimizer.zero_grad()
            loss(model(x[rows]), y[rows]).backward()
            optimizer.step()
    model.eval()
    with torch.no_grad():
        scores = [
            problem.score(model(split.x.to(device)).cpu(), split)
            for split in (problem.val, problem.test)
        ]
    return scores[1]


def measure(model_name, runs, repeats, device):
    track = ft.track(TRACK_OF[model_name])
    arm = inherit(ft.Arm(model=model_name), track.default_arm())
    centre = centre_of(arm.space)
    requests = [
        RunRequest(
            cfg=centre | {"lr": centre["lr"] * 2 ** -(step / 4)},
            seed=seed,
            lane=Point((step,), ()).lane,
        )
        for step in range(-(-runs // SEEDS))
        for seed in range(SEEDS)
    ]
    job = Job(role="baseline", arm=arm, track=track, direction=track.direction, device=device)
    engine = make_engine(job)

    def ours():
        return [record.test for pack in engine.pack(requests) for record in engine.train(pack)]

    def plain():
        return [
            plain_run(model_name, problem_for(track, it.seed), it.cfg, it.seed, device)
            for it in requests
        ]

    used = engine.train(engine.pack(requests)[0])[0].engine  # also warms both sides up
    rates, scores = {"fairtrial": [], "loop": []}, {}
    for _ in range(repeats):
        for name, train in (("fairtrial", ours), ("loop", plain)):
            started = time.perf_counter()
            scores[name] = statistics.mean(train())
            rates[name].append(len(requests) / (time.perf_counter() - started))
    ratios = [a / b for a, b in zip(rates["fairtrial"], rates["loop"], strict=True)]
    return {
        "model": model_name,
        "engine": used,
        "runs_per_second": {name: statistics.median(each) for name, each in rates.items()},
        "ratio": statistics.median(ratios),
        "ratio_range": [min(ratios), max(ratios)],
        "mean_test_score": scores,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--model", action="append", choices=TRACK_OF)
    parser.add_argument("--runs", type=int, default=64)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    torch.set_num_threads(1)
    for name in options.model or TRACK_OF:
        row = measure(name, options.runs, options.repeats, options.device)
        rates, scores = row["runs_per_second"], row["mean_test_score"]
        line = (
            f"{name:17} {row['engine']:8} {rates['fairtrial']:7.1f} runs/s against "
            f"{rates['loop']:5.1f}: {row['ratio']:.2f}x ({row['ratio_range'][0]:.2f} to "
            f"{row['ratio_range'][1]:.2f}); mean score {scores['fairtrial']:.4g} against "
            f"{scores['loop']:.4g}"
        )
        print(json.dumps(row) if options.json else line, flush=True)


if __name__ == "__main__":
    main()
