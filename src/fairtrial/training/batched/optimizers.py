"""Stock optimisers, stepped once for a whole batch of runs.

These treat every element alone, and their update is the rate times something that does not depend
on the rate. So one of them steps a buffer of zeros at rate 1, and each run then moves by its own
rate times its part of that buffer. Weight decay needs the real parameters, and is applied here.
"""

import inspect
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn, optim
from torch.optim import optimizer as optimizer_module
from torch.overrides import TorchFunctionMode

from fairtrial.data.batches import tensors_in
from fairtrial.training.batched import torch_internals as internals
from fairtrial.training.batched.eligibility import Tripwire, Unbatchable
from fairtrial.training.batched.stack import Gradients, Slots, Stack

_STOCK = (
    optim.Adam,
    optim.AdamW,
    optim.SGD,
    optim.NAdam,
    optim.RAdam,
    optim.RMSprop,
    optim.Adamax,
    optim.Adadelta,
)
_PER_RUN = ("lr", "weight_decay")
_OF_SPEED = ("foreach", "fused", "capturable", "differentiable")


class SharedOptimizer:
    def __init__(
        self, optimizers: Sequence[Sequence[optim.Optimizer]], stack: Stack, slots: Slots
    ) -> None:
        """`optimizers` holds each run's own, which keep the settings but never step."""
        self._groups = []
        if len({len(own) for own in optimizers}) > 1:
            raise Unbatchable("its optimisers differ from run to run")
        for peers in zip(*optimizers, strict=True):
            _require_stock(peers)
            for index in range(len(peers[0].param_groups)):
                if peers[0].param_groups[index]["params"]:
                    self._groups.append(_Group(peers, index, stack, slots))
        members = [index for group in self._groups for index in group.members]
        if len(set(members)) < len(members):
            raise Unbatchable("two optimisers share a parameter")

    def read_settings(self) -> None:
        for group in self._groups:
            group.read_settings()

    def step(self, gradients: Gradients) -> None:
        for group in self._groups:
            group.step(gradients)

    def share_state(self) -> None:
        """Give each run's own optimiser its state, for a probe to read."""
        for group in self._groups:
            group.share_state()


class _Group:
    """One parameter group of every run."""

    def __init__(
        self, peers: Sequence[optim.Optimizer], index: int, stack: Stack, slots: Slots
    ) -> None:
        self._peers, self._slots = peers, slots
        self._groups = [peer.param_groups[index] for peer in peers]
        members = [
            [{id(tensor): at for at, tensor in enumerate(own)}[id(p)] for p in group["params"]]
            for own, group in zip(stack.own, self._groups, strict=True)
        ]
        self.members = members[0]
        self._params = [stack.tensors[member].detach() for member in self.members]
        if any(each != self.members for each in members):
            raise Unbatchable("its parameter groups differ from run to run")
        if any(param.dtype != self._params[0].dtype for param in self._params):
            raise Unbatchable("its parameters differ in type")
        if self._params[0].is_complex():
            raise Unbatchable("its parameters are complex")

        kind: Any = type(peers[0])
        self._names = [
            name
            for name in inspect.signature(kind).parameters
            if name not in ("params", *_PER_RUN, *_OF_SPEED)
        ]
        settings = {name: self._groups[0][name] for name in self._names}
        self._unit_steps = unit_steps(kind, settings, self._params)
        self.read_settings()

    def read_settings(self) -> None:
        first = self._groups[0]
        for name in self._names:
            if any(group[name] != first[name] for group in self._groups):
                raise Unbatchable(f"its optimiser's {name} differs from run to run")
            self._unit_steps.settings[name] = first[name]
        rates, decays = ([float(group[name]) for group in self._groups] for name in _PER_RUN)
        self._rates = self._columns(rates)
        self._shrink = self._decays = None
        if any(decays) and first.get("decoupled_weight_decay"):
            self._shrink = self._columns([1 - a * b for a, b in zip(rates, decays, strict=True)])
        elif any(decays):
            sign = -1 if first.get("maximize") else 1
            self._decays = self._columns([sign * decay for decay in decays])

    def step(self, gradients: Gradients) -> None:
        own = [gradients.get(member) for member in self.members]
        present = [gradient for gradient in own if gradient is not None]
        if len(present) < len(own):
            raise Unbatchable("some of its parameters get no gradient")
        if self._decays is not None:
            present = [*internals.foreach_addcmul(present, self._params, self._decays)]
            present = [gradient.contiguous() for gradient in present]
        if self._shrink is not None:
            internals.foreach_mul_(self._params, self._shrink)
        internals.foreach_addcmul_(self._params, self._unit_steps.take(present), self._rates)

    def share_state(self) -> None:
        for name, value in self._unit_steps.state().items():
            for peer, group, slot in zip(self._peers, self._groups, self._slots.used, strict=True):
                for at, param in enumerate(group["params"]):
                    is_own = isinstance(value, list)
                    peer.state[param][name] = value[at][slot].clone() if is_own else value

    def _columns(self, per_run: list[float]) -> list[Tensor]:
        """Each run's number, shaped to scale each parameter."""
        column = self._params[0].new_tensor(self._slots.spread(per_run))
        return [column.view(-1, *[1] * (param.ndim - 1)) for param in self._params]


def _require_stock(peers: Sequence[Any]) -> None:
    kind = type(peers[0])
    if kind not in _STOCK or is_patched(kind.step):
        raise Unbatchable("its optimiser is not a stock one")
    for peer in peers:
        # A scheduler wraps `step` only to note that it was called.
        replaced = [
            name
            for name, value in vars(peer).items()
            if hasattr(kind, name) and not is_schedulers_wrapper(value, peer)
        ]
        alike = type(peer) is kind and len(peer.param_groups) == len(peers[0].param_groups)
        if not alike or peer.state or replaced or internals.has_step_hooks(peer):
            raise Unbatchable("its optimiser is not a stock one")


