"""Regression on ordered streams, whose samples are correlated."""

import math

import numpy as np

from fairtrial.core.errors import InputError
from fairtrial.core.seeding import stream
from fairtrial.core.space import log
from fairtrial.data.track import Track

_INPUTS = 8


def markov_stream_regression(
    *,
    n_train: int = 400,
    n_val: int = 400,
    n_test: int = 1000,
    epochs: int = 8,
    batch: int = 64,
    rho: float = 0.9,
    noise: float = 0.3,
) -> Track:
    """Regression on a stream whose eight inputs and noise are each a stationary AR(1) process.

    Training sees the stream in order. Validation and test examples are independent.
    """
    if not rho < 1:
        raise InputError(f"The track option rho must be below 1, got {rho!r}.")

    def examples(rng: np.random.Generator, n: int, rho: float) -> tuple[np.ndarray, np.ndarray]:
        values = rng.standard_normal((n, _INPUTS + 1))
        for at in range(1, n if rho else 0):
            values[at] = rho * values[at - 1] + math.sqrt(1 - rho**2) * values[at]
        a, b, c, d, e = values.T[:5]
        return values[:, :-1], a - b + np.sin(2 * c) + d * e / 2 + noise * values[:, -1]

    splits = {"train": (n_train, rho), "val": (n_val, 0.0), "test": (n_test, 0.0)}
    return Track(
        name="markov_stream_regression",
        domain="optimizer",
        data=lambda seed: {
            name: examples(stream(seed, "data", name), *split) for name, split in splits.items()
        },
        space={"lr": log(0.005, 0.02), "epochs": epochs, "batch": batch},
        ordered=True,
    )


def markov_long_stream(
    *,
    n_train: int = 20_000,
    n_val: int = 400,
    n_test: int = 1000,
    epochs: int = 1,
    batch: int = 128,
    rho: float = 0.99,
    noise: float = 0.3,
) -> Track:
    """The AR(1) stream of `markov_stream_regression`, but long, slow to mix, and seen only once.

    At `rho=0.99` gradients stay correlated for about 100 samples, as many as a batch holds.
    """
    return markov_stream_regression(
        n_train=n_train,
        n_val=n_val,
        n_test=n_test,
        epochs=epochs,
        batch=batch,
        rho=rho,
        noise=noise,
    )
