"""Working with an arm's model outside a trial."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from torch import nn

from fairtrial.core.arm import Arm, inherit
from fairtrial.core.errors import InputError, user_code
from fairtrial.core.records import Cfg, RunRecord, RunRequest
from fairtrial.core.seeding import globals_restored
from fairtrial.core.space import centre_of
from fairtrial.core.trial import Trial
from fairtrial.core.watched_cfg import train_watched
from fairtrial.data.problem import Spec, problem_for
from fairtrial.data.track import Track
from fairtrial.experiment.plan import resolve_arms, resolve_device, resolve_track
from fairtrial.training.backend import Job
from fairtrial.training.loop.optimizers import Params
from fairtrial.training.loop.preflight import run_preflight
from fairtrial.training.loop.state import fresh_model
from fairtrial.training.loop.trainer import Loop
from fairtrial.training.numerics import training_conditions
from fairtrial.verdict.rules.work import larger_side

_WIDEST = 1 << 14


class Trained(NamedTuple):
    model: nn.Module
    """In evaluation mode. On a track that standardises its targets, it predicts scaled ones."""
    scores: dict[str, float]
    """`val` and `test`, further metrics such as `test_f1`, and the last of everything logged."""


def train_model(
    track: str | Track,
    arm: Arm | None = None,
    cfg: Mapping[str, Any] | None = None,
    seed: int = 0,
    *,
    device: str = "auto",
) -> Trained:
    """Train one run, as a trial's plain loop would, and return its model and scores.

    A key of the configuration that no code reads gives a warning.

    Args:
        track: A built-in track's name, or a `Track`.
        arm: By default, the track's baseline.
        cfg: The configuration, such as an entry of a result's `per_seed_cfg`. What it leaves out
            is the centre of the arm's space.
        seed: It decides the data, the initialisation and the order of the batches.
        device: `"auto"`, `"cpu"` or `"cuda"`.

    Example:
        >>> model, scores = ft.train_model("tabular", cfg={"lr": 0.03})
        >>> scores["test"] < 10
        True
    """
    track, arm = resolve_track(track), arm or Arm()
    if arm.is_external:
        raise InputError(
            "train_model needs an arm that trains on a track, not one with its own loop."
        )
    arm, cfg = inherit(arm, track.default_arm()), dict(cfg or {})
    draw = cfg.pop("draw", 0)
    request = RunRequest(cfg={**centre_of(arm.space or {}), **cfg}, seed=seed, draw=draw)
    job = Job(
        role="given",
        arm=arm,
        track=track,
        direction=track.direction or "lower",
        engine="loop",
        device=resolve_device(device),
    )
    models = []

    def train(request: RunRequest) -> RunRecord:
        loop = Loop(job, request)
        models.append(loop.training.model)
        return loop.run()

    with user_code(job.where(request)):
        with training_conditions():
            preflight = run_preflight(job, request)
        with training_conditions(threads=preflight.threads):
            record = train_watched(request, train)
    if record.unread:
        warnings.warn(f"unused_setting: no code read {', '.join(record.unread)}.", stacklevel=2)
    further = {
        f"{split}_{name}": value
        for split, scores in record.metrics.items()
        for name, value in list(scores.items())[1:]
    }
    logged = {key: series.last for key, series in record.logged.items()}
    return Trained(models[-1], {**logged, **further, "val": record.val, "test": record.test})


def widen_to_match(trial: Trial, key: str = "width") -> Trial:
    """Resize a trial's baseline model to the idea's number of parameters.

    The idea loses its off switch, since switched off it is the old baseline, not the new one.

    Args:
        trial: A trial with a track.
        key: The baseline's model takes its size from `cfg[key]`, as the built-in ones do.

    Example:
        >>> trial = ft.Trial(track="tabular", idea=ft.Arm(model="rnn_small"))
        >>> ft.widen_to_match(trial).baseline.model.__name__
        'mlp_tiny(width=52)'
    """
    if trial.track is None:
        raise InputError("widen_to_match needs a trial with a track.")
    track = resolve_track(trial.track)
    arms, spec = resolve_arms(trial, track), problem_for(track, 0).spec
    baseline = arms["baseline"]

    def count(arm: Arm, **more: int) -> int:
        with globals_restored(), user_code("A model function"):
            model = fresh_model(arm, spec, {**centre_of(arm.space or {}), **more})
        return sum(param.numel() for param in Params(model))

    target, low, high = count(arms["idea"]), 1, 2
    while high < _WIDEST and count(baseline, **{key: high}) < target:
        low, high = high, 2 * high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if count(baseline, **{key: middle}) < target else (low, middle)
    counts = {width: count(baseline, **{key: width}) for width in (low, high)}
    width = min(counts, key=lambda each: abs(counts[each] - target))
    if larger_side(counts[width], target):
        raise InputError(
            f"No {key} gives the baseline the idea's {target:,} parameters within 5%: the nearest "
            f'has {counts[width]:,}. Does its model read cfg["{key}"]?'
        )

    def widened(spec: Spec, cfg: Cfg) -> nn.Module:
        return fresh_model(baseline, spec, {**cfg, key: width})

    widened.__name__ = f"{getattr(baseline.model, '__name__', baseline.model)}({key}={width})"
    return replace(
        trial,
        baseline=replace(trial.baseline, model=widened),
        idea=replace(trial.idea, model=arms["idea"].model, off=None),
        controls={
            name: replace(control, model=arms[name].model)
            for name, control in trial.controls.items()
        },
    )
