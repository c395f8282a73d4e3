"""The built-in architectures."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from fairtrial.core.catalogue import MODELS
from fairtrial.core.errors import InputError, unknown
from fairtrial.core.records import Cfg
from fairtrial.data.problem import Spec

_HEAD_WIDTH = 32


class MLP(nn.Module):
    """Two hidden ReLU layers."""

    def __init__(self, spec: Spec, width: int) -> None:
        super().__init__()
        self.first = nn.Linear(math.prod(spec.input_shape), width)
        self.second = nn.Linear(width, width)
        self.head = nn.Linear(width, spec.output_size)
        self.activation: nn.Module = nn.ReLU()

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.activation(self.first(x.flatten(1).to(self.first.weight.dtype)))
        output: Tensor = self.head(self.activation(self.second(hidden)))
        return output


class CNN(nn.Module):
    """Two convolutions: 3x3 over an image, or five steps wide over a sequence."""

    def __init__(self, spec: Spec, width: int) -> None:
        super().__init__()
        self.is_image = len(spec.input_shape) == 3
        inner = max(1, width // 2) if self.is_image else width
        if self.is_image:
            channels, rows, columns = spec.input_shape
            self.first: nn.Conv1d | nn.Conv2d = nn.Conv2d(channels, inner, 3, padding=1)
            self.second: nn.Module = nn.Conv2d(inner, width, 3, stride=2, padding=1)
            features = width * -(-rows // 2) * -(-columns // 2)
        else:
            channels = sequence_shape(spec.input_shape)[1]
            self.first = nn.Conv1d(channels, inner, 5, stride=2, padding=2)
            self.second = nn.Conv1d(inner, width, 5, padding=2)
            features = width
        self.head = nn.Linear(features, spec.output_size)
        self.activation: nn.Module = nn.ReLU()

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.first.weight.dtype)
        if not self.is_image:
            x = as_sequence(x).transpose(1, 2)
        maps = self.activation(self.second(self.activation(self.first(x))))
        output: Tensor = self.head(maps.flatten(1) if self.is_image else maps.amax(2))
        return output


def _convolution_block(inputs: int, outputs: int, stride: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


class BatchNormCNN(nn.Module):
    """Three 3x3 convolutions, each with batch normalisation and ReLU, and a linear head."""

    def __init__(self, spec: Spec, width: int) -> None:
        super().__init__()
        if len(spec.input_shape) != 3:
            raise InputError(
                "cnn_batchnorm takes images of shape (channels, rows, columns), but this track's "
                f"inputs have shape {spec.input_shape}."
            )
        channels, rows, columns = spec.input_shape
        inner = max(1, width // 2)
        self.first = _convolution_block(channels, inner, stride=2)
        self.second = _convolution_block(inner, width, stride=2)
        self.third = _convolution_block(width, width, stride=1)
        self.head = nn.Linear(width * -(-rows // 4) * -(-columns // 4), spec.output_size)

    def forward(self, x: Tensor) -> Tensor:
        maps = self.third(self.second(self.first(x.to(next(self.parameters()).dtype))))
        output: Tensor = self.head(maps.flatten(1))
        return output


class RNN(nn.Module):
    """A GRU, read out from its last state."""

    def __init__(self, spec: Spec, width: int) -> None:
        super().__init__()
        self.gru = nn.GRU(sequence_shape(spec.input_shape)[1], width, batch_first=True)
        self.head = nn.Linear(width, spec.output_size)

    def forward(self, x: Tensor) -> Tensor:
        _, last = self.gru(as_sequence(x).to(next(self.gru.parameters()).dtype))
        output: Tensor = self.head(last[0])
        return output


class Transformer(nn.Module):
    """One pre-norm Transformer encoder layer with learned positions, averaged over the steps."""

    def __init__(self, spec: Spec, width: int) -> None:
        super().__init__()
        steps, features = sequence_shape(spec.input_shape)
        heads = 1 if width % 2 else 2
        self.embed = nn.Linear(features, width)
        self.positions = nn.Parameter(0.5 * torch.randn(steps, width))
        self.encoder = nn.TransformerEncoderLayer(
            width, heads, 2 * width, dropout=0.0, batch_first=True, norm_first=True
        )
        self.head = nn.Linear(width, spec.output_size)

    def forward(self, x: Tensor) -> Tensor:
        tokens = self.embed(as_sequence(x).to(self.embed.weight.dtype)) + self.positions
        output: Tensor = self.head(self.encoder(tokens).mean(1))
        return output


class CausalAttention(nn.Module):
    """Takes and returns tensors of shape (batch, heads, tokens, width of a head)."""

    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return functional.scaled_dot_product_attention(query, key, value, is_causal=True)


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = width // _HEAD_WIDTH if width % _HEAD_WIDTH == 0 else 1
        self.attention_norm = nn.LayerNorm(width, bias=False)
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.on_query: nn.Module = nn.Identity()
        self.on_key: nn.Module = nn.Identity()
        self.attention: nn.Module = CausalAttention()
        self.attention_out = nn.Linear(width, width, bias=False)
        self.mlp_norm = nn.LayerNorm(width, bias=False)
        self.mlp_in = nn.Linear(width, 4 * width, bias=False)
        self.activation: nn.Module = nn.GELU()
        self.mlp_out = nn.Linear(4 * width, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        qkv = self.qkv(self.attention_norm(x)).unflatten(-1, (3, self.heads, -1))
        query, key, value = qkv.permute(2, 0, 3, 1, 4)
        attended = self.attention(self.on_query(query), self.on_key(key), value)
        x = x + self.attention_out(attended.transpose(1, 2).flatten(2))
        output: Tensor = x + self.mlp_out(self.activation(self.mlp_in(self.mlp_norm(x))))
        return output


class GPT(nn.Module):
    """A decoder-only Transformer, as GPT-2: pre-norm, learned positions and tied embeddings."""

    def __init__(self, spec: Spec, width: int, depth: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(spec.output_size, width)
        self.positions = nn.Embedding(spec.input_shape[0], width)
        self.blocks = nn.Sequential(*(Block(width) for _ in range(depth)))
        self.norm = nn.LayerNorm(width, bias=False)
        self.head = nn.Linear(width, spec.output_size, bias=False)
        self.head.weight = self.embed.weight
        for name, param in self.named_parameters():
            if param.ndim == 2:
                # What is added to the residual stream starts smaller in a deeper model.
                shrink = math.sqrt(2 * depth) if name.endswith("_out.weight") else 1
                nn.init.normal_(param, std=0.02 / shrink)

    def forward(self, tokens: Tensor) -> Tensor:
        if tokens.dtype != torch.long or tokens.ndim != 2:
            raise InputError("gpt_tiny takes sequences of token ids, as the language track gives.")
        x = self.embed(tokens) + self.positions.weight[: tokens.shape[1]]
        logits: Tensor = self.head(self.norm(self.blocks(x)))
        return logits


def sequence_shape(input_shape: tuple[int, ...]) -> tuple[int, int]:
    """Steps and features. A vector has one feature per step, and an image's rows are its steps."""
    steps = input_shape[1] if len(input_shape) == 3 else input_shape[0]
    return steps, math.prod(input_shape) // steps


