"""A question: does this idea beat this baseline, on this track?"""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from fairtrial.core.arm import Arm
from fairtrial.core.errors import InputError, unknown
from fairtrial.core.prediction import Guard, Prediction
from fairtrial.core.space import Space, check_space
from fairtrial.core.vocabulary import Direction, require_one_of

if TYPE_CHECKING:
    from fairtrial.data.track import Track

NO_IDEA = Arm()


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One experiment: does this idea beat this baseline, on this track?

    Args:
        idea: The arm to test. Leave it out only in a trial that others are run `against`.
        baseline: The arm to beat. By default, the track's model and recipe.
        track: A built-in track's name, or a `Track`. Arms with `train` or `command` have none.
        controls: Arms that should fail a prediction, by name. They inherit from the baseline.
        predictions: Claims about why the idea works.
        ablations: Parts of the idea to switch off, by name. Each is a dict of values that replace
            those of the idea's space. It is tuned again, and compared with the whole idea.
        guards: Further metrics that must not get worse. Otherwise the idea cannot win.
        margin: The smallest effect that matters, as a fraction of the baseline's mean.
        direction: Whether `"lower"` or `"higher"` is better, for `train` and `command` arms. It
            is needed unless the name of a command's score says so, as `val_loss` does.
        allow: Codes of blocking findings that you accept on purpose.
        protect: For arms with a `ref`: files and folders, such as the evaluation code, that the
            idea may not change.
        track_choice: Why the track suits the idea, for the report.
        mechanism_figures: `(logged) -> dict` of further entries for the report's
            `mechanism_signature`. `logged[arm][key]` lists each seed's mean of a logged value.

    Example:
        >>> idea = ft.Arm(space={"weight_decay": 0.01}, off={"weight_decay": 0})
        >>> trial = ft.Trial(track="tabular", idea=idea, margin=0.02)
    """

    idea: Arm = NO_IDEA
    baseline: Arm = field(default_factory=Arm)
    track: "str | Track | None" = None
    controls: Mapping[str, Arm] = field(default_factory=dict)
    predictions: Sequence[Prediction] = ()
    ablations: Mapping[str, Space] = field(default_factory=dict)
    guards: Sequence[Guard] = ()
    margin: float | None = None
    direction: Direction | None = None
    allow: Sequence[str] = ()
    protect: Sequence[str | os.PathLike[str]] = ()
    track_choice: str | None = None
    mechanism_figures: Callable[[Any], Mapping[str, Any]] | None = None

    def __post_init__(self) -> None:
        if self.baseline is None:
            object.__setattr__(self, "baseline", Arm())
        if isinstance(self.allow, str):
            object.__setattr__(self, "allow", (self.allow,))
        if isinstance(self.protect, str | os.PathLike):
            object.__setattr__(self, "protect", (self.protect,))
        if not isinstance(self.controls, Mapping) or {"idea", "baseline"} & set(self.controls):
            raise InputError(
                'controls must map names other than "idea" and "baseline" to arms, as in '
                '{"shuffled": ft.Arm(...)}.'
            )
        for role, arm in self.arms.items():
            if not isinstance(arm, Arm):
                raise InputError(f"The trial's {role} must be an ft.Arm(...), got {arm!r}.")
        if self.direction is not None:
            require_one_of("direction", self.direction, Direction)
        self._check_predictions()
        self._check_ablations()
        if not isinstance(self.guards, list | tuple) or not all(
            isinstance(guard, Guard) for guard in self.guards
        ):
            raise InputError('guards must be a list such as [ft.Guard("ece", margin=0.1)].')

    @property
    def arms(self) -> dict[str, Arm]:
        """The baseline, the idea and the controls, by role."""
        return {"baseline": self.baseline, "idea": self.idea, **self.controls}

    def against(self, operator: "Trial") -> "Trial":
        """Put this idea on another trial's terms, so that it cannot choose its own opponent.

        Args:
            operator: The trial whose track, baseline, margin, direction and allowances count.
                Its guards are added to this trial's.

        Example:
            >>> terms = ft.Trial(track="vision", margin=0.01)
            >>> ft.Trial(track="tabular", idea=ft.Arm(model="rnn_small")).against(terms).track
            'vision'
        """
        theirs = ("track", "baseline", "margin", "direction", "allow", "protect", "track_choice")
        guards = tuple(dict.fromkeys([*operator.guards, *self.guards]))
        return replace(self, guards=guards, **{name: getattr(operator, name) for name in theirs})

    def _check_ablations(self) -> None:
        if not isinstance(self.ablations, Mapping) or not all(
            isinstance(name, str) and isinstance(values, Mapping) and values
            for name, values in self.ablations.items()
        ):
            raise InputError(
                "ablations must map names to the values that switch a part off, as in "
                '{"no momentum": {"momentum": 0}}.'
            )
        for name, values in self.ablations.items():
            check_space(values)
            if ablation_role(name) in self.controls:
                raise InputError(f"The control {ablation_role(name)!r} needs another name.")

    def _check_predictions(self) -> None:
        if not isinstance(self.predictions, list | tuple) or not all(
            isinstance(prediction, Prediction) for prediction in self.predictions
        ):
            raise InputError("predictions must be a list of ft.Prediction(...).")
        others = [role for role in self.arms if role != "idea"]
        for prediction in self.predictions:
            for role in (prediction.control, prediction.relative_to):
                if role is not None and role not in others:
                    raise unknown("control arm", role, others)


def ablation_role(name: str) -> str:
    """What jobs and messages call an ablation's arm."""
    return f"ablated ({name})"
