"""The language track against a hand-written loop.

python benchmarks/language.py speed     # a run's time, against a loop with fused AdamW
python benchmarks/language.py memory    # peak memory, as the validation set grows
"""

import argparse
import math
import resource
import statistics
import subprocess
import sys
import time

import torch
from torch.nn import functional

import fairtrial as ft
from fairtrial.core.seeding import stream_seed
from fairtrial.data.problem import problem_for

LR, BATCH = 0.006, 32


def windows(split, rows):
    block = split.text[split.starts[rows, None] + torch.arange(split.context + 1)].long()
    return block[:, :-1], block[:, 1:]


@torch.no_grad()
def bits_per_byte(model, split):
    model.eval()
    total = 0.0
    for rows in torch.arange(len(split)).split(BATCH):
        x, y = windows(split, rows)
        total += functional.cross_entropy(model(x).flatten(0, 1), y.flatten(), reduction="sum")
    model.train()
    return float(total) / (len(split) * split.context * math.log(2))


def by_hand(track, steps, seed):
    """The same model, batches and evaluations as fairtrial's run, so the scores must agree."""
    problem = problem_for(track, seed)
    train = problem.sources["train"]
    torch.manual_seed(stream_seed(seed, "init"))
    model = ft.build_model("gpt_tiny", problem.spec)
    params = list(model.parameters())
    groups = [
        {"params": [it for it in params if it.ndim >= 2], "weight_decay": 0.1},
        {"params": [it for it in params if it.ndim < 2], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.95), fused=True)
    rng = torch.Generator().manual_seed(stream_seed(seed, "order", "train", 0))
    order, warmup = torch.randperm(len(train), generator=rng), steps // 10
    for step in range(steps):
        for group in optimizer.param_groups:
            group["lr"] = LR * min((step + 1) / warmup, (steps - step) / (steps - warmup))
        x, y = windows(train, order[step * BATCH : (step + 1) * BATCH])
        optimizer.zero_grad()
        functional.cross_entropy(model(x).flatten(0, 1), y.flatten()).backward()
        torch.nn.utils.clip_grad_norm_(params, 1.0)
        optimizer.step()
        if (step + 1) % (steps // 4) == 0:
            bits_per_byte(model, problem.val)
    return bits_per_byte(model, problem.test)


def with_fairtrial(track, steps, seed):
    return ft.train_model(track, cfg={"lr": LR, "steps": steps}, seed=seed, device="cpu").scores[
        "test"
    ]


def speed(options):
    torch.set_num_threads(1)
    track, ratios = ft.track("language"), []
    with_fairtrial(track, 4, 0)  # imports, and the seed's data
    for repeat in range(options.repeats):
        seconds, scores = {}, {}
        for train in (by_hand, with_fairtrial)[:: -1 if repeat % 2 else 1]:
            started = time.perf_counter()
            scores[train] = train(track, options.steps, 0)
            seconds[train] = time.perf_counter() - started
        ratios.append(seconds[by_hand] / seconds[with_fairtrial])
        print(*(f"{it.__name__} {seconds[it]:.2f} s, {scores[it]:.4f} bits;" for it in seconds))
    print(f"fairtrial runs at {statistics.median(ratios):.3f}x the hand-written loop's speed")


def memory(options):
    if options.n_val:
        ft.train_model(ft.track("language", steps=8, n_val=options.n_val), device="cpu")
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        logits = options.n_val * 32 * 256 * 4 / 2**20
        print(f"{options.n_val:,} windows, {logits:,.0f} MB of logits: a peak of {peak:,.0f} MB")
        return
    for n_val in (128, 1280, 12800):  # a process each, since the peak never falls
        subprocess.run([sys.executable, __file__, "memory", "--n-val", str(n_val)], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("what", choices=["speed", "memory"])
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--n-val", type=int)
    options = parser.parse_args()
    {"speed": speed, "memory": memory}[options.what](options)
