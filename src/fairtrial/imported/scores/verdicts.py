"""Judges several ideas or tasks together, with Holm's correction."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from fairtrial.core.vocabulary import other
from fairtrial.data.readers.cells import listed
from fairtrial.imported.scores.contest import IdeaComparison
from fairtrial.imported.scores.findings import score_findings
from fairtrial.report.sentences import number, pairs_name, verdict_sentence
from fairtrial.result.comparison import Finding
from fairtrial.result.imported import AcrossTasks, Estimate, IdeaVerdict, TaskVerdict
from fairtrial.verdict.assess import Judgement, assess
from fairtrial.verdict.codes import finding
from fairtrial.verdict.criteria import Criteria
from fairtrial.verdict.difference import with_worst_for_diverged
from fairtrial.verdict.stats.aggregate import across_tasks
from fairtrial.verdict.stats.multiplicity import holm_thresholds
from fairtrial.verdict.stats.permutation import Floats
from fairtrial.verdict.stats.power import paired_error
from fairtrial.verdict.table import RunTable


def judge_ideas(
    contests: list[IdeaComparison],
    table_of: Callable[[IdeaComparison], RunTable],
    criteria: Criteria,
    metric: str,
) -> list[IdeaVerdict]:
    """One verdict for each contest."""
    # Every idea on every task is one family; the ideas' overall results are another.
    parts = [contest.each_task() if len(contest.matchups) > 1 else [] for contest in contests]
    part_judgements = iter(holm([table_of(part) for tasks in parts for part in tasks], criteria))
    verdicts = []
    for contest, tasks, bare in zip(
        contests, parts, holm(list(map(table_of, contests)), criteria), strict=True
    ):
        judged = {task.matchups[0].task: (task, next(part_judgements)) for task in tasks}
        opposed = opposing_tasks({name: pair[1] for name, pair in judged.items()}, bare)
        verdicts.append(
            IdeaVerdict(
                **_fields(contest, bare, opposed, metric),
                baseline=contest.names["baseline"],
                idea=contest.names["idea"],
                tasks=[
                    TaskVerdict(**_fields(task, judgement, [], metric), task=name)
                    for name, (task, judgement) in judged.items()
                ],
                across_tasks=_across_tasks(contest, criteria) if tasks else None,
            )
        )
    return verdicts


def holm(tables: list[RunTable], criteria: Criteria) -> list[Judgement]:
    alone = [assess(table, criteria) for table in tables]
    thresholds = holm_thresholds([item.difference.p_value for item in alone], criteria.alpha)
    return [
        judgement
        if alpha == criteria.alpha
        else assess(judgement.table, replace(criteria, alpha=alpha))
        for judgement, alpha in zip(alone, thresholds, strict=True)
    ]


def _fields(
    contest: IdeaComparison, bare: Judgement, known: list[Finding], metric: str
) -> dict[str, Any]:
    final = bare.with_findings([*known, *score_findings(contest, bare)])
    pairs = pairs_name(final.comparison, len(contest.matchups))
    return verdict_fields(final, metric, contest.names["baseline"], pairs)


def verdict_fields(final: Judgement, metric: str, baseline: str, pairs: str) -> dict[str, Any]:
    scores = final.difference
    summary = verdict_sentence(final, metric=metric, baseline=baseline, pairs=pairs)
    if len(scores.baseline) == len(scores.idea) == 1:
        summary = (
            f"No verdict: one run of each arm cannot tell a gain from luck. The idea's {metric} is "
            f"{number(scores.raw[1][0])}, against {number(scores.raw[0][0])}."
        )
    return {
        **dict(final.comparison),
        "outcome": final.outcome,
        "next": final.next,
        "summary": summary,
        "findings": final.findings,
        "paired": scores.is_paired,
        "n_baseline": len(scores.baseline),
        "n_idea": len(scores.idea),
        "baseline_mean": final.difference.baseline_mean,
        "idea_mean": final.difference.baseline_mean + (final.comparison.delta_mean or 0.0),
        "baseline_std": _deviation(scores.baseline),
        "idea_std": _deviation(scores.idea),
        "pairs": pairs,
        "alpha": final.criteria.alpha,
    }


def _deviation(scores: Floats) -> float:
    return paired_error(scores)[0] * math.sqrt(len(scores))


def opposing_tasks(tasks: dict[str, Judgement], overall: Judgement) -> list[Finding]:
    if (leader := overall.difference.leader) is None:
        return []
    lost = [name for name, item in tasks.items() if item.difference.leader == other(leader)]
    if not lost:
        return []
    message = (
        f"The {leader} leads on average, but is significantly behind on {listed(lost)}. "
        "Report each task or, if the average is what matters, use --allow tasks_disagree."
    )
    return [finding("tasks_disagree", message, bars=[leader])]


def _across_tasks(contest: IdeaComparison, criteria: Criteria) -> AcrossTasks:
    filled = (
        with_worst_for_diverged([matchup.baseline, matchup.idea], criteria.direction)
        for matchup in contest.by_task
    )
    tasks = [(baseline, idea) for baseline, idea in filled]
    estimates = across_tasks(
        tasks, criteria.direction, paired=contest.matchups[0].paired, alpha=criteria.alpha
    )
    # Resampling one run gives that run, and an interval of no width.
    varies = all(any(len(task[arm]) > 1 for task in tasks) for arm in (0, 1))
    return AcrossTasks(
        **{
            name: Estimate(value=value, ci=(low, high) if varies else None)
            for name, (value, low, high) in estimates.items()
        },
        rescaled=any(scale != 1 for scale in contest.scales),
    )
