"""The result of `compare`, in a terminal."""

from rich.console import Console

from fairtrial.report.console import print_findings, print_table, print_verdict, text
from fairtrial.report.prose import across_tasks_sentences, means_text
from fairtrial.report.sentences import effect_sentence
from fairtrial.report.tables import verdicts_table
from fairtrial.result.compared import Compared, IdeaVerdict


def print_compared(console: Console, result: Compared) -> None:
    for note in result.notes:
        console.print(text(note, "dim"))
    several = len(result.ideas) > 1
    if several:
        console.print()
        console.print(text(f"Against {result.baseline}, with Holm's correction:", "bold"))
        print_table(console, verdicts_table("idea", [(idea.idea, idea) for idea in result.ideas]))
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
        print_table(console, verdicts_table("task", [(task.task, task) for task in idea.tasks]))
    for line in (
        *across_tasks_sentences(idea.across_tasks),
        means_text(idea),
        effect_sentence(idea),
    ):
        console.print(text(line))
    print_verdict(console, idea.outcome, idea.summary)
