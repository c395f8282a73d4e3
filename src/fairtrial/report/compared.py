"""The result of `compare`, in a terminal."""

from collections.abc import Sequence

from rich.console import Console
from rich.table import Table

from fairtrial.report.console import OUTCOME_STYLES, print_findings, print_verdict, table, text
from fairtrial.report.sentences import effect_sentence, number
from fairtrial.result.compared import Compared, Estimate, IdeaVerdict, Verdict


def print_compared(console: Console, result: Compared) -> None:
    for note in result.notes:
        console.print(text(note, "dim"))
    several = len(result.ideas) > 1
    if several:
        console.print()
        console.print(text(f"Against {result.baseline}, with Holm's correction:", "bold"))
        console.print(_overview("idea", [(idea.idea, idea) for idea in result.ideas]))
    common = [item for item in result.findings if all(item in i.findings for i in result.ideas)]
    for idea in result.ideas:
        console.print()
        _print_idea(console, idea, f"{result.metric or 'score'}, {result.direction} is better")
        print_findings(console, [item for item in idea.findings if item not in common])
    console.print()
    print_findings(console, common)


def _print_idea(console: Console, idea: IdeaVerdict, measure: str) -> None:
    console.print(text(f"{idea.idea} against {idea.baseline} ({measure})", "bold"))
    if idea.tasks:
        console.print(_overview("task", [(task.task, task) for task in idea.tasks]))
    if (across := idea.across_tasks) is not None:
        console.print(text(f"Interquartile mean: baseline {_estimate(across.baseline_iqm)}"))
        console.print(text(f"                    idea {_estimate(across.idea_iqm)}"))
        chance = _estimate(across.probability_of_improvement)
        console.print(text(f"Probability of improvement: {chance}"))
    console.print(
        text(
            f"Means: baseline {number(idea.baseline_mean)} (n = {idea.n_baseline}), "
            f"idea {number(idea.idea_mean)} (n = {idea.n_idea})"
        )
    )
    console.print(text(effect_sentence(idea)))
    print_verdict(console, idea.outcome, idea.summary)


def _overview(kind: str, verdicts: Sequence[tuple[str, Verdict]]) -> Table:
    return table(
        [kind, "runs", "mean", "difference", "p", "threshold", "outcome"],
        [
            [
                name,
                verdict.n_idea,
                number(verdict.idea_mean),
                number(verdict.delta_mean, signed=True),
                f"{verdict.p_value:.2g}",
                f"{verdict.alpha:.2g}",
                text(verdict.outcome, OUTCOME_STYLES[verdict.outcome]),
            ]
            for name, verdict in verdicts
        ],
    )


def _estimate(estimate: Estimate) -> str:
    return f"{number(estimate.value)} ({number(estimate.ci[0])} to {number(estimate.ci[1])})"
