"""fairtrial check"""

from typing import Annotated

import typer

from fairtrial.cli.flags import with_flags
from fairtrial.cli.output import BAD_INPUT, JsonFlag, print_json, stdout_to_stderr
from fairtrial.cli.trial_options import TableOptions, TrialOptions
from fairtrial.core.options import RunOptions


@with_flags
def check(
    trial: Annotated[
        str, typer.Argument(metavar="TARGET", help="A trial file, or a built-in idea.")
    ],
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
    from fairtrial.report.dry_runs import print_dry_run
    from fairtrial.tuning.budget import parse_time

    settings = CheckedOptions(**vars(options))
    seconds = None if run_time is None else parse_time(run_time)
    with stdout_to_stderr():
        trials = choose_trials([trial], choice, table, settings.protocol)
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
