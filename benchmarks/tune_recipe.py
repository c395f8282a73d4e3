"""Tunes every ordinary setting of a standard track's baseline, on validation data alone.

    python benchmarks/tune_recipe.py language runs.jsonl [--rounds 10] [--write]

Each round trains 20 random changes of all the settings at once, around the best so far. A Gaussian
process is fitted to all the runs, and the next round starts from its minimum nearby. Runs are added
to the file as they finish, so the search resumes. `--write` ships the result in `recipes.json`.
"""

import argparse
import json
import warnings
from importlib.resources import files
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern, WhiteKernel

import fairtrial as ft
from fairtrial.data.recipe import SETTINGS, SHARES, tuned_recipes

# The search starts from the values that papers most often give.
START = {
    **{"lr": 0.012, "beta1": 0.9, "beta2": 0.95, "eps": 1e-8, "weight_decay": 0.1},
    **{"warmup": 0.1, "decay_power": 1.0, "lr_floor": 0.01, "clip": 1.0},
    **{"init_scale": 1.0, "embed_scale": 1.0, "head_scale": 1.0},
}
STARTS = {
    "language": START | {"beta1": 0.8, "warmup": 0.35, "init_scale": 3.0, "embed_scale": 3.0},
    "images": START,
    "regression": START | {"lr": 0.04},
    "control": START | {"lr": 0.04},
}
# One unit of the search multiplies a value, or a share's odds, by this.
FACTORS = dict.fromkeys(SETTINGS, 2.0) | {"eps": 16, "lr_floor": 4, "clip": 3, "decay_power": 1.4}
# No trial uses these.
SEEDS = (2_000_000, 2_000_001, 2_000_002)
CHANGES, REACH = 20, 1.5


def cfg_at(track, place):
    cfg = {}
    for (key, start), units in zip(STARTS[track].items(), place, strict=True):
        factor = FACTORS[key] ** units
        value = start * factor / (1 + start * (factor - 1) * (key in SHARES))
        cfg[key] = float(f"{value:.4g}")
    return cfg


class Runs:
    def __init__(self, track, file):
        self.name, self.track, self.file = track, ft.track(track), file
        rows = map(json.loads, file.read_text().splitlines())
        self.scores = {row["key"]: row["val"] for row in rows}

    def log_loss(self, place, seed):
        cfg = cfg_at(self.name, place)
        if (key := repr((self.name, cfg, seed))) not in self.scores:
            self.scores[key] = ft.train_model(self.track, cfg=cfg, seed=seed).scores["val"]
            with self.file.open("a") as file:
                file.write(json.dumps({"key": key, "val": self.scores[key]}) + "\n")
        score = self.scores[key]
        return np.log(score if self.track.direction == "lower" else 1 - score)


def fitted(places, losses):
    # A run that fails badly would swamp the differences near the optimum.
    excess = np.nan_to_num(losses, nan=np.inf) - np.nanmin(losses)
    scale = 2 * np.median(excess)
    kernel = 1.0 * Matern([4.0] * len(SETTINGS), (1.5, 60), nu=2.5) + WhiteKernel(0.1, (1e-3, 1))
    model = GaussianProcessRegressor(kernel, normalize_y=True)
    return model.fit(places, np.log1p(np.minimum(excess, 20 * scale) / scale))


def search(runs, rounds):
    """Returns the best place, and each round's losses at its centre on every seed."""
    rng, centre = np.random.default_rng(0), np.zeros(len(SETTINGS))
    tried, centres, at_centres = [], [], []
    for number in range(rounds):
        at_centres.append([runs.log_loss(centre, seed) for seed in SEEDS])
        print(number, np.exp(np.mean(at_centres[-1])), cfg_at(runs.name, centre), flush=True)
        tried += [(centre, index, loss) for index, loss in enumerate(at_centres[-1])]
        for change in range(CHANGES):
            place, index = centre + rng.normal(0, 0.6, len(centre)), change % len(SEEDS)
            tried.append((place, index, runs.log_loss(place, SEEDS[index])))
        places, indices, losses = map(np.array, zip(*tried, strict=True))
        model = fitted(places, losses - np.nanmean(at_centres, axis=0)[indices])
        bounds = [(units - REACH, units + REACH) for units in centre]
        found = minimize(lambda x, model=model: model.predict([x])[0], centre, bounds=bounds)
        centre = np.round(centre + 0.7 * (found.x - centre), 1)
        centres.append(centre)
    # Near the optimum the centre wanders with the noise, which its mean does not.
    centre = np.round(np.mean(centres[-max(2, rounds // 3) :], axis=0), 1)
    at_centres.append([runs.log_loss(centre, seed) for seed in SEEDS])
    print("best", np.exp(np.mean(at_centres[-1])), cfg_at(runs.name, centre))
    return centre, np.array(at_centres)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("track", choices=STARTS)
    parser.add_argument("file", type=Path)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    options.file.touch()
    runs = Runs(options.track, options.file)
    best, at_centres = search(runs, options.rounds)
    # The search cannot see a gain below the error of a comparison on its seeds: its allowance.
    differences = np.diff(np.exp(at_centres[-5:]), axis=0)
    allowance = float(f"{np.sqrt(differences.var(axis=1, ddof=1).mean() / len(SEEDS)):.2g}")
    found = {"cfg": cfg_at(options.track, best), "allowance": allowance, "rounds": options.rounds}
    print(found)
    if options.write:
        recipes = tuned_recipes()
        recipes[options.track] |= found
        Path(files("fairtrial.data"), "recipes.json").write_text(
            json.dumps(recipes, indent=2) + "\n"
        )


if __name__ == "__main__":
    main()
