"""What `check` says about a trial."""

from fairtrial.result.base import Record


class Mistake(Record):
    code: str
    message: str


class DryRun(Record):
    name: str
    mistakes: list[Mistake]
    notes: list[str]
    runs: int
    """Expected: the search may need more or fewer."""
    seconds: float
    """Expected, for those runs in one process."""
