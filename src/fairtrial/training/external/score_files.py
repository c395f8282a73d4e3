"""Reads what one run wrote to its file of scores, and never what another did."""

import glob
import os
from pathlib import Path

from fairtrial.core.arm import Output
from fairtrial.core.errors import InputError
from fairtrial.data.readers.cells import listed
from fairtrial.data.readers.logs import Log, parse_log, read_log
from fairtrial.data.readers.tensorboard_events import is_event_file, merged_events
from fairtrial.data.readers.text import decode
from fairtrial.training.external.scores import wanted_names


class ScoreFiles:
    """Make it before the run. `name` is a file or a TensorBoard folder, and may hold a `*`.

    With `whole`, what is there already is this run's, from before an interruption, and counts.
    """

    def __init__(self, folder: str, name: str, output: Output, *, whole: bool = False) -> None:
        self._folder, self._name, self._output, self._whole = folder, name, output, whole
        self._stamps = {path: path.stat().st_mtime_ns for path in self._matches()}
        self._before = {
            path: path.read_bytes() for path in self._stamps if not is_event_file(path.name)
        }
        kept = [path for path, data in self._before.items() if whole and data.strip()]
        self._earlier_rows = [row for path in kept for row in self._read(path).rows]

    def written(self, where: str) -> Log:
        new = [
            match
            for match in self._matches()
            if match.stat().st_mtime_ns != self._stamps.get(match)
        ]
        if not new:
            raise InputError(f"{where} did not write its result to {self._name}.")
        if all(is_event_file(path.name) for path in new):
            return Log(self._name, merged_events(self._matches() if self._whole else new))
        if len(new) > 1:
            names = listed(os.path.relpath(path, self._folder) for path in new)
            raise InputError(f"{where} wrote several files that match {self._name}: {names}.")
        (path,) = new
        before, after = self._before.get(path, b""), path.read_bytes()
        rows = self._read(path).rows
        if before.strip() and len(after) > len(before) and after.startswith(before):
            rows = rows[self._count_rows(before) :]
        return Log(self._name, [*self._earlier_rows, *rows])

    def _matches(self) -> list[Path]:
        pattern = glob.escape(self._name).replace("[*]", "*")
        found = (Path(self._folder, path) for path in glob.glob(pattern, root_dir=self._folder))
        return [
            file
            for path in found
            for file in (path.rglob("*tfevents*") if path.is_dir() else [path])
        ]

    def _read(self, path: Path) -> Log:
        return read_log(path, wanted=wanted_names(self._output), pattern=self._output.pattern)

    def _count_rows(self, data: bytes) -> int:
        text, wanted = decode(data, self._name)[0], wanted_names(self._output)
        return len(parse_log(text, self._name, wanted=wanted, pattern=self._output.pattern).rows)
