"""sin(2 x1) + x2 x3 / 2 of four Gaussian inputs, without noise, fitted in full batches.

The loss is smooth and every step sees the same one, so instability is the optimiser's own.
"""

import numpy as np
from torch import nn

from fairtrial.core.records import Cfg
from fairtrial.core.seeding import stream
from fairtrial.core.space import log
from fairtrial.data.problem import Spec
from fairtrial.data.track import Track


def build(*, n_train: int = 128, n_val: int = 400, n_test: int = 1000, epochs: int = 200) -> Track:
    sizes = {"train": n_train, "val": n_val, "test": n_test}
    return Track(
        name="sine",
        domain="optimizer",
        data=lambda seed: {
            name: _examples(stream(seed, "data", name), n) for name, n in sizes.items()
        },
        model=tanh_mlp,
        space={"lr": log(0.015, 0.06), "epochs": epochs, "batch": n_train},
    )


def tanh_mlp(spec: Spec, cfg: Cfg) -> nn.Module:
    width = cfg.get("width", 32)
    return nn.Sequential(
        nn.Linear(spec.input_shape[0], width),
        nn.Tanh(),
        nn.Linear(width, width),
        nn.Tanh(),
        nn.Linear(width, spec.output_size),
    )


def _examples(rng: np.random.Generator, n: int) -> tuple[np.ndarray, np.ndarray]:
    x = rng.standard_normal((n, 4))
    return x, np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] / 2
