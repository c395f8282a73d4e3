"""`fairtrial audit`."""

import os
from typing import Annotated

import typer

from fairtrial.cli.output import (
    NOT_MET,
    JsonFlag,
    PageOption,
    RequireOption,
    command_line,
    enforce,
    print_json,
)


def audit(
    context: typer.Context,
    reports: Annotated[
        list[str], typer.Argument(metavar="REPORT...", help="Report files, or folders of them.")
    ],
    fdr: Annotated[
        float, typer.Option(help="The false-discovery rate that a folder's wins must meet.")
    ] = 0.05,
    out: PageOption = None,
    as_json: JsonFlag = False,
    require: RequireOption = None,
) -> None:
    """Recompute and judge bench reports."""
    from fairtrial.imported.reports.audit import audit as run_audit
    from fairtrial.report.console import make_console
    from fairtrial.report.imported import print_audit, print_ranking

    audits = run_audit(*reports, fdr=fdr)
    if out is not None:
        from fairtrial.experiment.files import write_page
        from fairtrial.report.page.of_others import audits_page

        write_page(audits_page(audits, command_line(context)), out)
    console = make_console()
    if as_json:
        print_json([item.to_dict() for item in audits])
    elif any(map(os.path.isdir, reports)):
        print_ranking(console, audits, fdr)
    else:
        for position, item in enumerate(audits):
            console.line(1 if position else 0)
            print_audit(console, item)
    if require and any(item.error for item in audits):
        typer.echo(f"Required {require!r}, but a report cannot be read.", err=True)
        raise typer.Exit(NOT_MET)
    enforce(require, [item.outcome for item in audits if item.outcome])
