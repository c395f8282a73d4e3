"""Arms that train in microseconds, on a known score surface."""

import math
import random
from dataclasses import replace

import fairtrial as ft

RATES = {"lr": ft.log(0.01, 0.04)}


def noise(*names):
    return random.Random(repr(names)).gauss(0, 1)


def surface(cfg, seed, *, gain=0.0, name="", spread=0.01):
    """A bowl in the logarithm of the rate, lowest at 0.02, with luck for each seed and run."""
    score = 1 - gain + 0.02 * math.log2(cfg.get("lr", 0.02) / 0.02) ** 2 + 0.1 * noise(seed)
    luck = (seed, cfg.get("lr"), cfg["draw"], name)
    return {split: score + spread * noise(split, *luck) for split in ("val", "test")}


def trial_of(baseline, idea, **fields):
    return ft.Trial(baseline=baseline, idea=idea, **{"direction": "lower", **fields})


def trial_with_gain(gain, *, name="idea", **fields):
    def train(cfg, seed):
        return surface(cfg, seed, gain=gain, name=name)

    return trial_of(ft.Arm(train=surface, space=RATES), ft.Arm(train=train, name=name), **fields)


def counted(trial):
    """The trial, and a list that gets the arm, configuration and seed of each run that trains."""
    calls = []

    def counting(role, train):
        def counted_train(cfg, seed):
            calls.append((role, dict(dict.items(cfg)), seed))  # this marks no key as read
            return train(cfg, seed)

        return counted_train

    arms = {
        role: replace(arm, train=counting(role, arm.train or trial.baseline.train))
        for role, arm in (("baseline", trial.baseline), ("idea", trial.idea))
    }
    return replace(trial, **arms), calls


def codes(result):
    return {finding.code for finding in result.findings}


def severity(result, code):
    (found,) = {finding.severity for finding in result.findings if finding.code == code}
    return found


def trial_with_speedup(speedup=1.5, *, cost=1.2, sign=1, **fields):
    """A power law in the steps. The idea's count for `speedup`, and take `cost` times as long."""

    def train(cfg, seed):
        gain = 1 - 20 * (cfg["steps"] * cfg["speedup"]) ** -0.5
        scores = surface(cfg, seed, gain=gain, name=(cfg["steps"], cfg["speedup"]), spread=0.005)
        seconds = cfg["cost"] * cfg["steps"] / 100
        return {split: sign * (score + 1) for split, score in scores.items()} | {"seconds": seconds}

    baseline = ft.Arm(train=train, space={**RATES, "steps": 100, "speedup": 1, "cost": 1})
    idea = ft.Arm(name="faster", space={"speedup": speedup, "cost": cost})
    direction = "lower" if sign > 0 else "higher"
    return ft.Trial(baseline=baseline, idea=idea, direction=direction, **fields)
