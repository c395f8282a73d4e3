"""fairtrial calibrate"""

from typing import Annotated

from typer import Option

from fairtrial.cli.output import JsonFlag, print_json


def calibrate(
    track: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="tabular, tabular-decay or vision, which train for minutes and are then cached; "
            "or a synthetic surface. May be repeated.  [default: sweeps, rough, plateau]",
        ),
    ] = None,
    protocol: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="May be repeated.  [default: v1, per-seed, adaptive]"),
    ] = None,
    seeds: Annotated[
        list[str] | None,
        Option(metavar="N|auto", help="May be repeated.  [default: the design's own]"),
    ] = None,
    budget: Annotated[
        list[int] | None,
        Option(min=2, metavar="RUNS", help="The most runs, without the controls. May be repeated."),
    ] = None,
    scenario: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="A placebo or a gain. May be repeated.  [default: all with no extra range]",
        ),
    ] = None,
    all_seeds: Annotated[
        bool, Option("--all-seeds", help="Under adaptive tuning, never stop early.")
    ] = False,
    one_score: Annotated[
        bool, Option("--one-score", help="Each run reports one score, and no validation score.")
    ] = False,
    baseline_tuned: Annotated[
        bool, Option("--baseline-tuned", help="The baseline is declared tuned, and really is.")
    ] = False,
    replications: Annotated[
        int, Option(min=1, max=1_000_000, help="Trials of each scenario under each design.")
    ] = 100,
    pool: Annotated[
        int | None,
        Option(
            min=2,
            max=4096,
            help="Seeds in the table that is resampled.  [default: 96 trained, 512 synthetic]",
        ),
    ] = None,
    model: Annotated[
        str | None, Option(metavar="NAME", help="A built-in model in place of the track's.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Measure how often each protocol lets a placebo win, and finds a real gain."""
    from fairtrial.calibration.suite import calibrate as run_suite
    from fairtrial.report.calibration import print_calibration
    from fairtrial.report.console import make_console

    calibration = run_suite(
        tracks=track or (),
        protocols=protocol or (),
        seeds=seeds or (),
        budgets=budget or (),
        scenarios=scenario or (),
        all_seeds=all_seeds,
        one_score=one_score,
        baseline_tuned=baseline_tuned,
        replications=replications,
        pool=pool,
        model=model,
    )
    if as_json:
        print_json(calibration.to_dict())
    else:
        print_calibration(make_console(), calibration)
