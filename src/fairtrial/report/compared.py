"""The result of `compare`, in a terminal."""

from collections.abc import Sequence

from rich.console import Console

from fairtrial.report.console import print_findings, print_table, print_verdict, text
from fairtrial.report.page.document import Table
from fairtrial.report.prose import across_tasks_sentences, means_text, next_sentence
from fairtrial.report.sentences import effect_sentence, number, pairs_name
from fairtrial.report.tables import verdicts_table
from fairtrial.result.compared import Compared, IdeaVerdict, Verdict


def print_compared(console: Console, result: Compared) -> None:
    for note in result.notes:
        console.print(text(note, "dim"))
    several = len(result.ideas) > 1
    if several:
        console.print()
        console.print(text(f"Against {result.baseline}, with Holm's correction:", "bold"))
        print_table(
            console, verdicts_or_scores("idea", [(idea.idea, idea) for idea in result.ideas])
        )
    common = [item for item in result.findings if all(item in i.findings for i in result.ideas)]
    for idea in result.ideas:
        console.print()
        _print_idea(console, idea, f"{result.metric or 'score'}, {result.direction} is better")
        print_findings(console, [item for item in idea.findings if item not in common])
    console.print()
    print_findings(console, common)


def evidence_sentences(idea: IdeaVerdict) -> list[str]:
    """The means and the test. One run of each arm has neither."""
    if _is_single(idea):
        return []
    return [means_text(idea), effect_sentence(idea, pairs_name(idea, len(idea.tasks)))]


def tasks_table(idea: IdeaVerdict) -> Table:
    return verdicts_or_scores("task", [(task.task, task) for task in idea.tasks])


def verdicts_or_scores(kind: str, verdicts: Sequence[tuple[str, Verdict]]) -> Table:
    """A table of verdicts or, with one run of each arm in every row, of the scores alone."""
    if not all(_is_single(verdict) for _, verdict in verdicts):
        return verdicts_table(kind, verdicts)
    rows = [
        [name, number(it.baseline_mean), number(it.idea_mean), number(it.delta_mean, signed=True)]
        for name, it in verdicts
    ]
    return Table([kind, "baseline's score", "idea's score", "difference"], rows)


def _is_single(verdict: Verdict) -> bool:
    return verdict.n_baseline == verdict.n_idea == 1


def _print_idea(console: Console, idea: IdeaVerdict, measure: str) -> None:
    console.print(text(f"{idea.idea} against {idea.baseline} ({measure})", "bold"))
    if idea.tasks:
        print_table(console, tasks_table(idea))
    for line in (*across_tasks_sentences(idea.across_tasks), *evidence_sentences(idea)):
        console.print(text(line))
    print_verdict(console, idea.outcome, idea.summary)
    console.print(text(next_sentence(idea.next)))
