"""`fairtrial run` and `check`."""

from collections.abc import Iterable
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from fairtrial.cli.diff import DiffOptions, diff_trials
from fairtrial.cli.flags import with_flags
from fairtrial.cli.garbage import making_lasting_objects
from fairtrial.cli.output import (
    BAD_INPUT,
    JsonFlag,
    RequireOption,
    command_line,
    enforce,
    print_json,
    print_one_or_list,
    results_folder,
    stdout_to_stderr,
    stopping_on_interrupt,
    with_shared_store,
)
from fairtrial.cli.project_file import read_project_file, require_known, with_defaults
from fairtrial.cli.targets import TableOptions, TrialOptions
from fairtrial.core.catalogue import STANDARD_TRACKS
from fairtrial.core.options import RunOptions

if TYPE_CHECKING:
    from fairtrial.core.trial import Trial


@with_flags
def run(
    context: typer.Context,
    targets: Annotated[
        list[str],
        typer.Argument(
            metavar="TARGET...",
            help="A Python file that defines `trial`, or a built-in idea. "
            "With several, the p-values get Holm's correction.",
        ),
    ],
    choice: TrialOptions,
    table: TableOptions,
    options: RunOptions,
    suite: Annotated[
        Literal["standard"] | None,
        typer.Option(
            help="Run on every standard track that the idea fits, as one table. --track narrows it."
        ),
    ] = None,
    as_json: JsonFlag = False,
    require: RequireOption = None,
) -> None:
    """Tune both arms of a trial equally, train paired seeds, and test the difference."""
    with making_lasting_objects():
        from fairtrial.cli.targets import choose_suite, choose_trials
        from fairtrial.experiment.api import run_trials
        from fairtrial.experiment.files import PAGE
        from fairtrial.experiment.options import CheckedOptions
        from fairtrial.experiment.suite import run_planned_suite
        from fairtrial.report.console import make_console, text
        from fairtrial.report.suite import print_suite
        from fairtrial.report.trial_summary import print_results

    settings = CheckedOptions(**vars(_with_project_file(context, options)))
    with stopping_on_interrupt(as_json), stdout_to_stderr():
        with making_lasting_objects():
            plan = choose_suite(targets, choice, table, settings) if suite else None
            trials = (
                plan.trials if plan else choose_trials(targets, choice, table, settings.protocol)
            )
            import_what_trains(trials)
        command = command_line(context)
        out = None if settings.out is None else Path(settings.out)
        with results_folder(out, Path(targets[0]).stem, command) as folder:
            settings = replace(settings, out=folder)
            if out is None and any(map(_is_on_standard_track, trials)):
                settings = with_shared_store(settings)
            if plan:
                results = run_planned_suite(plan, settings, command).results
            else:
                results = run_trials(trials, settings, command)

    if as_json:
        # A suite gives a list, even if the idea fits only one track.
        (print_json if suite else print_one_or_list)(
            [result.without_curves() for result in results]
        )
    else:
        console = make_console()
        if summary := results[0].suite:
            print_suite(console, results, summary)
        else:
            print_results(console, results)
        console.print(text(f"\nWritten: {folder / PAGE}"), soft_wrap=True)
    enforce(require, [result.outcome for result in results])


@with_flags
def check(
    context: typer.Context,
    targets: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="TARGET", help="A trial file, a built-in idea, or the arguments of diff."
        ),
    ] = None,
    *,
    given: DiffOptions,
    choice: TrialOptions,
    table: TableOptions,
    options: Annotated[
        RunOptions,
        "seeds",
        "protocol",
        "tuning",
        "all_seeds",
        "baseline_tuned",
        "budget",
        "goal",
        "margin",
        "confirm",
        "engine",
        "device",
        "allow",
        "equal_compute",
    ],
    run_time: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="What one run takes, such as 20m. Only plan, and train nothing."
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Dry-run a trial: find the usual mistakes, and estimate its runs and time."""
    from fairtrial.cli.targets import choose_trials
    from fairtrial.experiment.check import dry_run
    from fairtrial.experiment.options import CheckedOptions
    from fairtrial.report.console import make_console
    from fairtrial.report.trial_summary import print_dry_run
    from fairtrial.tuning.budget import parse_time

    seconds = None if run_time is None else parse_time(run_time)
    with stdout_to_stderr():
        if targets and "--" not in context.obj and given == DiffOptions():
            settings = CheckedOptions(**vars(_with_project_file(context, options)))
            trials = choose_trials(targets, choice, table, settings.protocol)
        else:
            trials, settings = diff_trials(context, targets or [], given, options)
        reports = [dry_run(each, settings, seconds) for each in trials]
    codes = ", ".join({mistake.code: None for report in reports for mistake in report.mistakes})
    if as_json:
        error = {"error": f"The trial has mistakes: {codes}."} if codes else {}
        print_json({**error, "trials": [report.to_dict() for report in reports]})
    else:
        for report in reports:
            print_dry_run(make_console(), report)
    if codes:
        raise typer.Exit(BAD_INPUT)


def import_what_trains(trials: Iterable["Trial"]) -> None:
    if any(trial.track is not None for trial in trials):
        import_module("fairtrial.training.batched.backend")
        torch = import_module("torch")
        torch.optim.SGD([torch.zeros(1)])  # the first optimiser imports for seconds


def _is_on_standard_track(trial: "Trial") -> bool:
    return getattr(trial.track, "name", trial.track) in STANDARD_TRACKS


def _with_project_file(context: typer.Context, options: RunOptions) -> RunOptions:
    require_known(table := read_project_file(), DiffOptions, RunOptions)
    return with_defaults(context, options, table)
