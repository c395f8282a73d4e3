"""Everything that a trial's stages found, from which its result is written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from fairtrial.core.records import RunRecord
from fairtrial.experiment.plan import Setup
from fairtrial.experiment.trial_runs import TrialRuns
from fairtrial.result.bench_report import PredictionReport
from fairtrial.tuning.strategy import Strategy
from fairtrial.verdict.assess import Judgement, assess
from fairtrial.verdict.table import ArmRuns, RunTable


@dataclass(frozen=True, kw_only=True)
class Evidence:
    runs: TrialRuns
    strategy: Strategy
    """The one that ran, with the threshold that the result must meet."""
    table: RunTable
    timed: Mapping[str, RunRecord] = field(default_factory=dict)
    """For each arm on a track, a scored run on the plain loop."""
    probed: Mapping[str, Sequence[RunRecord]] = field(default_factory=dict)
    """The scored runs again, with all that the probes measured."""
    controls: Mapping[str, ArmRuns] = field(default_factory=dict)
    predictions: Sequence[PredictionReport] = ()
    ablations: Mapping[str, RunTable] = field(default_factory=dict)
    """Each has the ablated idea in the baseline's place."""
    figures: Mapping[str, object] = field(default_factory=dict)
    """What the trial's `mechanism_figures` gave."""

    @property
    def setup(self) -> Setup:
        return self.runs.setup

    @cached_property
    def judgement(self) -> Judgement:
        return assess(self.table, self.strategy.criteria)

    def at_threshold(self, alpha: float) -> "Evidence":
        return replace(self, strategy=self.strategy.at_threshold(alpha))

    def with_table(self, **changes: Any) -> "Evidence":
        return replace(self, table=replace(self.table, **changes))
