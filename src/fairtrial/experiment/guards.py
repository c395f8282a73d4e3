"""Finds each guard's metric before the runs are spent, and reads it from their records."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING

from fairtrial.core.errors import InputError, unknown
from fairtrial.core.param_names import direction_of
from fairtrial.core.prediction import Guard
from fairtrial.core.records import RunRecord
from fairtrial.core.trial import Trial
from fairtrial.core.vocabulary import BOTH, Direction
from fairtrial.training.backend import Job

if TYPE_CHECKING:
    from fairtrial.data.track import Track


def with_guards_checked(trial: Trial, track: "Track | None") -> tuple[Trial, "Track | None"]:
    """Fills in each guard's direction, and adds to the track any built-in metric that one names."""
    if not trial.guards:
        return trial, track
    if track is not None:
        track = _measuring(track, tuple(guard.metric for guard in trial.guards))
    guards = [replace(guard, direction=_direction(guard, track)) for guard in trial.guards]
    return replace(trial, guards=guards), track


def require_guarded_values(guards: Sequence[Guard], job: Job, record: RunRecord) -> None:
    """What an arm that trains itself reports is known only once it has run."""
    if job.track is None and job.role in BOTH and record.status == "finished":
        for guard in guards:
            if guard.metric not in record.logged:
                kind = f"metric to guard, among the numbers that the {job.role} arm reports:"
                raise unknown(kind, guard.metric, record.logged)


@lru_cache(maxsize=8)  # so that trials with the same guards still share their baseline
def _measuring(track: "Track", names: tuple[str, ...]) -> "Track":
    from fairtrial.data.metrics import METRICS

    added = {name: name for name in names if name not in track.named_metrics}
    for name in added.keys() - METRICS.keys():
        raise unknown("metric to guard:", name, {**track.named_metrics, **METRICS})
    return replace(track, metrics={**track.named_metrics, **added}) if added else track


def _direction(guard: Guard, track: "Track | None") -> Direction:
    known = None
    if track is not None:
        from fairtrial.data.metrics import METRICS

        metric = track.named_metrics[guard.metric]
        known = METRICS[metric].direction if isinstance(metric, str) else None
    if known and guard.direction not in (None, known):
        raise InputError(
            f"For {guard.metric}, {known} is better, but its guard has "
            f"direction={guard.direction!r}."
        )
    direction = guard.direction or known or direction_of(guard.metric)
    if direction is None:
        raise InputError(f'The guard on {guard.metric!r} needs direction="lower" or "higher".')
    return direction
