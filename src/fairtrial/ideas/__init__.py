"""Research ideas, as PyTorch parts for your own code and as ready trials."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fairtrial.core.catalogue import builder
from fairtrial.core.errors import needing_torch
from fairtrial.core.vocabulary import ProtocolName

if TYPE_CHECKING:
    from fairtrial import Track, Trial
    from fairtrial.ideas.accumulator_mlp.network import AccumulatorMLP
    from fairtrial.ideas.adapter_clustering.adapters import ClusteredAdapters
    from fairtrial.ideas.adapter_clustering.transformer import clustered_lora
    from fairtrial.ideas.frozen_threshold_adam.optimizer import FrozenThresholdAdam
    from fairtrial.ideas.multilevel_gradient.estimator import MultilevelGradient
    from fairtrial.ideas.multilevel_gradient.statistics import relaxation_time
    from fairtrial.ideas.shared_private_coupling.coupling import SharedPrivateCoupling
    from fairtrial.ideas.shared_private_coupling.experts import CoupledExperts

__all__ = [
    "AccumulatorMLP",
    "ClusteredAdapters",
    "CoupledExperts",
    "FrozenThresholdAdam",
    "MultilevelGradient",
    "SharedPrivateCoupling",
    "clustered_lora",
    "relaxation_time",
    "trial",
]

# Parts load on first use, so that one idea does not import the others' dependencies.
_MODULES: dict[str, str] = {
    "SharedPrivateCoupling": "shared_private_coupling.coupling",
    "CoupledExperts": "shared_private_coupling.experts",
    "AccumulatorMLP": "accumulator_mlp.network",
    "ClusteredAdapters": "adapter_clustering.adapters",
    "clustered_lora": "adapter_clustering.transformer",
    "FrozenThresholdAdam": "frozen_threshold_adam.optimizer",
    "MultilevelGradient": "multilevel_gradient.estimator",
    "relaxation_time": "multilevel_gradient.statistics",
}


def trial(
    name: str,
    *,
    track: "str | Track | None" = None,
    model: str | None = None,
    protocol: ProtocolName = "fair",
) -> "Trial":
    """Build a built-in idea's trial.

    Args:
        name: The idea, as `fairtrial list` names it.
        track: By default, the idea's own.
        model: The baseline's model. By default, the track's.
        protocol: `"v1"` gives the arms as they were first reported.

    Example:
        >>> trial = ideas.trial("accumulator-mlp", track="dynamics")
    """
    built: Trial = builder("idea", name)(track=track, model=model, protocol=protocol)
    return built


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'fairtrial.ideas' has no attribute {name!r}")
    with needing_torch():
        return getattr(import_module(f"fairtrial.ideas.{_MODULES[name]}"), name)
