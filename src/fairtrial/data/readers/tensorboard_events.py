"""Reading the scalars in TensorBoard's event files. The library is imported on first use."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from fairtrial.core.errors import InputError
from fairtrial.data.readers.log_text import LogRow
from fairtrial.data.readers.text import read_bytes


def is_event_file(path: str) -> bool:
    return "tfevents" in os.path.basename(path)


def event_rows(path: str) -> list[LogRow]:
    """One row for each step of an event file, or of all those in a folder."""
    root = Path(path)
    files = sorted(root.rglob("*tfevents*")) if root.is_dir() else [root]
    if not files:
        raise InputError(f"{path} is a folder with no TensorBoard event files. Name a file.")
    return merged_events(files)


def merged_events(files: Sequence[Path]) -> list[LogRow]:
    """One run's rows, each with its `step` and its `wall_time` in seconds since the first event.

    Where a resumed run repeats a step, the later value counts, and a restart hides all that was
    logged from its step on, as in TensorBoard. A tag that several folders use, as Keras's
    `train/` and `validation/` do, is prefixed with its folder's name.
    """
    written = ((*scalar, file.parent) for file in files for scalar in _scalars(file))
    events: list[tuple[float, int, str, float, Path]] = []
    for time, step, tag, value, folder in sorted(written, key=lambda event: event[0]):
        if tag is None:
            events = [event for event in events if event[1] < step or event[4] != folder]
        else:
            events.append((time, step, tag, value, folder))
    folders: dict[str, set[Path]] = {}
    for _, _, tag, _, folder in events:
        folders.setdefault(tag, set()).add(folder)
    rows: dict[int, LogRow] = {}
    for time, step, tag, value, folder in events:
        row = rows.setdefault(step, {"step": float(step)})
        row["wall_time"] = time - events[0][0]
        row[f"{folder.name}/{tag}" if len(folders[tag]) > 1 else tag] = value
    return [rows[step] for step in sorted(rows)]


def _scalars(file: Path) -> Iterator[tuple[float, int, str | None, float]]:
    """Each scalar's time, step, tag and value. A restart has no tag."""
    try:
        from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
        from tensorboard.util.tensor_util import make_ndarray
    except ImportError:
        raise InputError(
            f"Reading {file} needs TensorBoard. In fairtrial's folder, run: "
            "pip install '.[tensorboard]'"
        ) from None
    if not file.is_file():
        read_bytes(file)  # raises the usual message
    try:
        events = list(LegacyEventFileLoader(os.path.abspath(file)).Load())
    except Exception as error:  # the library has no common class for a damaged file
        raise InputError(f"{file} is not a readable event file: {error}.") from None
    for event in events:
        if event.session_log.status == event.session_log.START:
            yield event.wall_time, event.step, None, 0.0
        for value in event.summary.value:
            if value.HasField("simple_value"):
                yield event.wall_time, event.step, value.tag, value.simple_value
            elif value.HasField("tensor") and not value.tensor.tensor_shape.dim:
                array = make_ndarray(value.tensor)
                if array.dtype.kind in "fiu":
                    yield event.wall_time, event.step, value.tag, float(array)
