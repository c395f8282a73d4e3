"""Inside vmap, stands in for functions that are random, or whose rule is missing or slow."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fairtrial.data.batches import tensors_in
from fairtrial.training.batched import torch_internals as internals
from fairtrial.training.batched.eligibility import Unbatchable, refusal_for
from fairtrial.training.batched.layers import CELLS, attend, linear, opened, recur
from fairtrial.training.batched.randomness import Draws, Form
from fairtrial.training.batched.stack import Mapped, unwrapped

# A float never changes in place: `lr *= 2` makes a new one, and leaves the old as it was.
ARITHMETIC = {
    spelled % name: meant % name
    for name in ("abs", "add", "sub", "mul", "div", "truediv", "pow", "neg")
    for spelled, meant in [
        ("%s", "%s"),
        ("%s_", "%s"),
        ("__%s__", "__%s__"),
        ("__i%s__", "__%s__"),
        ("__r%s__", "__r%s__"),
    ]
}


def as_setting(number: Tensor) -> Tensor:
    """Mark a tensor as standing for a float that differs between runs."""
    vars(number)["_is_setting"] = True
    return number


def is_setting(value: object) -> bool:
    return hasattr(value, "_is_setting")


def calculate(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    result = getattr(Tensor, ARITHMETIC[func.__name__])(*args, **kwargs)
    is_float = all(is_setting(each) or not isinstance(each, Tensor) for each in args)
    return as_setting(result) if is_float and isinstance(result, Tensor) else result


_DROPOUTS = (functional.dropout, functional.dropout1d, functional.dropout2d, functional.dropout3d)
_DRAWS = (torch.rand, torch.randn, torch.randint, torch.randperm)
_OF_AUTOGRAD = [
    internals.TENSOR_ATTRIBUTES[name].__get__ for name in ("requires_grad", "grad_fn", "is_leaf")
]
_DRAWS_LIKE = (torch.rand_like, torch.randn_like)


class Substitutes(TorchFunctionMode):
    mapped: Mapped
    """Set for each step."""

    def __init__(self, draws: Draws, device_type: str, own: Iterable[Tensor]) -> None:
        """`own` are the runs' own parameters, which lag behind the stack and get no gradient."""
        super().__init__()
        self.draws, self._device_type = draws, device_type
        self._own = {id(tensor) for tensor in own}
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
            raise Unbatchable("it uses autocast, which rounds differently in a batch")
        if self._is_suspended:
            return func(*args, **kwargs)
        if not self._own.isdisjoint(map(id, tensors_in([*args, *kwargs.values()]))):
            raise Unbatchable("it reaches a parameter other than through its model")
        try:
            if args and is_setting(args[0]) and getattr(func, "__name__", "") in ARITHMETIC:
                return calculate(func, args, kwargs)
            if func in _RULES and self.mapped.is_innermost():
                return _RULES[func](self, func, *args, **kwargs)
            return func(*args, **kwargs)
        except RuntimeError as error:  # which the user's code might catch, and go another way
            raise refusal_for(error) from error

    def _of_autograd(self, func: Any, tensor: Tensor) -> Any:
        """A mapped tensor would say that it needs no gradient."""
        return func(unwrapped(tensor))

    def _embed(
        self, func: Any, weight: Tensor, indices: Tensor, padding_idx: int = -1, *options: bool
    ) -> Tensor:
        """vmap's rule spares only the first run's padding from training."""
        rows: Tensor = func(weight, indices, -1, *options)
        if padding_idx < 0:
            return rows
        return torch.where((indices == padding_idx).unsqueeze(-1), rows.detach(), rows)

    def _linear(self, _: Any, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if weight.ndim != 2 or (bias is not None and bias.ndim != 1):
            return functional.linear(input, weight, bias)
        return self.mapped.on_stacks(linear, input, weight, bias)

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
        mask = self._drawn(self.draws.dropout_factors, func, Form.of(input), p)
        return input.mul_(mask) if inplace else input * mask

    def _draw_like(self, func: Any, input: Tensor, **kwargs: Any) -> Tensor:
        return self._draw(func, Form.of(input), **kwargs)

    def _draw(self, func: Any, *args: Any, **kwargs: Any) -> Tensor:
        return self._drawn(self.draws.numbers, func, args, kwargs)

    def _drawn(self, draw: Callable[..., Tensor], *args: Any) -> Tensor:
        with self.mapped.outside():
            numbers = draw(*args)
        return self.mapped.each(numbers)


_RULES: dict[Any, Callable[..., Any]] = {
    functional.linear: Substitutes._linear,
    functional.embedding: Substitutes._look_inside,
    torch.embedding: Substitutes._embed,
    **dict.fromkeys(_OF_AUTOGRAD, Substitutes._of_autograd),
    functional.layer_norm: Substitutes._layer_norm,
    functional.multi_head_attention_forward: Substitutes._look_inside,
    functional.scaled_dot_product_attention: Substitutes._attend,
    **dict.fromkeys(CELLS, Substitutes._recur),
    **dict.fromkeys(_DROPOUTS, Substitutes._drop),
    **dict.fromkeys(_DRAWS, Substitutes._draw),
    **dict.fromkeys(_DRAWS_LIKE, Substitutes._draw_like),
}
