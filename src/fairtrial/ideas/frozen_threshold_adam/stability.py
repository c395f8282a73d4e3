"""How near Adam is to instability, with its second moments frozen."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fairtrial.ideas.frozen_threshold_adam.closure import no_second_derivative


class Layer(NamedTuple):
    """Parameters that share one scale, and their group's settings."""

    params: list[Tensor]
    group: dict[str, Any]


class Stability:
    """The symmetric matrix A = Q H Q + decay, with Q = diag sqrt(kappa * lr~ / D).

    A frozen step is stable while A's eigenvalues are below 2. Vectors are flat, over all layers.
    Where the closure clips or unscales a layer's gradient by a factor c, Adam sees c times the
    curvature too, so Q has the further factor sqrt(c).
    """

    def __init__(self, loss: Tensor, layers: Sequence[Layer], state: Mapping[Tensor, Any]) -> None:
        """`state` is Adam's, before the step that the parameters' gradients are about to make."""
        self.params = [param for layer in layers for param in layer.params]
        self._layers = layers
        self._sizes = [sum(param.numel() for param in layer.params) for layer in layers]
        with torch.enable_grad():
            gradients = iter(
                torch.autograd.grad(loss, self.params, create_graph=True, materialize_grads=True)
            )
            self._gradients = [flatten([next(gradients) for _ in layer.params]) for layer in layers]
            self._gradient = torch.cat(self._gradients)
        factors = zip(*(_factors(layer, state) for layer in layers), strict=True)
        q, self._decay, self._update = map(torch.cat, factors)
        self._q = q * self._per_element(self._gradient_factors(), q).sqrt()

    def along_updates(self) -> list[float]:
        """Each layer's w along its own update z = m / D: kappa * lr~ * z'Hz / z'Dz."""
        values = []
        parts = (whole.split(self._sizes) for whole in (self._q, self._decay, self._update))
        for layer, gradient, q, decay, update in zip(
            self._layers, self._gradients, *parts, strict=True
        ):
            unit = torch.nn.functional.normalize(update, dim=0, eps=torch.finfo(q.dtype).tiny)
            curvature = _hessian_times(gradient, layer.params, q * unit)
            values.append(unit.dot(q * curvature + decay * unit))
        return torch.stack(values).clamp(min=0).tolist()

    def norm(self, scales: Sequence[float], vector: Tensor, steps: int) -> tuple[float, Tensor]:
        """The spectral norm of A at scaled rates, from below, and the vector to continue from."""
        scale = self._per_element(scales, self._q)
        q, decay, norm = self._q * scale.sqrt(), self._decay * scale, 0.0
        vector = vector.to(q) / vector.to(q).norm()
        for _ in range(steps):
            image = q * _hessian_times(self._gradient, self.params, q * vector) + decay * vector
            norm = float(image.norm())
            if not 0 < norm < torch.inf:
                break
            vector = image / norm
        return norm, vector

    def _per_element(self, per_layer: Sequence[float], like: Tensor) -> Tensor:
        pairs = zip(self._sizes, per_layer, strict=True)
        return torch.cat([like.new_full([size], value) for size, value in pairs])

    def _gradient_factors(self) -> list[float]:
        """Each layer's c: the norm of the gradient that Adam gets, over that of the loss's."""
        used = [_gradient_of(layer.params).double().norm().item() for layer in self._layers]
        raw = [gradient.detach().double().norm().item() for gradient in self._gradients]
        overall = math.hypot(*used) / math.hypot(*raw) if any(raw) and any(used) else 1.0
        return [new / old if new and old else overall for new, old in zip(used, raw, strict=True)]


def _gradient_of(params: Sequence[Tensor]) -> Tensor:
    return flatten([param.grad for param in params if param.grad is not None])


def _hessian_times(gradient: Tensor, params: Sequence[Tensor], vector: Tensor) -> Tensor:
    if not gradient.requires_grad:
        return torch.zeros_like(vector)
    try:
        return flatten(
            torch.autograd.grad(gradient, params, vector, retain_graph=True, materialize_grads=True)
        )
    except RuntimeError as error:
        if "derivative for" not in str(error):
            raise
        raise no_second_derivative(str(error)) from error


def flatten(tensors: Sequence[Tensor]) -> Tensor:
    flat = torch.cat([tensor.reshape(-1) for tensor in tensors])
    return flat.float() if flat.itemsize < 4 else flat


def unflatten(flat: Tensor, params: Sequence[Tensor]) -> list[Tensor]:
    parts = flat.split([param.numel() for param in params])
    return [part.view(param.shape).to(param) for part, param in zip(parts, params, strict=True)]


def _factors(layer: Layer, state: Mapping[Tensor, Any]) -> tuple[Tensor, Tensor, Tensor]:
    """The diagonals of Q and of the decay, and the update in A's coordinates."""
    params, group = layer
    (beta1, beta2), rate, decay = group["betas"], float(group["lr"]), group["weight_decay"]
    decoupled = group["decoupled_weight_decay"]
    gradient = _gradient_of(params)
    if decay and not decoupled:
        gradient = gradient.add(flatten(params), alpha=decay)
    first = flatten([state[param]["exp_avg"] for param in params]).lerp_(gradient, 1 - beta1)
    second = flatten([state[param]["exp_avg_sq"] for param in params])
    second.mul_(beta2).addcmul_(gradient, gradient, value=1 - beta2)
    step = float(state[params[0]]["step"]) + 1
    denominator = second.div_(1 - beta2**step).sqrt_().add_(group["eps"])
    gain = (1 - beta1) / (1 + beta1) * rate / (1 - beta1**step) / denominator
    shift = torch.full_like(gain, rate * decay) if decoupled else gain * decay
    return gain.sqrt(), shift, first / denominator.sqrt()
