"""Reading the `result.json` files that a trial saved."""

from pathlib import Path

from pydantic import ValidationError

from fairtrial.core.errors import InputError
from fairtrial.data.readers.text import read_text
from fairtrial.report.result import Result
from fairtrial.result.result import FILE_NAME, Unfinished


def read_results(path: Path) -> list[Result]:
    """Read a `result.json`, its folder, or a folder of several trials."""
    if not path.is_dir():
        return [_read(path)]
    files = list(path.glob("result.json")) or sorted(path.glob("*/result.json"))
    if not files:
        raise InputError(f"{path} holds no result.json.")
    return list(map(_read, files))


def read_unfinished(path: Path) -> Unfinished | None:
    """The progress of a trial that has started in this folder, and not finished."""
    if not (path / FILE_NAME).is_file():
        return None
    try:
        return Unfinished.model_validate_json(read_text(path / FILE_NAME))
    except ValidationError:  # another program's file of that name
        return None


def _read(path: Path) -> Result:
    try:
        return Result.model_validate_json(read_text(path))
    except ValidationError as error:
        problems = error.errors()
        if any(
            problem["loc"] == ("format_version",) and type(problem["input"]) is int
            for problem in problems
        ):
            raise InputError(f"{path} has a newer format than this fairtrial reads.") from None
        place = ".".join(map(str, problems[0]["loc"]))
        raise InputError(
            f"{path} is not a fairtrial result ({place or 'the file'}: {problems[0]['msg']}). "
            "For other reports, use fairtrial audit."
        ) from None
