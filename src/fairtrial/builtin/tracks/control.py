"""Where a driven double pendulum will be, several steps ahead.

It has two unit masses on rods of unit length, under gravity, with a torque at the upper joint.
An example is a window of noisy positions and of the torques applied after each. Velocities are
hidden, so the model must infer them. The last torque is held, and the target is both masses' true
positions `horizon` steps later. Each example comes from a trajectory of its own.
"""

import numpy as np

from fairtrial.builtin.tracks.dynamics import integrate
from fairtrial.core.seeding import stream
from fairtrial.data.recipe import also_tuned, recipe
from fairtrial.data.track import Track

GRAVITY = 9.81
MOST_TORQUE = 5.0
STEP_SECONDS = 0.1


def build(
    *,
    steps: int = 1000,
    width: int = 64,
    batch: int = 64,
    n_train: int = 16_000,
    n_val: int = 2000,
    n_test: int = 4000,
    window: int = 6,
    horizon: int = 5,
    noise: float = 0.01,
    tune: str = "lr",
) -> Track:
    def examples(rng: np.random.Generator, n: int) -> tuple[np.ndarray, np.ndarray]:
        state = rng.uniform(-2, 2, (4, n))
        torques, seen = rng.uniform(-1, 1, (window, n)), []
        for torque in torques:
            measured = positions(state) + noise * rng.standard_normal((n, 4))
            seen.append(np.column_stack([measured, torque]))
            state = advance(state, MOST_TORQUE * torque)
        for _ in range(horizon - 1):
            state = advance(state, MOST_TORQUE * torques[-1])
        return np.stack(seen, axis=1), positions(state)

    sizes = {"train": n_train, "val": n_val, "test": n_test}
    return Track(
        name="control",
        domain="dynamics",
        data=lambda seed: {
            name: examples(stream(seed, "data", name), n) for name, n in sizes.items()
        },
        model="rnn_small",
        recipe=recipe("control"),
        steps=steps,
        tuning="adaptive",
        space={"width": width, "batch": batch, **also_tuned("control", tune)},
    )


def positions(state: np.ndarray) -> np.ndarray:
    """A row for each trajectory: the upper mass's x and y, and then the lower one's."""
    x, y = np.sin(state[:2]).cumsum(0), -np.cos(state[:2]).cumsum(0)
    return np.column_stack([x[0], y[0], x[1], y[1]])


def advance(state: np.ndarray, torque: np.ndarray) -> np.ndarray:
    """One step later. The rows are both angles from the vertical, and their velocities."""

    def slope(at: np.ndarray) -> np.ndarray:
        upper, lower, upper_speed, lower_speed = at
        sin, cos = np.sin(upper - lower), np.cos(upper - lower)
        on_upper = torque - lower_speed**2 * sin - 2 * GRAVITY * np.sin(upper)
        on_lower = upper_speed**2 * sin - GRAVITY * np.sin(lower)
        # The inverse of the mass matrix [[2, cos], [cos, 1]].
        accelerations = np.array([on_upper - cos * on_lower, 2 * on_lower - cos * on_upper])
        return np.concatenate([at[2:], accelerations / (2 - cos**2)])

    return integrate(slope, state, STEP_SECONDS)
