"""fairtrial ledger"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from fairtrial.cli.flags import with_flags
from fairtrial.cli.output import (
    JsonFlag,
    command_line,
    print_json,
    stdout_to_stderr,
    stopping_on_interrupt,
)
from fairtrial.core.options import RunOptions, declared_options

_FOR_A_RETEST = tuple(
    name
    for name in declared_options(RunOptions)
    if name.startswith(("workers", "timeout", "ray", "slurm"))
    or name in ("equal", "baseline_tuned")
)


@with_flags
def ledger(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder given to --ledger.")],
    options: Annotated[RunOptions, *_FOR_A_RETEST],
    retest: Annotated[
        bool,
        typer.Option(
            "--retest",
            help="First test the champion of `diff` against the first baseline, on unused seeds. "
            "The other flags are for this.",
        ),
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """List a ledger's attempts, and name its champion."""
    from fairtrial.experiment.files import PAGE
    from fairtrial.experiment.ledger.folder import read_ledger
    from fairtrial.report.console import make_console, text
    from fairtrial.report.ledger import print_ledger

    if retest:
        with stopping_on_interrupt(as_json), stdout_to_stderr():
            _retest(folder, options, command_line(context))
    found = read_ledger(folder)
    if as_json:
        champion = found.champion and found.champion.number
        return print_json({**found.to_dict(), "champion": champion})
    console = make_console()
    print_ledger(console, found)
    console.print(text(f"The page: {folder / PAGE}"), soft_wrap=True)


def _retest(folder: Path, options: RunOptions, command: str) -> None:
    from fairtrial.experiment.api import run_trials
    from fairtrial.experiment.ledger.revisions import champion_against_first
    from fairtrial.experiment.options import CheckedOptions

    checked = CheckedOptions(**vars(replace(options, ledger=folder, retest=True)))
    run_trials([champion_against_first(folder)], checked, command)
