"""Simulated ideas whose true effect is known: placebos, and real gains."""

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from typing import Literal

from fairtrial.calibration.surfaces import ORDERS, Runs, Steps, Surface, replication_of
from fairtrial.core.records import Cfg
from fairtrial.core.space import Space, choice, linear, log

GAIN = 0.1
INPUT_SHIFT = 0.18
"""What the trained variant subtracts from its inputs. On `tabular`, this gains about `GAIN`."""

_FACTORS = (2**-2, 2**-1.25, 2**0.25, 2**1.5, 2**3)
_OWN_ORDER, _SECOND_OWN_ORDER = ORDERS - 1, ORDERS - 2
_THREE_VALUES = {"extra": choice("a", "b", "c")}
_EXTRA_OPTIMA = {"first": 0.7, "second": -1.2, "third": 0.3}
_EXTRA_CURVATURE = 0.02
_FAILURE_RATE = 0.03


@dataclass(frozen=True)
class Scenario:
    """Unless a field says otherwise, the idea is the baseline."""

    surface: Surface
    name: str
    description: str
    kind: Literal["placebo", "gain", "loss"] = "placebo"
    shared: Space = field(default_factory=dict)
    """Entries that replace the surface's, for both arms."""
    own: Space = field(default_factory=dict)
    """The idea's own hyperparameters."""
    acts_as: Callable[[Steps, Cfg], Steps] | None = None
    """The baseline's configuration that one of the idea's amounts to."""
    order: Callable[[Cfg], int] | None = None
    """The idea's batch order. The baseline's is 0."""
    error_factor: Callable[[Cfg], float] | None = None
    offset: float = 0.0
    """Added to the idea's scores."""
    rate_spread: float = 0.0
    """Each replication moves the idea's best rate by up to this many doublings."""
    best_cfg: Cfg = field(default_factory=dict)
    """The best values of the idea's own hyperparameters."""
    runs: Runs | None = None
    rival_runs: Runs | None = None
    """The idea's runs and the baseline's, in place of the surface's."""
    failure_rate: float = 0.0
    """The share of the seeds on which every run of both arms diverges."""

    @cached_property
    def spaces(self) -> dict[str, Space]:
        shared = {**self.surface.space, **self.shared}
        return {"baseline": shared, "idea": {**shared, **self.own}}

    def spaces_for(self, replication: int, *, at_optimum: bool = False) -> dict[str, Space]:
        """With `at_optimum`, the ranges are centred on the baseline's best configuration."""
        rng, surface, moved = random.Random(replication), self.surface, {}
        for (key, entry), best in zip(surface.space.items(), surface.optimum, strict=True):
            steps = best if at_optimum else rng.uniform(-1, 1) * surface.start_spread
            if key not in self.shared:
                moved[key] = log(entry.moved(entry.low, steps), entry.moved(entry.high, steps))
        return {role: {**space, **moved} for role, space in self.spaces.items()}

    @cached_property
    def _centres(self) -> list[tuple[str, float]]:
        return [(key, entry.centre) for key, entry in self.surface.space.items()]

    def scores(self, role: str, cfg: Cfg, seed: int, draw: int) -> tuple[float, float]:
        if self.failure_rate and random.Random(-seed - 0.5).random() < self.failure_rate:
            return math.nan, math.nan
        surface = self.surface
        steps: Steps = [math.log2(cfg[key] / centre) for key, centre in self._centres]
        if role == "baseline":
            return (self.rival_runs or surface.baseline).scores(seed, draw, steps)
        if self.rate_spread and steps:
            steps = [steps[0] + self.rate_spread * _uniform(replication_of(seed)), *steps[1:]]
        steps = self.acts_as(steps, cfg) if self.acts_as else steps
        order = draw + (self.order(cfg) if self.order else 0)
        val, test = (self.runs or surface.baseline).scores(seed, order, steps)
        if self.error_factor is None:
            return val + self.offset, test + self.offset
        error, factor = surface.error, self.error_factor(cfg)
        return error(factor * error(val)), error(factor * error(test))


