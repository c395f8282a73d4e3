"""`result.json`."""

from typing import Literal

from pydantic import Field

from fairtrial.result.base import Record
from fairtrial.result.bench_report import BenchReport
from fairtrial.result.comparison import Finding
from fairtrial.vocabulary import Outcome


class Result(Record):
    """Whether an idea beat its baseline, and the evidence. Act on `outcome`."""

    format_version: Literal[1] = 1
    name: str
    """The idea's name."""
    outcome: Outcome
    verdict: str
    """The outcome in a sentence."""
    findings: list[Finding]
    worked: bool
    """There is a win: `outcome` is `better` or, under protocol v1, the bare test says so."""
    confidence: int = Field(ge=1, le=10)
    """10, less a penalty for each kind of finding. It is no probability."""
    metrics: dict[str, str]
    limitations: str
    how_to_run: str
    files: list[str]
    """What was written, relative to the output folder."""
    system_verdict: Literal["worked", "partial", "failed"]
    practical_verdict: Literal["helps", "harms", "no_effect"]
    mechanism_ok: Literal[0, 1]
    system_judged: bool
    environment: dict[str, str]
    """The versions that produced the scores."""
    bench_report: BenchReport
