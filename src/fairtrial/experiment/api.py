"""`run` and `run_all`: from trials to their results."""

import gc
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from fairtrial.core.catalogue import QUICK_TRACKS
from fairtrial.core.errors import InputError
from fairtrial.core.termination import sigterm_as_interrupt
from fairtrial.core.trial import Trial
from fairtrial.execution.store.store import Store
from fairtrial.experiment.across import Repeats
from fairtrial.experiment.conclusion import conclude
from fairtrial.experiment.evidence import Evidence
from fairtrial.experiment.files import (
    prepare_folder,
    prepare_results_folder,
    progress_file,
    write_page,
    write_result,
)
from fairtrial.experiment.ledger.entry import Entry
from fairtrial.experiment.ledger.terms import on_ledgers_terms
from fairtrial.experiment.options import CheckedOptions, keywords_of
from fairtrial.experiment.plan import Setup, set_up
from fairtrial.experiment.quote import quote
from fairtrial.experiment.revisions.setups import checked_out
from fairtrial.experiment.runner import Runner
from fairtrial.experiment.stages import gather, replicated
from fairtrial.report.page.of_trials import trials_page
from fairtrial.report.progress import Progress
from fairtrial.report.prose import track_label
from fairtrial.report.result import Result
from fairtrial.training.device_memory import OutOfDeviceMemory
from fairtrial.verdict.stats.multiplicity import holm_thresholds

_NARROWEST = 4


@keywords_of(CheckedOptions)
def run(trial: Trial, **options: Any) -> Result:
    """Tune both arms of a trial equally, train them on paired seeds, and test the difference.

    Nothing is written to disk unless `out` or `store` is given.

    Args:
        trial: The idea, its baseline and the track.
        **options: The flags of `fairtrial run`, such as `seeds`. `help(ft.run)` lists them.

    Returns:
        The outcome, with the scores and findings behind it.

    Raises:
        InputError: The trial or an option cannot be used.
        UserCodeError: The code of an arm or of the track failed.

    Example:
        >>> import random
        >>> import fairtrial as ft
        >>> def train(cfg, seed):
        ...     noise = random.Random(seed)
        ...     return {"val": cfg["loss"] + noise.random(), "test": cfg["loss"] + noise.random()}
        >>> baseline = ft.Arm(train=train, space={"loss": 2.0})
        >>> trial = ft.Trial(baseline=baseline, idea=ft.Arm(space={"loss": 1.0}), direction="lower")
        >>> ft.run(trial, seeds=8).outcome
        'better'
    """
    checked = CheckedOptions.from_keywords(options)
    if checked.across is not None:
        raise InputError("across gives a result for each value: use ft.run_all([trial], across=).")
    return run_trials([trial], checked, call_text("run(trial", options))[0]


@keywords_of(CheckedOptions)
def run_all(trials: Sequence[Trial], **options: Any) -> list[Result]:
    """Run several trials as `run` does, with Holm's correction for testing them all.

    A baseline that several trials share is trained once.

    Args:
        trials: The trials to run.
        **options: The flags of `fairtrial run`, such as `seeds`. `help(ft.run_all)` lists them.

    Returns:
        One result for each trial, in order. With `across`, one for each value of each trial.

    Example:
        >>> import random
        >>> import fairtrial as ft
        >>> def train(cfg, seed):
        ...     noise = random.Random(seed)
        ...     return {"val": cfg["loss"] + noise.random(), "test": cfg["loss"] + noise.random()}
        >>> baseline = ft.Arm(train=train, space={"loss": 2.0})
        >>> ideas = [ft.Arm(space={"loss": loss}) for loss in (1.0, 3.0)]
        >>> trials = [ft.Trial(baseline=baseline, idea=it, direction="lower") for it in ideas]
        >>> [result.outcome for result in ft.run_all(trials, seeds=8)]
        ['better', 'worse']
    """
    return run_trials(
        list(trials), CheckedOptions.from_keywords(options), call_text("run_all(trials", options)
    )


@sigterm_as_interrupt()
def run_trials(trials: Sequence[Trial], options: CheckedOptions, how_to_run: str) -> list[Result]:
    """Run the trials and write their files. `how_to_run` is the call that each result records."""
    if sys.platform == "win32":
        raise InputError("Trials run on Linux and macOS. On Windows, run them under WSL.")
    if not trials:
        raise InputError("There are no trials to run.")
    if repeats := Repeats.parse(options.across):
        # A trend needs the effect at every value, even where the idea is behind.
        options = replace(options, all_seeds=True)
        trials = repeats.trials(trials, options)
    if options.ledger is not None:
        options = on_ledgers_terms(options)
    # A ledger's own thresholds replace Holm's.
    together = len(trials) if options.ledger is None else 1
    setups = [set_up(trial, options, together) for trial in trials]
    if options.out is not None:
        prepare_results_folder(Path(options.out))
    store = options.out if options.store is None else options.store
    with checked_out(setups, store, options.ledger) as setups:
        if options.ledger is None:
            gathered = _run_together(setups, options, how_to_run)
            results = [conclude(evidence, how_to_run) for evidence in gathered]
            results = repeats.with_summaries(results, gathered) if repeats else results
        else:
            results = [_attempt(setup, options, how_to_run) for setup in setups]
    if options.out is None:
        return results
    folders = folders_for(results, Path(options.out))
    if len(results) > 1:
        write_page(trials_page(results), Path(options.out))
    return [write_result(*both) for both in zip(results, folders, strict=True)]


