"""From a table to one score for each run, and what the fairness rules find on the way."""

from collections.abc import Iterator
from dataclasses import replace

from fairtrial.core.errors import InputError
from fairtrial.core.param_names import is_time_to_target
from fairtrial.core.vocabulary import BOTH, Direction, Side
from fairtrial.data.readers.cells import listed, quoted, to_number
from fairtrial.data.readers.table import Table
from fairtrial.imported.scores import names
from fairtrial.imported.scores.arm_scores import collect_runs
from fairtrial.imported.scores.censoring import (
    Censored,
    censor,
    censoring_findings,
    evaluation_findings,
    evaluation_gaps,
)
from fairtrial.imported.scores.contest import IdeaComparison
from fairtrial.imported.scores.curves import one_row_per_run
from fairtrial.imported.scores.histories import find_histories
from fairtrial.imported.scores.hyperparameters import SettingColumns
from fairtrial.imported.scores.layout import Layout, find_direction, lay_out
from fairtrial.imported.scores.request import Request
from fairtrial.imported.scores.selection import Study, describe_search, select
from fairtrial.result.comparison import Finding
from fairtrial.verdict.codes import finding
from fairtrial.verdict.table import ArmRuns, RunTable, SelectedBy

_UNKNOWN_CAVEAT = (
    "These scores do not show how the arms were tuned",
    "A baseline with a poor learning rate loses to anything; `fairtrial run` tunes both alike.",
)
_LISTED_CAVEAT = (
    "The sweeps show only the configurations in the table",
    "Draw each study's configurations afresh, as `fairtrial run` does.",
)


class Assessment:
    """Reduces curves to runs and sweeps to their best run, then censors times to a target."""

    def __init__(self, table: Table, request: Request) -> None:
        self._request = request
        layout, self._score_filters = lay_out(table, request)
        layout.table.numbers(layout.score)  # a bad cell is named before any question is asked
        direction, notes = find_direction(layout, request)
        layout = _runs_of(layout, request, direction)
        self.direction: Direction = direction if request.reach is None else "lower"
        self._is_time = request.reach is not None or (
            direction == "lower" and is_time_to_target(layout.metric or "")
        )
        self._studies: list[Study] = []
        self._censored: list[Censored] = []
        if layout.chooser is not None:
            same = layout.chooser == layout.score
            layout, self._studies = select(layout, self.direction if same else direction)
        if self._is_time:
            layout, self._censored = censor(layout)
        self._gaps = {} if request.reach is None else evaluation_gaps(layout)
        self.layout = layout
        self.runs, run_notes = collect_runs(layout)
        self.notes = [*layout.table.notes, *run_notes, *notes]
        self._settings = SettingColumns(layout, self.runs, every_row_a_run=request.rows == "runs")
        self._settings.refuse_sweeps()
        self._mixed = {idea: self._settings.findings(idea) for idea in layout.ideas}
        self._arms = {idea: self._settings.describe_arms(idea) for idea in layout.ideas}

    @property
    def may_tie(self) -> bool:
        """Whether separate runs may well have one score, as times to a target do."""
        curves = self.layout.curves
        distinct = len({tuple(curve.scores) for curve in curves}) == len(curves)
        return bool(self._censored) or (self._request.reach is not None and distinct)

    def table(self, contest: IdeaComparison, margin: float | None) -> RunTable:
        idea, scores = contest.names["idea"], contest.scores
        arms = {
            str(side): replace(
                self._with_search(self._arms[idea][side], contest, side),
                scores=getattr(scores, side),
                seconds=self._seconds(contest, side),
                selected_by=self._leaks(),
            )
            for side in BOTH
        }
        findings = [
            *self._mixed[idea],
            *censoring_findings(self._censored, contest),
            *evaluation_findings(self._gaps, contest, margin),
            *self._folds(),
        ]
        return RunTable(
            arms=arms,
            seeds=scores.labels,
            tuning_caveat=self._caveat(contest),
            can_show_equivalence=all(item.code != "censored" for item in findings),
            score_filters=self._score_filters,
            findings=findings,
        )

    def _with_search(self, arm: ArmRuns, contest: IdeaComparison, side: Side) -> ArmRuns:
        if not self._studies:
            return arm
        tasks = {matchup.task for matchup in contest.matchups}
        return replace(arm, search=describe_search(self._studies, contest.names[side], tasks))

    def _caveat(self, contest: IdeaComparison) -> tuple[str, str] | None:
        if not self._studies:
            return _UNKNOWN_CAVEAT
        tasks, name = {matchup.task for matchup in contest.matchups}, contest.names["baseline"]
        own = [study.tried for study in self._studies if study.arm == name and study.task in tasks]
        return _LISTED_CAVEAT if all(tried == own[0] for tried in own) else None

    def _seconds(self, contest: IdeaComparison, side: Side) -> list[float]:
        """Each run's time, unless that is what is judged, or the runs' logs count their steps."""
        layout = self.layout
        columns = [
            column
            for column in layout.table.columns
            if names.is_time(column) and column not in layout.roles
        ]
        counts_steps = layout.curves or any(map(names.is_budget, layout.table.columns))
        if self._is_time or not columns or (counts_steps and not self._request.early_stopping):
            return []
        cells = layout.table.columns[columns[0]]
        rows = (rows for matchup in contest.matchups for rows in matchup.arms[side].rows.values())
        return [n for group in rows for row in group if (n := to_number(cells[row])) and n > 0]

    def _leaks(self) -> list[SelectedBy]:
        layout, leaks = self.layout, list[SelectedBy]()
        chooser = layout.chooser or layout.score
        if chooser != layout.score and not names.is_test(chooser):
            return leaks
        if self._request.pick == "best":
            leaks.append("best step")
        # A time to a target is the result of the whole sweep, and equal sweeps are equally lucky.
        if self._studies and not self._is_time:
            leaks.append("best run")
        return leaks

    def _folds(self) -> Iterator[Finding]:
        if self.layout.seed is not None and names.is_fold(self.layout.seed):
            message = (
                "Folds share most of their training data, so the result is about this data set, "
                "and as a claim about new data its p is too low. Say so when you report it."
            )
            yield finding("dependent_runs", message, mild=True)


def _runs_of(layout: Layout, request: Request, direction: Direction) -> Layout:
    histories, notes = find_histories(layout, request, direction)
    has_curves = histories is not None and len(histories.runs) < len(layout.table)
    if not has_curves and (request.reach is not None or request.pick == "best"):
        raise InputError(
            f"{'--pick best' if request.reach is None else '--reach'} needs each run's curve, but "
            f"there is one {quoted(layout.metric or 'score')} for each run. The columns: "
            f"{listed(layout.table.columns)}."
        )
    if histories is None:
        return replace(layout, table=layout.table.noting(*notes))
    return one_row_per_run(layout, histories, request, direction)
