"""Each run of a batch draws the random numbers that it would draw alone."""

import pickle
import random
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from fairtrial.engine.batched.refusal import Unbatchable

T = TypeVar("T")


class Noise:
    """One state of torch's global generators for each run."""

    def __init__(self, device: str) -> None:
        self._generators = [torch.default_generator]
        if device != "cpu":
            index = torch.device(device).index
            self._generators.append(
                torch.cuda.default_generators[
                    torch.cuda.current_device() if index is None else index
                ]
            )
        self._states: list[list[Tensor]] = []
        self._untouched: object = None

    def add_run(self) -> None:
        """The generators are now as the next run's training would find them."""
        self._states.append(self._get())

    def begin(self) -> None:
        self._untouched = self._everything()

    def each(self, work: Callable[[int], T]) -> list[T]:
        """`work(run's index)` for every run, each under its own state."""
        outer, results = self._get(), []
        for index, state in enumerate(self._states):
            self._set(state)
            results.append(work(index))
            self._states[index] = self._get()
        self._set(outer)
        return results

    def require_untouched(self) -> None:
        """A draw outside `each` was shared by all the runs."""
        if self._everything() != self._untouched:
            raise Unbatchable("it draws random numbers in a way that cannot be kept apart by run")

    def _everything(self) -> object:
        of_torch = [state.numpy().tobytes() for state in self._get()]
        return of_torch, random.getstate(), pickle.dumps(np.random.get_state())

    def _get(self) -> list[Tensor]:
        return [generator.get_state() for generator in self._generators]

    def _set(self, states: list[Tensor]) -> None:
        for generator, state in zip(self._generators, states, strict=True):
            generator.set_state(state)
