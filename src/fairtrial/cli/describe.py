"""`fairtrial guide`, `list` and `schema`, which describe the product."""

import json
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from fairtrial.cli.output import JsonFlag, print_json
from fairtrial.core.catalogue import MODELS, MODULES, TIERS, TRACKS, available

_TITLES = {
    "standard": "Standard tracks, for a verdict (--suite standard runs them all)",
    "quick": "Quick tracks, for smoke tests",
    "special": "Special tracks, each for one kind of idea",
}


def guide() -> None:
    """Print one page on how to test an idea, for programs and for people."""
    print(Path(__file__).with_name("guide.md").read_text(encoding="utf-8"), end="")


def list_builtins(as_json: JsonFlag = False) -> None:
    """Show the tracks, models and ideas that are built in or installed."""
    tracks, ideas = available("track"), available("idea")
    if as_json:
        print_json(
            {
                "tracks": tracks,
                "models": MODELS,
                "model_modules": MODULES,
                "ideas": ideas,
                "track_details": _details(),
            }
        )
        return
    groups: dict[str, Mapping[str, str]] = {
        **{_TITLES[tier]: {name: tracks[name] for name in names} for tier, names in TIERS.items()},
        "Tracks from other packages": {name: tracks[name] for name in tracks if name not in TRACKS},
        "Models": MODELS,
        "Their modules, which an idea may replace": {
            name: ", ".join(modules) for name, modules in MODULES.items()
        },
        "Ideas": ideas,
    }
    width = max(len(name) for group in groups.values() for name in group)
    for title, group in groups.items():
        if group:
            print(f"{title}:")
        for name, summary in group.items():
            print(f"  {name:{width}}  {summary}")


def _details() -> dict[str, dict[str, Any]]:
    """Building a track takes seconds, so `benchmarks/track_figures.py` records these figures."""
    recorded = json.loads(files("fairtrial.builtin").joinpath("track_figures.json").read_bytes())
    return {
        name: {"tier": tier, **entry._asdict(), **recorded[name]}
        for tier, entries in TIERS.items()
        for name, entry in entries.items()
    }


def schema(
    file: Annotated[
        Literal["result", "bench_report"], typer.Argument(help="Whose schema to print.")
    ] = "result",
    _: JsonFlag = False,
) -> None:
    """Print the JSON Schema of result.json or bench_report.json."""
    from fairtrial.report.result import Result
    from fairtrial.result.bench_report import BenchReport

    model = Result if file == "result" else BenchReport
    print_json(model.model_json_schema(mode="serialization"))
