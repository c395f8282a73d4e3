"""A damped pendulum under random torques: angle'' = -sin(angle) - 0.2 angle' + torque.

An example is a window of (angle, velocity, torque), and its target the state one step later.
Each comes from a trajectory of its own, so no two overlap.
"""

from collections.abc import Callable

import numpy as np

from fairtrial.core.seeding import stream
from fairtrial.core.space import log
from fairtrial.data.track import Track

DAMPING = 0.2
STEP_SECONDS = 0.25
_SUBSTEPS = 4


def build(
    *,
    n_train: int = 400,
    n_val: int = 400,
    n_test: int = 800,
    epochs: int = 12,
    batch: int = 64,
    window: int = 8,
    standardize_targets: bool = False,
) -> Track:
    sizes = {"train": n_train, "val": n_val, "test": n_test}
    return Track(
        name="dynamics",
        domain="dynamics",
        data=lambda seed: {
            name: _examples(stream(seed, "data", name), n, window) for name, n in sizes.items()
        },
        model="rnn_small",
        space={"lr": log(0.01, 0.04), "epochs": epochs, "batch": batch},
        standardize_targets=standardize_targets,
    )


def _examples(rng: np.random.Generator, n: int, window: int) -> tuple[np.ndarray, np.ndarray]:
    state = rng.uniform([-2, -1], [2, 1], (n, 2))
    torques = rng.uniform(-1, 1, (window, n))
    steps = []
    for torque in torques:
        steps.append(np.column_stack([state, torque]))
        state = _advance(state, torque)
    return np.stack(steps, axis=1), state


def _advance(state: np.ndarray, torque: np.ndarray) -> np.ndarray:
    """One step later, for all trajectories at once."""

    def slope(at: np.ndarray) -> np.ndarray:
        angle, velocity = at.T
        return np.column_stack([velocity, torque - np.sin(angle) - DAMPING * velocity])

    return integrate(slope, state, STEP_SECONDS)


def integrate(
    slope: Callable[[np.ndarray], np.ndarray], state: np.ndarray, seconds: float
) -> np.ndarray:
    """The state a short time later, by four steps of the classical Runge-Kutta method."""
    dt = seconds / _SUBSTEPS
    for _ in range(_SUBSTEPS):
        first = slope(state)
        second = slope(state + dt / 2 * first)
        third = slope(state + dt / 2 * second)
        fourth = slope(state + dt * third)
        state = state + dt / 6 * (first + 2 * second + 2 * third + fourth)
    return state
