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


def prepare_folder(folder: Path) -> None:
    """Create the folder and check that it is writable. Call it before training."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"Cannot write results to {folder}: {error.strerror}.") from None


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
