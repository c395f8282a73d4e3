"""Keeps an attempt's two revisions, so that they can be run again after their branches are gone.

Each is a patch on the baseline's commit, and `arms.json` has the rest of the trial.
"""

import json
import os
import re
import shlex
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fairtrial.core.arm import Arm, Output
from fairtrial.core.errors import InputError
from fairtrial.core.secrets import MASK, masked
from fairtrial.core.space import Choice, Dimension, Integer, Linear, Log, Logit
from fairtrial.core.trial import Trial
from fairtrial.core.vocabulary import BOTH, Direction
from fairtrial.data.readers.cells import listed
from fairtrial.data.readers.json_text import parse_json
from fairtrial.data.readers.text import read_text
from fairtrial.experiment.files import prepare_folder, write_whole
from fairtrial.experiment.ledger.folder import read_ledger
from fairtrial.experiment.plan import Setup
from fairtrial.experiment.revisions.copies import BASE_COMMIT
from fairtrial.experiment.revisions.diff import patch_between
from fairtrial.report.result import Result
from fairtrial.result.ledger import Ledger
from fairtrial.training.external.command import folder_of
from fairtrial.training.inputs.states import text_hash

_FILE_NAME, _VERSION = "arms.json", 2
_FLAG = re.compile(r"--?[A-Za-z][\w.-]*")
_DIMENSIONS: dict[str, Any] = {
    kind.__name__: kind for kind in (Log, Linear, Logit, Integer, Choice)
}


def keep_revisions(setup: Setup, ledger: Path, number: int) -> None:
    base = setup.jobs["baseline"].checkout
    if setup.copies is None or base is None:
        return
    if not base.is_commit:
        base = setup.copies.of(Path(base.repository), base.commit)
    prepare_folder(folder := _folder(ledger, number))
    for side in BOTH:
        copy = setup.jobs[side].checkout
        assert copy is not None
        patch = f"{BASE_COMMIT}{base.commit}\n".encode() + patch_between(base, copy)
        (folder / f"{side}.patch").write_bytes(patch)
    trial = setup.trial
    kept: dict[str, Any] = {
        "arms_version": _VERSION,
        **{str(side): _describe(setup.jobs[side].arm) for side in BOTH},
        "terms": {
            name: getattr(trial, name) for name in ("margin", "direction", "allow", "protect")
        },
    }
    # Paths and other objects reach a command as text too.
    write_whole(folder / _FILE_NAME, json.dumps(kept, indent=2, default=str) + "\n")


def champion_against_first(folder: Path) -> Trial:
    ledger = read_ledger(folder)
    if ledger.champion is None:
        raise InputError(f"No attempt in {folder} has won, so there is no champion to retest.")
    first = next(attempt for attempt in ledger.attempts if attempt.report)
    _require_same_conditions(folder, ledger, first.number, ledger.champion.number)
    trial = trial_between(folder, first.number, ledger.champion.number)
    return replace(trial, direction=trial.direction or _direction(folder, ledger.champion.number))


def _direction(ledger: Path, number: int) -> Direction | None:
    """As the attempt was judged. A stored trial may have left it to a default that is now gone."""
    path = _folder(ledger, number) / "result.json"
    try:
        report = Result.model_validate_json(read_text(path)).bench_report
    except (InputError, ValidationError):
        return None
    return "lower" if report.metric_direction == "lower is better" else "higher"


def _require_same_conditions(folder: Path, ledger: Ledger, first: int, champion: int) -> None:
    """Otherwise a longer run, or another metric, would pass for the champion's gain."""
    before, after = _read(folder, first)["baseline"], _read(folder, champion)["idea"]
    changed = _conditions(before) ^ _conditions(after)
    for win in (attempt.number for attempt in ledger.attempts if attempt.is_kept):
        if (_folder(folder, win) / _FILE_NAME).is_file():
            kept = _read(folder, win)
            changed -= _conditions(kept["baseline"]) ^ _conditions(kept["idea"])
    if changed:
        patches = (
            _folder(folder, first) / "baseline.patch",
            _folder(folder, champion) / "idea.patch",
        )
        command = ["fairtrial", "diff", *patches, "--ledger", folder, "--retest"]
        raise InputError(
            f"Attempts {first} and {champion} were not run alike, and no win explains these "
            f"differences: {listed(sorted(changed))}. Retest both revisions with one command: add "
            f"your options and your command to {shlex.join(map(str, command))}"
        )


