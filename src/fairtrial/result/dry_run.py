"""What `check` says about a trial."""

from fairtrial.result.base import Record


class Mistake(Record):
    code: str
    message: str


class DesignCost(Record):
    flags: str
    """Those of `fairtrial run` that choose this design."""
    seeds: int
    """The most that may score."""
    runs: int
    """Expected for a clear result, with the controls."""
    most_runs: int | None
    """Null where a search may be extended without a set limit."""
    seconds: float
    calibrated: bool
    """Its p-value covers the luck of tuning on these spaces."""


class DryRun(Record):
    name: str
    trained: bool
    """False where it only planned, from the time of a run."""
    mistakes: list[Mistake]
    notes: list[str]
    runs: int
    """Expected: the search may need more or fewer."""
    most_runs: int | None
    seconds: float
    """Expected, for those runs in one process."""
    designs: list[DesignCost]
    recommended: str | None
    """The flags of one of `designs`."""
