"""Ideas whose effect is published, each against the tuned recipe of a standard track.

    pip install '.[known-results]'
    python benchmarks/known_results.py [--track TRACK] [--idea NAME]

It prints the rows of the manual's table. All trials share one store, so the command resumes.
"""

import argparse
from pathlib import Path

import torch
from lion_pytorch import Lion
from pytorch_optimizer import SOAP
from schedulefree import AdamWScheduleFree

import fairtrial as ft
from fairtrial.cli.targets import load_trials
from fairtrial.data.recipe import decay_groups, tuned_recipes

EXAMPLES = Path(__file__).parents[1] / "examples"


def example(name):
    (trial,) = load_trials(EXAMPLES / f"{name}.py")
    return trial.idea


def like_adamw(kind, **options):
    def build(params, cfg):
        groups, betas = decay_groups(params, cfg["weight_decay"]), (cfg["beta1"], cfg["beta2"])
        return kind(groups, lr=cfg["lr"], betas=betas, eps=cfg["eps"], **options)

    return build


def matched_decay(cfg):
    """The weight decay that shrinks the weights as fast as the recipe's does under AdamW."""
    return cfg["weight_decay"] * cfg["adamw_lr"] / cfg["lr"]


def sgd(params, cfg):
    # SGD's decay passes through the momentum, which multiplies it by 1 / (1 - momentum).
    groups = decay_groups(params, matched_decay(cfg) * (1 - cfg["beta1"]))
    return torch.optim.SGD(groups, lr=cfg["lr"], momentum=cfg["beta1"])


def lion(params, cfg):
    betas = cfg["beta1"], cfg["beta2"]
    return Lion(decay_groups(params, matched_decay(cfg)), lr=cfg["lr"], betas=betas)


def schedule_free(params, cfg):
    warmup = round(cfg["warmup"] * cfg["steps"])
    return like_adamw(AdamWScheduleFree, warmup_steps=warmup)(params, cfg)


def no_schedule(optimizer, cfg, total_steps):
    return None


def warmup_then_constant(optimizer, cfg, total_steps):
    warmup = max(1, round(cfg["warmup"] * total_steps))
    return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / warmup, 1))


def tripled(params, cfg):
    return ft.build_optimizer(params, {**cfg, "lr": 3 * cfg["lr"]})


def ideas_on(track):
    if track == "language":
        names = ("rope", "swiglu", "qk_norm", "rms_norm")
        return {"muon": example("muon"), **{name: example(f"language/{name}") for name in names}}
    rate = tuned_recipes()[track]["cfg"]["lr"]
    return {
        "muon": example("muon"),
        "soap": ft.Arm(optimizer=like_adamw(SOAP)),
        # Their papers use about ten times, and a tenth of, AdamW's learning rate.
        "sgd": ft.Arm(optimizer=sgd, space={"adamw_lr": rate, "lr": ft.log(5 * rate, 20 * rate)}),
        "lion": ft.Arm(optimizer=lion, space={"adamw_lr": rate, "lr": ft.log(rate / 20, rate / 5)}),
        "nadamw": ft.Arm(optimizer=like_adamw(torch.optim.NAdam, decoupled_weight_decay=True)),
        "radam": ft.Arm(optimizer=like_adamw(torch.optim.RAdam, decoupled_weight_decay=True)),
        "schedule-free": ft.Arm(optimizer=schedule_free, scheduler=no_schedule),
        "constant": ft.Arm(scheduler=warmup_then_constant),
        "placebo": ft.Arm(optimizer=tripled),
    }


def cells_of(result):
    gain, report = result.gain_pct, result.bench_report
    codes = {f"`{item.code}`": None for item in result.findings if item.severity != "warning"}
    interval = "" if gain.low is None else f" ({gain.low:+.1f} to {gain.high:+.1f})"
    size = [str(report.n_seeds), str(report.protocol_notes.runs)]
    return [", ".join([result.outcome, *codes]), f"{gain.value:+.1f}{interval}", *size]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--track", action="append", choices=["regression", "language"])
    parser.add_argument("--idea", action="append", help="by default, all")
    parser.add_argument("--out", type=Path, default=Path("runs/known-results"))
    parser.add_argument("--store", type=Path, default=Path("runs/store"))
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    print("| track | idea | outcome | gain, % | seeds | runs |\n" + "|---" * 6 + "|")
    for track in options.track or ["regression", "language"]:
        for name, arm in ideas_on(track).items():
            if name in (options.idea or [name]):
                result = ft.run(
                    ft.Trial(track=track, idea=arm.but(name=name)),
                    budget=40 if track == "language" else None,
                    workers=options.workers,
                    store=options.store,
                    trust_store=True,
                    out=options.out / f"{name}-{track}",
                )
                print("|", " | ".join([f"`{track}`", name, *cells_of(result)]), "|", flush=True)
