"""A ledger as sentences and a table."""

import numpy as np
from rich.console import Console

from fairtrial.report.console import Table, print_table, text
from fairtrial.report.sentences import duration
from fairtrial.result.ledger import Attempt, Ledger
from fairtrial.tuning.screen import MOST_RUNS, screening_bar


def print_ledger(console: Console, ledger: Ledger) -> None:
    print_table(console, ledger_table(ledger))
    console.print(text("\n" + " ".join(ledger_sentences(ledger))))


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
        *_screen_sentences(ledger),
        f"Each win was confirmed on fresh seeds, at a threshold that keeps the expected share of "
        f"false wins under {ledger.terms.alpha:.3g}.",
    ]


def _screen_sentences(ledger: Ledger) -> list[str]:
    """What the screen costs and misses, for normal noise of the size that the attempts show."""
    means = [abs(attempt.baseline_mean) for attempt in ledger.attempts if attempt.baseline_mean]
    if not (means and (deviation := ledger.deviation)):
        return []
    bar = screening_bar((ledger.terms.margin or 0) * means[-1], "better", deviation)
    noise = deviation * np.random.default_rng(0).standard_normal((10_000, MOST_RUNS))

    def still_in(gain: float) -> np.ndarray:
        leads = (gain + noise).cumsum(axis=1) / np.arange(1, MOST_RUNS + 1)
        shares: np.ndarray = (leads > bar).cumprod(axis=1).mean(axis=0)
        return shares

    small, large = (f"{100 * times * bar / means[-1]:.2g}%" for times in (2, 4))
    return [
        f"An attempt with no effect costs about {1 + still_in(0)[:-1].sum():.1f} runs in the "
        f"screen, which it passes {still_in(0)[-1]:.0%} of the time. The screen misses "
        f"{1 - still_in(2 * bar)[-1]:.0%} of gains of {small}, and "
        f"{1 - still_in(4 * bar)[-1]:.0%} of gains of {large}."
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
        gain_text(attempt),
        *(
            "" if number is None else f"{number:.2g}"
            for number in (attempt.p_value, attempt.threshold)
        ),
        f"{attempt.runs:,}",
        duration(attempt.seconds) if attempt.seconds else "",
        _note(attempt),
    ]


def gain_text(attempt: Attempt) -> str:
    if attempt.gain_pct is None:
        return ""
    low, high = attempt.gain_low_pct, attempt.gain_high_pct
    interval = "" if low is None or high is None else f" ({low:+.2g} to {high:+.2g})"
    return f"{attempt.gain_pct:+.3g}%{interval}"


def _note(attempt: Attempt) -> str:
    """It has the verdict where the row's numbers do not explain the outcome."""
    p_value, needed = attempt.p_value, attempt.threshold
    is_met = p_value is not None and needed is not None and p_value <= needed
    is_barred = is_met and attempt.outcome == "inconclusive"
    note = "retest" * attempt.is_retest or f"same as {attempt.repeats}" * bool(attempt.repeats)
    verdict = attempt.verdict if is_barred or attempt.outcome in (None, "invalid") else ""
    return ": ".join(filter(None, (note, verdict)))