def as_sequence(x: Tensor) -> Tensor:
    if x.ndim == 4:
        x = x.transpose(1, 2)
    return x.reshape(x.shape[0], x.shape[1], -1)


# Each with the sizes that it reads from `cfg`, and their defaults.
_MODELS: dict[str, tuple[Callable[..., nn.Module], dict[str, int]]] = {
    "mlp_tiny": (MLP, {"width": 64}),
    "cnn_small": (CNN, {"width": 16}),
    "cnn_batchnorm": (BatchNormCNN, {"width": 32}),
    "rnn_small": (RNN, {"width": 32}),
    "transformer_tiny": (Transformer, {"width": 32}),
    "gpt_tiny": (GPT, {"width": 64, "depth": 2}),
}


def build_model(name: str, spec: Spec, cfg: Cfg | None = None) -> nn.Module:
    """Build a fresh built-in model, for an idea that wraps or extends one.

    Args:
        name: One of the models that `fairtrial list` names.
        spec: The track's `input_shape` and `output_size`, as an arm's `model` function gets them.
        cfg: The configuration. Its `width`, and for `gpt_tiny` its `depth`, set the model's size.
            On a standard track, it also has the scales of the initial weights.

    Example:
        >>> def with_dropout(spec, cfg):
        ...     model = ft.build_model("mlp_tiny", spec, cfg)
        ...     return torch.nn.Sequential(torch.nn.Dropout(0.1), model)
        >>> idea = ft.Arm(model=with_dropout)
    """
    if name not in MODELS:
        raise unknown("model", name, MODELS)
    if not spec.input_shape:
        raise InputError(
            f"The built-in model {name} takes one tensor, but this track's inputs have another "
            "structure. Give the track a model=, a function (spec, cfg) -> nn.Module."
        )
    build, defaults = _MODELS[name]
    sizes = {key: (cfg or {}).get(key, default) for key, default in defaults.items()}
    for key, size in sizes.items():
        if type(size) is not int or size < 1:
            raise InputError(f"The {key} of {name} must be a positive whole number, got {size!r}.")
    model = build(spec, **sizes)
    if cfg is not None and "init_scale" in cfg:
        _scale_initial_weights(model, cfg)
    return model


@torch.no_grad()
def _scale_initial_weights(model: nn.Module, cfg: Cfg) -> None:
    for name, param in model.named_parameters():
        # The GPT's head is its embedding, so its last norm sets the scale of its logits.
        if name in ("head.weight", "norm.weight"):
            param.mul_(cfg["head_scale"])
        elif param.ndim >= 2:
            is_input = name.startswith(("embed", "positions", "first", "gru.weight_ih"))
            param.mul_(cfg["embed_scale" if is_input else "init_scale"])
