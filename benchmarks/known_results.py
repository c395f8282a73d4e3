"""Nine ideas whose effect is published, each against the tuned AdamW of a standard track.

pip install '.[known-results]'
python benchmarks/known_results.py            # the table of docs/known-results.md, as Markdown
python benchmarks/known_results.py --pilot    # the runs that chose each idea's starting range
python benchmarks/known_results.py --explain  # the variants behind that page's disagreements

All trials share one store, so each baseline trains once, and the same command resumes.
"""

import argparse
import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import torch
from lion_pytorch import Lion
from pytorch_optimizer import SOAP
from schedulefree import AdamWScheduleFree

import fairtrial as ft
from fairtrial.cli.targets import load_trials
from fairtrial.data.recipe import BETAS, adamw, decay_groups

SEEDS = {"regression": 16, "language": 6}
TRACKS = tuple(SEEDS)
ON_LANGUAGE = ("muon", "sgd", "radam", "constant", "placebo")
"""Each takes about ten CPU-minutes there, so the others run only if `--idea` names them."""
MOMENTUM = 0.9
PILOT_SEED = 900


def soap(params, cfg):
    return SOAP(decay_groups(params, cfg["weight_decay"]), lr=cfg["lr"])


def matched_decay(cfg):
    """The weight decay that shrinks the weights as fast as the recipe's does under AdamW."""
    return cfg["weight_decay"] * cfg["adamw_lr"] / cfg["lr"]


def sgd(params, cfg):
    # SGD's decay passes through the momentum, which multiplies it by 1 / (1 - momentum).
    groups = decay_groups(params, matched_decay(cfg) * (1 - MOMENTUM))
    return torch.optim.SGD(groups, lr=cfg["lr"], momentum=MOMENTUM)


def lion(params, cfg):
    return Lion(decay_groups(params, matched_decay(cfg)), lr=cfg["lr"])


def nadamw(params, cfg, **options):
    groups = decay_groups(params, cfg["weight_decay"])
    return torch.optim.NAdam(
        groups, lr=cfg["lr"], betas=BETAS, decoupled_weight_decay=True, **options
    )


def radam(params, cfg):
    groups = decay_groups(params, cfg["weight_decay"])
    return torch.optim.RAdam(groups, lr=cfg["lr"], betas=BETAS, decoupled_weight_decay=True)


def schedule_free(params, cfg):
    groups, warmup = decay_groups(params, cfg["weight_decay"]), round(cfg["warmup"] * cfg["steps"])
    return AdamWScheduleFree(groups, lr=cfg["lr"], betas=BETAS, warmup_steps=warmup)


def no_schedule(optimizer, cfg, total_steps):
    return None


def warmup_then_constant(optimizer, cfg, total_steps):
    warmup = max(1, round(cfg["warmup"] * total_steps))
    return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / warmup, 1))


def tripled(params, cfg):
    return adamw(params, {"lr": 3 * cfg["lr"], "weight_decay": cfg["weight_decay"]})


class Known(NamedTuple):
    title: str
    published: str
    """The numbers in brackets are those of the sources in docs/known-results.md."""
    arm: ft.Arm
    centres: Mapping[str, float]
    """The learning rate at which the search starts, by track. By default, the baseline's."""


(MUON,) = load_trials(Path(__file__).parents[1] / "examples/muon.py")
IDEAS = {
    "muon": Known("Muon", "better [1]", MUON.idea, {"regression": 0.08}),
    "soap": Known(
        "SOAP", "better [1]", ft.Arm(optimizer=soap), {"regression": 0.06, "language": 0.016}
    ),
    "sgd": Known(
        "SGD with momentum",
        "worse [2]",
        ft.Arm(optimizer=sgd),
        {"regression": 0.3, "language": 0.3},
    ),
    "lion": Known(
        "Lion",
        "about equal [1, 2]",
        ft.Arm(optimizer=lion),
        {"regression": 0.0015, "language": 0.001},
    ),
    "nadamw": Known(
        "NAdamW",
        "equal or slightly better [1]",
        ft.Arm(optimizer=nadamw),
        {"regression": 0.025, "language": 0.006},
    ),
    "radam": Known(
        "RAdam", "about equal [3]", ft.Arm(optimizer=radam), {"regression": 0.06, "language": 0.008}
    ),
    "schedule-free": Known(
        "Schedule-free AdamW",
        "equal or better [4]",
        ft.Arm(optimizer=schedule_free, scheduler=no_schedule),
        {"regression": 0.035, "language": 0.012},
    ),
    "constant": Known(
        "A constant learning rate",
        "worse [4, 5]",
        ft.Arm(scheduler=warmup_then_constant),
        {"regression": 0.006, "language": 0.003},
    ),
    "placebo": Known(
        "AdamW, its learning rate secretly tripled",
        "equal, by construction",
        ft.Arm(optimizer=tripled),
        {},
    ),
}


