"""Each run of a batch draws the random numbers that it would draw alone."""

import pickle
import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from fairtrial.training.batched.eligibility import Unbatchable
from fairtrial.training.batched.stack import Slots
from fairtrial.training.loop.run import Run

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

    def one(self, index: int, work: Callable[[int], T]) -> T:
        """`work(index)` under that run's state, once training is over."""
        self._set(self._states[index])
        return work(index)

    def require_untouched(self) -> None:
        """A draw outside `each` was shared by all the runs."""
        if self._everything() != self._untouched:
            raise Unbatchable(
                "it draws random numbers with a function that cannot be batched, such as NumPy's"
            )

    def _everything(self) -> object:
        return _as_bytes(self._get()), random.getstate(), pickle.dumps(np.random.get_state())

    def _get(self) -> list[Tensor]:
        return [generator.get_state() for generator in self._generators]

    def _set(self, states: list[Tensor]) -> None:
        for generator, state in zip(self._generators, states, strict=True):
            generator.set_state(state)


def _as_bytes(states: list[Tensor]) -> bytes:
    return b"".join(state.numpy().tobytes() for state in states)


class Token(torch.Generator):
    """A generator that stands for every run's `rng(name)`."""

    name: str


class Form(NamedTuple):
    """Of a tensor that random numbers fill, which they do in the order of its memory."""

    shape: tuple[int, ...]
    order: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device

    @classmethod
    def of(cls, tensor: Tensor) -> "Form":
        order = sorted(range(tensor.ndim), key=tensor.stride().__getitem__, reverse=True)
        return cls(tuple(tensor.shape), tuple(order), tensor.dtype, tensor.device)

    def ones(self) -> Tensor:
        empty = torch.empty_permuted(self.shape, self.order, dtype=self.dtype, device=self.device)
        return empty.fill_(1)


class Draws:
    def __init__(self, runs: Sequence[Run], slots: Slots, noise: Noise) -> None:
        self._runs, self._slots, self._noise = runs, slots, noise
        self._tokens: dict[str, Token] = {}

    def token(self, name: str) -> Token:
        if name not in self._tokens:
            token = self._tokens[name] = Token()
            token.name = name
            token.manual_seed(0)
        return self._tokens[name]

    def require_tokens_unused(self) -> None:
        unused = torch.Generator().manual_seed(0).get_state()
        for name, token in self._tokens.items():
            if not token.get_state().equal(unused):
                raise Unbatchable(
                    f"it draws from rng({name!r}) with a function that cannot be batched"
                )

    def numbers(self, func: Callable[..., Tensor], args: Sequence[Any], kwargs: Any) -> Tensor:
        """The result of a call such as `torch.rand(3)`, for each run."""
        args = [each.ones() if isinstance(each, Form) else each for each in args]
        token = kwargs.get("generator")
        if isinstance(token, Token):
            generators = (run.rng(token.name) for run in self._runs)
            drawn = [func(*args, **kwargs | {"generator": own}) for own in generators]
        else:
            drawn = self._noise.each(lambda _: func(*args, **kwargs))
        return self._slots.stack(drawn)

    def dropout_factors(self, dropout: Callable[..., Tensor], form: Form, p: float) -> Tensor:
        ones = form.ones()
        return self._slots.stack(self._noise.each(lambda _: dropout(ones, p)))
