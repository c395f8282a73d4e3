"""An optimiser's element-wise calls, made on the stacks: going through vmap doubles their cost."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fairtrial.engine.batched.mapping import Mapped, plain_stack
from fairtrial.engine.batched.settings import ARITHMETIC, as_setting, is_setting, out_of_place

_FUNCTIONS = [
    *("abs", "addcdiv", "addcmul", "clamp", "clamp_max", "clamp_min", "copy", "lerp", "maximum"),
    *("minimum", "reciprocal", "rsqrt", "sign", "sqrt", "square", "zero"),
]
ELEMENTWISE = frozenset([*ARITHMETIC, *_FUNCTIONS, *(f"{name}_" for name in _FUNCTIONS)])
# With this many arguments, the second is the factor, as in `p.add_(-lr, grad)`.
_OLD_FORMS = {"add": 3, "add_": 3, "sub_": 3, "addcmul_": 4, "addcdiv_": 4}
# MKL's square root is six times slower on zeros, which is the second moment of every dead unit.
_QUICKER: dict[Any, Callable[[Tensor], Tensor]] = {
    torch.sqrt: lambda x: x.rsqrt().reciprocal_(),
    Tensor.sqrt: lambda x: x.rsqrt().reciprocal_(),
    Tensor.sqrt_: lambda x: x.rsqrt_().reciprocal_(),
}


def elementwise(mapped: Mapped, func: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Call this outside vmap."""
    if _OLD_FORMS.get(func.__name__) == len(args):
        kwargs["alpha" if len(args) == 3 else "value"] = args.pop(1)
    for name in [*kwargs] if kwargs else ():
        if isinstance(kwargs[name], Tensor):
            if name not in ("alpha", "value"):
                return mapped.call(func, args, kwargs)
            # torch only takes a number here, and multiplies the second argument by it.
            args[1] = elementwise(mapped, torch.mul, [args[1], kwargs.pop(name)], {})
    if is_setting(args[0]) and func.__name__ in ARITHMETIC:
        func = out_of_place(func)
    stacks, settings, model = [*args], [], None
    for at, each in enumerate(args):
        if isinstance(each, Tensor):
            stack = stacks[at] = plain_stack(each)
            if stack is None:
                return mapped.call(func, args, kwargs)
            if is_setting(each):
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
    is_float = model is None and func.__name__ in ARITHMETIC
    return as_setting(mapped.each(result)) if is_float else mapped.each(result)
