"""What is built in or plugged in. Each is imported only when it is used."""

from collections.abc import Callable, Sequence
from importlib import import_module
from pkgutil import resolve_name
from typing import Any, Literal, NamedTuple

from fairtrial.core.errors import needing_torch, unknown, user_code

Kind = Literal["track", "idea"]


class TrackEntry(NamedTuple):
    summary: str
    suits: Sequence[str]
    """The kinds of idea that can show an effect on it."""


_ANY_RECIPE = ("optimiser", "schedule", "initialisation", "architecture")
_SMOKE_TEST = ("smoke test",)
_MULTITASK = ("multi-task learning", "adapters")

STANDARD_TRACKS = {
    "language": TrackEntry(
        "a small GPT on the bytes of a text; bits per byte, lower is better",
        (*_ANY_RECIPE, "attention", "normalisation"),
    ),
    "images": TrackEntry(
        "a convolutional network on Fashion-MNIST; accuracy, higher is better",
        (*_ANY_RECIPE, "regularisation", "augmentation", "normalisation", "classification loss"),
    ),
    "regression": TrackEntry(
        "an MLP on 4,000 examples of Friedman #1; MSE, lower is better",
        (*_ANY_RECIPE, "regularisation", "activation", "regression loss"),
    ),
    "control": TrackEntry(
        "a GRU that predicts a driven double pendulum; MSE, lower is better",
        (*_ANY_RECIPE, "recurrence", "physical prior"),
    ),
}
QUICK_TRACKS = {
    "tabular": TrackEntry("Friedman #1 regression; MSE, lower is better", _SMOKE_TEST),
    "vision": TrackEntry(
        "scikit-learn's 8x8 handwritten digits; accuracy, higher is better", _SMOKE_TEST
    ),
    "sequence": TrackEntry("MNIST-1D; accuracy, higher is better", _SMOKE_TEST),
    "dynamics": TrackEntry(
        "the next state of a damped, driven pendulum; MSE, lower is better", _SMOKE_TEST
    ),
}
SPECIAL_TRACKS = {
    "heat": TrackEntry(
        "the heat equation in d dimensions; MSE, lower is better", ("architecture",)
    ),
    "correlated_multitask_regression": TrackEntry(
        "six tasks in three pairs; MSE, lower is better", _MULTITASK
    ),
    "multitask_tabular": TrackEntry(
        "six Friedman functions of ten inputs; MSE, lower is better", _MULTITASK
    ),
    "multitask_vision": TrackEntry(
        "six yes-or-no questions on the digits; error rate, lower is better", _MULTITASK
    ),
    "multitask_sequence": TrackEntry(
        "six yes-or-no questions on MNIST-1D; error rate, lower is better", _MULTITASK
    ),
    "multitask_dynamics": TrackEntry(
        "six readings of the pendulum's next state; MSE, lower is better", _MULTITASK
    ),
    "multitask_text": TrackEntry(
        "six questions for a pretrained Transformer; log loss, lower is better", _MULTITASK
    ),
    "sine": TrackEntry(
        "a smooth function of four inputs, in full batches; MSE, lower is better",
        ("training stability",),
    ),
    "multi_view": TrackEntry(
        "four views with few labels and unlabelled inputs; MSE, lower is better",
        ("semi-supervised learning", "ensembles"),
    ),
    "markov_stream_regression": TrackEntry(
        "regression on an ordered AR(1) stream; MSE, lower is better",
        ("learning from correlated data",),
    ),
    "markov_long_stream": TrackEntry(
        "one pass over a long, slow AR(1) stream; MSE, lower is better",
        ("learning from correlated data",),
    ),
    "pendulum_td": TrackEntry(
        "TD(0) on Gymnasium's pendulum; value error, lower is better",
        ("learning from correlated data", "reinforcement learning"),
    ),
    "markov_chain_td": TrackEntry(
        "TD(0) on a two-state chain; value error, lower is better",
        ("learning from correlated data",),
    ),
}
# These serve one idea each, and live beside it.
_BUILDERS = {
    "heat": "accumulator_mlp.track:build",
    "sine": "frozen_threshold_adam.track:build",
    "multi_view": "shared_private_coupling.track:build",
    "markov_stream_regression": "multilevel_gradient.stream_tracks:markov_stream_regression",
    "markov_long_stream": "multilevel_gradient.stream_tracks:markov_long_stream",
    "markov_chain_td": "multilevel_gradient.td_tracks:markov_chain_td",
    "pendulum_td": "multilevel_gradient.td_tracks:pendulum_td",
    "correlated_multitask_regression": "adapter_clustering.regression_track:build",
    "multitask_text": "adapter_clustering.text_track:build",
    "multitask_tabular": "adapter_clustering.tracks:multitask_tabular",
    "multitask_vision": "adapter_clustering.tracks:multitask_vision",
    "multitask_sequence": "adapter_clustering.tracks:multitask_sequence",
    "multitask_dynamics": "adapter_clustering.tracks:multitask_dynamics",
}
TIERS = {"standard": STANDARD_TRACKS, "quick": QUICK_TRACKS, "special": SPECIAL_TRACKS}
TRACKS = {name: entry.summary for tier in TIERS.values() for name, entry in tier.items()}
MODELS = {
    "mlp_tiny": "two hidden layers of 64",
    "cnn_small": "two convolutions, over an image or a sequence",
    "cnn_batchnorm": "three convolutions with batch normalisation, for images",
    "rnn_small": "a GRU of 32 units",
    "transformer_tiny": "one encoder layer of width 32, with two heads",
    "gpt_tiny": "a causal Transformer of two layers and width 64, for language",
}
# The modules that an idea may replace, by their paths in the model.
MODULES = {
    "mlp_tiny": ["first", "second", "activation", "head"],
    "cnn_small": ["first", "second", "activation", "head"],
    "cnn_batchnorm": ["first", "second", "third", "head"],
    "rnn_small": ["gru", "head"],
    "transformer_tiny": ["embed", "encoder", "head"],
    "gpt_tiny": [
        *("embed", "positions", "norm", "head"),
        *(f"blocks.N.{name}" for name in ("attention_norm", "qkv", "on_query", "on_key")),
        *(f"blocks.N.{name}" for name in ("attention", "attention_out", "mlp_norm", "mlp_in")),
        *(f"blocks.N.{name}" for name in ("activation", "mlp_out")),
    ],
}
IDEAS: dict[str, str] = {
    "shared-private-coupling": "experts that agree in a shared subspace, and stay free elsewhere",
    "adapter-clustering": "low-rank adapters, shared by tasks whose residuals correlate",
    "accumulator-mlp": "an MLP whose branches add up corrections to one context",
    "frozen-threshold-adam": "Adam that lowers each layer's rate to stay stable",
    "multilevel-gradient": "a long window's gradient at a short window's cost",
}


def available(kind: Kind) -> dict[str, str]:
    """Each name with its summary. A plug-in cannot take a built-in name."""
    built_in = TRACKS if kind == "track" else IDEAS
    return built_in | {
        name: f"from {entry.value}"
        for name, entry in _plug_ins(kind).items()
        if name not in built_in
    }


@needing_torch()
def builder(kind: Kind, name: str) -> Callable[..., Any]:
    build: Callable[..., Any]
    if kind == "track" and name in _BUILDERS:
        build = resolve_name(f"fairtrial.ideas.{_BUILDERS[name]}")
    elif kind == "track" and name in TRACKS:
        build = import_module(f"fairtrial.builtin.tracks.{name}").build
    elif kind == "idea" and name in IDEAS:
        build = import_module(f"fairtrial.ideas.{name.replace('-', '_')}.trial").build
    elif entry := _plug_ins(kind).get(name):
        with user_code(f"Loading the {kind} {name!r}"):
            loaded: Callable[..., Any] = entry.load()
        build = user_code(f"The {kind} {name!r}")(loaded)
    else:
        raise unknown(kind, name, available(kind))
    return build


def _plug_ins(kind: Kind) -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {entry.name: entry for entry in entry_points(group=f"fairtrial.{kind}s")}
