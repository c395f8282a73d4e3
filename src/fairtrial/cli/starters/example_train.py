"""Stands in for your training script: it fits a line by stochastic gradient descent."""

import argparse
import json
import random

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.02)
parser.add_argument("--momentum", type=float, default=0.0)
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()

rng = random.Random(options.seed)  # the seed decides the data and the initialisation
inputs = [rng.gauss(0, 1) for _ in range(900)]
points = [(x, 2 * x + rng.gauss(0, 0.5)) for x in inputs]
slope, velocity = rng.gauss(0, 1), 0.0
for x, y in points[:100]:
    velocity = options.momentum * velocity + 2 * (slope * x - y) * x
    slope -= options.lr * velocity


def error(examples):
    return sum(abs(slope * x - y) for x, y in examples) / len(examples)


print(json.dumps({"val": error(points[100:500]), "test": error(points[500:])}))
