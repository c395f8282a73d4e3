"""Writing a result's files."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from fairtrial.core.errors import InputError
from fairtrial.core.options import Folder
from fairtrial.report.page.document import Page, to_html
from fairtrial.report.page.drawing import Figure
from fairtrial.report.page.of_others import compared_page
from fairtrial.report.page.of_trials import trials_page
from fairtrial.report.result import Result
from fairtrial.result.imported import COMPARISON, Compared, SavedComparison
from fairtrial.result.result import FILE_NAME, Unfinished

PAGE = "report.html"
# Each file that fairtrial writes, with words that are in every version of it.
_MARKS = {
    "result.json": (b'"format_version"', b'"system_verdict"'),
    "bench_report.json": (b'"bench_version"',),
    FILE_NAME: (b'"progress_version"',),
    COMPARISON: (b'"comparison_version"',),
    PAGE: (b'<article class="fairtrial',),
}
_FIGURE_MARKS = {".svg": (b"<dc:title>fairtrial<",), ".pdf": (b"/Creator (fairtrial)",)}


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
    for name in _MARKS.keys() - {COMPARISON}:
        _require_ours(folder / name)


def _require_ours(path: Path) -> None:
    marks = _MARKS.get(path.name) or _FIGURE_MARKS.get(path.suffix)
    if not marks or not os.path.lexists(path):
        return
    content = path.read_bytes() if path.is_file() and not path.is_symlink() else b""
    if not all(mark in content for mark in marks):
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


def write_comparison(result: Compared, how_to_run: str, folder: Path) -> None:
    saved = SavedComparison(how_to_run=how_to_run, result=result, curves=result.curves)
    _require_ours(folder / COMPARISON)
    write_page(compared_page(result, how_to_run), folder)
    write_whole(folder / COMPARISON, saved.model_dump_json() + "\n")


def write_figures(page: Page, folder: Path, form: Literal["svg", "pdf"]) -> dict[Path, Figure]:
    files = {folder / f"{name}.{form}": figure for name, figure in page.figures.items()}
    if not files:
        raise InputError("There are too few runs to draw any figure.")
    prepare_folder(folder)
    for path, figure in files.items():
        write_whole(path, figure.saved(form))
    return files


def write_page(page: Page, folder: Path) -> None:
    prepare_folder(folder)
    write_whole(folder / PAGE, to_html(page))


def write_whole(path: Path, content: str | bytes) -> None:
    """Write a file atomically: a reader sees the old one or the new one."""
    _require_ours(path)
    unfinished = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with unfinished.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    except OSError as error:
        unfinished.unlink(missing_ok=True)
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
