"""The flags of `fairtrial run` for long studies, and what Ctrl-C does to one."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from fairtrial.cli.output import INTERRUPTED, print_json

StoreOption = Annotated[
    Path | None,
    Option(metavar="DIR", help="Keep and reuse finished runs here.  [default: with the results]"),
]
FreshFlag = Annotated[bool, Option("--fresh", help="Delete these arms' stored runs first.")]
WorkersOption = Annotated[
    int | None, Option(metavar="N", help="Local processes.  [default: as many as pay]")
]
TimeoutOption = Annotated[
    float | None, Option(metavar="SECONDS", help="A run that takes longer has failed.")
]
RayOption = Annotated[
    str | None, Option(metavar="HOST:PORT|auto", help="Train on this running Ray cluster.")
]
RayCpusOption = Annotated[float, Option(metavar="N", help="CPUs for each Ray task.")]
RayGpusOption = Annotated[
    float | None, Option(metavar="N", help="GPUs for each Ray task.  [default: 1 on cuda, else 0]")
]


@contextmanager
def stopping_on_interrupt(as_json: bool) -> Iterator[None]:
    from fairtrial.report.console import printable

    try:
        yield
    except KeyboardInterrupt as interrupt:
        message = " ".join(["Stopped.", *getattr(interrupt, "__notes__", ())])
        typer.echo(printable(message), err=True)
        if as_json:
            print_json({"error": message})
        raise typer.Exit(INTERRUPTED) from None