def _conditions(arm: dict[str, Any]) -> set[str]:
    """How a kept arm is run and scored. A range is left out: it only starts the search."""
    arguments: list[str] = []
    for part in arm["command"]:
        if arguments and _FLAG.fullmatch(arguments[-1]) and not _FLAG.match(part):
            arguments[-1] += f" {part}"
        else:
            arguments.append(part)
    space = {
        key: "tuned" if isinstance(entry, dict) else entry for key, entry in arm["space"].items()
    }
    groups = ({"cwd": arm["cwd"]}, arm["env"] or {}, arm["output"], space)
    return {*arguments, *(f"{key}={value}" for group in groups for key, value in group.items())}


def trial_between(ledger: Path, baseline_of: int, idea_of: int) -> Trial:
    """One attempt's baseline against another's idea, on the terms of the second."""
    first, second = _read(ledger, baseline_of), _read(ledger, idea_of)
    baseline = _arm(first["baseline"], _folder(ledger, baseline_of) / "baseline.patch")
    idea = _arm(second["idea"], _folder(ledger, idea_of) / "idea.patch")
    return Trial(
        baseline=replace(baseline, name=f"baseline of attempt {baseline_of}"),
        idea=replace(idea, name=f"attempt {idea_of}"),
        **second["terms"],
    )


def _folder(ledger: Path, number: int) -> Path:
    return ledger / "attempts" / str(number)


def _describe(arm: Arm) -> dict[str, Any]:
    return {
        "command": masked([os.fspath(part) for part in arm.command or ()]),
        "cwd": folder_of(arm),
        "env": {name: _unless_secret(value) for name, value in (arm.env or {}).items()} or None,
        **({"setup": masked([arm.setup])[0]} if arm.setup else {}),
        **({"writable": arm.writable} if arm.writable else {}),
        "inputs": arm.inputs or [],
        "output": asdict(arm.output or Output()),
        "space": {
            key: {type(entry).__name__: vars(entry)}
            if isinstance(entry, Dimension)
            else _number_or_text(entry)
            for key, entry in (arm.space or {}).items()
        },
    }


def _unless_secret(value: str) -> str:
    """Any value may be a secret, unless it is a placeholder. A short hash shows if it changed."""
    return value if re.fullmatch(r"\{[\w.]+\}", value) else MASK + text_hash(value)[:4]


def _exported(name: str, kept: str) -> str:
    if not kept.startswith(MASK):
        return kept
    if _unless_secret(os.environ.get(name, "")) != kept:
        raise InputError(f"The ledger does not keep the value of {name}. Export it as it was.")
    return os.environ.get(name, "")


def _number_or_text(value: object) -> object:
    return value if isinstance(value, int | float | None) else str(value)


def _read(ledger: Path, number: int) -> dict[str, Any]:
    if not (path := _folder(ledger, number) / _FILE_NAME).is_file():
        raise InputError(
            f"Attempt {number} did not compare git revisions, so it cannot be rebuilt. Write a "
            "trial of the first baseline and the champion, and run it with --ledger and --retest."
        )
    try:
        kept = dict(parse_json(read_text(path), str(path)))
    except (TypeError, ValueError):
        kept = {}
    if kept.get("arms_version") not in (1, _VERSION) or not kept.keys() >= {*BOTH, "terms"}:
        raise InputError(f"{path} is damaged, or has a newer format than this fairtrial reads.")
    return kept


def _arm(kept: dict[str, Any], patch: Path) -> Arm:
    space = {
        key: _dimension(entry) if isinstance(entry, dict) else entry
        for key, entry in kept["space"].items()
    }
    parts: dict[str, Any] = {
        "output": Output(**kept["output"]),
        "env": {name: _exported(name, value) for name, value in (kept["env"] or {}).items()}
        or None,
        "space": space or None,
        "ref": os.path.abspath(patch),
    }
    if any(MASK in part for part in (*kept["command"], kept.get("setup", ""))):
        raise InputError(
            f"The ledger does not keep the credentials in the command of {patch}. Give both "
            "patches to fairtrial diff, with --ledger, --retest and your command."
        )
    return Arm(**kept | parts)


def _dimension(kept: dict[str, dict[str, Any]]) -> Any:
    ((kind, values),) = kept.items()
    return Choice(tuple(values["values"])) if kind == "Choice" else _DIMENSIONS[kind](**values)
