"""Finds the files in a folder that score single examples."""

import json
import re
from pathlib import Path

from fairtrial.core.errors import InputError
from fairtrial.data.readers.evaluations import is_inspect_log
from fairtrial.imported.scores import names
from fairtrial.imported.scores.request import Request
from fairtrial.imported.scores.run_names import split_seed

_HARNESS = re.compile(r"samples_(?P<task>.+?)(?:_\d{4}-\d\d-\d\dT[\d.-]+)?\.jsonl")
_TABLES = (".csv", ".tsv", ".json", ".jsonl")


def sample_files(root: Path, request: Request) -> dict[Path, dict[str, str]]:
    """Each file, with what its path says of its task and its seed."""
    files = sorted(file for file in root.rglob(request.log_name or "*") if file.is_file())
    found: dict[tuple[str, ...], Path] = {}
    described = {}
    for file in (file for file in files if _holds_samples(file, request)):
        path = file.relative_to(root)
        about = {"folder": path.parts[0]}
        if numbered := split_seed(path.as_posix()):
            about["seed"] = numbered.number
        if harness := _HARNESS.fullmatch(file.name):
            about["task"] = harness["task"]
            if (other := found.setdefault((str(file.parent), harness["task"]), file)) != file:
                raise InputError(
                    f"{other} and {file} are two evaluations of one task. Choose with --log-name."
                )
        described[file] = about
    return described


def _holds_samples(file: Path, request: Request) -> bool:
    if file.suffix == ".eval" or (request.example_column and request.log_name):
        return True
    if file.suffix not in _TABLES or file.name.startswith("."):
        return False
    try:
        if file.suffix == ".json":
            content = file.read_bytes()
            return b'"samples"' in content and is_inspect_log(json.loads(content))
        with file.open("rb") as opened:
            first = opened.readline(2**20).replace(b"\0", b"").decode(errors="replace")
    except (OSError, ValueError, RecursionError):  # the reader of logs names it
        return False
    keys = re.findall(r'"([^"]+)":' if file.suffix == ".jsonl" else r"[\w .-]+", first)
    if request.metric and not any(request.metric.rsplit(".", 1)[-1] == key.strip() for key in keys):
        return False
    asked = request.example_column
    return any(key.strip() == asked if asked else names.is_example(key) for key in keys)
