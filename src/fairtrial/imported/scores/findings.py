"""Findings about a table's scores: missing, repeated, copied or dependent runs, and mixed units."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from fairtrial.core.vocabulary import BOTH, Side
from fairtrial.data.readers.cells import listed
from fairtrial.imported.scores.contest import IdeaComparison
from fairtrial.imported.scores.matchup import Matchup, Scores, share_seeds
from fairtrial.result.comparison import Finding
from fairtrial.verdict.assess import Judgement, assess
from fairtrial.verdict.codes import finding
from fairtrial.verdict.stats import power


def score_findings(contest: IdeaComparison, bare: Judgement) -> list[Finding]:
    """`bare` is the judgement without them."""
    return [
        *_gaps_and_repeats(contest, bare),
        *_many_unfinished(contest, bare),
        *_blank_scores(contest),
        *_one_sided_tasks(contest),
        *_copied_scores(contest),
        *_ignored_pairing(contest),
        *_mixed_units(contest),
        *_seeds_shared_by_tasks(contest, bare),
    ]


def _gaps_and_repeats(contest: IdeaComparison, bare: Judgement) -> Iterator[Finding]:
    missing, repeated = _runs(contest, Matchup.missing), _runs(contest, Matchup.repeated)
    if not missing and not repeated:
        return
    matters = _could_change_verdict(contest, bare)
    bars = [bare.difference.leader] if bare.difference.leader else []
    if missing:
        message = f"No score for {missing}. Those runs are left out"
        message += ", with their partners." if contest.scores.labels else "."
        if matters:
            message += " Had they gone badly for the arm that leads, it would not win."
        message += " Run them again; write nan for one that diverged."
        if all(matchup.paired and all(map(matchup.missing, BOTH)) for matchup in contest.matchups):
            message += " If the arms were never meant to share seeds, use --unpaired."
        yield finding("missing_scores", message, bars=bars, mild=not matters)
    if repeated:
        differ = any(
            len(set(scores)) > 1
            for matchup in contest.matchups
            for arm in matchup.arms.values()
            for scores in arm.scores.values()
        )
        message = f"More than one row for {repeated}. Each run counts once"
        message += ", at the mean of its scores." if differ else "."
        if matters and differ:
            message += " With the least favourable of them, the arm that leads would not win."
        message += " Keep one row per run."
        yield finding("duplicate_runs", message, bars=bars, mild=not (matters and differ))


def _many_unfinished(contest: IdeaComparison, bare: Judgement) -> Iterator[Finding]:
    """Even where both arms lose the same runs, those that are left are no longer the study."""
    arms = [arm for matchup in contest.matchups for arm in matchup.arms.values()]
    lost = sum(arm.unfinished for arm in arms)
    total = lost + sum(len(scores) for arm in arms for scores in arm.scores.values())
    if 3 * lost > total and bare.difference.leader and not _could_change_verdict(contest, bare):
        message = (
            f"{lost} of {total} runs have no final score, so the verdict would rest on a choice of "
            "runs. If they are of other tasks, use --task-column; if they stopped on purpose, "
            "--early-stopping. Otherwise finish them, or remove them."
        )
        yield finding("missing_scores", message, bars=BOTH)


def _blank_scores(contest: IdeaComparison) -> Iterator[Finding]:
    if sides := [side for side in BOTH if any(matchup.blank(side) for matchup in contest.matchups)]:
        message = (
            f"The score is empty for {_runs(contest, Matchup.blank)}, though the run has ended. "
            "Trackers export NaN so, and it may have diverged. Run it again or, if it failed for "
            "another reason, use --allow diverged."
        )
        yield finding("diverged", message, bars=sides)


def _runs(contest: IdeaComparison, select: Callable[[Matchup, Side], list[str]]) -> str:
    parts = []
    for side in BOTH:
        runs = [
            f"{run} of {matchup.task}" if matchup.task else run
            for matchup in contest.matchups
            for run in select(matchup, side)
        ]
        if runs:
            kind = "seed" if contest.matchups[0].arms[side].seeded else "run"
            parts.append(
                f"{contest.names[side]} at {kind}{'s' * (len(runs) > 1)} {listed(runs, 8)}"
            )
    return "; ".join(parts)


def _could_change_verdict(contest: IdeaComparison, bare: Judgement) -> bool:
    if bare.difference.leader is None:
        return False
    worst = contest.scores_against(bare.difference.leader)
    table = replace(bare.table, seeds=worst.labels)
    table = table.with_arms(scores={"baseline": worst.baseline, "idea": worst.idea})
    retried = assess(table, bare.criteria)
    won = bare.by_scores in ("better", "no_worse", "worse")
    return retried.difference.leader != bare.difference.leader or (
        won and retried.by_scores != bare.by_scores
    )


def _one_sided_tasks(contest: IdeaComparison) -> Iterator[Finding]:
    if contest.one_sided_tasks:
        message = (
            f"Only one arm has scores for {listed(contest.one_sided_tasks)}, so the verdict would "
            "rest on a choice of tasks. Run the other arm there, or choose tasks with --where."
        )
        yield finding("missing_scores", message, bars=BOTH)


def _copied_scores(contest: IdeaComparison) -> Iterator[Finding]:
    """Rows pasted twice under new labels, or a seed that changes nothing."""
    if contest.may_tie:
        return
    copies = [_copies(matchup.scores) for matchup in contest.matchups]
    if min(copies) > 1 and not np.array_equal(contest.scores.baseline, contest.scores.idea):
        message = (
            f"Every result appears {min(copies)} times over, so these do not look like separate "
            "runs, and p is too low. Check that no rows were copied and that the seed reaches "
            "the code. If they are separate, use --allow duplicate_runs."
        )
        yield finding("duplicate_runs", message, bars=BOTH)


def _copies(scores: Scores) -> int:
    first, second = scores.baseline.tolist(), scores.idea.tolist()
    samples = [list(zip(first, second, strict=True))] if scores.labels else [first, second]
    counts = [Counter(sample).values() for sample in samples]
    # Two or three values, such as success and failure, often recur evenly by chance.
    if sum(map(len, counts)) in range(len(samples) + 1, 3 * len(samples)):
        return 1
    return min(math.gcd(*sample) for sample in counts)


def _ignored_pairing(contest: IdeaComparison) -> Iterator[Finding]:
    matchups = contest.matchups
    if not matchups[0].paired and all(share_seeds(*item.arms.values()) for item in matchups):
        message = (
            "The arms have seeds in common, but --unpaired ignores that. If a seed fixes the data "
            "or the initialisation for both arms, the paired test is the right one. Never choose "
            "between the two by their p-values."
        )
        yield finding("ignored_pairing", message)


def _mixed_units(contest: IdeaComparison) -> Iterator[Finding]:
    for matchup in contest.matchups:
        arms = (matchup.scores.baseline, matchup.scores.idea)
        small, large = sorted(
            (arm[np.isfinite(arm)] for arm in arms), key=lambda a: a.max(initial=0)
        )
        if not (len(small) and len(large) and small.min() > 0):
            continue
        if small.max() <= 1 < large.min() <= large.max() <= 100 and (
            50 < large.mean() / small.mean() < 200
        ):
            message = (
                f"One arm averages {small.mean():.4g} and the other {large.mean():.4g}, like a "
                "fraction and a percentage. Put both in one unit, or use --allow mixed_units."
            )
            yield finding("mixed_units", message, bars=BOTH)
            return


def _seeds_shared_by_tasks(contest: IdeaComparison, bare: Judgement) -> Iterator[Finding]:
    """One lucky model scored on ten tasks is one piece of evidence, not ten."""
    if bare.difference.leader is None or len(contest.matchups) == 1:
        return
    by_seed: dict[str, list[float]] = defaultdict(list)
    for task in contest.by_task:
        for index, seed in enumerate(task.labels or ()):
            difference = float(task.idea[index]) - float(task.baseline[index])
            by_seed[seed] += [difference] * math.isfinite(difference)
    if all(len(differences) < 2 for differences in by_seed.values()):
        return
    means = [np.mean(differences) for differences in by_seed.values() if differences]
    error, degrees = power.paired_error(means)
    if not abs(np.mean(means)) > power.t_quantile(1 - bare.criteria.alpha / 2, degrees) * error:
        message = (
            f"The tasks share {len(means)} seed(s), and the lead is not significant between seeds "
            "(a t-test on each seed's mean over tasks). Run more seeds or, if each task has "
            "its own training runs, use --allow dependent_runs."
        )
        yield finding("dependent_runs", message, bars=[bare.difference.leader])
