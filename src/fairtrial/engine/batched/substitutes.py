"""Inside vmap, stands in for functions that are random, or whose rule is missing or slow."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fairtrial.engine.batched.mapping import Mapped
from fairtrial.engine.batched.noise import Noise
from fairtrial.engine.batched.recurrent import CELLS, recur
from fairtrial.engine.batched.refusal import Unbatchable
from fairtrial.engine.batched.stack import Slots
from fairtrial.engine.run import Run

_DROPOUTS = {functional.dropout, functional.dropout1d, functional.dropout2d, functional.dropout3d}
_DRAWS = {torch.rand, torch.randn, torch.randint, torch.randperm}
_DRAWS_LIKE = {torch.rand_like, torch.randn_like}
_HANDLED = frozenset([functional.linear, *CELLS, *_DROPOUTS, *_DRAWS, *_DRAWS_LIKE])


class Substitutes(TorchFunctionMode):
    mapped: Mapped
    """Set for each step."""

    def __init__(self, runs: Sequence[Run], slots: Slots, noise: Noise) -> None:
        super().__init__()
        self._runs, self._slots, self._noise = runs, slots, noise
        self._device_type = runs[0].device.type
        self._is_suspended = False
        self._tokens: dict[str, torch.Generator] = {}

    def per_run(self, values: Sequence[Tensor]) -> Tensor:
        """One tensor under vmap, that is `values[i]` to run i."""
        return self.mapped.each(self._slots.stack(values))

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """For work that is done for one run at a time."""
        self._is_suspended = True
        try:
            yield
        finally:
            self._is_suspended = False

    def token(self, name: str) -> torch.Generator:
        """A generator that stands for every run's `rng(name)`."""
        if name not in self._tokens:
            self._tokens[name] = torch.Generator().manual_seed(0)
        return self._tokens[name]

    def require_tokens_unused(self) -> None:
        unused = torch.Generator().manual_seed(0).get_state()
        for name, token in self._tokens.items():
            if not token.get_state().equal(unused):
                raise Unbatchable(f"its draws from rng({name!r}) cannot be kept apart by run")

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.is_autocast_enabled(self._device_type):
            raise Unbatchable("it uses autocast, which would round other operations")
        if func not in _HANDLED:
            return func(*args, **kwargs)
        if self._is_suspended or not self.mapped.is_innermost():
            return func(*args, **kwargs)
        if func is functional.linear:
            return self._linear(*args, **kwargs)
        if func in CELLS:
            return recur(CELLS[func], args, self._linear, partial(self._drop, functional.dropout))
        if func in _DROPOUTS:
            return self._drop(func, *args, **kwargs)
        if func in _DRAWS_LIKE:
            args = (_ones_laid_out_like(args[0]), *args[1:])
        name = next(
            (key for key, it in self._tokens.items() if it is kwargs.get("generator")), None
        )
        if name is not None:
            draws = [func(*args, **kwargs | {"generator": run.rng(name)}) for run in self._runs]
            return self.per_run(draws)
        return self.per_run(self._noise.each(lambda _: func(*args, **kwargs)))

    def _linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        """vmap's own rule takes several passes over the result, where one will do."""
        if weight.ndim != 2 or bias is None or bias.ndim != 1:
            return functional.linear(input, weight, bias)
        x, weights, biases = map(self.mapped.stacked, (input, weight, bias))
        rows = x if x.ndim == 3 else x.reshape(len(x), -1, x.shape[-1])
        if weights.shape[1] == 1:  # BLAS is slow at products with a single column
            result = (rows * weights).sum(-1, keepdim=True) + biases.unsqueeze(1)
        else:
            result = torch.baddbmm(biases.unsqueeze(1), rows, weights.mT)
        return self.mapped.each(result if x.ndim == 3 else result.view(*x.shape[:-1], -1))

    def _drop(
        self,
        func: Callable[..., Tensor],
        input: Tensor,
        p: float = 0.5,
        training: bool = True,
        inplace: bool = False,
    ) -> Tensor:
        if not training or p == 0:
            return input
        ones = _ones_laid_out_like(input)
        with self.mapped.outside():
            masks = self._noise.each(lambda _: func(ones, p))
        mask = self.per_run(masks)
        return input.mul_(mask) if inplace else input * mask


def _ones_laid_out_like(tensor: Tensor) -> Tensor:
    """Random numbers fill a tensor in the order of its memory."""
    order = sorted(range(tensor.ndim), key=tensor.stride().__getitem__, reverse=True)
    empty = torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype, device=tensor.device)
    return empty.fill_(1)
