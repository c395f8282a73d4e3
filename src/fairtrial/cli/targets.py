"""From the command line's target and flags to trials: a file, an idea, a track or a table."""

import importlib.util
import json
import os
import sys
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.machinery import SourceFileLoader
from numbers import Real
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Annotated, Any

from fairtrial import ideas
from fairtrial.core.catalogue import available
from fairtrial.core.errors import InputError, unknown, user_code
from fairtrial.core.options import Help
from fairtrial.core.trial import NO_IDEA, Trial
from fairtrial.core.vocabulary import ProtocolName, Task
from fairtrial.training.inputs.watch import watching_import

if TYPE_CHECKING:
    from fairtrial.data.track import Track
    from fairtrial.experiment.options import CheckedOptions
    from fairtrial.experiment.suite import SuitePlan


@dataclass(frozen=True, kw_only=True)
class TrialOptions:
    track: Annotated[
        Sequence[str],
        Help("Run on a built-in track, or on the `track` of a Python file.", "NAME|FILE"),
    ] = ()
    track_option: Annotated[
        Sequence[str], Help("An option of a built-in track, such as n_train=2000.", "KEY=VALUE")
    ] = ()
    model: Annotated[str | None, Help("A built-in model for the baseline.", "NAME")] = None
    against: Annotated[
        Path | None, Help("Take the track, baseline, margin and allowances from here.", "FILE")
    ] = None


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """`data`, and the arguments of `Track.from_csv`."""

    data: Annotated[str | None, Help("Run on this table. Needs --target.", "FILE")] = None
    target: Annotated[str | None, Help("The column of --data to predict.", "COLUMN")] = None
    task: Annotated[Task | None, Help("For --data: by default inferred from the target.")] = None
    group_column: Annotated[
        str | None, Help("Keep rows that share this value in one split.", "COLUMN")
    ] = None
    time_column: Annotated[
        str | None, Help("Train on the earliest rows, and test on the latest.", "COLUMN")
    ] = None
    drop: Annotated[Sequence[str], Help("Leave this column out.", "COLUMN")] = ()
    categorical: Annotated[Sequence[str], Help("Read this column as categories.", "COLUMN")] = ()
    sheet: Annotated[str | None, Help("The sheet of a workbook that has several.", "NAME")] = None

    def tracks(self) -> "list[Track]":
        """The track that `--data` describes, if it was given."""
        given = {name: value for name, value in vars(self).items() if value not in (None, ())}
        given.pop("data", None)
        if self.data is None:
            if given:
                raise InputError(f"--{next(iter(given)).replace('_', '-')} needs --data FILE.")
            return []
        if self.target is None:
            from fairtrial.data.readers.cells import listed
            from fairtrial.data.readers.load import read_table

            columns = listed(read_table(self.data, sheet=self.sheet).columns, 30)
            raise InputError(f"--data needs --target, the column to predict: {columns}.")
        from fairtrial.data.track import Track

        return [Track.from_csv(self.data, **given)]


def load_trials(path: Path) -> list[Trial]:
    """The file's `trial`, or its list of `trials`."""
    module = _run_file(path, "trial = ft.Trial(...)")
    found = getattr(module, "trial", None)
    # Beside a list, `trial` may be the variable of the loop that made it.
    if isinstance(getattr(module, "trials", None), list | tuple):
        found = None
    elif found is None:
        others = [key for key, value in vars(module).items() if isinstance(value, Trial)]
        hint = f"Rename {others[0]!r} to trial." if others else "Add trial = ft.Trial(...)."
        raise InputError(f"{path} defines no trial. {hint}")
    if isinstance(found, Trial):
        is_nameless = found.idea is not NO_IDEA and found.idea.name is None
        return [replace(found, idea=replace(found.idea, name=path.stem)) if is_nameless else found]
    trials = getattr(module, "trials", None)
    if not (isinstance(trials, list | tuple) and all(isinstance(trial, Trial) for trial in trials)):
        raise InputError(f"In {path}, trial must be an ft.Trial(...), or trials a list of them.")
    return list(trials)


def load_track(path: Path) -> "Track":
    """The file's `track`, or else its only one."""
    from fairtrial.data.track import Track

    names = vars(_run_file(path, "track = ft.Track(...)"))
    tracks = {key: value for key, value in names.items() if isinstance(value, Track)}
    if "track" in tracks or len(tracks) == 1:
        return tracks.get("track") or tracks.popitem()[1]
    if tracks:
        raise InputError(f"{path} defines the tracks {', '.join(tracks)}. Rename one to track.")
    raise InputError(f"{path} defines no track. Add track = ft.Track(...).")


def _run_file(path: Path, wanted: str) -> ModuleType:
    if not path.is_file() or path.suffix != ".py":
        problem = "is not a Python file" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}. Give a .py file that defines {wanted}.")
    # The name depends on the path, so that two files called trial.py do not collide.
    name = f"_trial_{zlib.crc32(os.fsencode(path.resolve())):08x}"
    spec = importlib.util.spec_from_loader(name, _FromSource(name, str(path.resolve())))
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.resolve().parent))  # as `python trial.py` does
    with watching_import(str(path.resolve())), user_code(str(path)):
        sys.modules[name] = module
        spec.loader.exec_module(module)
    return module


