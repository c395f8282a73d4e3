"""Batches from one source, in an order that the seed fixes."""

import inspect
from collections.abc import Callable
from typing import Any

import torch

from fairtrial.errors import InputError
from fairtrial.streams import globals_seeded, stream_seed
from fairtrial.tracks.problem import Objective
from fairtrial.tracks.splits import Batch, Split, Stream, TensorSplit, as_batch


class Sampler:
    def __init__(self, split: Split, source: str, objective: Objective, seed: int) -> None:
        self._split, self._source, self._objective, self._seed = split, source, objective, seed
        self._augment = objective.track.augment if source == "train" else None
        self._rng = torch.Generator().manual_seed(seed)
        self._order = torch.arange(0)
        self._taken = 0

    @property
    def is_plain(self) -> bool:
        """Whether one large take gives the same rows as several small ones."""
        return isinstance(self._split, TensorSplit) and self._augment is None

    def take(self, n: int, *, exact: bool = False) -> Batch:
        """`n` samples, or unless `exact` the rest of the epoch if that is less."""
        size = len(self._split)
        n = n if exact else min(n, size - self._taken % size)
        if self.is_plain:
            x, y = self._read(n)
        else:
            # Datasets and augmentations draw from the global generators. Seeding them for each
            # batch gives both arms the same data, whatever else their models draw.
            draw_seed = stream_seed(self._seed, self._taken)
            with globals_seeded(draw_seed):
                x, y = self._read(n)
                if self._augment is not None:
                    x = _augmented(self._augment, x, draw_seed)
        self._taken += n
        return Batch(x, self._objective.training_targets(y))

    def _read(self, n: int) -> Batch:
        if isinstance(self._split, Stream):
            batch = as_batch(*self._split.draw(n, self._rng), self._source)
            if len(batch.x) != n:
                raise InputError(f"A Stream was asked for {n} samples, and gave {len(batch.x)}.")
            return batch
        size = len(self._split)
        if epochs := [self._epoch(size) for _ in range(-((len(self._order) - n) // size))]:
            self._order = torch.cat([self._order, *epochs])
        rows, self._order = self._order[:n], self._order[n:]
        return self._split.fetch(rows)

    def _epoch(self, size: int) -> torch.Tensor:
        if self._objective.track.ordered:
            return torch.arange(size)
        return torch.randperm(size, generator=self._rng)


def required_arguments(function: Callable[..., Any]) -> int:
    parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return sum(each.default is each.empty and each.kind not in variadic for each in parameters)


def _augmented(augment: Callable[..., Any], x: torch.Tensor, seed: int) -> torch.Tensor:
    takes_rng = required_arguments(augment) > 1
    changed = augment(x, torch.Generator().manual_seed(seed)) if takes_rng else augment(x)
    if not isinstance(changed, torch.Tensor) or len(changed) != len(x):
        raise InputError("augment must return one tensor, with a row for each example it is given.")
    return changed
