"""Describes a run's model, optimiser and schedule from the objects that really trained."""

import inspect
from collections import Counter
from typing import Any

from fairtrial.core.arm import max_grad_norm
from fairtrial.training.loop.state import Training

_ALWAYS_SHOWN = ("betas", "momentum", "weight_decay")
_NEVER_SHOWN = ("lr", "foreach", "fused", "capturable", "differentiable")
_MOST_LAYER_KINDS = 6


class RecipeText:
    """Make it before the first step, since training may change an optimiser's settings."""

    def __init__(self, training: Training) -> None:
        self._training = training
        self._optimizer = " and ".join(map(self._optimizer_text, training.optimizers))
        self._rates: list[float] = []

    def note_learning_rate(self) -> None:
        groups = self._training.optimizers[0].param_groups
        self._rates.append(float(groups[0].get("lr") or 0) if groups else 0.0)

    def parts(self) -> dict[str, str]:
        arm = self._training.job.arm
        max_norm = max_grad_norm(arm, self._training.run.cfg)
        parts = {
            "model": self._model_text(),
            "optimizer": self._optimizer,
            "schedule": self._schedule_text(),
            "loss": _name(arm.loss or self._training.track.loss),
            "clipping": max_norm < float("inf") and f"gradient norm {max_norm:g}",
            "accumulation": (arm.accumulate or 1) > 1 and f"{arm.accumulate} batches",
            "precision": arm.precision,
            "step": arm.step and _name(arm.step),
            "hooks": ", ".join(_name(hook.action) for hook in arm.hooks or ()),
        }
        return {part: str(words) for part, words in parts.items() if words}

    def _model_text(self) -> str:
        model, given = self._training.model, self._training.job.arm.model
        layers = Counter(
            type(module).__name__
            for module in model.modules()
            if next(module.children(), None) is None
        )
        listed = [f"{count} {kind}" for kind, count in layers.most_common(_MOST_LAYER_KINDS)]
        listed += ["..."] * (len(layers) > _MOST_LAYER_KINDS)
        return f"{given if isinstance(given, str) else type(model).__name__} ({', '.join(listed)})"

    def _optimizer_text(self, optimizer: Any) -> str:
        """The usual settings, and any that differ from the class's defaults."""
        settings = []
        for key, parameter in inspect.signature(type(optimizer).__init__).parameters.items():
            values = [group[key] for group in optimizer.param_groups if _is_plain(group.get(key))]
            default = parameter.default
            is_default = _is_plain(default) and all(value == default for value in values)
            if values and key not in _NEVER_SHOWN and (key in _ALWAYS_SHOWN or not is_default):
                shown = " or ".join(dict.fromkeys(map(_value_text, values)))
                settings.append(f"{key} {shown}")
        return type(optimizer).__name__ + f" ({', '.join(settings)})" * bool(settings)

    def _schedule_text(self) -> str:
        """From the learning rates that were used, so that a hook's changes show too."""
        rates, peak = self._rates, max(self._rates, default=0.0)
        if len(set(rates)) <= 1 or not peak > 0:
            return "constant"
        names = dict.fromkeys(type(scheduler).__name__ for scheduler in self._training.schedulers)
        top = rates.index(peak) + 1
        rise = f"rises to its peak at step {top:,} of {len(rates):,}" if top > 1 else None
        half, end = (f"{100 * rate / peak:.3g}%" for rate in (rates[len(rates) // 2], rates[-1]))
        shape = f"{rise or 'starts at its peak'}; {half} of that halfway, {end} at the end"
        return f"{', '.join(names) or 'set by the arm'}: {shape}"


def _value_text(value: object) -> str:
    if isinstance(value, tuple):
        return "/".join(map(_value_text, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str)


def _name(part: object) -> str:
    name = part if isinstance(part, str) else getattr(part, "__name__", type(part).__name__)
    return "custom" if name in ("<lambda>", "partial") else name
