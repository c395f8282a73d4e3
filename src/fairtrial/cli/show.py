"""`fairtrial show` and `export`, which print what was stored."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

import typer

from fairtrial.cli.output import JsonFlag, print_json, print_one_or_list

if TYPE_CHECKING:
    from rich.console import Console

    from fairtrial.report.console import Table
    from fairtrial.report.page.document import Page
    from fairtrial.result.base import Record

Form = Literal["terminal", "html", "markdown", "latex", "csv", "svg", "pdf"]


def show(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="RESULT...", help="A folder given to --out or --ledger, or its JSON."
        ),
    ],
    form: Annotated[
        Form,
        typer.Option(
            "--format", help="csv gives the scored runs; svg and pdf write a file for each figure."
        ),
    ] = "terminal",
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="For svg and pdf. Default: figures, in the result's folder."
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Print stored results again, as a paper's table or figures, or a running trial's progress."""
    from fairtrial.experiment.files import write_figures
    from fairtrial.imported.stored_results import read_unfinished
    from fairtrial.report.console import make_console, text
    from fairtrial.report.exports import to_latex
    from fairtrial.report.page.document import Section, to_html, to_markdown
    from fairtrial.report.progress import unfinished_text

    console = make_console()
    for path in paths:
        if not (status := read_unfinished(path)):
            continue
        is_all_there_is = len(paths) == 1 and not any(path.glob("**/result.json"))
        if is_all_there_is and as_json:
            return print_one_or_list([status.to_dict()])
        if is_all_there_is and form == "terminal":
            return console.print(text(unfinished_text(status)), soft_wrap=True)
        make_console(stderr=True).print(text(f"{path}: {unfinished_text(status)}"), soft_wrap=True)
    stored = _stored(paths)
    if as_json:
        print_one_or_list([record.to_dict() for record in stored.records])
    elif form == "terminal":
        stored.print(console)
    elif form == "svg" or form == "pdf":
        folder = out or (paths[0] if paths[0].is_dir() else paths[0].parent) / "figures"
        for file, figure in write_figures(stored.page, folder, form).items():
            console.print(text(f"{file}\n  {figure.caption}"), soft_wrap=True)
    elif form == "markdown":
        sections = [Section(title="Summary", table=stored.table), *stored.page.sections]
        sys.stdout.write(to_markdown(replace(stored.page, sections=sections)))
    elif form == "html":
        sys.stdout.write(to_html(stored.page))
    else:
        sys.stdout.write(to_latex(stored.table) if form == "latex" else stored.csv)


class _Stored(NamedTuple):
    records: Sequence["Record"]
    page: "Page"
    table: "Table"
    csv: str
    print: Callable[["Console"], None]


def _stored(paths: list[Path]) -> _Stored:
    from fairtrial.experiment.ledger.folder import FILE_NAME, read_ledger
    from fairtrial.imported.stored_results import read_comparison, read_results
    from fairtrial.report import paper
    from fairtrial.report.exports import rows_to_csv, to_csv
    from fairtrial.report.imported import print_compared
    from fairtrial.report.ledger import print_ledger
    from fairtrial.report.page.of_ledger import ledger_page
    from fairtrial.report.page.of_others import compared_page
    from fairtrial.report.page.of_trials import trials_page
    from fairtrial.report.trial_summary import print_results

    folder = paths[0].parent if paths[0].name == FILE_NAME else paths[0]
    if len(paths) == 1 and (folder / FILE_NAME).is_file():
        ledger = read_ledger(folder)
        rows = rows_to_csv([attempt.to_dict() for attempt in ledger.attempts])
        table, page = paper.attempts_table(ledger), ledger_page(ledger)
        return _Stored([ledger], page, table, rows, lambda to: print_ledger(to, ledger))
    if len(paths) == 1 and (saved := read_comparison(paths[0])):
        result = saved.result
        table, page = paper.compared_table(result), compared_page(result, saved.how_to_run)
        rows = rows_to_csv([dict(zip(table.header, row, strict=True)) for row in table.rows])
        return _Stored([result], page, table, rows, lambda to: print_compared(to, result))
    results = [result for path in paths for result in read_results(path)]
    table, page = paper.trials_table(results), trials_page(results)
    return _Stored(results, page, table, to_csv(results), lambda to: print_results(to, results))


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
