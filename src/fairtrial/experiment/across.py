"""`--across`: the same trial at each of several lengths or sizes."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from fairtrial.core.arm import Arm
from fairtrial.core.errors import InputError, unknown
from fairtrial.core.options import is_positive
from fairtrial.core.param_names import is_length
from fairtrial.core.trial import Trial
from fairtrial.experiment.across_summary import summarize
from fairtrial.experiment.evidence import Evidence
from fairtrial.experiment.options import CheckedOptions
from fairtrial.experiment.plan import Setup, set_up
from fairtrial.report.result import Result

if TYPE_CHECKING:
    from fairtrial.data.track import Track


@dataclass(frozen=True)
class Repeats:
    """The key to vary, and its values: numbers in increasing order, and others as given."""

    key: str
    values: Sequence[Any]

    @classmethod
    def parse(cls, given: str | Mapping[str, Sequence[Any]] | None) -> "Repeats | None":
        if given is None:
            return None
        key, values = _key_and_values(given)
        if len(values) < 2 or len(set(values)) < len(values):
            raise InputError(f"across needs at least two values, all different; got {values}.")
        if is_length(key) and not all(map(is_positive, values)):
            raise InputError(f"The {key} to run across must be positive numbers, got {values}.")
        texts = sum(isinstance(value, str) for value in values)
        if 0 < texts < len(values):
            raise InputError(f"The values of {key} mix numbers and text: {values}.")
        return cls(key, values if texts else sorted(values))

    def trials(self, trials: Sequence[Trial], options: CheckedOptions) -> list[Trial]:
        """Each trial at each value."""
        if options.ledger is not None:
            raise InputError("A ledger records single attempts, so it cannot be used with across.")
        setups = [set_up(trial, options) for trial in trials]
        return [self._at(setup, value) for setup in setups for value in self.values]

    def with_summaries(
        self, results: Sequence[Result], gathered: Sequence[Evidence]
    ) -> list[Result]:
        """Adds `across` to the results of `trials`."""
        summarized = []
        for start in range(0, len(results), len(self.values)):
            group = slice(start, start + len(self.values))
            summary = summarize(self.key, self.values, gathered[group])
            summarized += [
                result.model_copy(update={"across": summary.model_copy(update={"value": value})})
                for result, value in zip(results[group], self.values, strict=True)
            ]
        return summarized

    def _at(self, setup: Setup, value: object) -> Trial:
        trial, key = setup.trial, self.key
        baseline, idea = setup.contest_spaces.values()
        if key not in idea:
            options = _track_options(setup.track)
            if key not in options or setup.track is None:
                raise unknown("setting to run across:", key, {**idea, **options})
            return replace(trial, track=_with_option(setup.track, key, value))
        if key in baseline and baseline[key] != idea[key]:
            raise InputError(
                f"The baseline's {key} is {baseline[key]!r} and the idea's is {idea[key]!r}. "
                "Running across it would give both the same, and so erase that difference."
            )

        def changed(arm: Arm) -> Arm:
            return replace(arm, space={**(arm.space or {}), key: value})

        def changed_if_own(arm: Arm) -> Arm:
            return changed(arm) if (arm.space or {}).get(key, ...) == idea[key] else arm

        return replace(
            trial,
            baseline=changed(trial.baseline) if key in baseline else trial.baseline,
            idea=changed_if_own(trial.idea),
            controls={name: changed_if_own(arm) for name, arm in trial.controls.items()},
        )


def _key_and_values(given: object) -> tuple[str, list[Any]]:
    if isinstance(given, str) and "=" in given:
        key, _, listed = given.partition("=")
        return key.strip(), [_parsed(part.strip()) for part in listed.split(",") if part.strip()]
    if isinstance(given, Mapping) and len(given) == 1:
        ((key, values),) = given.items()
        if isinstance(key, str) and isinstance(values, list | tuple | range | np.ndarray):
            values = [value.item() if isinstance(value, np.generic) else value for value in values]
            if all(isinstance(value, str | int | float) for value in values):
                return key, values
    raise InputError(
        'across takes one key and its numbers or names, as in "steps=500,1000" or '
        f'{{"steps": [500, 1000]}}; got {given!r}.'
    )


def _parsed(text: str) -> Any:
    with suppress(ValueError):
        if isinstance(value := json.loads(text.lower()), int):
            return value
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return int(number) if number.is_integer() and "." not in text else number
    return text


def _track_options(track: "Track | None") -> dict[str, Any]:
    if track is None:
        return {}
    from fairtrial.builtin.named_tracks import BuiltinTrack, default_options

    return default_options(track.name) if isinstance(track, BuiltinTrack) else {}


@lru_cache(maxsize=32)  # so that several ideas share each value's baseline
def _with_option(given: "Track", key: str, value: object) -> "Track":
    """Builds the track again, keeping the further metrics that it was given since."""
    from fairtrial.builtin.named_tracks import BuiltinTrack, track

    assert isinstance(given, BuiltinTrack)
    as_built = track(given.name, **given.options)
    for part in (
        field.name for field in fields(given) if field.name not in ("metrics", "is_as_built")
    ):
        if _without_addresses(getattr(given, part)) != _without_addresses(getattr(as_built, part)):
            raise InputError(
                f"Running across {key} builds the track again, which would undo the change to "
                f"its {part}. Make a trial for each value, and use run_all."
            )
    return replace(track(given.name, **{**given.options, key: value}), metrics=given.metrics)


def _without_addresses(value: object) -> str:
    return re.sub(r" at 0x\w+", "", repr(value))
