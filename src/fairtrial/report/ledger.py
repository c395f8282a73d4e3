"""A ledger as sentences and a table."""

from fairtrial.report.console import Table
from fairtrial.report.sentences import duration
from fairtrial.result.ledger import Attempt, Ledger


def ledger_sentences(ledger: Ledger) -> list[str]:
    attempts, champion = ledger.attempts, ledger.champion
    kept, runs = (
        sum(attempt.is_kept for attempt in attempts),
        sum(attempt.runs for attempt in attempts),
    )
    ideas = sum(not attempt.is_retest for attempt in attempts)
    sentences = [f"{kept:,} of {ideas:,} attempts won, in {runs:,} runs."]
    if champion:
        sentences.append(f"The champion is attempt {champion.number}, {champion.name}.")
    since = attempts[champion.number :] if champion else attempts
    if retest := next(
        (attempt for attempt in reversed(since) if attempt.is_retest and attempt.outcome), None
    ):
        sentences.append(f"Retested on fresh seeds, in attempt {retest.number}: {retest.verdict}")
    return [
        *sentences,
        f"Each win was confirmed on fresh seeds, at a threshold that keeps the expected share of "
        f"false wins under {ledger.terms.alpha:.3g}.",
    ]


def ledger_table(ledger: Ledger) -> Table:
    header = ["attempt", "name", "change", "outcome", "gain", "p", "needed", "runs", "time", "note"]
    return Table(header, list(map(_row, ledger.attempts)))


def _row(attempt: Attempt) -> list[str]:
    return [
        str(attempt.number),
        attempt.name,
        attempt.change,
        attempt.outcome or "unfinished",
        "" if attempt.gain_pct is None else f"{attempt.gain_pct:+.3g}%",
        *(
            "" if number is None else f"{number:.2g}"
            for number in (attempt.p_value, attempt.threshold)
        ),
        f"{attempt.runs:,}",
        duration(attempt.seconds) if attempt.seconds else "",
        _note(attempt),
    ]


def _note(attempt: Attempt) -> str:
    """It has the verdict where the row's numbers do not explain the outcome."""
    p_value, needed = attempt.p_value, attempt.threshold
    is_met = p_value is not None and needed is not None and p_value <= needed
    is_barred = is_met and attempt.outcome == "inconclusive"
    note = "retest" * attempt.is_retest or f"same as {attempt.repeats}" * bool(attempt.repeats)
    verdict = attempt.verdict if is_barred or attempt.outcome in (None, "invalid") else ""
    return ": ".join(filter(None, (note, verdict)))
