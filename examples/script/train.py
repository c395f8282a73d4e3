"""An existing script that knows nothing of fairtrial. It logs a validation loss to a CSV file."""

import argparse
import csv
import math
import random
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--learning-rate", type=float, default=0.1)
parser.add_argument("--label-smoothing", type=float, default=0.0)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--log-dir", type=Path, default=Path())
options = parser.parse_args()

rng = random.Random(options.seed)
inputs = [[rng.gauss(0, 1) for _ in range(10)] for _ in range(240)]
examples = [(x, x[0] - x[1] + rng.gauss(0, 1) > 0) for x in inputs]
weights = [0.0] * 10


def chance(x):
    logit = sum(weight * value for weight, value in zip(weights, x, strict=True))
    return min(max((1 + math.tanh(logit / 2)) / 2, 1e-9), 1 - 1e-9)


with (options.log_dir / "metrics.csv").open("w", newline="") as file:
    log = csv.writer(file)
    log.writerow(["epoch", "val_loss"])
    for epoch in range(5):
        for x, label in examples[:40]:
            error = chance(x) - abs(label - options.label_smoothing)
            for at, value in enumerate(x):
                weights[at] -= options.learning_rate * error * value
        losses = [-math.log(chance(x) if label else 1 - chance(x)) for x, label in examples[40:]]
        log.writerow([epoch, sum(losses) / len(losses)])
