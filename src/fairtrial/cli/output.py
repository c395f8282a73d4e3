"""What every command shares: strict JSON on stdout, the exit statuses and the results folder."""

import io
import json
import os
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import replace
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fairtrial.cli.flags import run_flag
from fairtrial.core.errors import InputError
from fairtrial.core.secrets import masked
from fairtrial.core.termination import Terminated
from fairtrial.core.vocabulary import Equal, Goal, Outcome

if TYPE_CHECKING:
    from fairtrial.experiment.options import CheckedOptions

NOT_MET, BAD_INPUT, USER_CODE_FAILED, OUR_FAULT = 1, 2, 3, 4
INTERRUPTED, TERMINATED = 130, 143

JsonFlag = Annotated[bool, typer.Option("--json", help="Print strict JSON, alone on stdout.")]
RequireOption = Annotated[
    Outcome | None, typer.Option(help="Exit with status 1 unless this is the outcome.")
]
MarginOption = Annotated[float | None, run_flag("margin")]
GoalOption = Annotated[Goal, run_flag("goal")]
EqualOption = Annotated[Equal, run_flag("equal")]
AlphaOption = Annotated[float, run_flag("alpha")]
AllowOption = Annotated[list[str] | None, run_flag("allow")]
PageOption = Annotated[Path | None, typer.Option(metavar="DIR", help="Write report.html here.")]
_MARK = ".unfinished"


def command_line(context: typer.Context) -> str:
    return shlex.join(["fairtrial", *masked(context.obj or ())])


def escape_unencodable_output() -> None:
    """Print a character that the terminal's encoding lacks as an escape, as stderr does."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def print_one_or_list(values: Sequence[object]) -> None:
    """One trial's JSON is an object, and that of several a list."""
    print_json(values[0] if len(values) == 1 else list(values))


def enforce(required: Outcome | None, outcomes: list[Outcome]) -> None:
    """Exit with status 1 unless every outcome is the required one."""
    missed = [outcome for outcome in outcomes if required not in (None, outcome)]
    if missed:
        typer.echo(f"Required {required!r}, but the outcome is {missed[0]!r}.", err=True)
        raise typer.Exit(NOT_MET)


@contextmanager
def stopping_on_interrupt(as_json: bool) -> Iterator[None]:
    """Turn Ctrl-C or SIGTERM into a short message that says how to resume, and an exit status."""
    from fairtrial.report.console import printable

    try:
        yield
    except KeyboardInterrupt as interrupt:
        message = " ".join(["Stopped.", *getattr(interrupt, "__notes__", ())])
        typer.echo(printable(message), err=True)
        if as_json:
            print_json({"error": message})
        raise typer.Exit(TERMINATED if isinstance(interrupt, Terminated) else INTERRUPTED) from None


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Send what the user's code prints to stderr, even from C or from a child process."""
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(kept, 1)
        os.close(kept)


@contextmanager
def results_folder(out: Path | None, name: str, command: str) -> Iterator[Path]:
    """That which the same command left unfinished, or a new one, which goes again if left empty."""
    if out is not None:
        yield out
        return
    mark = re.sub(" --(fresh|keep-runs|trust-store)", "", command).encode(errors="replace")
    try:
        if (folder := _unfinished(mark)) is None:
            folder = _new(name)
            (folder / _MARK).write_bytes(mark)
    except OSError as error:
        raise InputError(
            f"Cannot make a folder under runs/: {error.strerror}. Use --out."
        ) from None
    is_finished = False
    try:
        yield folder
        is_finished = True
    finally:
        with suppress(OSError):
            if is_finished or list(folder.iterdir()) == [folder / _MARK]:
                (folder / _MARK).unlink()
                folder.rmdir()


def _unfinished(mark: bytes) -> Path | None:
    for path in sorted(Path("runs").glob(f"*/{_MARK}"), reverse=True):
        with suppress(OSError):
            if path.read_bytes() == mark:
                return path.parent
    return None


def _new(name: str) -> Path:
    stem, attempts = f"{name}-{datetime.now():%Y%m%d-%H%M%S}", count(2)
    Path("runs").mkdir(exist_ok=True)
    folder = Path("runs", stem)
    while True:
        try:
            folder.mkdir()
            return folder
        except FileExistsError:
            folder = Path("runs", f"{stem}-{next(attempts)}")


def with_shared_store(options: "CheckedOptions") -> "CheckedOptions":
    """Unless runs have a place already, keep them where later trials find their baseline."""
    from fairtrial.experiment.files import prepare_folder

    if options.store is not None or options.ledger is not None:
        return options
    prepare_folder(store := Path("runs", "store"))
    hide_from_git(store)
    return replace(options, store=store)


def hide_from_git(folder: Path) -> None:
    with suppress(FileExistsError), (folder / ".gitignore").open("x") as file:
        file.write("*\n")