def _attempt(setup: Setup, options: CheckedOptions, how_to_run: str) -> Result:
    with Entry(setup, options, how_to_run) as entry:
        (evidence,) = _run_together([entry.setup], options, how_to_run, entry)
        result = conclude(evidence, how_to_run)
        entry.finish(evidence, result)
        return result


def _run_together(
    setups: Sequence[Setup], options: CheckedOptions, how_to_run: str, entry: Entry | None = None
) -> list[Evidence]:
    with (
        progress_file(options.out) as save,
        Progress(shown=options.progress, how_to_run=how_to_run, save=save) as progress,
        _store(options, progress) as store,
    ):
        while True:
            try:
                return _gather_all(setups, options, progress, store, entry)
            except OutOfDeviceMemory as error:
                if error.width < 2 * _NARROWEST and (options.workers or 1) > 1:
                    options = replace(options, workers=(options.workers or 1) // 2)
                else:
                    setups = [fall_back(setup, options, error) for setup in setups]
                progress.announce(f"The GPU ran out of memory ({error}). Starting again with less.")
            release_device_memory()


def _gather_all(
    setups: Sequence[Setup],
    options: CheckedOptions,
    progress: Progress,
    store: Store | None,
    entry: Entry | None,
) -> list[Evidence]:
    if store:
        for job in (job for setup in setups for job in setup.jobs.values()):
            store.admit(job)

    with closing(Runner(progress, store, options)) as runner:
        if entry:
            return [entry.gather(setups[0], runner)]
        gathered = []
        for number, setup in enumerate(setups, 1):
            title = f"Trial {number} of {len(setups)}" if len(setups) > 1 else ""
            progress.start_part(title, quote(setup).runs)
            gathered.append(gather(setup, runner))
        p_values = [evidence.judgement.difference.p_value for evidence in gathered]
        thresholds = holm_thresholds(p_values, options.alpha)
        gathered = [
            evidence.at_threshold(at) for evidence, at in zip(gathered, thresholds, strict=True)
        ]
        if options.confirm:
            if len(setups) > 1:
                progress.start_part("", None)
            gathered = [replicated(evidence) for evidence in gathered]
    return gathered


@contextmanager
def _store(options: CheckedOptions, progress: Progress) -> Iterator[Store | None]:
    folder = options.out if options.store is None else options.store
    if folder is None:
        yield None
        return
    prepare_folder(Path(folder))
    store = Store(Path(folder), progress.announce, fresh=options.fresh, keep_runs=options.keep_runs)
    with closing(store):
        try:
            yield store
        except KeyboardInterrupt as interrupt:
            again = "Run it again, without --fresh," if options.fresh else "Run it again"
            interrupt.add_note(f"Finished runs are kept in {store.path}. {again} to resume.")
            raise


def folders_for(results: Sequence[Result], out: Path) -> list[Path]:
    if len(results) == 1:
        return [out]
    return [
        out / slug(f"{number}-{result.name}-{track_label(result)}")
        for number, result in enumerate(results, 1)
    ]


def slug(name: str) -> str:
    return re.sub(r"[^\w-]+", "-", name, flags=re.ASCII).strip("-")[:80] or "trial"


def call_text(opening: str, options: dict[str, Any]) -> str:
    unsaid = ("out", "store", "progress")
    arguments = "".join(
        f", {name}={value!r}" for name, value in options.items() if name not in unsaid
    )
    return f"fairtrial.{opening}{arguments})"


# The whole trial then starts again, so that all its runs use the same device and batch width.
def fall_back(setup: Setup, options: CheckedOptions, error: OutOfDeviceMemory) -> Setup:
    """The next setup to try: half as many runs at once, then one at a time, then maybe the CPU."""
    if not any(setup.backend(role).manages_device for role in setup.jobs):
        return setup
    cause, half = f"The GPU ran out of memory ({error})", error.width // 2
    if half >= _NARROWEST:
        return _with(setup, f"{cause}, so at most {half} runs trained at once.", widest=half)
    if error.width > 1 and options.engine != "batched":
        return _with(setup, f"{cause}, so runs trained one at a time.", widest=1)
    # On a CPU, any other track might take days.
    if options.device != "auto" or getattr(setup.track, "name", None) not in QUICK_TRACKS:
        raise InputError(
            f"{cause}. Free some, make the model or its batch smaller, or use --device cpu."
        )
    return _with(setup, f"{cause}, so every run of every arm trained on the CPU.", device="cpu")


def release_device_memory() -> None:
    gc.collect()
    sys.modules["torch"].cuda.empty_cache()


def _with(
    setup: Setup, note: str, *, widest: int | None = None, device: str | None = None
) -> Setup:
    jobs = {
        role: replace(job, widest=widest, device=device or job.device)
        for role, job in setup.jobs.items()
    }
    return replace(setup, jobs=jobs, fallback=note)