def scenarios_on(surface: Surface) -> list[Scenario]:
    groups = [_rescaled, _extras, _finer, _badly_declared] if surface.space else []
    groups.append(_gains if surface.noise is None else _gains_in_noise)
    return [scenario for group in groups for scenario in group(surface)]


@lru_cache(maxsize=64)
def _uniform(replication: int) -> float:
    return random.Random(-replication - 0.25).uniform(-1, 1)


def _times(axis: int, factor: float) -> Callable[[Steps, Cfg], Steps]:
    shift = math.log2(factor)
    return lambda steps, cfg: [*steps[:axis], steps[axis] + shift, *steps[axis + 1 :]]


def _own_order(cfg: Cfg) -> int:
    return _OWN_ORDER


def _extras_cost(cfg: Cfg) -> float:
    misses = (math.log2(cfg[key]) - best for key, best in _EXTRA_OPTIMA.items())
    return 1 + _EXTRA_CURVATURE * sum(miss**2 for miss in misses)


def _rescaled(surface: Surface) -> Iterator[Scenario]:
    for factor in _FACTORS:
        text = f"The baseline, with its learning rate secretly multiplied by {factor:.3g}."
        yield Scenario(surface, f"rate x{factor:.3g}", text, acts_as=_times(0, factor))
    if (last := len(surface.space) - 1) > 0:
        text = "The baseline, with its last hyperparameter secretly halved."
        yield Scenario(surface, "halved value", text, acts_as=_times(last, 0.5))
    text = "The baseline, with another batch order."
    yield Scenario(surface, "other stream", text, order=_own_order)


def _extras(surface: Surface) -> Iterator[Scenario]:
    extra = partial(Scenario, surface, own=_THREE_VALUES)
    orders = {"a": 0, "b": _OWN_ORDER, "c": _SECOND_OWN_ORDER}
    rescalings = {value: _times(0, 2 ** (third / 3)) for third, value in enumerate("abc")}
    yield extra("inert extra", "An extra hyperparameter with three values, which does nothing.")
    yield extra(
        "reseeding extra",
        "An extra hyperparameter with three values, each of which gives its own batch order.",
        order=lambda cfg: orders[cfg["extra"]],
    )
    yield extra(
        "rescaling extra",
        "An extra hyperparameter that multiplies the rate by 1, 1.26 or 1.59: a finer grid.",
        acts_as=lambda steps, cfg: rescalings[cfg["extra"]](steps, cfg),
    )
    yield extra(
        "harmful extra",
        "An extra range, at whose best value the idea is the baseline in another batch order.",
        own={"first": log(0.5, 2)},
        order=_own_order,
        error_factor=lambda cfg: 1 + _EXTRA_CURVATURE * (math.log2(cfg["first"]) - 0.7) ** 2,
    )


def _finer(surface: Surface) -> Iterator[Scenario]:
    def drawn_in(share: float) -> Callable[[Steps, Cfg], Steps]:
        return lambda steps, cfg: [
            best + share * (step - best) for step, best in zip(steps, surface.optimum, strict=True)
        ]

    text = "The baseline, given the square root of each value: a grid that is twice as fine."
    yield Scenario(surface, "square root", text, acts_as=drawn_in(1 / 2))
    text = "The baseline at its best configuration, whatever values it is given."
    yield Scenario(surface, "perfectly tuned", text, acts_as=drawn_in(0))
    text = "The baseline, on a grid eight times as fine: each run is near the best, with new luck."
    yield Scenario(surface, "nearly perfect", text, acts_as=drawn_in(1 / 8))

    def flat_bottomed(steps: Steps, cfg: Cfg) -> Steps:
        misses = [step - best for step, best in zip(steps, surface.optimum, strict=True)]
        return [
            best + math.copysign(max(2 * abs(miss) - 1, 0), miss)
            for miss, best in zip(misses, surface.optimum, strict=True)
        ]

    yield Scenario(
        surface,
        "flat-bottomed",
        "The baseline at its best within half a doubling of it, with new luck for each value.",
        acts_as=flat_bottomed,
        order=lambda cfg: hash(tuple(cfg.values())),
        rate_spread=1.0,
    )


