"""Writing a result's files."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fairtrial.core.errors import InputError
from fairtrial.core.options import Folder
from fairtrial.report.page.document import Page, to_html
from fairtrial.report.page.of_trials import trials_page
from fairtrial.report.result import Result
from fairtrial.result.result import FILE_NAME, Unfinished

PAGE = "report.html"
# Each file that fairtrial writes, with words that are in every version of it.
_MARKS = {
    "result.json": (b'"format_version"', b'"system_verdict"'),
    "bench_report.json": (b'"bench_version"',),
    FILE_NAME: (b'"progress_version"',),
    PAGE: (b'<article class="fairtrial',),
}


def prepare_folder(folder: Path) -> None:
    """Create the folder and check that it is writable."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"Cannot write results to {folder}: {error.strerror}.") from None


def prepare_results_folder(folder: Path) -> None:
    """As `prepare_folder`, and check that results would replace none of the user's files."""
    prepare_folder(folder)
    for name in _MARKS:
        _require_ours(folder / name)


def _require_ours(path: Path) -> None:
    if path.name not in _MARKS or not os.path.lexists(path):
        return
    content = path.read_bytes() if path.is_file() and not path.is_symlink() else b""
    if not all(mark in content for mark in _MARKS[path.name]):
        raise InputError(
            f"{path} was not written by fairtrial, and would be replaced. Choose another folder."
        )


@contextmanager
def progress_file(out: Folder | None) -> Iterator[Callable[[Unfinished], None]]:
    """Gives a function that saves a trial's progress in `out`. A finished trial leaves none."""
    if out is None:
        yield lambda _: None
        return
    path = Path(out, FILE_NAME)

    def save(status: Unfinished) -> None:
        with suppress(InputError):  # no reason to end a trial
            write_whole(path, status.model_dump_json(indent=2) + "\n")

    yield save
    with suppress(InputError):
        _require_ours(path)
        path.unlink(missing_ok=True)


def write_result(result: Result, folder: Path) -> Result:
    """Write the result's files, and return the result with `files` filled in."""
    result = result.model_copy(update={"files": ["result.json", "bench_report.json", PAGE]})
    prepare_folder(folder)
    write_whole(folder / "bench_report.json", result.bench_report.model_dump_json(indent=2) + "\n")
    write_whole(folder / "result.json", result.model_dump_json(indent=2) + "\n")
    write_page(trials_page([result]), folder)
    return result


def write_page(page: Page, folder: Path) -> None:
    prepare_folder(folder)
    write_whole(folder / PAGE, to_html(page))


def write_whole(path: Path, text: str) -> None:
    """Write a file atomically: a reader sees the old one or the new one."""
    _require_ours(path)
    unfinished = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with unfinished.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    except OSError as error:
        unfinished.unlink(missing_ok=True)
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
