"""Adam with a limit on each layer's learning rate, set from the curvature of the loss."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.optimizer import Optimizer, ParamsT

from fairtrial.core.errors import InputError
from fairtrial.ideas.frozen_threshold_adam.closure import (
    RandomState,
    isolated,
    loss_with_graph,
)
from fairtrial.ideas.frozen_threshold_adam.stability import Layer, Stability, flatten, unflatten

_COLD_ITERATIONS = 10
# A learning rate that has grown by more than this factor since the last probe forces a new one.
_STALE_GROWTH = 2
_SETTINGS = ("target", "probe_every", "probe_first", "global_check", "power_iterations")


@dataclass(frozen=True)
class Report:
    steps: int = 0
    active_steps: int = 0
    """Steps on which some layer's learning rate was lowered."""
    probes: int = 0
    rejected_probes: int = 0
    """Probes whose estimate was not finite, and left the scales as they were."""
    max_w_before: float = 0.0
    """The largest w that a probe met. Like every estimate here, it is a lower bound."""
    max_w_after: float = 0.0
    """The largest w, by the same estimates, at the rates that were then used."""

    @property
    def active_fraction(self) -> float:
        return self.active_steps / max(1, self.steps)


class FrozenThresholdAdam(Optimizer):
    """Adam that lowers each layer's learning rate until the step is stable.

    With D = sqrt(v^) + eps frozen, lr~ = lr / (1 - beta1^t) and kappa = (1 - beta1) / (1 + beta1),
    Adam is stable while

        w = kappa * lr~ * lambda_max(D^-1/2 H D^-1/2) < 2.

    A probe scales each layer's rate by min(1, target / w), with w taken along the layer's own
    update. The global check then estimates the whole model's w by power iteration, and scales
    all layers likewise. Coupled decay is part of H, and decoupled decay adds lr * decay to w.
    A step with no rate lowered is `torch.optim.Adam`'s, bit for bit.

    `step` needs the usual closure, which it calls twice on a probing step. The closure may clip
    gradients, accumulate them and use non-reentrant activation checkpointing. A probing step
    costs about ten of Adam's, so for a long run use `probe_first=10, probe_every=20`.

    Args:
        params: With `model.named_parameters()` a layer is a module. With bare parameters, it is
            one tensor.
        lr: The learning rate, before any layer's is lowered.
        betas: As in Adam.
        eps: As in Adam.
        weight_decay: As in Adam.
        decoupled_weight_decay: Decay as AdamW does.
        target: The largest w to allow. `math.inf` turns the probes off.
        probe_every: The steps from one probe to the next. Between them, a schedule can raise the
            learning rate only as far as the last probe found stable.
        probe_first: Also probe on each of this many first steps, when curvature changes fastest.
        global_check: Also check the whole model's w.
        power_iterations: The iterations of that check, in each probe.

    Example:
        >>> model = torch.nn.Linear(3, 1)
        >>> optimizer = ideas.FrozenThresholdAdam(model.named_parameters(), lr=0.1)
        >>> def closure():
        ...     optimizer.zero_grad()
        ...     loss = model(torch.ones(8, 3)).square().mean()
        ...     loss.backward()
        ...     return loss
        >>> loss = optimizer.step(closure)
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        *,
        decoupled_weight_decay: bool = False,
        target: float = 1.8,
        probe_every: int = 1,
        probe_first: int = 0,
        global_check: bool = True,
        power_iterations: int = 2,
    ) -> None:
        if not target > 0:
            raise InputError(f"target must be positive, and below 2 for stability; got {target!r}.")
        for name, count in (("probe_every", probe_every), ("power_iterations", power_iterations)):
            if type(count) is not int or count < 1:
                raise InputError(f"{name} must be a positive whole number, got {count!r}.")
        if type(probe_first) is not int or probe_first < 0:
            raise InputError(f"probe_first must be a whole number from 0 up, got {probe_first!r}.")
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, {**defaults, "decoupled_weight_decay": decoupled_weight_decay})
        self.target, self.probe_every, self.probe_first = target, probe_every, probe_first
        self.global_check, self.power_iterations = global_check, power_iterations
        self.report = Report()

    @property
    def scales(self) -> list[float]:
        """The factor on each parameter's rate in the latest step, in the groups' order."""
        return [self.state.get(param, {}).get("scale", 1.0) for param in self._params()]

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        group = {**self.defaults, **param_group}
        checks = {
            "lr": (group["lr"] >= 0, "at least 0"),
            "betas": (all(0 <= beta < 1 for beta in group["betas"]), "in [0, 1)"),
            "eps": (group["eps"] > 0, "positive"),
            "weight_decay": (group["weight_decay"] >= 0, "at least 0"),
        }
        for name, (holds, wanted) in checks.items():
            if not holds:
                raise InputError(f"{name} must be {wanted}, got {group[name]!r}.")
        if shared := [name for name in _SETTINGS if name in param_group]:
            raise InputError(f"{shared[0]} holds for the whole optimiser, not for one group.")
        _refuse_variants(param_group)
        super().add_param_group(param_group)

    @torch.no_grad()
    def step(  # type: ignore[override]
        self, closure: Callable[[], Any], *, scaler: torch.GradScaler | None = None
    ) -> Any:
        """Make one update, and return what the closure returned.

        Args:
            closure: Clears the gradients, computes the loss, calls `backward` and returns it.
            scaler: The `GradScaler` with which the closure scales its loss. This call then takes
                the place of `scaler.step`; call `scaler.update()` after it.
        """
        if not callable(closure):
            raise InputError(
                "step() needs a closure that computes the loss and calls backward(). With a "
                "GradScaler, call step(closure, scaler=scaler) in place of scaler.step."
            )
        scaler = scaler if scaler is not None and scaler.is_enabled() else None
        if scaler and id(self) in scaler._per_optimizer_states:
            raise InputError("Call scaler.update() after each step(closure, scaler=scaler).")
        random_state = RandomState(self._params())
        with torch.enable_grad():
            loss = closure()
        if scaler and self._overflowed(scaler):
            return loss
        layers = list(self._layers())
        if self._is_probe_due(layers):
            with isolated(self._params()), self._unscaling_again(scaler):
                random_state.restore()
                probed = loss_with_graph(closure, self._params())
                if layers:
                    self._probe(probed, layers)
        scales = [self._limited_scale(layer) for layer in layers]
        # Neighbouring layers with one scale share a call, which matters for small models.
        pairs = zip(layers, scales, strict=True)
        for (_, scale), alike in groupby(pairs, lambda pair: (id(pair[0].group), pair[1])):
            same = [layer for layer, _ in alike]
            self._update(
                Layer([param for layer in same for param in layer.params], same[0].group), scale
            )
        self.report = replace(
            self.report,
            steps=self.report.steps + 1,
            active_steps=self.report.active_steps + any(scale < 1 for scale in scales),
        )
        return loss

    def state_dict(self) -> dict[str, Any]:
        settings = {name: getattr(self, name) for name in _SETTINGS}
        return {**super().state_dict(), "controller": settings, "report": asdict(self.report)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Also takes the state of `torch.optim.Adam` or `AdamW`."""
        for group in state_dict["param_groups"]:
            _refuse_variants(group)
        super().load_state_dict(state_dict)
        if "controller" in state_dict:
            vars(self).update({"probe_first": 0, **state_dict["controller"]})
        self.report = Report(**state_dict.get("report", {}))

    def __getstate__(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in (*_SETTINGS, "report")}
        return {**super().__getstate__(), **own}

    def _params(self) -> list[Tensor]:
        return [param for group in self.param_groups for param in group["params"]]

    def _is_probe_due(self, layers: list[Layer]) -> bool:
        steps = self.report.steps
        return math.isfinite(self.target) and (
            steps < self.probe_first
            or steps % self.probe_every == 0
            or any(map(self._is_stale, self.param_groups))
            or any(map(self._missed_its_probe, layers))
        )

    def _missed_its_probe(self, layer: Layer) -> bool:
        """A layer that only some batches use, such as one task's head, counts its own steps."""
        state = self.state[layer.params[0]]
        steps, probed_at = float(state["step"]), state.get("probed_at", -math.inf)
        return bool(steps < self.probe_first or steps - probed_at >= self.probe_every)

    def _is_stale(self, group: dict[str, Any]) -> bool:
        """Whether the group has changed too much for its last probe to say anything."""
        then, now = group.get("last_probe"), self._conditions(group)
        return then is None or now[0] > _STALE_GROWTH * then[0] or now[1:] != then[1:]

    def _conditions(self, group: dict[str, Any]) -> list[float]:
        return [
            float(group["lr"]),
            self.target,
            sum(param.requires_grad for param in group["params"]),
        ]

    def _limited_scale(self, layer: Layer) -> float:
        """The layer's scale for this step, which is recorded in its parameters' state."""
        state, rate = self.state[layer.params[0]], float(layer.group["lr"])
        scale: float = state.get("scale", 1.0)
        limited = 1.0
        if math.isfinite(self.target):
            limit = state.get("max_lr", math.inf)
            limited = limit / rate if rate * scale > limit else scale
        else:
            layer.group.pop("last_probe", None)
        if limited != scale:
            for param in layer.params:
                self.state[param]["scale"] = limited
        return limited

    def _overflowed(self, scaler: torch.GradScaler) -> bool:
        """Unscale the gradients, unless the closure has, and say whether any was not finite."""
        if id(self) not in scaler._per_optimizer_states:
            scaler.unscale_(self)
        return any(scaler._per_optimizer_states[id(self)]["found_inf_per_device"].values())

    @contextmanager
    def _unscaling_again(self, scaler: torch.GradScaler | None) -> Iterator[None]:
        """The closure may call `unscale_`, which a scaler allows once in a step."""
        states = scaler._per_optimizer_states if scaler else {}
        first = {key: states.pop(key) for key in list(states)}
        try:
            yield
        finally:
            states.clear()
            states.update(first)

    def _layers(self) -> Iterator[Layer]:
        """Group the parameters that have a gradient into layers, and create their state."""
        for group in self.param_groups:
            names = group.get("param_names")
            members: dict[object, list[Tensor]] = {}
            for at, param in enumerate(group["params"]):
                if param.grad is None:
                    continue
                if param.grad.is_sparse or param.is_complex():
                    raise InputError("FrozenThresholdAdam needs dense, real gradients.")
                state = self.state[param]
                if not state:
                    device = param.device if group.get("fused") else "cpu"
                    state["step"] = torch.zeros((), dtype=torch.float32, device=device)
                    state["exp_avg"] = torch.zeros_like(param)
                    state["exp_avg_sq"] = torch.zeros_like(param)
                # A parameter that has missed steps has its own bias correction.
                key = names[at].rpartition(".")[0] if names else at, float(state["step"])
                members.setdefault(key, []).append(param)
            yield from (Layer(params, group) for params in members.values())

    @torch.no_grad()
    def _probe(self, loss: Tensor, layers: list[Layer]) -> None:
        stability = Stability(loss, layers, self.state)
        layer_ws = stability.along_updates()
        scales = [self._scale_for(w) for w in layer_ws]
        whole = self._global_w(stability, scales) if self.global_check else 0.0
        for param in stability.params:
            self.state[param]["probed_at"] = float(self.state[param]["step"])
        report = replace(self.report, probes=self.report.probes + 1)
        if not all(map(math.isfinite, [*layer_ws, whole])):
            self.report = replace(report, rejected_probes=report.rejected_probes + 1)
            return
        common = self._scale_for(whole)
        after = common * max(whole, *(w * scale for w, scale in zip(layer_ws, scales, strict=True)))
        # w is proportional to the learning rates, so they may all grow by this factor.
        headroom = max(1.0, self.target / after) if after else math.inf
        for layer, scale in zip(layers, scales, strict=True):
            used = scale * common
            limit = float(layer.group["lr"]) * used * headroom if layer.group["lr"] else math.inf
            for param in layer.params:
                self.state[param] |= {"scale": used, "max_lr": limit}
        for group in self.param_groups:
            group["last_probe"] = self._conditions(group)
        self.report = replace(
            report,
            max_w_before=max(report.max_w_before, whole, *layer_ws),
            max_w_after=max(report.max_w_after, after),
        )

    def _scale_for(self, w: float) -> float:
        return self.target / w if w > self.target else 1.0

    def _global_w(self, stability: Stability, scales: list[float]) -> float:
        params = stability.params
        kept = [self.state[param].get("eigenvector") for param in params]
        start = None if any(part is None for part in kept) else flatten(kept)
        steps = self.power_iterations
        if start is None or not start.any():
            size = sum(param.numel() for param in params)
            start = torch.randn(size, generator=torch.Generator().manual_seed(0), device="cpu")
            steps = max(steps, _COLD_ITERATIONS)
        w, vector = stability.norm(scales, start, steps)
        for param, part in zip(params, unflatten(vector, params), strict=True):
            self.state[param]["eigenvector"] = part
        return w

    def _update(self, layer: Layer, scale: float) -> None:
        params, group = layer
        states = [self.state[param] for param in params]
        adam(
            params,
            [param.grad for param in params if param.grad is not None],
            [state["exp_avg"] for state in states],
            [state["exp_avg_sq"] for state in states],
            [],
            [state["step"] for state in states],
            decoupled_weight_decay=group["decoupled_weight_decay"],
            foreach=group.get("foreach"),
            fused=group.get("fused"),
            amsgrad=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=group["lr"] * scale,
            weight_decay=group["weight_decay"],
            eps=group["eps"],
            maximize=False,
        )


def _refuse_variants(group: dict[str, Any]) -> None:
    for name in ("amsgrad", "maximize"):
        if group.get(name):
            raise InputError(f"FrozenThresholdAdam does not support Adam's {name}.")
