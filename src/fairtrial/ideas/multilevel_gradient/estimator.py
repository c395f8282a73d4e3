"""A multilevel Monte Carlo estimate of the gradient, for samples that come in order."""

import math
import random
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from fairtrial.core.errors import InputError
from fairtrial.ideas.extra_passes import buffers_preserved, refuse_reentrant_checkpoints
from fairtrial.ideas.multilevel_gradient import statistics
from fairtrial.ideas.multilevel_gradient.statistics import Report, Tally, autocorrelation_time

Loss = Callable[[Any], Tensor]

_MOST_FITTED_LEVELS = 10
_WINDOW_TIMES = 10
_PROJECTIONS = 8
_SETTINGS = ("batch", "clip", "adaptive")


class MultilevelGradient:
    """The mean gradient of a long window of consecutive samples, at a short window's cost.

    Let G_j be the mean gradient of the next `batch * 2**j` samples. With a level J drawn from
    1..`levels` with probability p_J, proportional to 2**-J,

        g = G_0 + (G_J - G_(J-1)) / p_J

    has the expectation G_levels, and takes about `batch * levels` samples on average.

    Args:
        params: The parameters whose `.grad` it fills, in any form that an optimiser takes.
            Each update uses those that require a gradient at that time.
        batch: The samples in the shortest window.
        levels: How often the window doubles. 0 gives the plain gradient.
        clip: Limits the norm of g, which biases it.
        adaptive: Let p_j follow sqrt(E|G_j - G_(j-1)|^2 / 2**j), as earlier updates measured it.
        generator: Draws the levels. The default follows `torch.manual_seed`, and draws nothing
            from the global stream.

    Example:
        >>> model = torch.nn.Linear(3, 1)
        >>> estimator = ideas.MultilevelGradient(model.parameters())
        >>> take = lambda n: torch.randn(n, 3)
        >>> loss = estimator.backward(lambda x: model(x).square().mean(), take)
        >>> model.weight.grad.shape
        torch.Size([1, 3])
    """

    def __init__(
        self,
        params: ParamsT,
        *,
        batch: int = 8,
        levels: int = 5,
        clip: float | None = None,
        adaptive: bool = False,
        generator: torch.Generator | None = None,
    ) -> None:
        self._params: list[Tensor] = []
        self.add_param_group({"params": params})
        self._trainable()
        for name, count, least in (("batch", batch, 1), ("levels", levels, 0)):
            if type(count) is not int or count < least:
                raise InputError(f"{name} must be a whole number from {least} up, got {count!r}.")
        if clip is not None and not clip > 0:
            raise InputError(f"clip must be positive, or None for no clipping; got {clip!r}.")
        self.batch, self.clip, self.adaptive = batch, clip, adaptive
        own_seed = random.Random(torch.initial_seed()).getrandbits(32)
        self._generator = generator or torch.Generator().manual_seed(own_seed)
        self._energies: list[float | None] = [None] * levels
        self._tally = Tally()

    @property
    def levels(self) -> int:
        return len(self._energies)

    @property
    def probabilities(self) -> list[float]:
        """The probability of each level from 1 up, in the next update."""
        return (
            statistics.adapted(self._energies)
            if self.adaptive
            else statistics.geometric(self.levels)
        )

    @property
    def report(self) -> Report:
        return self._tally.report()

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Also fill the gradients of `param_group["params"]`. An optimiser's keys are ignored."""
        self._params = list(dict.fromkeys([*self._params, *_tensors_in(param_group)]))

    def backward(
        self, loss: Loss, take: Callable[[int], Any], *, scaler: torch.GradScaler | None = None
    ) -> Tensor:
        """Add g to the parameters' `grad`, and return the mean loss of the samples, detached.

        `take(n)` is called once, for the stream's next `n` samples: a tensor, or a tuple or dict
        of them. `loss(samples)` is the mean loss on a slice of those. Each sample is used once.
        With a `scaler`, `loss` stays unscaled, and the scaled g is added for `scaler.step`.
        """
        probabilities = self.probabilities
        level = self._draw(probabilities)
        size = self.batch << level
        window, passes = take(size), _Passes(loss, self._trainable(), scaler)
        if level == 0:
            size = _length(window)
            estimate = fine = passes.gradient(window)
            correction_norm = 0.0
        else:
            if _length(window) != size:
                raise InputError(f"take({size}) must give {size} samples, got {_length(window)}.")
            estimate, fine, correction = self._gradients(passes, window, size)
            estimate = estimate + correction * self._weight(probabilities[level - 1])
            correction_norm = float(correction.norm())
            energy = correction_norm * correction_norm
            self._energies[level - 1] = statistics.updated(self._energies[level - 1], energy)
        excess = 0.0 if self.clip is None else float(estimate.norm()) / self.clip
        self._tally.add(size, fine, correction_norm, clipped=excess > 1)
        passes.add_to_grad(estimate / excess if excess > 1 else estimate)
        return passes.mean_loss

    def fit_levels(self, loss: Loss, samples: Any) -> float:
        """Set `levels` from the mixing time tau of the gradients on consecutive `samples`.

        It becomes the least with `batch * 2**levels >= 10 * tau`, up to 10. Returns tau, the
        autocorrelation time of random projections of each sample's gradient, which takes one
        backward pass per sample and at least `50 * tau` samples. Batch norm uses its running
        statistics meanwhile, and no buffer changes.
        """
        passes = _Passes(loss, self._trainable())
        size = sum(param.numel() for param in passes.params)
        directions = torch.randn(_PROJECTIONS, size, generator=self._generator, device="cpu")
        projections = []
        with buffers_preserved(freeze_batch_norm=True):
            for at in range(_length(samples)):
                gradient = passes.gradient(_rows(samples, at, at + 1))
                directions = directions.to(gradient)
                projections.append((directions * gradient).sum(1))  # autocast would round `@`
        tau = autocorrelation_time(torch.stack(projections).cpu())
        levels = math.ceil(math.log2(_WINDOW_TIMES * tau / self.batch))
        self._energies = [None] * min(max(levels, 0), _MOST_FITTED_LEVELS)
        return tau

    def state_dict(self) -> dict[str, Any]:
        return {
            **{name: getattr(self, name) for name in _SETTINGS},
            "energies": list(self._energies),
            "generator": self._generator.get_state(),
            "tally": dict(vars(self._tally)),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        vars(self).update({name: state[name] for name in _SETTINGS})
        self._energies, self._tally = list(state["energies"]), Tally(**state["tally"])
        self._generator.set_state(state["generator"].cpu())

    def _draw(self, probabilities: list[float]) -> int:
        if not probabilities:
            return 0
        weights = torch.tensor(probabilities, device="cpu")
        return 1 + int(torch.multinomial(weights, 1, generator=self._generator))

    def _weight(self, probability: float) -> float:
        return 1 / probability

    def _trainable(self) -> list[Tensor]:
        if not (params := [param for param in self._params if param.requires_grad]):
            raise InputError("MultilevelGradient got no trainable parameters.")
        return params

    def _gradients(
        self, passes: "_Passes", window: Any, size: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """G_0, G_J and G_J - G_(J-1), from slices that do not overlap."""
        half = size // 2
        base = coarse = passes.gradient(_rows(window, 0, self.batch))
        if half > self.batch:
            coarse = passes.gradient(_rows(window, self.batch, half)).lerp(base, self.batch / half)
        correction = (passes.gradient(_rows(window, half, size)) - coarse) / 2
        return base, coarse + correction, correction


class _Passes:
    """The backward passes of one update. Gradients are flat, and at least float32."""

    def __init__(
        self, loss: Loss, params: list[Tensor], scaler: torch.GradScaler | None = None
    ) -> None:
        self.params, self._loss, self._scaler = params, loss, scaler
        self._used: set[int] = set()
        self._losses: list[tuple[Tensor, int]] = []

    @property
    def mean_loss(self) -> Tensor:
        total = sum(count for _, count in self._losses)
        return torch.stack([loss * (count / total) for loss, count in self._losses]).sum()

    def gradient(self, samples: Any) -> Tensor:
        count, loss = _length(samples), self._loss(samples)
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            raise InputError("loss(samples) must return their mean loss, as one number.")
        if not self._losses:
            refuse_reentrant_checkpoints(loss)
        self._losses.append((loss.detach(), count))
        scaled = self._scaler.scale(loss) if self._scaler else loss
        gradients = torch.autograd.grad(scaled, self.params, allow_unused=True)
        self._used.update(at for at, gradient in enumerate(gradients) if gradient is not None)
        parts = [
            torch.zeros_like(param) if gradient is None else gradient.to_dense()
            for param, gradient in zip(self.params, gradients, strict=True)
        ]
        flat = torch.cat([part.reshape(-1) for part in parts])
        flat = flat.float() if flat.itemsize < 4 else flat
        return flat / self._scaler.get_scale() if self._scaler else flat

    def add_to_grad(self, estimate: Tensor) -> None:
        """As with `Tensor.backward`, a parameter that no loss depended on keeps its `grad`."""
        estimate = self._scaler.scale(estimate) if self._scaler else estimate
        parts = estimate.split([param.numel() for param in self.params])
        for at in self._used:
            param = self.params[at]
            part = torch.empty_like(param).copy_(parts[at].view(param.shape))
            param.grad = part if param.grad is None else param.grad.add_(part)


def _tensors_in(params: Any) -> list[Tensor]:
    """From parameters, `(name, parameter)` pairs or parameter groups."""
    if isinstance(params, Tensor):
        return [params]
    if isinstance(params, Mapping) and "params" in params:
        if shared := [name for name in (*_SETTINGS, "levels") if name in params]:
            raise InputError(f"{shared[0]} holds for the whole estimator, not for one group.")
        return _tensors_in(params["params"])
    if isinstance(params, tuple) and len(params) == 2 and isinstance(params[0], str):
        return _tensors_in(params[1])
    if isinstance(params, str | Mapping) or not isinstance(params, Iterable):
        raise InputError(
            "params must be parameters, named parameters or parameter groups, but holds a "
            f"{type(params).__name__}."
        )
    return [tensor for each in params for tensor in _tensors_in(each)]


def _length(samples: Any) -> int:
    parts = samples.values() if isinstance(samples, Mapping) else samples
    parts = [samples] if isinstance(samples, Tensor) else parts
    if not isinstance(parts, Iterable) or not all(
        isinstance(part, Tensor) and part.ndim for part in parts
    ):
        raise InputError("Samples must be a tensor, or a tuple or dict of them, with a row each.")
    lengths = sorted({len(part) for part in parts})
    if len(lengths) != 1 or not lengths[0]:
        raise InputError(f"The samples' tensors need one and the same length, got {lengths}.")
    return lengths[0]


def _rows(samples: Any, start: int, stop: int) -> Any:
    if isinstance(samples, Tensor):
        return samples[start:stop]
    if isinstance(samples, Mapping):
        return {key: part[start:stop] for key, part in samples.items()}
    return getattr(samples, "_make", tuple)(part[start:stop] for part in samples)
