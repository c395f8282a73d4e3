"""A ledger: every attempt in a sequence of ideas, and the threshold that each win had to meet."""

from datetime import datetime
from statistics import median
from typing import Literal

from pydantic import Field

from fairtrial.core.vocabulary import Next, Outcome
from fairtrial.result.base import Number, Record

_FEWEST, _RECENT = 3, 15


class Terms(Record):
    """What every attempt is run with, so that none can pick seeds that suit it."""

    alpha: float
    tuning: str
    seeds: int
    first_seed: int
    margin: float | None = None
    task: dict[str, str] | None = None
    """The track, the metric, and what is protected and held equal. The next attempt sets it."""


class Confirmation(Record):
    """One test of a change on fresh seeds. It is recorded before those seeds train."""

    scores_digest: str
    """Of the screen's scores, by which a resubmitted change is known."""
    threshold: float
    first_seed: int
    seeds: int
    won: bool | None = None
    """Null until it ends."""


class Attempt(Record):
    number: int
    name: str
    change: str
    """How the idea differs from the baseline."""
    how_to_run: str
    started: datetime
    is_retest: bool = False
    """It measures the champion against the first baseline, and is no new idea."""
    first_seed: int
    seeds: int
    """The seeds of its screen, or of a retest."""

    outcome: Outcome | None = None
    """Null if it is still running, or was stopped. An attempt that failed is `invalid`."""
    next: Next | None = None
    verdict: str = "It is still running, or was killed."
    metric: str | None = None
    gain_pct: Number = None
    """How much better the idea scored than the baseline: on the fresh seeds, if it reached them."""
    gain_low_pct: Number = None
    gain_high_pct: Number = None
    deviation: float | None = None
    """Of its paired differences, in the units of the score. Later screens use it."""
    baseline_mean: Number = None
    arms: dict[str, str] | None = None
    """A hash of each arm's revision and command, or the names of its code."""
    p_value: Number = None
    threshold: float | None = None
    """What `p_value` had to meet."""
    scores_digest: str | None = None
    repeats: int | None = None
    """The earlier attempt that had the same scores."""
    runs: int = 0
    """Those that were trained, and not taken from the store."""
    seconds: float = 0.0
    report: str | None = None
    """The page's path, inside the ledger's folder."""

    @property
    def is_kept(self) -> bool:
        is_win = self.outcome in ("better", "no_worse")
        return is_win and not self.is_retest and self.repeats is None


class Ledger(Record):
    ledger_version: Literal[1, 2] = 2
    terms: Terms
    attempts: list[Attempt] = Field(default_factory=list)
    confirmations: list[Confirmation] = Field(default_factory=list)
    checksum: str | None = None
    """Of all the rest, so that an edit is noticed. Version 1 has none."""

    @property
    def deviation(self) -> float | None:
        """The usual noise of a paired difference, once a few attempts have shown it."""
        known = [attempt.deviation for attempt in self.attempts if attempt.deviation]
        return median(known[-_RECENT:]) if len(known) >= _FEWEST else None

    @property
    def slide(self) -> float:
        """What changes that were only no worse have cost the champion, as a share of its score."""
        lost = 0.0
        for attempt in self.attempts:
            lost = max(0.0, lost - attempt.is_kept * (attempt.gain_pct or 0.0) / 100)
        return lost

    @property
    def champion(self) -> Attempt | None:
        """The latest win."""
        return next((attempt for attempt in reversed(self.attempts) if attempt.is_kept), None)

    @property
    def next_fresh_seed(self) -> int:
        blocks: list[Terms | Attempt | Confirmation] = [*self.attempts, *self.confirmations]
        return max(block.first_seed + block.seeds for block in [self.terms, *blocks])
