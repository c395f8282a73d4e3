"""fairtrial schema"""

from typing import Annotated, Literal

import typer

from fairtrial.cli.output import JsonFlag, print_json


def schema(
    file: Annotated[
        Literal["result", "bench_report"], typer.Argument(help="Whose schema to print.")
    ] = "result",
    _: JsonFlag = False,
) -> None:
    """Print the JSON Schema of result.json or bench_report.json."""
    from fairtrial.result.bench_report import BenchReport
    from fairtrial.result.result import Result

    model = Result if file == "result" else BenchReport
    print_json(model.model_json_schema(mode="serialization"))