class UnitSteps:
    """The optimiser itself steps one flat buffer of zeros."""

    def __init__(self, kind: Any, settings: dict[str, Any], params: Sequence[Tensor]) -> None:
        self._shapes = [param.shape for param in params]
        self._flat = params[0].new_zeros(sum(param.numel() for param in params))
        self._flat.grad = torch.zeros_like(self._flat)
        self._steps, self._gradients = self._split(self._flat), self._split(self._flat.grad)
        self._inner = kind([self._flat], lr=1.0, weight_decay=0.0, foreach=False, **settings)
        self.settings: dict[str, Any] = self._inner.param_groups[0]

    @torch.no_grad()
    def take(self, gradients: list[Tensor]) -> list[Tensor]:
        internals.foreach_copy_(self._gradients, gradients)
        self._flat.zero_()
        step_directly(self._inner)
        return self._steps

    def state(self) -> dict[str, Any]:
        """An entry that each parameter has its own of is a list."""
        return {
            name: self._split(value) if isinstance(value, Tensor) and value.ndim else value
            for name, value in self._inner.state[self._flat].items()
        }

    def _split(self, flat: Tensor) -> list[Tensor]:
        parts = flat.split([shape.numel() for shape in self._shapes])
        return [part.view(shape) for part, shape in zip(parts, self._shapes, strict=True)]


class AdamUnitSteps:
    """Adam's fused kernel, called directly: its wrappers cost more than it does."""

    def __init__(self, settings: dict[str, Any], params: Sequence[Tensor]) -> None:
        self.settings = settings

        def zeros() -> list[Tensor]:
            return [
                torch.zeros_like(each, memory_format=torch.contiguous_format) for each in params
            ]

        self._steps, self._count = zeros(), torch.zeros((), device=params[0].device)
        self._moments = {"exp_avg": zeros(), "exp_avg_sq": zeros()}
        if settings["amsgrad"]:
            self._moments["max_exp_avg_sq"] = zeros()

    def take(self, gradients: list[Tensor]) -> list[Tensor]:
        """`gradients` must be contiguous: the kernel misreads others."""
        settings, moments = self.settings, self._moments
        internals.fused_adamw_(
            self._steps,
            gradients,
            moments["exp_avg"],
            moments["exp_avg_sq"],
            moments.get("max_exp_avg_sq", []),
            [self._count.add_(1)] * len(gradients),
            lr=1.0,
            weight_decay=1.0,  # which at rate 1 wipes the last step
            beta1=float(settings["betas"][0]),
            beta2=float(settings["betas"][1]),
            eps=settings["eps"],
            amsgrad=settings["amsgrad"],
            maximize=settings["maximize"],
        )
        return self._steps

    def state(self) -> dict[str, Any]:
        return {"step": self._count, **self._moments}


def unit_steps(
    kind: type, settings: dict[str, Any], params: Sequence[Tensor]
) -> UnitSteps | AdamUnitSteps:
    if kind in (optim.Adam, optim.AdamW):
        return AdamUnitSteps(settings, params)
    return UnitSteps(kind, settings, params)


def step_directly(optimizer: Any) -> None:
    """Step without PyTorch's slow wrapper for hooks and the profiler, if there are no hooks."""
    step: Any = getattr(type(optimizer), "step", None)
    # By its module, since a user's wrapper around torch's would carry the same mark.
    is_torchs = hasattr(step, "hooked") and step.__globals__ is vars(optimizer_module)
    if is_torchs and "step" not in vars(optimizer) and not internals.has_step_hooks(optimizer):
        step.__wrapped__(optimizer)
    else:
        optimizer.step()


def is_schedulers_wrapper(step: Any, optimizer: Any) -> bool:
    is_marked = hasattr(step, internals.SCHEDULER_MARK)
    return is_marked and getattr(step, "__wrapped__", None) is type(optimizer).step


def is_patched(step: Any) -> bool:
    """Whether anyone but torch wrote or wrapped it."""
    if not getattr(step, "__globals__", {}).get("__name__", "").startswith("torch."):
        return True
    return hasattr(step, "__wrapped__") and is_patched(step.__wrapped__)


class _NoParameters(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if any(isinstance(each, nn.Parameter) for each in tensors_in((args, kwargs))):
            raise Unbatchable("its scheduler uses the parameters")
        return func(*args, **(kwargs or {}))


@contextmanager
def only_groups_of(optimizers: Sequence[Any]) -> Iterator[None]:
    """Inside, a run's scheduler may use only its optimiser's groups, which are up to date."""
    states, hidden = [each.state for each in optimizers], Tripwire("its scheduler uses the state")
    for optimizer in optimizers:
        optimizer.state = hidden
    with _NoParameters():
        yield
    for optimizer, state in zip(optimizers, states, strict=True):
        optimizer.state = state


def clipped(gradients: Gradients, max_norm: float) -> Gradients:
    """What `clip_grad_norm_` would give each run. The gradients that are given do not change."""
    present = [each for each in gradients.values() if each is not None]
    if max_norm == math.inf or not present:
        return gradients
    norms = torch.stack([each.reshape(len(each), -1).norm(dim=1) for each in present]).norm(dim=0)
    scales = (max_norm / (norms + 1e-6)).clamp(max=1.0)
    return {
        index: None
        if each is None
        else each * scales.view(-1, *[1] * (each.ndim - 1)).to(each.dtype)
        for index, each in gradients.items()
    }
