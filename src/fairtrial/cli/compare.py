"""`fairtrial compare`."""

from typing import Annotated

import typer

from fairtrial.cli.output import (
    AllowOption,
    AlphaOption,
    EqualOption,
    GoalOption,
    JsonFlag,
    MarginOption,
    PageOption,
    RequireOption,
    command_line,
    enforce,
    print_json,
)
from fairtrial.core.errors import InputError
from fairtrial.core.vocabulary import Direction
from fairtrial.imported.scores.request import Rows


def compare(
    context: typer.Context,
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="PATH...",
            help="One table, or a file or a folder of runs for each arm, baseline first.",
        ),
    ],
    baseline: Annotated[str | None, typer.Option(metavar="ARM", help="The arm to beat.")] = None,
    idea: Annotated[
        list[str] | None,
        typer.Option(metavar="ARM", help="An arm to judge; may be repeated. Default: all others."),
    ] = None,
    arm_column: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column that names each row's arm.")
    ] = None,
    seed_column: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column whose values pair the runs.")
    ] = None,
    task_column: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column that names each row's task.")
    ] = None,
    example_column: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="The column that pairs the scores of single examples."),
    ] = None,
    cluster_column: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column that groups related examples.")
    ] = None,
    metric: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column of scores.")
    ] = None,
    direction: Annotated[
        Direction | None, typer.Option(help="Which way is better, where the name does not say.")
    ] = None,
    paired: Annotated[
        bool, typer.Option("--paired", help="Insist on pairs; pair plain lists by position.")
    ] = False,
    unpaired: Annotated[
        bool, typer.Option("--unpaired", help="Treat runs as unrelated, whatever their seeds.")
    ] = False,
    where: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CONDITION",
            help="Keep rows where, say, split=test, or adam:lr=0.01 for one arm. May be repeated.",
        ),
    ] = None,
    pick: Annotated[
        str,
        typer.Option(
            metavar="last|best|mean:N|area",
            help="Which score of a run's curve counts. See --select-on for best.",
        ),
    ] = "last",
    reach: Annotated[
        float | None,
        typer.Option(metavar="VALUE", help="Compare the steps that runs take to reach this score."),
    ] = None,
    step_column: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN", help="What orders a curve and --reach counts, such as seconds."
        ),
    ] = None,
    rows: Annotated[
        Rows | None, typer.Option(help="Whether rows are separate runs, or the steps of runs.")
    ] = None,
    early_stopping: Annotated[
        bool, typer.Option("--early-stopping", help="Runs that end before the others are finished.")
    ] = False,
    select_on: Annotated[
        str | None,
        typer.Option(
            metavar="METRIC", help="Choose each seed's configuration, or its best step, on this."
        ),
    ] = None,
    study_column: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Choose within these groups, not within seeds."),
    ] = None,
    task_means: Annotated[
        bool, typer.Option("--task-means", help="Test the arms' means on each task, as pairs.")
    ] = False,
    log_name: Annotated[
        str | None,
        typer.Option(metavar="GLOB", help="In folders, read only the logs of this name."),
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="The files' encoding, such as shift_jis.")
    ] = None,
    sheet: Annotated[
        str | None, typer.Option(metavar="NAME", help="The sheet of a workbook that has several.")
    ] = None,
    margin: MarginOption = None,
    goal: GoalOption = "better",
    equal: EqualOption = "steps",
    alpha: AlphaOption = 0.05,
    allow: AllowOption = None,
    out: PageOption = None,
    as_json: JsonFlag = False,
    require: RequireOption = None,
) -> None:
    """Judge runs made elsewhere, from their scores or their logs."""
    from fairtrial.imported.scores import api

    if paired and unpaired:
        raise InputError("Give --paired or --unpaired, not both.")
    result = api.compare(
        *files,
        baseline=baseline,
        idea=idea,
        arm_column=arm_column,
        seed_column=seed_column,
        task_column=task_column,
        example_column=example_column,
        cluster_column=cluster_column,
        metric=metric,
        direction=direction,
        paired=paired if paired or unpaired else None,
        where=where or (),
        pick=pick,
        reach=reach,
        step_column=step_column,
        rows=rows,
        early_stopping=early_stopping,
        select_on=select_on,
        study_column=study_column,
        task_means=task_means,
        log_name=log_name,
        encoding=encoding,
        sheet=sheet,
        margin=margin,
        goal=goal,
        equal=equal,
        alpha=alpha,
        allow=allow or (),
    )
    if out is not None:
        from fairtrial.experiment.files import write_comparison

        write_comparison(result, command_line(context), out)
    if as_json:
        print_json(result.to_dict())
    else:
        from fairtrial.report.console import make_console
        from fairtrial.report.imported import print_compared

        print_compared(make_console(), result)
    enforce(require, [verdict.outcome for verdict in result.ideas])
