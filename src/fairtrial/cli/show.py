"""`fairtrial show` and `export`, which print what was stored."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from fairtrial.cli.output import JsonFlag, print_json, print_one_or_list


def show(
    paths: Annotated[
        list[Path], typer.Argument(metavar="RESULT...", help="A result.json, or a run's folder.")
    ],
    form: Annotated[
        Literal["terminal", "html", "markdown", "latex", "csv"],
        typer.Option("--format", help="csv gives the scored runs."),
    ] = "terminal",
    as_json: JsonFlag = False,
) -> None:
    """Print stored results again, in another format, or the progress of an unfinished trial."""
    from fairtrial.imported.stored_results import read_results, read_unfinished
    from fairtrial.report.console import make_console, text
    from fairtrial.report.exports import to_csv, to_latex
    from fairtrial.report.page.document import to_html, to_markdown
    from fairtrial.report.page.of_trials import trials_page
    from fairtrial.report.progress import unfinished_text
    from fairtrial.report.trial_summary import print_results

    for path in paths:
        if not (status := read_unfinished(path)):
            continue
        is_all_there_is = len(paths) == 1 and not any(path.glob("**/result.json"))
        if is_all_there_is and as_json:
            return print_one_or_list([status.to_dict()])
        if is_all_there_is and form == "terminal":
            return make_console().print(text(unfinished_text(status)), soft_wrap=True)
        make_console(stderr=True).print(text(f"{path}: {unfinished_text(status)}"), soft_wrap=True)
    results = [result for path in paths for result in read_results(path)]
    if as_json:
        print_one_or_list([result.to_dict() for result in results])
    elif form == "terminal":
        print_results(make_console(), results)
    elif form in ("latex", "csv"):
        sys.stdout.write((to_latex if form == "latex" else to_csv)(results))
    else:
        sys.stdout.write((to_html if form == "html" else to_markdown)(trials_page(results)))


def export(
    store: Annotated[Path, typer.Argument(metavar="STORE", help="The folder of --store or --out.")],
    as_json: JsonFlag = False,
) -> None:
    """Print every run in a store, with its arm, configuration, seed and scores, as CSV."""
    from fairtrial.execution.store.store import flat, stored_runs
    from fairtrial.report.exports import rows_to_csv

    runs = stored_runs(store)
    if as_json:
        print_json(runs)
    else:
        sys.stdout.write(rows_to_csv(list(map(flat, runs))))
