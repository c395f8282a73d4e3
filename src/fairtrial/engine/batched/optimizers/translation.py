"""Lets code that was written for one run's parameters, gradients and rate work on every run's."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from fairtrial.engine.batched.mapping import Mapped, is_mapped
from fairtrial.engine.batched.refusal import Unbatchable

_GRAD, _DATA, _REQUIRES_GRAD = (
    vars(torch._C.TensorBase)[name] for name in ("grad", "data", "requires_grad")
)
_ATTRIBUTES = {use for it in (_GRAD, _DATA, _REQUIRES_GRAD) for use in (it.__get__, it.__set__)}
# A float never changes in place: `lr *= 2` makes a new one, and leaves the group's as it was.
_ARITHMETIC = {
    form % name: kept % name
    for name in ("add", "sub", "mul", "div", "truediv", "pow", "neg")
    for form, kept in [
        ("%s", "%s"),
        ("%s_", "%s"),
        ("__%s__", "__%s__"),
        ("__i%s__", "__%s__"),
        ("__r%s__", "__r%s__"),
    ]
}
# These raise on NaN, so one diverged run would change how its neighbours train.
_FACTORISING = ("svd", "eig", "cholesky", "inv", "solve", "lstsq", "matrix_norm", "nuclear")


def as_setting(number: Tensor) -> Tensor:
    """Marks a tensor that the optimiser takes for a float."""
    vars(number)["is_setting"] = True
    return number


class Translation(TorchFunctionMode):
    def __init__(
        self, tensors: Sequence[Tensor], trainable: Sequence[int], working: Sequence[Tensor]
    ) -> None:
        """`tensors` are the first run's own, and `working` stand for those that train."""
        super().__init__()
        self._params = {id(tensors[at]): each for at, each in zip(trainable, working, strict=True)}
        self._gradients: dict[int, Tensor | None] = {}
        self._others = {id(tensor) for tensor in tensors} - self._params.keys()

    def start(self, mapped: Mapped, gradients: Sequence[Tensor | None]) -> None:
        self._mapped = mapped
        each = (None if gradient is None else mapped.each(gradient) for gradient in gradients)
        self._gradients = dict(zip(self._params, each, strict=True))

    def stacked_params(self) -> list[Tensor]:
        return [*map(self._mapped.stacked, self._params.values())]

    def stacked_gradients(self) -> list[Tensor | None]:
        return [None if it is None else self._mapped.stacked(it) for it in self._gradients.values()]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _ATTRIBUTES:
            return self._attribute(func, *args)
        args = [*map(self._translated, args)]
        kwargs = {key: self._translated(value) for key, value in kwargs.items()} if kwargs else {}
        if args and _is_setting(args[0]) and func.__name__ in _ARITHMETIC:
            func = getattr(Tensor, _ARITHMETIC[func.__name__])
            is_number = all(_is_setting(each) or not isinstance(each, Tensor) for each in args)
            return as_setting(func(*args)) if is_number else func(*args, **kwargs)
        rule = _rule_for(getattr(func, "__name__", ""))
        return rule(self._mapped, func, *args, **kwargs) if rule else func(*args, **kwargs)

    def _attribute(self, func: Any, tensor: Tensor, *value: Any) -> Any:
        key = id(tensor)
        if func.__self__ is _DATA and not value:
            return self._translated(tensor)
        if func.__self__ is _DATA and value[0] is not self._translated(tensor):
            if key not in self._params or not is_mapped(new := self._translated(value[0])):
                raise Unbatchable("its optimiser rebinds a tensor")
            self._params[key] = new
        elif func.__self__ is _GRAD and key in self._params:
            if not value:
                return self._gradients[key]
            self._gradients[key] = self._translated(value[0])
        elif func.__self__ is not _DATA:
            if value:
                raise Unbatchable("its optimiser changes which tensors train")
            return func(tensor)
        return None

    def _translated(self, value: Any) -> Any:
        key = id(value)
        if key in self._params:
            return self._params[key]
        if key in self._others:
            raise Unbatchable("its optimiser uses a tensor that does not train")
        return type(value)(map(self._translated, value)) if type(value) in (list, tuple) else value


def _is_setting(value: object) -> bool:
    return hasattr(value, "is_setting")


@cache
def _rule_for(name: str) -> Callable[..., Any] | None:
    if any(part in name for part in _FACTORISING):
        raise Unbatchable(f"its optimiser uses {name}")
    return _SCALED.get(name)


# `alpha` and `value` must be plain numbers, and vmap lacks most in-place forms of these.


def _add(_: Mapped, func: Any, input: Tensor, other: Any, *, alpha: Any = 1) -> Any:
    if isinstance(alpha, Tensor):
        return func(input, other * alpha)
    return func(input, other, alpha=alpha)


def _accumulating(combine: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Any]:
    def rule(
        mapped: Mapped, func: Any, input: Tensor, a: Tensor, b: Tensor, *, value: Any = 1
    ) -> Any:
        if isinstance(value, Tensor):
            a, value = a * value, 1
        if not func.__name__.endswith("_"):
            return torch.add(input, combine(a, b), alpha=value)
        if not _are_alike(input, a, b):
            return input.add_(combine(a, b), alpha=value)
        func(*map(mapped.stacked, (input, a, b)), value=value)
        return input

    return rule


def _lerp(mapped: Mapped, func: Any, input: Tensor, end: Tensor, weight: Any) -> Tensor:
    if isinstance(weight, Tensor) or not _are_alike(input, end):
        return input.add_((end - input) * weight)
    func(mapped.stacked(input), mapped.stacked(end), weight)
    return input


def _are_alike(*tensors: Tensor) -> bool:
    return all(map(is_mapped, tensors)) and len({each.shape for each in tensors}) == 1


_SCALED: dict[str, Callable[..., Any]] = {
    "add": _add,
    "add_": _add,
    "sub": _add,
    "sub_": _add,
    **dict.fromkeys(("addcmul", "addcmul_"), _accumulating(torch.mul)),
    **dict.fromkeys(("addcdiv", "addcdiv_"), _accumulating(torch.div)),
    "lerp_": _lerp,
}
