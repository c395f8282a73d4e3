"""An optimiser's element-wise calls, made on the stacks: going through vmap doubles their cost."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fairtrial.engine.batched.mapping import Mapped, plain_stack

_FUNCTIONS = [
    *("abs", "addcdiv", "addcmul", "clamp", "clamp_max", "clamp_min", "copy", "lerp", "maximum"),
    *("minimum", "reciprocal", "rsqrt", "sign", "sqrt", "square", "zero"),
]
# A float never changes in place: `lr *= 2` makes a new one, and leaves the group's as it was.
_OF_FLOATS = {
    spelled % name: meant % name
    for name in ("add", "sub", "mul", "div", "truediv", "pow", "neg")
    for spelled, meant in [
        ("%s", "%s"),
        ("%s_", "%s"),
        ("__%s__", "__%s__"),
        ("__i%s__", "__%s__"),
        ("__r%s__", "__r%s__"),
    ]
}
ELEMENTWISE = frozenset([*_OF_FLOATS, *_FUNCTIONS, *(f"{name}_" for name in _FUNCTIONS)])
# MKL's square root is six times slower on zeros, which is the second moment of every dead unit.
_QUICKER: dict[Any, Callable[[Tensor], Tensor]] = {
    torch.sqrt: lambda x: x.rsqrt().reciprocal_(),
    Tensor.sqrt: lambda x: x.rsqrt().reciprocal_(),
    Tensor.sqrt_: lambda x: x.rsqrt_().reciprocal_(),
}


def as_setting(number: Tensor) -> Tensor:
    """Marks a tensor that the optimiser takes for a float."""
    vars(number)["is_setting"] = True
    return number


def elementwise(mapped: Mapped, func: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Call this outside vmap."""
    for name in [*kwargs] if kwargs else ():
        if isinstance(kwargs[name], Tensor):
            if name not in ("alpha", "value"):
                return mapped.call(func, args, kwargs)
            # torch only takes a number here, and multiplies the second argument by it.
            args[1] = elementwise(mapped, torch.mul, [args[1], kwargs.pop(name)], {})
    if hasattr(args[0], "is_setting") and func.__name__ in _OF_FLOATS:
        func = getattr(Tensor, _OF_FLOATS[func.__name__])
    stacks, settings, model = [*args], [], None
    for at, each in enumerate(args):
        if isinstance(each, Tensor):
            stack = stacks[at] = plain_stack(each)
            if stack is None:
                return mapped.call(func, args, kwargs)
            if hasattr(each, "is_setting"):
                settings.append(at)
            elif model is None:
                model = stack
            elif stack.ndim != model.ndim:  # as stacks, these would broadcast otherwise
                return mapped.call(func, args, kwargs)
    if model is not None and settings:
        if not model.is_floating_point():
            return mapped.call(func, args, kwargs)
        for at in settings:
            stacks[at] = stacks[at].to(model.dtype).view([-1] + [1] * (model.ndim - 1))
    result = _QUICKER.get(func, func)(*stacks, **kwargs)
    if result is stacks[0]:
        return args[0]
    is_float = model is None and func.__name__ in _OF_FLOATS
    return as_setting(mapped.each(result)) if is_float else mapped.each(result)