def _badly_declared(surface: Surface) -> Iterator[Scenario]:
    best = {
        key: entry.moved(entry.centre, step)
        for (key, entry), step in zip(surface.space.items(), surface.optimum, strict=True)
    }
    yield Scenario(
        surface,
        "far start",
        "The learning rates start 32 times too high, and the idea divides them by 30.",
        shared={"lr": log(32 * best["lr"], 128 * best["lr"])},
        acts_as=_times(0, 1 / 30),
    )
    axis = len(best) - 1
    key = list(best)[axis]
    yield Scenario(
        surface,
        "far linear",
        f"Both arms search {key} in a linear range 32 times too low, and the idea doubles it.",
        shared={key: linear(best[key] / 80, best[key] / 20, min=best[key] / 1000)},
        acts_as=_times(axis, 2),
    )
    lists = {
        "wide list": ("values ten times apart", (1 / 30, 1 / 3, 10 / 3, 100 / 3), 3),
        "close list": (
            "values a doubling apart",
            [2 ** (index + 0.45) for index in range(-3, 3)],
            0.73,
        ),
        "short list": ("values that end below the best", (1 / 32, 1 / 16, 1 / 8), 2),
    }
    for name, (values, shares, factor) in lists.items():
        yield Scenario(
            surface,
            name,
            f"Both arms choose {key} from {values}, and the idea multiplies it by {factor}.",
            shared={key: choice(*(best[key] * share for share in shares))},
            acts_as=_times(axis, factor),
        )


def _gains(surface: Surface) -> Iterator[Scenario]:
    gain = partial(
        Scenario, surface, kind="gain", order=_own_order, error_factor=lambda cfg: 1 - GAIN
    )
    text = f"The baseline's runs in another batch order, with every error {GAIN:.0%} smaller."
    yield gain("scaled gain", text)
    text = f"The same, with every error {GAIN / 2:.0%} smaller."
    yield gain("half the gain", text, error_factor=lambda cfg: 1 - GAIN / 2)
    yield gain(
        "three extras",
        "The scaled gain, at the best values of three ranges of the idea's own.",
        own=dict.fromkeys(_EXTRA_OPTIMA, log(0.5, 2)),
        best_cfg={key: 2**best for key, best in _EXTRA_OPTIMA.items()},
        error_factor=lambda cfg: (1 - GAIN) * _extras_cost(cfg),
    )
    text = f"The scaled gain, where both arms diverge on {_FAILURE_RATE:.0%} of the seeds."
    yield gain("failing seeds", text, failure_rate=_FAILURE_RATE)
    if surface.variant is not None:
        text = f"Real runs of the same model, with {INPUT_SHIFT} subtracted from every input."
        idea, baseline = surface.variant
        yield Scenario(surface, "trained gain", text, "gain", runs=idea, rival_runs=baseline)


def _gains_in_noise(surface: Surface) -> Iterator[Scenario]:
    """The idea's best rate is up to a doubling from the baseline's."""
    assert surface.noise is not None
    changed = partial(Scenario, surface, order=_own_order, rate_spread=1.0)
    yield changed("no gain", "The baseline in another batch order, with another best rate.")
    for size in (2, 5, 20):
        text = f"The same, with every loss smaller by {size} times one run's noise."
        yield changed(f"gain {size}", text, "gain", offset=-size * surface.noise)
    text = "The same, with every loss larger by 5 times one run's noise."
    yield changed("loss 5", text, "loss", offset=5 * surface.noise)
