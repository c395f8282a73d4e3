"""fairtrial run"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from fairtrial.cli import own_data
from fairtrial.cli.output import (
    AllowOption,
    AlphaOption,
    JsonFlag,
    MarginOption,
    RequireOption,
    command_line,
    enforce,
    print_json,
    stdout_to_stderr,
)
from fairtrial.errors import InputError
from fairtrial.vocabulary import EngineName, ProtocolName, Tuning


def run(
    context: typer.Context,
    targets: Annotated[
        list[str],
        typer.Argument(
            metavar="TARGET...",
            help="A Python file that defines `trial`, or a built-in idea. "
            "Several are corrected for together.",
        ),
    ],
    track: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Run on this built-in track. May be repeated."),
    ] = None,
    track_option: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", help="An option of a built-in track, such as n_train=2000."),
    ] = None,
    data: own_data.DataOption = None,
    target: own_data.TargetOption = None,
    task: own_data.TaskOption = None,
    group_column: own_data.GroupOption = None,
    time_column: own_data.TimeOption = None,
    drop: own_data.DropOption = None,
    categorical: own_data.CategoricalOption = None,
    sheet: own_data.SheetOption = None,
    model: Annotated[
        str | None, Option(metavar="NAME", help="A built-in model for the baseline.")
    ] = None,
    seeds: Annotated[
        str | None, Option(metavar="N|auto", help="Paired seeds.  [default: 16; 8 under v1]")
    ] = None,
    first_seed: Annotated[int, Option(help="Seeds count up from here.")] = 0,
    protocol: Annotated[ProtocolName, Option(help="v1 is an earlier, unfair bench.")] = "fair",
    tuning: Annotated[
        Tuning | None, Option(help="pilot and once need fewer runs.  [default: per-seed]")
    ] = None,
    budget: Annotated[
        str | None, Option(metavar="RUNS|TIME", help="Such as 200 or 10h. Picks the best design.")
    ] = None,
    engine: Annotated[EngineName, Option(help="batched fails where auto would loop.")] = "auto",
    device: Annotated[str, Option(metavar="auto|cpu|cuda", help="Where to train.")] = "auto",
    margin: MarginOption = None,
    alpha: AlphaOption = 0.05,
    allow: AllowOption = None,
    equal_compute: Annotated[
        bool, Option("--equal-compute", help="Train the cheaper arm for longer, to match.")
    ] = False,
    against: Annotated[
        Path | None,
        Option(metavar="FILE", help="Take the track, baseline, margin and allowances from here."),
    ] = None,
    confirm: Annotated[bool, Option("--confirm", help="Repeat a win on fresh seeds.")] = False,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="For the results.  [default: under runs/]")
    ] = None,
    as_json: JsonFlag = False,
    require: RequireOption = None,
) -> None:
    """Tune both arms of a trial alike, train paired seeds, and judge the difference."""
    from fairtrial.cli.targets import choose_trials
    from fairtrial.driver.settings import Settings
    from fairtrial.driver.study import conduct
    from fairtrial.report.console import make_console, text
    from fairtrial.report.trial_summary import print_results

    whole_seeds: Any = int(seeds) if seeds and seeds.isdecimal() else seeds
    settings = Settings(
        seeds=whole_seeds,
        first_seed=first_seed,
        protocol=protocol,
        tuning=tuning,
        budget=budget,
        engine=engine,
        device=device,
        margin=margin,
        alpha=alpha,
        allow=allow or (),
        equal_compute=equal_compute,
        confirm=confirm,
    )
    own_tracks = own_data.data_tracks(
        data,
        target=target,
        task=task,
        group_column=group_column,
        time_column=time_column,
        drop=drop,
        categorical=categorical,
        sheet=sheet,
    )
    with stdout_to_stderr():
        trials = choose_trials(
            targets,
            tracks=[*(track or ()), *own_tracks],
            track_options=track_option or (),
            model=model,
            against=against,
            protocol=protocol,
        )
        with _results_folder(out, Path(targets[0]).stem) as folder:
            command = command_line(context)
            results = conduct(trials, replace(settings, out=folder), command)

    if as_json:
        plain = [result.to_dict() for result in results]
        print_json(plain[0] if len(plain) == 1 else plain)
    else:
        console = make_console()
        print_results(console, results)
        console.print(text(f"\nWritten: {folder / 'report.html'}"), soft_wrap=True)
    enforce(require, [result.outcome for result in results])


@contextmanager
def _results_folder(out: Path | None, name: str) -> Iterator[Path]:
    """A default folder is new, and goes again if the trial leaves nothing in it."""
    if out is not None:
        yield out
        return
    stem = f"{name}-{datetime.now():%Y%m%d-%H%M%S}"
    for attempt in count(1):
        folder = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            folder.mkdir(parents=True)
            break
        except FileExistsError:
            continue
        except OSError as error:
            raise InputError(f"Cannot make {folder}: {error.strerror}. Use --out.") from None
    try:
        yield folder
    finally:
        with suppress(OSError):
            folder.rmdir()