def arm_on(track, name):
    known, usual = IDEAS[name], track.default_arm().space["lr"].centre
    centre = known.centres.get(track.name, usual)
    space = {"lr": ft.log(centre / 2, centre * 2)}
    if known.arm.optimizer in (sgd, lion):
        space["adamw_lr"] = usual
    return known.arm.but(name=name, space=space)


def pilot(track, name):
    """Three learning rates, which move towards the better end, on a seed that never scores."""
    arm, scores = arm_on(track, name), {}
    centre = arm.space["lr"].centre

    def train(lr):
        scores[lr] = ft.train_model(track, arm, {"lr": lr}, PILOT_SEED).scores["val"]
        return scores[lr]

    train(centre * 4 if train(centre) > train(centre * 2) else centre / 2)
    print(track.name, name, *(f"{lr:g}: {scores[lr]:.4f}" for lr in sorted(scores)), sep="  ")


def explain():
    """Variants of the ideas that disagree with their papers on `regression`, on six seeds."""
    track = ft.track("regression")
    steady = ft.Arm(optimizer=partial(nadamw, momentum_decay=1e3))
    for title, arm, centre, decay in [
        ("AdamW", ft.Arm(), 0.05, 0.1),
        ("NAdamW, its momentum at 0.9 from the start", steady, 0.08, 0.1),
        ("AdamW", ft.Arm(), 0.06, 0.0),
        ("SGD", arm_on(track, "sgd"), 0.3, 0.0),
        ("AdamW", ft.Arm(), 0.04, 0.3),
        ("Schedule-free AdamW", arm_on(track, "schedule-free"), 0.025, 0.3),
    ]:
        tests = []
        for seed in range(6):
            cfgs = [{"lr": centre * factor, "weight_decay": decay} for factor in (0.5, 1, 2)]
            scores = [ft.train_model(track, arm, cfg, seed).scores for cfg in cfgs]
            tests.append(min(scores, key=lambda it: it["val"])["test"])
        print(f"{title}, weight decay {decay}: test MSE {fmean(tests):.3f}", flush=True)


def cell(result):
    """The outcome, and the change in the test loss with its interval, as percentages."""
    report = result.bench_report
    comparison, baseline = report.comparison, report.baseline.full.mean
    codes = {it.code: None for it in result.findings if it.severity != "warning"}
    parts = [f"**{result.outcome}**"]
    if baseline and comparison.delta_mean is not None:
        interval = " to ".join(f"{end / baseline:+.1%}" for end in comparison.ci or ())
        parts.append(f"{comparison.delta_mean / baseline:+.1%} ({interval or 'no interval'})")
    parts += [f"p = {comparison.p_value:.2g}", f"{report.n_seeds} seeds"]
    return ", ".join([*parts, *(f"`{code}`" for code in codes)])


def table(tracks, names, options):
    rows = [["idea", "published", *(f"`{track.name}`" for track in tracks)]]
    rows.append(["---"] * len(rows[0]))
    cells = {}
    for track in tracks:
        for name in names:
            if track.name == "language" and name not in ON_LANGUAGE and not options.idea:
                cells[track, name] = "not run"
                continue
            result = ft.run(
                ft.Trial(track=track, idea=arm_on(track, name)),
                tuning="adaptive",
                seeds=options.seeds or SEEDS[track.name],
                all_seeds=not options.stop_early,
                workers=options.workers,
                store=options.out,
                out=options.out / f"{name}-{track.name}",
            )
            cells[track, name] = cell(result)
            print(f"{name} on {track.name}: {cells[track, name]}", file=sys.stderr, flush=True)
    for name in names:
        rows.append([*IDEAS[name][:2], *(cells[track, name] for track in tracks)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--track", action="append", choices=TRACKS, help="by default, both")
    parser.add_argument("--idea", action="append", choices=IDEAS, help="by default, all")
    parser.add_argument("--out", type=Path, default=Path("runs/known-results"))
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--steps", type=int, help="shorter runs, to try the command")
    parser.add_argument("--stop-early", action="store_true", help="fewer runs, and wider intervals")
    parser.add_argument("--pilot", action="store_true")
    parser.add_argument("--explain", action="store_true")
    options = parser.parse_args()
    lengths = {"steps": options.steps} if options.steps else {}
    tracks = [ft.track(name, **lengths) for name in options.track or TRACKS]
    names = options.idea or list(IDEAS)
    if options.explain:
        explain()
    elif options.pilot:
        for track in tracks:
            for name in names:
                pilot(track, name)
    else:
        print(table(tracks, names, options))
