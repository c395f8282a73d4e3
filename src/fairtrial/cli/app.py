"""Registers the commands, and turns their exceptions into messages and exit statuses."""

import sys
import traceback
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer
from typer.main import get_command

from fairtrial.cli.audit import audit
from fairtrial.cli.calibrate import calibrate
from fairtrial.cli.compare import compare
from fairtrial.cli.describe import guide, list_builtins, schema
from fairtrial.cli.diff import diff
from fairtrial.cli.flags import CommandWithTopics
from fairtrial.cli.ledger import ledger
from fairtrial.cli.new import new
from fairtrial.cli.output import (
    BAD_INPUT,
    OUR_FAULT,
    USER_CODE_FAILED,
    escape_unencodable_output,
    print_json,
)
from fairtrial.cli.run import check, run
from fairtrial.cli.show import export, show
from fairtrial.core.errors import InputError, UserCodeError, needing_torch, users_traceback
from fairtrial.core.termination import sigterm_as_interrupt
from fairtrial.training.device_memory import OutOfDeviceMemory

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (new, check, run, diff, compare, audit, ledger, show, export, calibrate, guide):
    app.command(cls=CommandWithTopics)(command)
app.command("list")(list_builtins)
app.command()(schema)


def _print_version(is_given: bool) -> None:
    if is_given:
        from importlib.metadata import version

        print(f"fairtrial {version('fairtrial')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Does this ML idea beat a fairly tuned baseline, and for the reason claimed?"""


_command = get_command(app)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    as_json = "--json" in arguments[: [*arguments, "--"].index("--")]  # the rest is a command
    escape_unencodable_output()
    try:
        with sigterm_as_interrupt(), needing_torch():
            status = _command(
                arguments, prog_name="fairtrial", standalone_mode=False, obj=arguments
            )
    except InputError as error:
        _fail(str(error), BAD_INPUT, as_json)
    except UserCodeError as error:
        _fail(str(error), USER_CODE_FAILED, as_json, users_traceback(error.__cause__))
    except OutOfDeviceMemory as error:  # outside a trial, nothing falls back
        _fail(f"The GPU ran out of memory ({error}).", BAD_INPUT, as_json)
    except typer.TyperException as error:
        _fail(error.format_message(), BAD_INPUT, as_json)
    except Exception as error:  # Python's own status, 1, would read as "--require was not met"
        message = f"fairtrial failed with {type(error).__name__}: {error}"
        _fail(message, OUR_FAULT, as_json, traceback.format_exc())
    sys.exit(status or 0)


def _fail(message: str, status: int, as_json: bool, trace: str = "") -> NoReturn:
    from fairtrial.report.console import printable

    print(printable(f"{trace}error: {message}"), file=sys.stderr)
    if as_json:
        print_json({"error": message, "next": "fix"})
    sys.exit(status)
