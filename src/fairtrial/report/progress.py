"""A progress bar on stderr. Its total grows, since a search does not know where it will end."""

from types import TracebackType
from typing import Self

from rich import progress as rich

from fairtrial.report.console import make_console, text


class Progress:
    def __init__(self, *, shown: bool | None) -> None:
        """With `shown=None`, the bar appears on a terminal, and announcements anywhere."""
        self._console = make_console(stderr=True)
        self._is_silent = shown is False
        self._bar = rich.Progress(
            rich.TextColumn("{task.description}"),
            rich.BarColumn(),
            rich.MofNCompleteColumn(),
            rich.TextColumn("runs"),
            rich.TimeElapsedColumn(),
            console=self._console,
            transient=True,
            refresh_per_second=4,
            disable=not (self._console.is_terminal if shown is None else shown),
        )
        self._total = 0
        self._task = self._bar.add_task("Starting", total=None)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def stage(self, name: str) -> None:
        self._bar.update(self._task, description=name)

    def expect(self, runs: int) -> None:
        self._total += runs
        self._bar.update(self._task, total=self._total)

    def advance(self, runs: int) -> None:
        self._bar.advance(self._task, runs)

    def announce(self, message: str) -> None:
        if not self._is_silent:
            self._console.print(text(message), soft_wrap=True)
