"""The heat equation u_t = Δu / 2 in d dimensions, started from u(0, x) = Σ|x_i| / √d.

An example is a point x, uniform on [-2, 2]^d, and its target the exact solution u(1, x).
"""

import math

import torch
from torch import Tensor

from fairtrial.core.seeding import stream
from fairtrial.core.space import log
from fairtrial.data.track import Track


def build(
    *,
    dimension: int = 10,
    n_train: int = 1000,
    n_val: int = 400,
    n_test: int = 1000,
    epochs: int = 40,
    batch: int = 128,
    standardize_targets: bool = True,
) -> Track:
    def examples(seed: int, name: str, n: int) -> tuple[Tensor, Tensor]:
        x = torch.from_numpy(stream(seed, "data", name).uniform(-2, 2, (n, dimension)))
        return x, solution(x)

    sizes = {"train": n_train, "val": n_val, "test": n_test}
    return Track(
        name="heat",
        domain="pde",
        data=lambda seed: {name: examples(seed, name, n) for name, n in sizes.items()},
        space={"lr": log(0.01, 0.04), "epochs": epochs, "batch": batch},
        standardize_targets=standardize_targets,
    )


def solution(x: Tensor) -> Tensor:
    """u(1, x) = Σ E|x_i + Z| / √d, for a standard normal Z."""
    smoothed = x * torch.erf(x / math.sqrt(2)) + math.sqrt(2 / math.pi) * torch.exp(-x * x / 2)
    return smoothed.sum(-1) / math.sqrt(x.shape[-1])
