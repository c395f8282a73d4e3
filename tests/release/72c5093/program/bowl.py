import math
import random

import fairtrial as ft


def train(cfg, seed):
    if cfg["gain"] is None:
        raise ValueError("no gain")
    noise = random.Random(f"{seed} {cfg['lr']} {cfg['gain']}")
    loss = 1 - cfg["gain"] + math.log2(cfg["lr"] / 0.01) ** 2 / 50
    return {"val": loss + noise.gauss(0, 0.01), "test": loss + noise.gauss(0, 0.01)}


def trial_with(gain):
    baseline = ft.Arm(train=train, space={"lr": ft.log(0.005, 0.02), "gain": 0})
    idea = ft.Arm(space={"gain": gain}, off={"gain": 0})
    return ft.Trial(baseline=baseline, idea=idea, direction="lower")
