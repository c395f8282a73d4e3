"""Records what `fairtrial list --json` says of each built-in track.

python benchmarks/track_figures.py              # all tracks: about three CPU-minutes
python benchmarks/track_figures.py regression   # one track

The baseline trains at the centre of its space, one run at a time on one core, with no tuning.
"""

import argparse
import json
import time
from pathlib import Path
from statistics import fmean, median

import torch

import fairtrial as ft
from fairtrial import builtin
from fairtrial.builtin.named_tracks import default_options
from fairtrial.core.catalogue import TRACKS
from fairtrial.data.problem import problem_for
from fairtrial.experiment.stages import fit_reference

FILE = Path(builtin.__file__).with_name("track_figures.json")


def rounded(value, digits=4):
    return float(f"{value:.{digits}g}")


def figures(name, seeds):
    track = ft.track(name)
    reference = fit_reference(track, seeds)
    seeds = reference.seeds if reference else seeds
    problem = problem_for(track, seeds[0])
    ft.train_model(track, cfg={track.length_key: 1}, device="cpu")  # imports and first calls
    scores, seconds = [], []
    for seed in seeds:
        problem_for(track, seed)
        started = time.process_time()
        model, found = ft.train_model(track, seed=seed, device="cpu")
        seconds.append(time.process_time() - started)
        scores.append(found["test"])
    splits = {"train": problem.sources["train"], "val": problem.val, "test": problem.test}
    return {
        "domain": track.domain,
        "metric": track.metric_name,
        "direction": track.direction,
        "options": default_options(name),
        "inputs": {
            "shape": problem.spec.input_shape,
            "dtype": str(problem.val.fetch(torch.arange(1)).x.dtype).removeprefix("torch."),
            "output_size": problem.spec.output_size,
            "examples": {key: len(split) for key, split in splits.items()},
        },
        "model": getattr(track.model, "__name__", track.model),
        "cost": {
            "cpu_seconds_per_run": rounded(median(seconds), 2),
            "parameters": sum(it.numel() for it in model.parameters() if it.requires_grad),
        },
        "baseline_score": rounded(fmean(scores)),
        "reference": reference and {"name": reference.name, "score": rounded(reference.score)},
        "seeds": len(seeds),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("tracks", nargs="*", default=list(TRACKS))
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(1)
    recorded = json.loads(FILE.read_text())
    for name in options.tracks:
        recorded[name] = found = figures(name, list(range(options.seeds)))
        print(name, *(found[key] for key in ("cost", "baseline_score", "reference")), flush=True)
        FILE.write_text(json.dumps(recorded, indent=2) + "\n")
