"""Policy evaluation by TD(0), on a two-state chain and on a pendulum."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fairtrial.core.errors import InputError
from fairtrial.core.records import Cfg
from fairtrial.core.seeding import stream, stream_seed
from fairtrial.core.space import log
from fairtrial.data.problem import Spec
from fairtrial.data.splits import Stream
from fairtrial.data.track import Track

DISCOUNT = 0.9
_SCORED_STATES = 100
EPISODE = 200
# A return is summed over this many rewards; the rest would add 0.1% at most.
HORIZON = 66
_STRIDE = 7
Examples = tuple[np.ndarray, np.ndarray]


def markov_chain_td(
    *,
    n_train: int = 40_000,
    n_val: int = 40_000,
    n_test: int = _SCORED_STATES,
    epochs: int = 1,
    batch: int = 164,
    stay: float = 0.95,
    restart: bool = True,
) -> Track:
    """Linear TD(0) on two states with features (1, 2), rewards (1, 0) and a discount of 0.9.

    An example is a transition: both states' features, and the reward. The score is the mean squared
    distance from the values at the TD fixed point, whose weight is 200/109 at `stay=0.95`.
    """
    """With `restart`, every batch begins in the first state, which biases short batches."""
    if not stay < 1:
        raise InputError(f"The track option stay must be below 1, got {stay!r}.")
    episode = partial(_episode, stay)
    exact = 0.5 / (2.5 - DISCOUNT * (2 + stay / 2))

    def data(seed: int) -> tuple[Any, Any, Any]:
        rng = torch.Generator().manual_seed(stream_seed(seed, "data"))
        # Choosing by the exact solution would be choosing on the test score.
        estimated = _least_squares_td(*episode(n_val, rng))
        train = Stream(episode, n_train) if restart else episode(n_train, rng)
        return train, _values(estimated, _SCORED_STATES), _values(exact, n_test)

    return Track(
        name="markov_chain_td",
        domain="reinforcement learning",
        data=data,
        loss=td_loss,
        metric=value_error,
        direction="lower",
        model=linear_value,
        output_size=2,
        space={"lr": log(0.25, 1), "epochs": epochs, "batch": batch},
        ordered=True,
    )


class LinearValue(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # Restarts bias the weight upwards. From above, stopping early cannot cancel that bias.
        self.weight = nn.Parameter(8 + 4 * torch.rand(1))

    def forward(self, x: Tensor) -> Tensor:
        return self.weight * x


def linear_value(spec: object, cfg: object) -> nn.Module:
    return LinearValue()


def value_error(values: Tensor, targets: Tensor) -> Tensor:
    return (values[:, :1] - targets).square().mean()


def td_loss(values: Tensor, rewards: Tensor) -> Tensor:
    """Its gradient is TD(0)'s semi-gradient."""
    return value_error(values, rewards + DISCOUNT * values[:, 1:].detach()) / 2


def _episode(stay: float, n: int, rng: torch.Generator) -> tuple[Tensor, Tensor]:
    after = (torch.rand(n, generator=rng) >= stay).cumsum(0) % 2
    before = torch.cat([after.new_zeros(1), after[:-1]])
    return 1.0 + torch.stack([before, after], dim=1), 1.0 - before


def _least_squares_td(features: Tensor, rewards: Tensor) -> float:
    before, after = features.double().T
    return float(before @ rewards.double() / (before @ (before - DISCOUNT * after)))


def _values(weight: float, n: int) -> tuple[Tensor, Tensor]:
    """The two states in turn, as the chain visits them equally."""
    features = 1.0 + torch.arange(n) % 2
    return torch.stack([features, features], dim=1), weight * features


_MAX_TORQUE, _MAX_SPEED, _WORST_REWARD = 2.0, 8.0, 16.0


def pendulum_td(
    *,
    n_train: int = 10_000,
    n_val: int = 200,
    n_test: int = 400,
    epochs: int = 4,
    batch: int = 64,
) -> Track:
    """Policy evaluation by TD(0), with a small network, on Gymnasium's Pendulum-v1.

    The policy draws torques uniformly. A training example is a transition, in the order in which it
    happened. The score is the mean squared distance from held-out episodes' discounted returns.
    """

    def data(seed: int) -> tuple[Examples, Examples, Examples]:
        rng = partial(stream, seed, "data")
        train = _transitions(rng("train"), n_train)
        return train, _returns(rng("val"), n_val), _returns(rng("test"), n_test)

    return Track(
        name="pendulum_td",
        domain="reinforcement learning",
        data=data,
        loss=td_loss,
        metric=value_error,
        direction="lower",
        model=value_network,
        output_size=2,
        space={"lr": log(0.005, 0.02), "epochs": epochs, "batch": batch},
        ordered=True,
        notes=["The task is to evaluate a fixed policy, not to improve one."],
    )


def value_network(spec: Spec, cfg: Cfg) -> nn.Module:
    """Maps each of a transition's two states to its value."""
    width = cfg.get("width", 64)
    hidden = [nn.Linear(spec.input_shape[-1], width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()]
    return nn.Sequential(*hidden, nn.Linear(width, 1), nn.Flatten())


def episode(rng: np.random.Generator) -> Examples:
    """`EPISODE + 1` states and the rewards between them, each scaled to about [-1, 1]."""
    try:
        from gymnasium.envs.classic_control import PendulumEnv
    except ImportError:
        raise InputError("The track pendulum_td needs Gymnasium: pip install '.[rl]'.") from None
    env: Any = PendulumEnv()
    first, _ = env.reset(seed=int(rng.integers(2**31)))
    steps = [env.step(torque) for torque in rng.uniform(-_MAX_TORQUE, _MAX_TORQUE, (EPISODE, 1))]
    states = np.array([first, *(step[0] for step in steps)]) / [1, 1, _MAX_SPEED]
    return states, np.array([step[1] for step in steps]) / _WORST_REWARD


def _transitions(rng: np.random.Generator, n: int) -> Examples:
    episodes = [episode(rng) for _ in range(-(-n // EPISODE))]
    pairs = np.concatenate([np.stack([states[:-1], states[1:]], 1) for states, _ in episodes])
    return pairs[:n], np.concatenate([rewards for _, rewards in episodes])[:n]


def _returns(rng: np.random.Generator, n: int) -> Examples:
    starts, weights = np.arange(0, EPISODE - HORIZON + 1, _STRIDE), DISCOUNT ** np.arange(HORIZON)
    episodes = [episode(rng) for _ in range(-(-n // len(starts)))]
    states = np.concatenate([states[starts] for states, _ in episodes])[:n]
    returns = [rewards[at : at + HORIZON] @ weights for _, rewards in episodes for at in starts]
    return np.stack([states, states], 1), np.array(returns[:n])