class _FromSource(SourceFileLoader):
    """Never from cached bytecode, which misses an edit of the same size within one second."""

    def path_stats(self, path: str) -> dict[str, float]:
        raise OSError


def choose_trials(
    targets: Sequence[str], choice: TrialOptions, table: TableOptions, protocol: ProtocolName
) -> list[Trial]:
    """Each target on each track that the flags name, or else on its own track."""
    # The operator's file loads first, before any other code has run.
    operator = _operator(choice.against) if choice.against else None
    tracks: list[str | Track] = [*map(_named_track, choice.track), *table.tracks()]
    options = dict(map(_key_and_text, choice.track_option))
    chosen = [_with_options(track, options) for track in tracks]
    if operator and not chosen:
        chosen = [_with_options(operator.track, options)]
    trials = []
    for target in targets:
        if target in available("idea"):
            own = chosen or [_own_track(target, options, protocol)]
            trials += [
                _built_in(target, own_track, choice.model, operator, protocol) for own_track in own
            ]
            continue
        for trial in _from_file(target, operator):
            own = chosen or [_with_options(trial.track, options)]
            trials += [_varied(trial, track, choice.model) for track in own]
    return trials


def choose_suite(
    targets: Sequence[str], choice: TrialOptions, table: TableOptions, options: "CheckedOptions"
) -> "SuitePlan":
    """The one target, on each standard track that it fits."""
    from fairtrial.experiment.suite import plan_suite, standard_options

    if table != TableOptions():
        raise InputError("--suite runs on the standard tracks, so it takes no --data.")
    operator = _operator(choice.against) if choice.against else None
    is_built_in = targets[0] in available("idea")
    found = [] if is_built_in else _from_file(targets[0], operator)
    if len(targets) > 1 or not (is_built_in or len(found) == 1):
        raise InputError("--suite takes one trial. Run it once for each, with the same --store.")

    def trial_on(track: "Track") -> Trial:
        if is_built_in:
            return _built_in(targets[0], track, choice.model, operator, options.protocol)
        return _varied(found[0], track, choice.model)

    defaults, pairs = standard_options(), map(_key_and_text, choice.track_option)
    parsed = {key: _parsed(text, defaults.get(key)) for key, text in pairs}
    return plan_suite(trial_on, choice.track, parsed, options)


def _named_track(name: str) -> "str | Track":
    is_file = name not in available("track") and (Path(name).suffix or Path(name).is_file())
    return load_track(Path(name)) if is_file else name


def _built_in(
    idea: str,
    track: "str | Track | None",
    model: str | None,
    operator: Trial | None,
    protocol: ProtocolName,
) -> Trial:
    trial = ideas.trial(idea, track=track, model=model, protocol=protocol)
    return replace(trial.against(operator), track=trial.track) if operator else trial


def _from_file(target: str, operator: Trial | None) -> list[Trial]:
    if not Path(target).exists() and not Path(target).suffix:
        raise unknown("built-in idea or file", target, [*available("idea"), "FILE.py"])
    return [trial.against(operator) if operator else trial for trial in load_trials(Path(target))]


def _operator(path: Path) -> Trial:
    found = load_trials(path)
    if len(found) != 1:
        raise InputError(f"{path} must define one trial to run against, not a list.")
    return found[0]


def _own_track(idea: str, options: dict[str, str], protocol: ProtocolName) -> "str | Track | None":
    return _with_options(ideas.trial(idea, protocol=protocol).track, options) if options else None


def _with_options(track: "str | Track | None", options: dict[str, str]) -> "str | Track | None":
    if not options:
        return track
    from fairtrial.builtin import named_tracks as builtin

    if isinstance(track, builtin.BuiltinTrack):
        name, earlier = track.name, track.options
    elif isinstance(track, str):
        name, earlier = track, {}
    else:
        raise InputError("--track-option applies to the built-in tracks only.")
    defaults = builtin.default_options(name)
    parsed = {key: _parsed(text, defaults.get(key)) for key, text in options.items()}
    return builtin.track(name, **{**earlier, **parsed})


def _key_and_text(pair: str) -> tuple[str, str]:
    key, equals, text = pair.partition("=")
    if not equals:
        raise InputError(f"--track-option takes KEY=VALUE, such as epochs=40; got {pair!r}.")
    return key, text


def _parsed(text: str, default: object) -> Any:
    """Read a track option by the type of its default. The track rejects what does not fit."""
    if not isinstance(default, Real | list | dict):
        return text
    for spelling in (text, text.lower()):  # JSON has no True
        with suppress(ValueError):
            return json.loads(spelling)
    return text


def _varied(trial: Trial, track: "str | Track | None", model: str | None) -> Trial:
    baseline = replace(trial.baseline, model=model) if model else trial.baseline
    is_same = getattr(track, "name", track) == getattr(trial.track, "name", trial.track)
    choice = trial.track_choice if is_same else None
    return replace(trial, track=track, baseline=baseline, track_choice=choice)
