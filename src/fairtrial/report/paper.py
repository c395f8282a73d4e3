"""The table for a paper: a row for each method, and a note that says what the numbers are."""

from collections.abc import Sequence

from fairtrial.report.console import Table
from fairtrial.report.ledger import gain_text
from fairtrial.report.prose import mean_text, scores_texts, track_label
from fairtrial.report.sentences import decimals_for
from fairtrial.report.tables import difference_text
from fairtrial.result.comparison import Comparison, Finding
from fairtrial.result.imported import Compared, Verdict
from fairtrial.result.ledger import Ledger
from fairtrial.result.result import ResultFields

_COLUMNS = ["Method", "n", "Score", "Difference (interval)", "p", "Outcome"]
_TESTS = {
    "permutation": "a permutation test",
    "t": "a permutation test",
    "sequential": "a paired t-test, corrected for every look at the scores",
    "screen": "a screen, which makes no test",
    "examples": "a paired test over examples",
}


def trials_table(results: Sequence[ResultFields]) -> Table:
    rows: list[list[str]] = []
    reports, earlier = [result.bench_report for result in results], None
    for result, report in zip(results, reports, strict=True):
        track, size = track_label(result), str(report.n_seeds)
        baseline, idea = scores_texts(list(report.arms.values()))
        if earlier != (earlier := (track, report.arms["baseline"].per_seed)):
            rows.append([track, "baseline", size, baseline, "", "", ""])
        outcome = _outcome(result.outcome, result.findings)
        rows.append([track, result.name, size, idea, *_test(report.comparison), outcome])
    metrics = dict.fromkeys(f"{report.metric} ({report.metric_direction})" for report in reports)
    note = (
        f"Test {', '.join(metrics)}: the mean ± the sample standard deviation over n seeds. "
        + _method([report.comparison for report in reports])
    )
    if len(results) > 1:
        note += " The p-values are not adjusted for the other rows; each interval is at its row's "
        note += "own threshold, which has Holm's correction where the trials ran together."
    if len({row[0] for row in rows}) == 1:
        return Table(_COLUMNS, [row[1:] for row in rows], note)
    return Table(["Track", *_COLUMNS], rows, note)


def compared_table(result: Compared) -> Table:
    tasks: dict[str, list[tuple[str, Verdict]]] = {}
    for idea in result.ideas:
        for task in idea.tasks:
            tasks.setdefault(task.task, []).append((idea.idea, task))
    tasks["(all tasks)"] = [(idea.idea, idea) for idea in result.ideas]
    rows = [[task, *row] for task, ideas in tasks.items() for row in _rows(result.baseline, ideas)]
    unit = result.pairs if result.paired else "runs"
    note = f"{result.metric or 'Score'} ({result.direction} is better): the mean"
    note += " ± the sample standard deviation" * (unit not in ("examples", "clusters"))
    note += (
        f" over n {unit}. {_method([verdict for each in tasks.values() for _, verdict in each])}"
    )
    if len(result.ideas) > 1 or len(tasks) > 1:
        note += " Outcomes and intervals have Holm's correction; the p-values are not adjusted."
    if result.across_tasks and result.across_tasks.rescaled:
        note += " In the last rows, each task is divided by its mean absolute score."
    if len(tasks) == 1:
        return Table(_COLUMNS, [row[1:] for row in rows], note)
    return Table(["Task", *_COLUMNS], rows, note)


def attempts_table(ledger: Ledger) -> Table:
    rows = [
        [
            str(attempt.number),
            attempt.name + " (retest)" * attempt.is_retest,
            gain_text(attempt),
            *("" if p is None else f"{p:.2g}" for p in (attempt.p_value, attempt.threshold)),
            attempt.outcome or "unfinished",
        ]
        for attempt in ledger.attempts
    ]
    note = (
        "The gain over the champion at the time, in percent. An attempt with a threshold was "
        "tested on fresh seeds, and its interval is at that level; the thresholds (LOND) keep the "
        f"expected share of false wins under {ledger.terms.alpha:.3g}. The rest were screened out."
    )
    return Table(["Attempt", "Method", "Gain (interval)", "p", "Threshold", "Outcome"], rows, note)


def _rows(baseline: str, ideas: list[tuple[str, Verdict]]) -> list[list[str]]:
    rows: list[list[str]] = []
    verdicts, earlier = [verdict for _, verdict in ideas], None
    decimals = decimals_for(
        [gap for verdict in verdicts for gap in (verdict.delta_mean, verdict.idea_std)],
        [verdict.baseline_mean for verdict in verdicts],
    )
    for name, verdict in ideas:
        has_spread = verdict.pairs not in ("examples", "clusters")
        first, second = (
            [f"{size:,}", mean_text(mean, spread if has_spread else None, decimals)]
            for size, mean, spread in (
                (verdict.n_baseline, verdict.baseline_mean, verdict.baseline_std),
                (verdict.n_idea, verdict.idea_mean, verdict.idea_std),
            )
        )
        if earlier != (earlier := first):  # ideas may share different seeds with the baseline
            rows.append([baseline, *first, "", "", ""])
        rows.append([name, *second, *_test(verdict), _outcome(verdict.outcome, verdict.findings)])
    return rows


def _test(comparison: Comparison) -> list[str]:
    return [difference_text(comparison), f"{comparison.p_value:.2g}"]


def _outcome(outcome: str, findings: Sequence[Finding]) -> str:
    allowed = "".join(f", {finding.code} allowed" for finding in findings if finding.allowed)
    return outcome.replace("_", " ") + allowed


def _method(comparisons: Sequence[Comparison]) -> str:
    levels = sorted({round(100 * comparison.ci_level, 2) for comparison in comparisons})
    level = f"{levels[0]:g}%" + f" to {levels[-1]:g}%" * (len(levels) > 1)
    tests = dict.fromkeys(
        "a t-test" if it.example_noise and it.ci_method == "examples" else _TESTS[it.ci_method]
        for it in comparisons
    )
    text = f"Differences are from the baseline, with {level} intervals, and p is two-sided, from "
    text += f"{' or '.join(tests)}."
    if any(comparison.ci_method == "t" for comparison in comparisons):
        text += " With too few runs for that test's interval, it is Student's."
    if any(comparison.example_noise for comparison in comparisons):
        text += " Both cover the choice of test examples as well as the seeds."
    if any(any(comparison.allowance.values()) for comparison in comparisons):
        text += " Both allow for what more tuning could gain."
    return text
