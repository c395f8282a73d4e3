"""Judges arms that were scored on the same examples."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairtrial.core.errors import InputError
from fairtrial.core.vocabulary import BOTH, Side, loss_sign
from fairtrial.data.readers.cells import listed, quoted
from fairtrial.imported.scores.examples import Grids
from fairtrial.imported.scores.verdicts import holm, opposing_tasks, verdict_fields
from fairtrial.result.comparison import ExampleNoise, Finding
from fairtrial.result.imported import ChangedExamples, IdeaVerdict, TaskVerdict
from fairtrial.verdict.assess import Judgement, assess
from fairtrial.verdict.codes import finding
from fairtrial.verdict.criteria import Criteria
from fairtrial.verdict.stats.examples import example_error
from fairtrial.verdict.stats.permutation import Floats
from fairtrial.verdict.table import ArmRuns, RunTable

_MOST_LISTED = 1_000
_ONE_RUN = (
    "Each arm is one model or prompt",
    "The result holds for these two, not for a method that trained them: that takes seeds.",
)
_SEVERAL_RUNS = (
    "These scores do not show how the arms were tuned",
    "Give both the same effort, on other examples than these.",
)


@dataclass(frozen=True)
class _Pairing:
    """The baseline and one idea, on some of the examples."""

    grids: Grids
    idea: str
    examples: NDArray[np.intp]
    paired: bool | None

    @cached_property
    def seeds(self) -> list[str] | None:
        """None unless the arms have the same."""
        first, second = (sorted(self.grids.scores[arm]) for arm in self._arms)
        return first if first == second and self.paired is not False else None

    @cached_property
    def scores(self) -> list[Floats]:
        runs = [self.grids.scores[arm] for arm in self._arms]
        return [np.array([arm[seed][self.examples] for seed in sorted(arm)]) for arm in runs]

    @cached_property
    def is_whole(self) -> NDArray[np.bool_]:
        return np.asarray(~np.isnan(np.vstack(self.scores)).any(axis=0))

    @property
    def _arms(self) -> tuple[str, str]:
        return self.grids.layout.baseline, self.idea

    def table(self, against: Side | None = None, sign: int = 1) -> RunTable:
        """With `against`, each missing score counts as badly for that arm as any that was seen."""
        if not self.is_whole.any():
            raise InputError(
                f"{' and '.join(map(quoted, self._arms))} have no {self.grids.column} in common "
                "that all of their runs scored. Choose examples with --where."
            )
        kept = self.is_whole | (against is not None)
        losses = sign * np.vstack(self.scores)
        worst, best = sign * np.nanmax(losses), sign * np.nanmin(losses)
        first, second = (
            self._by_cluster(np.nan_to_num(grid, nan=worst if side == against else best), kept)
            for side, grid in zip(BOTH, self.scores, strict=True)
        )
        table = RunTable(
            arms={"baseline": ArmRuns(scores=first[0]), "idea": ArmRuns(scores=second[0])},
            seeds=range(first.shape[1]),
            has_example_scores=True,
            tuning_caveat=_ONE_RUN,
            score_filters=self.grids.score_filters,
        )
        if len(first) == len(second) == 1:
            return table
        if (groups := first.shape[1]) < 2:
            raise InputError("There is only one example or cluster, which shows nothing of others.")
        error = example_error(first, second, paired=self.seeds is not None)
        return replace(
            table.with_arms(scores={"baseline": first.mean(axis=1), "idea": second.mean(axis=1)}),
            seeds=self.seeds,
            example_noise=ExampleNoise(error=error, groups=groups),
            tuning_caveat=_SEVERAL_RUNS,
        )

    def _by_cluster(self, grid: Floats, kept: NDArray[np.bool_]) -> Floats:
        """Each cluster's total, scaled so that the mean of a row is still that over examples."""
        if self.grids.clusters is None:
            return grid[:, kept]
        _, cluster = np.unique(self.grids.clusters[self.examples[kept]], return_inverse=True)
        totals = np.array([np.bincount(cluster, row) for row in grid[:, kept]])
        scaled: Floats = totals * totals.shape[1] / len(cluster)
        return scaled

    def gaps(self, bare: Judgement) -> list[Finding]:
        if not len(lost := self.examples[~self.is_whole]):
            return []
        leader = bare.difference.leader
        worst = self.table(leader or "idea", loss_sign(bare.criteria.direction))
        matters = leader is not None and assess(worst, bare.criteria).by_scores != bare.by_scores
        message = (
            f"{len(lost):,} of {len(self.examples):,} examples lack a score in some run, and are "
            f"left out: {listed(self._names(lost), 8)}."
        )
        message += " Had they gone badly for the arm that leads, it would not win." * matters
        return [finding("missing_scores", message, bars=[leader or ""], mild=not matters)]

    def changes(self, sign: int) -> ChangedExamples:
        first, second = (grid.mean(axis=0) for grid in self.scores)
        gains = np.nan_to_num(sign * (first - second)).round(12)
        order = np.argsort(-np.abs(gains), kind="stable")
        better, worse = (self.examples[order[way * gains[order] > 0]] for way in (1, -1))
        return ChangedExamples(
            examples=int(self.is_whole.sum()),
            n_better=len(better),
            n_worse=len(worse),
            better=self._names(better[:_MOST_LISTED]),
            worse=self._names(worse[:_MOST_LISTED]),
        )

    def _names(self, examples: NDArray[np.intp]) -> list[str]:
        tasks, ids = self.grids.tasks, self.grids.ids
        return ["/".join(filter(None, (tasks[at], ids[at]))) for at in examples.tolist()]


def judge_examples(grids: Grids, criteria: Criteria, paired: bool | None) -> list[IdeaVerdict]:
    """Every example counts alike. Each task is judged too, as in `judge_ideas`."""
    layout, tasks = grids.layout, np.array(grids.tasks)
    wholes = [_Pairing(grids, idea, np.arange(len(tasks)), paired) for idea in layout.ideas]
    names = sorted(set(grids.tasks)) if layout.task else []
    parts = {
        (whole.idea, name): part
        for whole in wholes
        for name in names
        if (part := replace(whole, examples=np.flatnonzero(tasks == name))).is_whole.sum() > 1
    }
    of_parts = dict(
        zip(parts, holm([part.table() for part in parts.values()], criteria), strict=True)
    )

    def fields(pairing: _Pairing, bare: Judgement, known: list[Finding]) -> dict[str, Any]:
        final = bare.with_findings([*known, *pairing.gaps(bare)])
        by_cluster = grids.clusters is not None and final.difference.is_over_examples
        pairs = (
            "clusters"
            if by_cluster
            else "examples"
            if final.difference.is_over_examples
            else "seeds"
        )
        return verdict_fields(final, layout.metric or "the score", layout.baseline, pairs)

    verdicts = []
    for whole, bare in zip(wholes, holm([it.table() for it in wholes], criteria), strict=True):
        judged = {name: each for (idea, name), each in of_parts.items() if idea == whole.idea}
        verdicts.append(
            IdeaVerdict(
                **fields(whole, bare, opposing_tasks(judged, bare)),
                baseline=layout.baseline,
                idea=whole.idea,
                tasks=[
                    TaskVerdict(**fields(parts[whole.idea, name], each, []), task=name)
                    for name, each in judged.items()
                ],
                across_tasks=None,
                changed=whole.changes(loss_sign(criteria.direction)),
            )
        )
    return verdicts
