"""What a trial claims before it runs: predictions of why an idea works, and guarded metrics."""

import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, Literal

from fairtrial.core.arm import check_period
from fairtrial.core.errors import InputError
from fairtrial.core.vocabulary import Direction, require_one_of

Probe = Callable[[Any], Mapping[str, float]]
OverTime = Literal["last", "mean", "min", "max"]
OverSeeds = Literal["mean", "median"]


@dataclass(frozen=True)
class Prediction:
    """A claim about why an idea works: it meets a threshold on some measure, and a control fails.

    Args:
        key: What is measured: a key from `probe`, from `run.log` or from `train`, or `"score"`.
        at_most: The threshold, as an upper bound.
        at_least: The threshold, as a lower bound. Give exactly one of the two.
        control: The arm that should fail: one of the trial's `controls`, or `"baseline"`.
        relative_to: Divide by this arm's value first, so that `at_most=0.5` means "halved".
        probe: `(run) -> {key: value}`, called on a copy of the run after training.
        every: Also probe during training, with a period as in `ft.every`.
        at: Measure with these `cfg` values in place of the tuned ones, as in `{"lr": 0.3}`.
        over_time: Of a run's values, take the `"last"`, `"mean"`, `"min"` or `"max"`.
        over_seeds: Of the seeds' values, take the `"mean"` or the `"median"`.
        name: What the report calls the prediction.

    Example:
        >>> def norm(run):
        ...     return {"norm": run.model.head.weight.norm().item()}
        >>> shrinks = ft.Prediction("norm", at_most=0.5, relative_to="baseline", probe=norm)
    """

    key: str
    _: KW_ONLY
    at_most: float | None = None
    at_least: float | None = None
    control: str | None = None
    relative_to: str | None = None
    probe: Probe | None = None
    every: float | None = None
    at: Mapping[str, Any] | None = None
    over_time: OverTime = "last"
    over_seeds: OverSeeds = "mean"
    name: str | None = None

    def __post_init__(self) -> None:
        bounds = [bound for bound in (self.at_most, self.at_least) if bound is not None]
        if len(bounds) != 1 or not (isinstance(bounds[0], Real) and math.isfinite(bounds[0])):
            raise InputError(
                f"The prediction on {self.key!r} needs one finite threshold: at_most= or at_least=."
            )
        if self.probe is not None and not callable(self.probe):
            raise InputError(f"probe must be a function (run) -> dict, got {self.probe!r}.")
        if not isinstance(self.at, Mapping | None):
            raise InputError(f'at must be a dict such as {{"lr": 0.3}}, got {self.at!r}.')
        if self.every is not None:
            check_period(self.every)
            if self.probe is None:
                raise InputError(f"The prediction on {self.key!r} has every= but no probe.")
        require_one_of("over_time", self.over_time, OverTime)
        require_one_of("over_seeds", self.over_seeds, OverSeeds)

    @property
    def threshold(self) -> float:
        """`at_most` or `at_least`, whichever was given."""
        return float(next(bound for bound in (self.at_most, self.at_least) if bound is not None))

    def is_met_by(self, value: float) -> bool:
        """Say whether a measurement meets the threshold.

        Args:
            value: The measurement.

        Example:
            >>> ft.Prediction("score", at_most=0.5).is_met_by(0.4)
            True
        """
        return value <= self.threshold if self.at_most is not None else value >= self.threshold


@dataclass(frozen=True)
class Guard:
    """A further metric that must not get worse, such as a calibration error or a latency.

    The idea wins only if the whole confidence interval of the paired difference on this metric
    is no worse than the margin. This is a test of non-inferiority, so too little evidence fails.

    Args:
        metric: One of the track's `metrics`, a built-in metric such as `"ece"`, or a key that an
            arm's `train` or `command` reports.
        direction: Whether `"lower"` or `"higher"` is better. By default, what the name implies.
        margin: How much worse it may get, as a fraction of the baseline's mean. At 0, a noisy
            metric has to be shown to improve.

    Example:
        >>> guard = ft.Guard("ece", margin=0.1)
        >>> trial = ft.Trial(track="vision", idea=ft.Arm(clip_grad_norm=1.0), guards=[guard])
    """

    metric: str
    _: KW_ONLY
    direction: Direction | None = None
    margin: float = 0.0

    def __post_init__(self) -> None:
        if not (isinstance(self.metric, str) and self.metric):
            raise InputError(f'A guard takes a metric\'s name, such as "ece"; got {self.metric!r}.')
        if self.direction is not None:
            require_one_of("direction", self.direction, Direction)
        margin: object = self.margin
        if not (isinstance(margin, Real) and 0 <= float(margin) < math.inf):
            raise InputError(
                "A guard's margin is a fraction of the baseline's mean, such as 0.05 for 5%; "
                f"got {margin!r}."
            )
