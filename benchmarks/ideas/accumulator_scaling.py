"""Parameters needed to solve the heat equation, against its dimension.

python benchmarks/ideas/accumulator_scaling.py [--plot FILE.svg]
"""

import argparse
import math
from itertools import pairwise, product
from types import SimpleNamespace

import numpy as np
import torch
from scipy.stats import linregress
from torch.func import functional_call, stack_module_state
from torch.optim.lr_scheduler import OneCycleLR

import fairtrial as ft
from fairtrial import ideas

DIMENSIONS = (2, 5, 10, 20, 50)
TARGETS = (0.05, 0.2)
WIDEST = 256
RATES = (0.007, 0.02, 0.06)
EXAMPLES, EPOCHS, BATCH = 32768, 8, 256
ARMS = {"baseline": "MLP", "idea": "accumulator MLP"}


def standardised_data(dimension, seeds):
    """Each split's inputs and targets, with a leading axis for the seeds."""
    track = ft.track("heat", dimension=dimension, n_train=EXAMPLES, n_val=1000)
    drawn = [track.data(seed) for seed in seeds]
    data = {
        split: [
            torch.stack(part).float() for part in zip(*(it[split] for it in drawn), strict=True)
        ]
        for split in drawn[0]
    }
    deviation, mean = torch.std_mean(data["train"][1], dim=1, keepdim=True)
    return {split: (x, (y - mean) / deviation) for split, (x, y) in data.items()}


def fresh_model(arm, dimension, width, seed):
    torch.manual_seed(seed)
    spec = SimpleNamespace(input_shape=(dimension,), output_size=1)
    if arm == "baseline":
        return ft.build_model("mlp_tiny", spec, {"width": width})
    idea = ideas.trial("accumulator-mlp", track="heat").idea
    return idea.model(spec, {**idea.space, "width": width})


def median_error(models, data):
    """Train each seed's model at every rate, all at once. Validation data choose its rate.

    A whole trial for each size would cost far more, for a verdict that is not needed.
    """
    starts, _ = stack_module_state([model for model, _ in product(models, RATES)])
    rates = torch.tensor(RATES).repeat(len(models))
    # Adam ignores the gradient's scale, so stepping `moves` at rate 1 steps a run at its own.
    moves = {name: torch.zeros_like(each, requires_grad=True) for name, each in starts.items()}
    starts = {name: each.detach() for name, each in starts.items()}

    def error(start, move, rate, x, y):
        weights = {name: start[name] + rate * move[name] for name in start}
        return (functional_call(models[0], weights, x)[:, 0] - y).square().mean()

    def errors(split, rows=slice(None)):
        x, y = (part[:, rows].repeat_interleave(len(RATES), 0) for part in data[split])
        return torch.vmap(error)(starts, moves, rates, x, y)

    batches = [rows for _ in range(EPOCHS) for rows in torch.randperm(EXAMPLES).split(BATCH)]
    optimizer = torch.optim.Adam(moves.values(), eps=1e-10)
    schedule = OneCycleLR(optimizer, 1.0, total_steps=len(batches), cycle_momentum=False)
    for rows in batches:
        optimizer.zero_grad()
        errors("train", rows).sum().backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        val, test = (errors(split).view(len(models), -1) for split in ("val", "test"))
    return float(np.median(test.gather(1, val.nan_to_num(math.inf).argmin(1, keepdim=True))))


def error_curve(arm, dimension, seeds):
    """Parameters and error, with the width halved and doubled until every target is crossed."""
    data, ladder = standardised_data(dimension, seeds), {}

    def measure(width):
        models = [fresh_model(arm, dimension, width, seed) for seed in seeds]
        size = sum(each.numel() for each in models[0].parameters())
        ladder[width] = size, median_error(models, data)
        print(f"{ARMS[arm]}, d={dimension}, width={width}: {ladder[width]}", flush=True)

    measure(1 << dimension.bit_length())
    while ladder[low := min(ladder)][1] <= max(TARGETS) and low > 1:
        measure(low // 2)
    while ladder[high := max(ladder)][1] > min(TARGETS) and high < WIDEST:
        measure(2 * high)
    return [ladder[width] for width in sorted(ladder)]


def crossing(curve, target):
    """The parameters at which the error falls to the target, interpolated in log-log, or NaN."""
    for before, after in pairwise(curve):
        if before[1] > target >= after[1]:
            sizes, errors = np.log([after, before]).T
            return float(np.exp(np.interp(np.log(target), errors, sizes)))
    return math.nan


def needed(curves, arm, target):
    """The parameters for each dimension, and the log-log fit over those that reach the target."""
    sizes = np.array([crossing(curves[dimension][arm], target) for dimension in DIMENSIONS])
    reached = np.isfinite(sizes)
    return sizes, linregress(np.log(DIMENSIONS)[reached], np.log(sizes[reached]))


def plot(curves, path):
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "fairtrial"})
    figure, panels = plt.subplots(1, 2, figsize=(8, 3.3), sharey=True, layout="constrained")
    for axes, target in zip(panels, TARGETS, strict=True):
        for (arm, label), marker, colour in zip(ARMS.items(), "os", ("C0", "C1"), strict=True):
            sizes, fit = needed(curves, arm, target)
            style = {"color": colour, "fillstyle": "none", "linewidth": 1}
            label = f"{label}, slope {fit.slope:.2f}"
            axes.loglog(DIMENSIONS, sizes, marker=marker, label=label, **style)
            for dimension in np.array(DIMENSIONS)[np.isnan(sizes)]:
                largest = curves[dimension][arm][-1][0]
                axes.loglog(dimension, largest, "^", **style)
                if arm == "idea":
                    where = {"xytext": (-8, -3), "textcoords": "offset points", "ha": "right"}
                    axes.annotate("not reached", (dimension, largest), **where)
        axes.set_xticks(DIMENSIONS, map(str, DIMENSIONS))
        axes.set_xticks([], minor=True)
        axes.set(xlabel="dimension d", title=f"normalised MSE {target}")
        axes.legend(frameon=False, loc="upper left")
    panels[0].set_ylabel("parameters needed")
    figure.savefig(path, metadata={"Date": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--plot", help="where to save the figure; needs matplotlib")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    curves = {each: {arm: error_curve(arm, each, seeds) for arm in ARMS} for each in DIMENSIONS}
    print(
        "\n| target | model | d =", " | ".join(map(str, DIMENSIONS)), "| slope ± standard error |"
    )
    for target in TARGETS:
        for arm, label in ARMS.items():
            sizes, fit = needed(curves, arm, target)
            cells = " | ".join("not reached" if np.isnan(it) else f"{it:,.0f}" for it in sizes)
            print(f"| {target} | {label} | {cells} | {fit.slope:.2f} ± {fit.stderr:.2f} |")
    if options.plot:
        plot(curves, options.plot)


if __name__ == "__main__":
    main()
