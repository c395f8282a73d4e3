"""The built-in models in JAX with Optax: one `jit` of `vmap` over runs of `scan` over steps."""

import time

import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch

# Runs at once. On a CPU these beat the others of 1, 4, 16 and all, which spill the cache.
_CPU_WIDTHS = {"mlp_tiny": 4, "rnn_small": 4, "cnn_small": 1, "transformer_tiny": 1}


def _linear(p, name, x):
    return x @ p[f"{name}.weight"].T + p[f"{name}.bias"]


def mlp_tiny(p, x):
    return _linear(
        p, "head", jax.nn.relu(_linear(p, "second", jax.nn.relu(_linear(p, "first", x))))
    )


def rnn_small(p, x):
    def cell(state, from_input):
        a = jnp.split(from_input, 3, -1)
        b = jnp.split(state @ p["gru.weight_hh_l0"].T + p["gru.bias_hh_l0"], 3, -1)
        reset, keep = jax.nn.sigmoid(a[0] + b[0]), jax.nn.sigmoid(a[1] + b[1])
        new = jnp.tanh(a[2] + reset * b[2])
        return new + keep * (state - new), None

    inputs = x.swapaxes(0, 1) @ p["gru.weight_ih_l0"].T + p["gru.bias_ih_l0"]
    start = jnp.zeros((len(x), p["gru.weight_hh_l0"].shape[1]))
    return _linear(p, "head", jax.lax.scan(cell, start, inputs)[0])


def cnn_small(p, x):
    def convolve(name, x, stride):
        kernel, layouts = p[f"{name}.weight"], ("NHWC", "OIHW", "NHWC")
        maps = jax.lax.conv_general_dilated(
            x, kernel, (stride, stride), [(1, 1)] * 2, dimension_numbers=layouts
        )
        return jax.nn.relu(maps + p[f"{name}.bias"])

    maps = convolve("second", convolve("first", x.transpose(0, 2, 3, 1), 1), 2)
    return _linear(p, "head", maps.transpose(0, 3, 1, 2).reshape(len(x), -1))


def transformer_tiny(p, x):
    def norm(name, x):
        return jax.nn.standardize(x, epsilon=1e-5) * p[f"{name}.weight"] + p[f"{name}.bias"]

    x = _linear(p, "embed", x) + p["positions"]
    weight, bias = (p[f"encoder.self_attn.in_proj_{part}"] for part in ("weight", "bias"))
    heads = (norm("encoder.norm1", x) @ weight.T + bias).reshape(*x.shape[:2], 3, 2, -1)
    mixed = jax.nn.dot_product_attention(*jnp.moveaxis(heads, 2, 0)).reshape(x.shape)
    x = x + _linear(p, "encoder.self_attn.out_proj", mixed)
    hidden = jax.nn.relu(_linear(p, "encoder.linear1", norm("encoder.norm2", x)))
    return _linear(p, "head", (x + _linear(p, "encoder.linear2", hidden)).mean(1))


MODELS = {model.__name__: model for model in (mlp_tiny, rnn_small, cnn_small, transformer_tiny)}


def _trainer(model, batch, classifies):
    criterion = (
        optax.softmax_cross_entropy_with_integer_labels if classifies else optax.squared_error
    )

    def train(params, rate, x, y, orders, held_out):
        optimizer = optax.adam(rate)

        def step(carried, rows):
            params, state = carried
            gradients = jax.grad(lambda p: criterion(model(p, x[rows]), y[rows]).mean())(params)
            updates, state = optimizer.update(gradients, state)
            return (optax.apply_updates(params, updates), state), None

        def epoch(carried, order):
            whole = len(order) // batch * batch
            carried, _ = jax.lax.scan(step, carried, order[:whole].reshape(-1, batch))
            return step(carried, order[whole:]) if whole < len(order) else (carried, None)

        (params, _), _ = jax.lax.scan(epoch, (params, optimizer.init(params)), orders)
        return [model(params, part) for part in held_out]

    return jax.jit(jax.vmap(train))


def train(name, runs):
    """The scores, and the seconds to compile and to train. Preparing its inputs is not timed."""
    inputs = [
        (dict(run.model().state_dict()), run.cfg["lr"], run.x, run.y, run.orders(), run.held_out)
        for run in runs
    ]
    inputs = jax.tree.map(lambda it: it.cpu().numpy() if torch.is_tensor(it) else it, inputs)
    width = _CPU_WIDTHS[name] if runs[0].x.is_cpu else len(runs)
    batches = [
        jax.tree.map(lambda *each: jnp.asarray(np.stack(each)), *inputs[at : at + width])
        for at in range(0, len(inputs), width)
    ]
    jax.clear_caches()
    started = time.perf_counter()
    trainer = _trainer(MODELS[name], runs[0].cfg["batch"], runs[0].problem.objective.classifies)
    compiled = trainer.lower(*batches[0]).compile()
    ready = time.perf_counter()
    outputs = [[torch.tensor(np.asarray(part)) for part in compiled(*each)] for each in batches]
    by_run = [pair for on_val, on_test in outputs for pair in zip(on_val, on_test, strict=True)]
    scores = [run.test_score(*pair) for run, pair in zip(runs, by_run, strict=True)]
    return scores, ready - started, time.perf_counter() - ready
