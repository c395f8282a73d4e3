"""An extra call of the closure, which gives a twice differentiable loss and has no side effects."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from fairtrial.core.errors import InputError
from fairtrial.ideas.extra_passes import buffers_preserved, nodes_of, refuse_reentrant_checkpoints


class RandomState:
    """That of torch's generators, so that a later call can see the same dropout masks."""

    def __init__(self, params: Sequence[Tensor]) -> None:
        self._cpu = torch.get_rng_state()
        self._gpus = {device: torch.cuda.get_rng_state(device) for device in _gpus_of(params)}

    def restore(self) -> None:
        torch.set_rng_state(self._cpu)
        for device, state in self._gpus.items():
            torch.cuda.set_rng_state(state, device)


def loss_with_graph(closure: Callable[[], object], params: Sequence[Tensor]) -> Tensor:
    """The sum of the losses on which `closure` calls `backward`. Call this inside `isolated`."""
    with _gradients_set_aside(params), _CaptureBackward(params) as captured:
        closure()
        if not captured.losses:
            raise InputError("The closure must compute the loss and call backward() on it.")
        loss = torch.stack([loss.sum() for loss in captured.losses]).sum()
    refuse_reentrant_checkpoints(loss)
    _refuse_once_differentiable(loss)
    return loss


@contextmanager
def isolated(params: Sequence[Tensor]) -> Iterator[None]:
    """Module buffers and torch's generators stay as they were.

    Differentiate the loss inside this too, since checkpointing repeats the forward pass.
    """
    with (
        torch.random.fork_rng(list(_gpus_of(params))),
        _without_gradient_hooks(params),
        buffers_preserved(),
        # Fused attention and cuDNN's recurrent kernels have no second derivative.
        sdpa_kernel(SDPBackend.MATH),
        torch.backends.cudnn.flags(enabled=False),
        torch.enable_grad(),
    ):
        yield


def no_second_derivative(operation: str) -> InputError:
    return InputError(
        f"FrozenThresholdAdam measures curvature, so every operation needs a second derivative, "
        f"but {operation}"
    )


def _refuse_once_differentiable(loss: Tensor) -> None:
    """`torch.autograd.grad` leaves out the curvature behind one, and says nothing."""
    for function in filter(None, (getattr(node, "_forward_cls", None) for node in nodes_of(loss))):
        layers = [function.backward]
        while inner := getattr(layers[-1], "__wrapped__", None):
            layers.append(inner)
        names = (layer.__code__.co_qualname for layer in layers if hasattr(layer, "__code__"))
        if any(name.startswith("once_differentiable.") for name in names):
            raise no_second_derivative(f"{function.__name__} is marked once_differentiable.")


def _gpus_of(params: Sequence[Tensor]) -> set[torch.device]:
    return {param.device for param in params if param.is_cuda}


@contextmanager
def _without_gradient_hooks(params: Sequence[Tensor]) -> Iterator[None]:
    """A hook that clips or scales a gradient would do the same to a Hessian-vector product."""
    hooked = [(hooks, dict(hooks)) for param in params if (hooks := param._backward_hooks)]
    for hooks, _ in hooked:
        hooks.clear()
    try:
        yield
    finally:
        for hooks, saved in hooked:
            hooks.update(saved)


class _CaptureBackward(TorchFunctionMode):
    """Collects the losses, and leaves zero gradients for the closure to clip or unscale."""

    def __init__(self, params: Sequence[Tensor]) -> None:
        super().__init__()
        self.losses: list[Tensor] = []
        self._params = params

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func not in (Tensor.backward, torch.autograd.backward):
            return func(*args, **kwargs)
        if any(kwargs.get(name) is not None for name in ("gradient", "grad_tensors")):
            raise InputError("The closure must call backward() on a scalar loss, with no weights.")
        self.losses += [args[0]] if isinstance(args[0], Tensor) else args[0]
        for param in self._params:
            if param.requires_grad and param.grad is None:
                param.grad = torch.zeros_like(param)
        return None


@contextmanager
def _gradients_set_aside(params: Sequence[Tensor]) -> Iterator[None]:
    gradients = [param.grad for param in params]
    for param in params:
        param.grad = None
    try:
        yield
    finally:
        for param, gradient in zip(params, gradients, strict=True):
            param.grad = gradient
