"""Six tasks on another track's inputs. Tasks t and t + 3 are a related pair."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from fairtrial.builtin.tracks import dynamics, sequence, tabular, vision
from fairtrial.core.seeding import stream_seed
from fairtrial.data.splits import TensorSplit, as_split
from fairtrial.data.track import Track

Targets = Callable[[Tensor, Tensor, torch.Generator], Tensor]

# The classes for which each task says yes. A pair agrees on 8 of the 10, and others on 4 or 6.
_QUESTIONS: Sequence[Sequence[int]] = (
    (0, 2, 4, 6, 8),
    (5, 6, 7, 8, 9),
    (0, 1, 4, 5, 8),
    (0, 2, 4, 6, 9),
    (4, 5, 6, 7, 8),
    (0, 1, 4, 5, 7),
)
_FIRST_COLUMNS = (0, 3, 6)
_WEIGHTS = ((10.0, 20.0, 10.0, 5.0), (12.0, 16.0, 8.0, 7.0))


def with_tasks(base: Track, n_routing: int, targets: Targets, **changes: Any) -> Track:
    """`base` with new targets. Its first `n_routing` training rows become the source `routing`."""

    def data(seed: int) -> dict[str, TensorSplit]:
        given = base.data(seed)
        if not isinstance(given, dict):
            given = dict(zip(("train", "val", "test"), given, strict=True))
        splits = {}
        for name, examples in given.items():
            split = as_split(examples, name)
            assert isinstance(split, TensorSplit)
            rng = torch.Generator().manual_seed(stream_seed(seed, "data", "tasks", name))
            splits[name] = TensorSplit(split.x, targets(split.x, split.y, rng))
        pool, rows = splits["train"], torch.arange(len(splits["train"]))
        held_out, kept = pool.subset(rows[:n_routing]), pool.subset(rows[n_routing:])
        return {**splits, "train": kept, "routing": held_out}

    name = f"multitask_{base.name}"
    return replace(base, name=name, data=data, output_size=len(_QUESTIONS), **changes)


def with_questions(base: Track, n_routing: int) -> Track:
    """Six yes-or-no questions about the class of a ten-class track, with one logit for each."""
    answers = torch.tensor([[float(label in yes) for yes in _QUESTIONS] for label in range(10)])
    return with_tasks(
        base,
        n_routing,
        lambda x, labels, rng: answers[labels],
        loss=torch.nn.functional.binary_cross_entropy_with_logits,
        metric=error_rate,
        direction="lower",
    )


def error_rate(logits: Tensor, answers: Tensor) -> Tensor:
    return ((logits > 0) != answers.bool()).double().mean()


def multitask_tabular(
    *,
    n_train: int = 400,
    n_routing: int = 100,
    n_val: int = 400,
    n_test: int = 1000,
    epochs: int = 48,
    batch: int = 100,
    noise: float = 0.5,
    standardize_targets: bool = True,
) -> Track:
    """Friedman's function six times. A pair reads the same five columns, with other weights."""

    def targets(x: Tensor, _: Tensor, rng: torch.Generator) -> Tensor:
        terms = torch.stack([_terms(x.roll(-first, dims=1)) for first in _FIRST_COLUMNS], dim=1)
        signal = torch.cat([terms @ torch.tensor(weights) for weights in _WEIGHTS], dim=1)
        return signal + noise * torch.randn(signal.shape, generator=rng)

    base = tabular.build(
        n_train=n_train + n_routing, n_val=n_val, n_test=n_test, epochs=epochs, batch=batch
    )
    return with_tasks(base, n_routing, targets, standardize_targets=standardize_targets)


def _terms(x: Tensor) -> Tensor:
    a, b, c, d, e = x.T[:5]
    return torch.stack([torch.sin(torch.pi * a * b), (c - 0.5) ** 2, d, e], dim=1)


def multitask_vision(
    *,
    n_train: int = 400,
    n_routing: int = 100,
    n_val: int = 400,
    n_test: int = 800,
    epochs: int = 48,
    batch: int = 100,
) -> Track:
    """Six yes-or-no questions about a handwritten digit, such as whether it is even."""
    base = vision.build(
        n_train=n_train + n_routing, n_val=n_val, n_test=n_test, epochs=epochs, batch=batch
    )
    return with_questions(base, n_routing)


def multitask_sequence(
    *,
    n_train: int = 800,
    n_routing: int = 100,
    n_val: int = 400,
    n_test: int = 800,
    epochs: int = 24,
    batch: int = 100,
) -> Track:
    """Six yes-or-no questions about the class of an MNIST-1D signal."""
    base = sequence.build(
        n_train=n_train + n_routing, n_val=n_val, n_test=n_test, epochs=epochs, batch=batch
    )
    return with_questions(base, n_routing)


def multitask_dynamics(
    *,
    n_train: int = 400,
    n_routing: int = 100,
    n_val: int = 400,
    n_test: int = 800,
    epochs: int = 48,
    batch: int = 100,
    window: int = 8,
    standardize_targets: bool = True,
) -> Track:
    """Six readings of the pendulum's next state: two of its place, its speed and its energy."""
    base = dynamics.build(
        n_train=n_train + n_routing,
        n_val=n_val,
        n_test=n_test,
        epochs=epochs,
        batch=batch,
        window=window,
    )
    return with_tasks(base, n_routing, _readings, standardize_targets=standardize_targets)


def _readings(x: Tensor, state: Tensor, rng: torch.Generator) -> Tensor:
    angle, velocity = state.T
    potential = 1 - angle.cos()
    energy = potential + velocity**2 / 2
    sideways, sideways_velocity = angle.sin(), velocity * angle.cos()
    return torch.stack([angle, velocity, energy, sideways, sideways_velocity, potential], dim=1)
