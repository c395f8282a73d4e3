"""Friedman #1 with enough examples, standardised, for a network to come near the noise floor."""

import math

import numpy as np

from fairtrial.builtin.tracks.tabular import friedman
from fairtrial.core.seeding import stream
from fairtrial.data.recipe import also_tuned, recipe
from fairtrial.data.track import Track


def build(
    *,
    steps: int = 1000,
    width: int = 64,
    batch: int = 128,
    n_train: int = 4000,
    n_val: int = 2000,
    n_test: int = 4000,
    noise: float = 0.5,
    tune: str = "lr",
) -> Track:
    def examples(rng: np.random.Generator, n: int) -> tuple[np.ndarray, np.ndarray]:
        x, y = friedman(rng, n, noise)
        return (x - 0.5) * math.sqrt(12), y

    sizes = {"train": n_train, "val": n_val, "test": n_test}
    return Track(
        name="regression",
        domain="tabular",
        data=lambda seed: {
            name: examples(stream(seed, "data", name), n) for name, n in sizes.items()
        },
        recipe=recipe("regression"),
        steps=steps,
        space={"width": width, "batch": batch, **also_tuned("regression", tune)},
        standardize_targets=True,
    )
