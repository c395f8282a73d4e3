"""Progress on stderr: a bar on a terminal, and elsewhere a line now and then.

It shows no score and no p-value, since stopping on an interim one would spoil the test.
"""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from types import TracebackType
from typing import Self

from rich import progress as rich

from fairtrial.report.console import make_console, text
from fairtrial.report.sentences import duration
from fairtrial.result.result import Unfinished

_SECONDS_BETWEEN_SAVES = 2
_SECONDS_BETWEEN_LINES = 30
# Later lines are this share of the time so far apart, so that a trial of days writes few.
_GAP_BETWEEN_LINES = 0.05


class Progress:
    def __init__(
        self,
        *,
        shown: bool | None,
        how_to_run: str = "",
        save: Callable[[Unfinished], None] = lambda _: None,
    ) -> None:
        """With `shown=True`, the bar is used even where stderr is no terminal."""
        self._console = make_console(stderr=True)
        self._is_silent, self._how_to_run, self._save = shown is False, how_to_run, save
        self._bar = rich.Progress(
            rich.BarColumn(),
            rich.TextColumn("{task.description}"),
            rich.TimeElapsedColumn(),
            console=self._console,
            transient=True,
            refresh_per_second=4,
            disable=not (self._console.is_terminal if shown is None else shown),
        )
        self._title, self._stage = "", "Starting"
        self._task = self._bar.add_task(self._stage, total=None)
        self._expected: int | None = None
        self._runs = self._trained = 0
        self._started = self._counted_from = time.monotonic()
        self._next_line, self._next_save = float(_SECONDS_BETWEEN_LINES), 0.0

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if not self._bar.disable:
            self._bar.stop()
        if error is not None and self._next_save:
            self._save(self._status().model_copy(update={"state": "stopped"}))

    def plan(self, runs: int) -> None:
        """Set the total, which is an estimate: a search does not know where it will end."""
        self._expected = runs
        self._update()

    def start_part(self, title: str, runs: int | None) -> None:
        """Count the runs and measure their speed afresh, since tracks differ in speed."""
        self._title, self._expected = title, runs
        self._runs = self._trained = 0
        self._counted_from = time.monotonic()

    def stage(self, name: str) -> None:
        self._stage = name
        self._update()

    def advance(self, runs: int, *, stored: bool = False) -> None:
        self._runs += runs
        self._trained += 0 if stored else runs
        self._update()

    def announce(self, message: str) -> None:
        if not self._is_silent:
            self._console.print(text(message), soft_wrap=True)

    def _update(self) -> None:
        status = self._status()
        self._bar.update(
            self._task, description=status_text(status), total=self._expected, completed=self._runs
        )
        if self._bar.disable and status.seconds >= self._next_line:
            self.announce(f"[{duration(status.seconds)}] {status_text(status)}")
            gap = max(_SECONDS_BETWEEN_LINES, _GAP_BETWEEN_LINES * status.seconds)
            self._next_line = status.seconds + gap
        if self._runs and status.seconds >= self._next_save:
            self._save(status)
            self._next_save = status.seconds + _SECONDS_BETWEEN_SAVES

    def _status(self) -> Unfinished:
        now, left = time.monotonic(), (self._expected or 0) - self._runs
        pace = (now - self._counted_from) / self._trained if self._trained else None
        return Unfinished(
            updated=datetime.now(UTC),
            how_to_run=self._how_to_run,
            stage=f"{self._title}, {self._stage.lower()}" if self._title else self._stage,
            runs=self._runs,
            expected_runs=self._expected,
            seconds=now - self._started,
            seconds_left=left * pace if left > 0 and pace is not None else None,
        )


def status_text(status: Unfinished) -> str:
    runs, expected = status.runs, status.expected_runs
    if expected is None:
        return f"{status.stage}: {runs:,} runs"
    if runs > expected:
        return f"{status.stage}: {runs:,} runs, past the estimate of {expected:,}"
    left = "" if status.seconds_left is None else f", about {duration(status.seconds_left)} left"
    return f"{status.stage}: {runs:,} of about {expected:,} runs{left}"


def unfinished_text(status: Unfinished) -> str:
    """What `show` says of a trial with no result yet."""
    ago = duration((datetime.now(UTC) - status.updated).total_seconds())
    if status.state == "stopped":
        state = f"It stopped {ago} ago. To resume it, run"
    else:
        state = f"It last reported {ago} ago. If it is no longer running, resume it with"
    return (
        f"This trial is unfinished, and has no verdict yet.\n"
        f"{status_text(status)}.\n{state}: {status.how_to_run}"
    )
