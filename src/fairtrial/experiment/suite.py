"""Running one idea on every standard track that it fits."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from fairtrial.core.catalogue import STANDARD_TRACKS
from fairtrial.core.errors import InputError, MissingData, UserCodeError, unknown
from fairtrial.core.trial import Trial
from fairtrial.experiment.api import call_text, folders_for, run_trials
from fairtrial.experiment.files import write_page, write_result
from fairtrial.experiment.options import CheckedOptions
from fairtrial.experiment.plan import set_up
from fairtrial.report.page.document import to_html
from fairtrial.report.result import Result
from fairtrial.report.suite import suite_page, summarize
from fairtrial.result.result import SuiteSummary

if TYPE_CHECKING:
    from fairtrial.data.track import Track

_TRIAL_STEPS = 20


class SuitePlan(NamedTuple):
    trials: list[Trial]
    skipped: dict[str, str]
    """The tracks on which the trial cannot run, each with the reason."""


@dataclass(frozen=True)
class SuiteResult:
    """What `run_suite` returns: a result for each track that ran, and a sentence on them all."""

    results: list[Result]
    summary: SuiteSummary

    @property
    def verdict(self) -> str:
        return self.summary.verdict

    @property
    def skipped(self) -> dict[str, str]:
        return self.summary.skipped

    def __repr__(self) -> str:
        return f"SuiteResult(verdict={self.verdict!r})"

    def __str__(self) -> str:
        return self.verdict

    def _repr_html_(self) -> str:
        return to_html(suite_page(self.results, self.summary), whole=False)


def run_suite(
    trial: Trial,
    *,
    tracks: Sequence[str] = (),
    track_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> SuiteResult:
    """Run a trial on every standard track that it fits, with Holm's correction across them.

    A track is skipped, and the verdict says so, if its data set is missing or if an arm fails in
    a short run on it.

    Args:
        trial: The idea and its baseline. Its own track is not used.
        tracks: Run on only these standard tracks. The verdict names those left out.
        track_options: Options such as `steps`, each for the standard tracks that take it.
        **options: Those of `run`.

    Returns:
        `.verdict`, one sentence; `.results`, one for each track that ran; and `.skipped`, the
        reason for each track that did not.

    Example:
        >>> trial = ft.Trial(idea=ft.Arm(clip_grad_norm=0.1))
        >>> brief = {"steps": 4, "n_train": 64, "n_val": 32, "n_test": 32}
        >>> suite = ft.run_suite(
        ...     trial, tracks=["control"], track_options=brief, tuning="per-seed", seeds=1
        ... )
        >>> [result.outcome for result in suite.results], list(suite.skipped)
        (['inconclusive'], ['language', 'images', 'regression'])
    """
    if not isinstance(trial, Trial):
        raise InputError(f"Expected an ft.Trial, got a {type(trial).__name__}.")
    checked = CheckedOptions.from_keywords(options)
    plan = plan_suite(
        lambda track: replace(trial, track=track, track_choice=None),
        [tracks] if isinstance(tracks, str) else tracks,
        track_options or {},
        checked,
    )
    own = {"tracks": tracks, "track_options": track_options}
    given = {name: value for name, value in own.items() if value} | options
    return run_planned_suite(plan, checked, call_text("run_suite(trial", given))


def plan_suite(
    trial_on: "Callable[[Track], Trial]",
    names: Sequence[str],
    track_options: Mapping[str, Any],
    options: CheckedOptions,
) -> SuitePlan:
    """The trial on each track that it fits. If it fits none, raises the first track's error."""
    from fairtrial.builtin import named_tracks

    if options.ledger is not None:
        raise InputError("A ledger records single attempts, so it cannot be used with a suite.")
    if options.across is not None:
        raise InputError("A suite has one trial for each track, so it cannot be used with across.")
    known = standard_options()
    for key in track_options:
        if key not in known:
            raise unknown("option of the standard tracks:", key, known)
    for name in names:
        if name not in STANDARD_TRACKS:
            raise unknown("standard track", name, STANDARD_TRACKS)
    chosen = [name for name in STANDARD_TRACKS if name in names or not names]
    trials, errors = [], dict[str, Exception]()
    for name in chosen:
        own = named_tracks.default_options(name)
        try:
            track = named_tracks.track(name, **{k: v for k, v in track_options.items() if k in own})
        except MissingData as error:
            errors[name] = error
            continue
        try:
            trials.append(_after_a_short_run(trial_on(track), options))
        except (InputError, UserCodeError) as error:
            errors[name] = error
    if not trials:
        raise next(iter(errors.values()))
    left_out = {
        name: "It was left out on request." for name in STANDARD_TRACKS if name not in chosen
    }
    return SuitePlan(trials, left_out | {name: str(error) for name, error in errors.items()})


def run_planned_suite(plan: SuitePlan, options: CheckedOptions, how_to_run: str) -> SuiteResult:
    results = run_trials(plan.trials, options, how_to_run)
    summary = summarize(results, plan.skipped)
    results = [result.model_copy(update={"suite": summary}) for result in results]
    if options.out is not None:
        folders = folders_for(results, Path(options.out))
        results = [write_result(*both) for both in zip(results, folders, strict=True)]
        write_page(suite_page(results, summary), Path(options.out))
    return SuiteResult(results, summary)


def standard_options() -> dict[str, Any]:
    """Every option that some standard track takes, with one track's default."""
    from fairtrial.builtin.named_tracks import default_options

    return {
        key: option for name in STANDARD_TRACKS for key, option in default_options(name).items()
    }


def _after_a_short_run(trial: Trial, options: CheckedOptions) -> Trial:
    """The trial, once each of its arms has trained for a few steps without an error."""
    from fairtrial.experiment.models import train_model

    # A cluster may have a GPU where this machine has none.
    device = "cpu" if options.device == "cpu" else "auto"
    setup = set_up(trial, replace(options, device=device))
    assert setup.track is not None
    steps = min(_TRIAL_STEPS, setup.track.steps or _TRIAL_STEPS)
    with warnings.catch_warnings(action="ignore"):  # the trial itself reports unused settings
        for job in setup.jobs.values():
            try:
                train_model(
                    setup.track, job.arm, {"steps": steps}, options.first_seed, device=device
                )
            except UserCodeError as error:
                message = str(error).replace("The given arm", f"The {job.role} arm", 1)
                raise UserCodeError(message) from error.__cause__
    return trial
