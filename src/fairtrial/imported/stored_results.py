"""Reading the results that a trial or `compare` saved."""

from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from fairtrial.core.errors import InputError
from fairtrial.data.readers.text import read_text
from fairtrial.report.result import Result
from fairtrial.result.imported import COMPARISON, SavedComparison
from fairtrial.result.result import FILE_NAME, Unfinished

_Saved = TypeVar("_Saved", Result, SavedComparison)
_VERSIONS = ("format_version",), ("comparison_version",)


def read_results(path: Path) -> list[Result]:
    """Read a `result.json`, its folder, or a folder of several trials."""
    if not path.is_dir():
        return [_read(path, Result)]
    files = list(path.glob("result.json")) or sorted(path.glob("*/result.json"))
    if not files:
        raise InputError(f"{path} holds no result.json, comparison.json or ledger.json.")
    return [_read(file, Result) for file in files]


def read_comparison(path: Path) -> SavedComparison | None:
    """None unless the path is a `comparison.json`, or a folder with that and no trial's result."""
    file = path / COMPARISON if path.is_dir() else path
    if file.name != COMPARISON or not file.is_file() or (path / "result.json").exists():
        return None
    saved = _read(file, SavedComparison)
    result = saved.result.model_copy(update={"curves": saved.curves})
    return saved.model_copy(update={"result": result})


def read_unfinished(path: Path) -> Unfinished | None:
    """The progress of a trial that has started in this folder, and not finished."""
    if not (path / FILE_NAME).is_file():
        return None
    try:
        return Unfinished.model_validate_json(read_text(path / FILE_NAME))
    except ValidationError:  # another program's file of that name
        return None


def _read(path: Path, kind: type[_Saved]) -> _Saved:
    try:
        return kind.model_validate_json(read_text(path))
    except ValidationError as error:
        problems = error.errors()
        if any(
            problem["loc"] in _VERSIONS and type(problem["input"]) is int for problem in problems
        ):
            raise InputError(f"{path} has a newer format than this fairtrial reads.") from None
        place = ".".join(map(str, problems[0]["loc"]))
        raise InputError(
            f"{path} is not a fairtrial result ({place or 'the file'}: {problems[0]['msg']}). "
            "For other reports, use fairtrial audit."
        ) from None
