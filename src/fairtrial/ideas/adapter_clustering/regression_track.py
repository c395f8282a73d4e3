"""Six tasks in three pairs: y_t = v_t' tanh((W + D_k) x) + noise, where k = t mod 3.

W is known, and is the same for every seed. Each seed draws the rank-3 shifts D_k and the read-outs
v_t, which are similar within a pair.

That similarity shows in the raw labels. The variant `masked` hides it: eight units are not shifted,
and have large read-outs that are alike within three wrong pairs.
"""

from collections import OrderedDict
from typing import Any

import numpy as np
import torch
from torch import nn

from fairtrial.core.errors import unknown
from fairtrial.core.records import Cfg
from fairtrial.core.seeding import stream
from fairtrial.core.space import log
from fairtrial.data.track import Track

INPUTS, UNITS, RANK = 16, 32, 3
PAIRS = np.array([0, 1, 2, 0, 1, 2])
DECOY_PAIRS = np.array([0, 1, 2, 1, 2, 0])
SHARED_NOISE = 0.5
# For each task: which shift it has, and which shared noise, if any.
_VARIANTS = {
    "conflicting": (PAIRS, None),
    "correlated": (np.zeros_like(PAIRS), PAIRS),
    "decoy": (PAIRS, DECOY_PAIRS),
    "masked": (PAIRS, None),
}
_SHIFT_SCALE = 1.5
_READOUT_SPREAD = 0.3
_MASKING_UNITS, _MASKING_NORM = 8, 4.0


def build(
    *,
    variant: str = "conflicting",
    n_train: int = 1000,
    n_routing: int = 200,
    n_val: int = 400,
    n_test: int = 1000,
    epochs: int = 40,
    batch: int = 64,
    noise: float = 0.1,
) -> Track:
    if variant not in _VARIANTS:
        raise unknown("variant", variant, _VARIANTS)
    shift_of, noise_of = _VARIANTS[variant]
    sizes = {"train": n_train, "routing": n_routing, "val": n_val, "test": n_test}

    def data(seed: int) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        shifts, readouts = teacher(seed)
        if variant == "masked":
            masking = stream(seed, "data", "masking").standard_normal((3, _MASKING_UNITS))
            masking = _MASKING_NORM * np.linalg.qr(masking.T).Q.T
            shifts[:, :_MASKING_UNITS], readouts[:, :_MASKING_UNITS] = 0, masking[DECOY_PAIRS]
        splits = {}
        for name, n in sizes.items():
            rng = stream(seed, "data", name)
            x = rng.standard_normal((n, INPUTS))
            hidden = np.tanh(x @ (known_weights() + shifts[shift_of]).transpose(0, 2, 1))
            y = np.einsum("tnu,tu->nt", hidden, readouts)
            y += noise * rng.standard_normal(y.shape)
            if noise_of is not None:
                y += SHARED_NOISE * rng.standard_normal((n, 3))[:, noise_of]
            splits[name] = x, y
        return splits

    return Track(
        name="correlated_multitask_regression",
        domain="multi_task_learning",
        data=data,
        model=pretrained_tanh,
        space={"lr": log(0.01, 0.04), "epochs": epochs, "batch": batch},
        notes=[f"The track's variant is {variant}."],
    )


def known_weights() -> np.ndarray:
    return stream(0, "known weights").normal(0, INPUTS**-0.5, (UNITS, INPUTS))


def teacher(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """One shift for each pair, and one read-out for each task."""
    rng = stream(seed, "data", "teacher")
    shifts = rng.standard_normal((3, UNITS, RANK)) @ rng.standard_normal((3, RANK, INPUTS))
    sizes = np.linalg.norm(shifts, axis=(1, 2), keepdims=True)
    shifts *= _SHIFT_SCALE * np.linalg.norm(known_weights()) / sizes
    common, own = rng.standard_normal((3, UNITS)), rng.standard_normal((len(PAIRS), UNITS))
    return shifts, (common[PAIRS] + _READOUT_SPREAD * own) / UNITS**0.5


def pretrained_tanh(spec: Any, cfg: Cfg) -> nn.Module:
    """The teacher's shape, with its first layer starting at W."""
    first = nn.Linear(INPUTS, UNITS, bias=False)
    with torch.no_grad():
        first.weight.copy_(torch.from_numpy(known_weights()))
    head = nn.Linear(UNITS, spec.output_size)
    return nn.Sequential(OrderedDict(first=first, tanh=nn.Tanh(), head=head))
