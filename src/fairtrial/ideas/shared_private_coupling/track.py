"""Four views of one example, with few labels and many unlabelled inputs.

A view is its own rotation of four shared, two private and fourteen nuisance variables, all
standard normal. Its target is one function of the shared ones plus a term in its private ones.
Each seed draws the rotations and the functions afresh.
"""

from typing import Any

import numpy as np

from fairtrial.core.seeding import stream
from fairtrial.core.space import log
from fairtrial.data.track import Track

VIEWS, SHARED, PRIVATE, NUISANCE = 4, 4, 2, 14
_UNITS = 8
_PRIVATE_SCALE = 0.5


def build(
    *,
    n_train: int = 48,
    n_unlabelled: int = 1000,
    n_val: int = 200,
    n_test: int = 1000,
    epochs: int = 300,
    batch: int = 48,
    noise: float = 0.1,
) -> Track:
    def data(seed: int) -> dict[str, Any]:
        sizes = {"train": n_train, "val": n_val, "test": n_test}
        splits = {name: _examples(seed, name, n, noise) for name, n in sizes.items()}
        return {**splits, "unlabelled": _examples(seed, "unlabelled", n_unlabelled, noise)[0]}

    return Track(
        name="multi_view",
        domain="multi-view",
        data=data,
        space={"lr": log(0.005, 0.02), "epochs": epochs, "batch": batch, "weight_decay": 0.01},
    )


def _examples(seed: int, split: str, n: int, noise: float) -> tuple[np.ndarray, np.ndarray]:
    world, rng = stream(seed, "data", "world"), stream(seed, "data", split)
    size = SHARED + PRIVATE + NUISANCE
    rotations = np.linalg.qr(world.standard_normal((VIEWS, size, size))).Q
    inner = world.standard_normal((SHARED, _UNITS)) / np.sqrt(SHARED)
    outer = world.standard_normal(_UNITS)
    private_weights = world.standard_normal((VIEWS, PRIVATE)) / np.sqrt(PRIVATE)

    latent = rng.standard_normal((n, VIEWS, size))
    latent[:, :, :SHARED] = latent[:, :1, :SHARED]
    shared = np.tanh(latent[..., :SHARED] @ inner) @ outer / np.linalg.norm(outer)
    private = np.tanh((latent[..., SHARED : SHARED + PRIVATE] * private_weights).sum(-1))
    targets = shared + _PRIVATE_SCALE * private + noise * rng.standard_normal((n, VIEWS))
    return np.einsum("vij,nvj->nvi", rotations, latent), targets
