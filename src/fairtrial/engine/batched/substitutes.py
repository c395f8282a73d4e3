"""Inside vmap, stands in for functions that are random, or whose rule is missing or slow."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fairtrial.engine.batched.draws import Draw, Draws, Form, Mask, Numbers
from fairtrial.engine.batched.mapping import Mapped
from fairtrial.engine.batched.refusal import Unbatchable
from fairtrial.engine.batched.rules.attention import attend, opened
from fairtrial.engine.batched.rules.linear import linear
from fairtrial.engine.batched.rules.recurrent import CELLS, recur

if TYPE_CHECKING:
    from fairtrial.engine.batched.replay.tape import Tape

_DROPOUTS = (functional.dropout, functional.dropout1d, functional.dropout2d, functional.dropout3d)
_DRAWS = (torch.rand, torch.randn, torch.randint, torch.randperm)
_DRAWS_LIKE = (torch.rand_like, torch.randn_like)


class Substitutes(TorchFunctionMode):
    mapped: Mapped
    """Set for each step."""
    tape: "Tape | None"
    """Set for a step that is being recorded."""

    def __init__(self, draws: Draws, device_type: str) -> None:
        super().__init__()
        self.draws, self._device_type = draws, device_type
        self._is_suspended = False

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """For work that is done for one run at a time."""
        self._is_suspended = True
        try:
            yield
        finally:
            self._is_suspended = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.is_autocast_enabled(self._device_type):
            raise Unbatchable("it uses autocast, which would round other operations")
        rule = _RULES.get(func)
        if rule is None or self._is_suspended or not self.mapped.is_innermost():
            return func(*args, **kwargs)
        return rule(self, func, *args, **kwargs)

    def _linear(self, _: Any, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if weight.ndim != 2 or (bias is not None and bias.ndim != 1):
            return functional.linear(input, weight, bias)
        result: Tensor = self.mapped.on_stacks(linear, input, weight, bias)
        return result

    def _recur(self, func: Any, *arguments: Any) -> tuple[Tensor, ...]:
        return recur(
            CELLS[func],
            arguments,
            partial(self._linear, None),
            partial(self._drop, functional.dropout),
        )

    def _layer_norm(
        self,
        func: Any,
        input: Tensor,
        normalized_shape: Sequence[int],
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        eps: float = 1e-5,
    ) -> Tensor:
        """The kernel is only vectorised if it is given a weight and a bias."""
        ones = torch.ones(normalized_shape, dtype=input.dtype, device=input.device)
        result: Tensor = func(input, normalized_shape, ones, ones - 1, eps)
        result = result if weight is None else result * weight
        return result if bias is None else result + bias

    def _look_inside(self, func: Any, *args: Any, **kwargs: Any) -> object:
        with self:
            return opened(func)(*args, **kwargs)

    def _attend(self, func: Any, *args: Any, **kwargs: Any) -> Any:
        # A GPU draws this dropout inside a fused kernel, in a way that cannot be repeated here.
        if self._device_type != "cpu" or not kwargs.get("dropout_p", any(args[4:5])):
            return func(*args, **kwargs)
        return attend(partial(self._drop, functional.dropout), *args, **kwargs)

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
        if not 0 <= p <= 1:
            return func(input, p)  # which says what is wrong
        mask = self._drawn(Mask(func, Form.of(input), p))
        return input.mul_(mask) if inplace else input * mask

    def _draw_like(self, func: Any, input: Tensor, **kwargs: Any) -> Tensor:
        return self._draw(func, Form.of(input), **kwargs)

    def _draw(self, func: Any, *args: Any, **kwargs: Any) -> Tensor:
        return self._drawn(Numbers(func, args, kwargs))

    def _drawn(self, draw: Draw) -> Tensor:
        fill = partial(self.draws.stacked, draw)
        with self.mapped.outside():
            numbers = self.tape.draw(draw, fill) if self.tape else fill()
        return self.mapped.each(numbers)


_RULES: dict[Any, Callable[..., Any]] = {
    functional.linear: Substitutes._linear,
    functional.layer_norm: Substitutes._layer_norm,
    functional.multi_head_attention_forward: Substitutes._look_inside,
    functional.scaled_dot_product_attention: Substitutes._attend,
    **dict.fromkeys(CELLS, Substitutes._recur),
    **dict.fromkeys(_DROPOUTS, Substitutes._drop),
    **dict.fromkeys(_DRAWS, Substitutes._draw),
    **dict.fromkeys(_DRAWS_LIKE, Substitutes._draw_like),
}
