"""Linear, attention and recurrent layers for a batch of runs. vmap's rules are slow or missing."""

import types
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from fairtrial.training.batched import torch_internals as internals
from fairtrial.training.batched.eligibility import Unbatchable

# BLAS is several times slower where the result has fewer columns than this.
_NARROW = 16


def linear(x: Tensor, weights: Tensor, biases: Tensor | None) -> Tensor:
    """vmap's own rule takes extra passes, and leaves the weights' gradient transposed."""
    if x.ndim != 3:
        rows = x.reshape(len(x), -1, x.shape[-1])
        return linear(rows, weights, biases).view(*x.shape[:-1], weights.shape[1])
    result: Tensor = _Linear.apply(x, weights, biases)  # type: ignore[no-untyped-call]
    return result


def product(a: Tensor, b: Tensor) -> Tensor:
    """`torch.bmm`, arranged to be fast."""
    if a.shape[2] == 1:
        return a * b
    if _is_narrow(a, b):
        return torch.bmm(_as_rows(b.mT), a.mT).mT.contiguous()
    return torch.bmm(_as_rows(a), b)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor, biases: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weights)
        if biases is None:
            return product(x, weights.mT).detach()
        if x.shape[2] == 1 or _is_narrow(x, weights.mT):
            return product(x, weights.mT) + biases.unsqueeze(1)
        return torch.baddbmm(biases.unsqueeze(1), x, weights.mT)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weights = ctx.saved_tensors
        wants_x, wants_weights, wants_biases = ctx.needs_input_grad
        of_biases = gradient.sum(1) if wants_biases else None
        of_weights = product(gradient.mT, x) if wants_weights else None
        return product(gradient, weights) if wants_x else None, of_weights, of_biases


def _is_narrow(a: Tensor, b: Tensor) -> bool:
    return a.is_cpu and b.shape[2] < min(_NARROW, a.shape[1])


def _as_rows(matrices: Tensor) -> Tensor:
    """A single row must look like one to BLAS, and not like a transposed column."""
    return matrices.squeeze(1).unsqueeze(1) if matrices.shape[1] == 1 else matrices


def attend(
    dropout: Callable[[Tensor, float], Tensor],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`scaled_dot_product_attention`, as a CPU computes it when there is dropout."""
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, 0.0, -torch.inf).to(query.dtype)
    _, weights = internals.attention_math(
        query, key, value, attn_mask, 0.0, is_causal, scale=scale, enable_gqa=enable_gqa
    )
    if enable_gqa:
        value = value.repeat_interleave(query.shape[-3] // value.shape[-3], -3)
    return dropout(weights, dropout_p) @ value


@cache
def opened(function: types.FunctionType) -> Callable[..., object]:
    """A function of `torch.nn.functional` that runs its body, where a mode would get it."""
    checks = ("has_torch_function", "has_torch_function_variadic")
    names = function.__globals__ | dict.fromkeys(checks, lambda *_: False)
    copy = types.FunctionType(function.__code__, names, argdefs=function.__defaults__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


State = tuple[Tensor, ...]
Cell = Callable[[Tensor, Tensor, State], State]
Linear = Callable[[Tensor, Tensor, Tensor | None], Tensor]
Dropout = Callable[[Tensor, float], Tensor]


def _gru(from_input: Tensor, from_state: Tensor, state: State) -> State:
    sizes = [2 * state[0].shape[-1], state[0].shape[-1]]
    input_gates, input_new = from_input.split(sizes, -1)
    state_gates, state_new = from_state.split(sizes, -1)
    reset, keep = (input_gates + state_gates).sigmoid().chunk(2, -1)
    new = (input_new + reset * state_new).tanh()
    return (new + keep * (state[0] - new),)


def _lstm(from_input: Tensor, from_state: Tensor, state: State) -> State:
    admit, keep, new, emit = (from_input + from_state).chunk(4, -1)
    memory = keep.sigmoid() * state[1] + admit.sigmoid() * new.tanh()
    return emit.sigmoid() * memory.tanh(), memory


def _elman(
    activation: Callable[[Tensor], Tensor], from_input: Tensor, from_state: Tensor, _: State
) -> State:
    return (activation(from_input + from_state),)


CELLS: dict[Any, Cell] = {
    torch.gru: _gru,
    torch.lstm: _lstm,
    torch.rnn_tanh: partial(_elman, torch.tanh),
    torch.rnn_relu: partial(_elman, torch.relu),
}


def recur(
    cell: Cell, arguments: Sequence[Any], linear: Linear, dropout: Dropout
) -> tuple[Tensor, ...]:
    """Takes and returns what `torch.gru` and its kin do."""
    x, start, weights, has_bias, layers, drop, training, both_ways, batch_first = arguments
    directions, each = 1 + both_ways, 4 if has_bias is True else 2
    if not isinstance(has_bias, bool) or len(weights) != layers * directions * each:
        raise Unbatchable("its recurrent layer uses packed sequences or projections")
    starts = (start,) if isinstance(start, Tensor) else tuple(start)
    x = x.transpose(0, 1) if batch_first else x
    finals = []
    for layer in range(layers):
        if layer and drop and training:
            x = dropout(x, drop)
        outputs = []
        for direction in range(directions):
            index = layer * directions + direction
            own = [*weights[index * each : (index + 1) * each], None, None][:4]
            state = tuple(part[index] for part in starts)
            output, state = _scan(cell, linear, x, state, own, backwards=direction == 1)
            outputs.append(output)
            finals.append(state)
        x = torch.cat(outputs, -1) if both_ways else outputs[0]
    return x.transpose(0, 1) if batch_first else x, *map(torch.stack, zip(*finals, strict=True))


def _scan(
    cell: Cell, linear: Linear, x: Tensor, state: State, weights: Sequence[Any], *, backwards: bool
) -> tuple[Tensor, State]:
    input_weight, state_weight, input_bias, state_bias = weights
    order = -1 if backwards else 1
    outputs = []
    for step in x.unbind()[::order]:
        from_input = linear(step, input_weight, input_bias)
        state = cell(from_input, linear(state[0], state_weight, state_bias), state)
        outputs.append(state[0])
    return torch.stack(outputs[::order]), state
