"""The commands, and how their failures reach the user."""

import sys
import traceback
from collections.abc import Sequence
from typing import NoReturn

import typer

from fairtrial.cli.output import BAD_INPUT, USER_CODE_FAILED, print_json
from fairtrial.errors import InputError, UserCodeError

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.callback()
def _root() -> None:
    """Does this ML idea beat a fairly tuned baseline, and for the reason claimed?"""


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    as_json = "--json" in arguments
    try:
        status = app(arguments, prog_name="fairtrial", standalone_mode=False)
    except InputError as error:
        _fail(str(error), BAD_INPUT, as_json)
    except UserCodeError as error:
        trace = "".join(traceback.format_exception(error.__cause__)) if error.__cause__ else ""
        _fail(str(error), USER_CODE_FAILED, as_json, trace)
    except typer.TyperException as error:
        _fail(error.format_message(), BAD_INPUT, as_json)
    sys.exit(status or 0)


def _fail(message: str, status: int, as_json: bool, trace: str = "") -> NoReturn:
    from fairtrial.report.console import printable

    print(printable(f"{trace}error: {message}"), file=sys.stderr)
    if as_json:
        print_json({"error": message})
    sys.exit(status)
