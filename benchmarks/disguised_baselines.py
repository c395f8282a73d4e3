"""Tries to beat a standard track's baseline with copies of it whose settings are changed.

    python benchmarks/disguised_baselines.py regression --copies 20

Each copy has one or two of the recipe's settings moved at random, by up to two steps. About one in
forty may win by chance. Runs are kept in `runs/store`, so the command resumes.
"""

import argparse
import random
from collections import Counter

import fairtrial as ft
from fairtrial.data.recipe import SETTINGS, range_around, tuned_recipes


def changed_settings(track, number):
    rng, cfg = random.Random(f"{track} {number}"), tuned_recipes()[track]["cfg"]
    keys = rng.sample([key for key in SETTINGS if key != "lr"], rng.choice([1, 2]))
    return {
        key: float(f"{range_around(key, cfg[key]).moved(cfg[key], rng.uniform(-2, 2)):.4g}")
        for key in keys
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("track", choices=tuned_recipes())
    parser.add_argument("--copies", type=int, default=20)
    options, outcomes = parser.parse_args(), Counter()
    for number in range(options.copies):
        settings = changed_settings(options.track, number)
        trial = ft.Trial(track=options.track, idea=ft.Arm(space=settings))
        result = ft.run(trial, store="runs/store", trust_store=True, workers=1)
        outcomes[result.outcome] += 1
        print(settings, result.bench_report.protocol_notes.runs, "runs:", result, flush=True)
    print(dict(outcomes))
