"""The sentences and the table of a trial that was repeated at several lengths or sizes."""

import math
from collections.abc import Sequence
from itertools import pairwise

from fairtrial.report.console import Table
from fairtrial.report.sentences import decimals_for, number, with_decimals
from fairtrial.result.across import Across, Interval, Speedup
from fairtrial.result.result import ResultFields
from fairtrial.verdict.trend import STEADY

_WIDEST_GAP = 3


def summaries(results: Sequence[ResultFields]) -> list[tuple[ResultFields, Across]]:
    """Each repeated trial's summary once, with the first result that has it."""
    found: list[tuple[ResultFields, Across]] = []
    for result in results:
        if (across := result.across) and not any(
            (first.name, known.points) == (result.name, across.points) for first, known in found
        ):
            found.append((result, across))
    return found


def trend_sentence(across: Across) -> str:
    first, last = across.points[0], across.points[-1]
    span = f"from {across.key}={first.value} to {last.value}"
    if across.leader is None:
        return (
            f"Neither arm is shown to be ahead at any value of {across.key}, so there is no trend."
        )
    subject = "The idea's gain" if across.leader == "idea" else "The idea's deficit"
    sentence = {
        "grows": f"{subject} grows {span}",
        "fades": f"{subject} fades {span}",
        "holds": f"{subject} holds {span}, to within {STEADY:.0%} of its size",
        "unclear": f"The data cannot tell whether {subject.lower()} grows, holds or fades {span}",
    }[across.trend]
    worse = [str(point.value) for point in across.points if point.outcome == "worse"]
    if worse and across.leader == "idea":
        return f"{sentence}. It is worse than the baseline at {across.key}={', '.join(worse)}."
    return f"{sentence}."


def change_sentences(across: Across) -> list[str]:
    """The numbers behind the trend."""
    if across.change.value is None:
        return []
    change = _change_text(across.change)
    sentence = f"From the first value to the last, the idea's gain changes by {change}"
    if across.relative_change.value is not None:
        relative = _change_text(across.relative_change, 100)
        sentence += f", or by {relative} percentage points of the baseline's score"
    return [f"{sentence}. Intervals are {100 * across.ci_level:.4g}%, over {across.n_seeds} seeds."]


def speedup_sentence(across: Across) -> str:
    if (speedup := across.speedup) is None:
        return (
            "No speed-up can be given without extrapolating, since the baseline's scores from "
            f"{across.points[0].value} to {across.points[-1].value} {across.key} span none of the "
            "idea's." + (_lower_bound(across) or " Use a wider range.")
        )
    in_steps, in_seconds = (_ratio_text(ratio) for ratio in (speedup.steps, speedup.seconds))
    sentence = (
        f"To match the idea at {number(speedup.length)} {across.key}, the baseline needs "
        f"{in_steps} as many"
    )
    sentence += f", and {in_seconds} the time." if speedup.seconds.value else "."
    if (speedup.steps.low or 0) <= 1 <= (speedup.steps.high or math.inf):
        sentence += " That may be no speed-up at all."
    elif _reaches_outside(speedup):
        sentence += " A limit of that interval is extrapolated."
    sentence += _lower_bound(across)
    lengths = [point.speedup.length for point in across.points if point.speedup]
    if any(longer > _WIDEST_GAP * shorter for shorter, longer in pairwise(lengths)):
        sentence += " Lengths this far apart lean on the power law: double them instead."
    return sentence


def _lower_bound(across: Across) -> str:
    """Where even the baseline's longest run falls short, that bounds the speed-up."""
    for speedup in (point.speedup for point in reversed(across.points)):
        if speedup is None or speedup == across.speedup:
            break
        if (least := min(speedup.steps.low or 0, speedup.measured[1])) > 1:
            at = f"{number(speedup.length)} {across.key}"
            return f" At {at}, it needs over {least:.2f}x as many."
    return ""


def across_table(across: Across) -> Table:
    header = [across.key, "baseline", "idea", "the idea's gain", "outcome"]
    decimals = decimals_for(
        [point.gain.value for point in across.points], [across.points[0].idea_mean]
    )
    rows = [
        [
            str(point.value),
            with_decimals(point.baseline_mean, decimals),
            with_decimals(point.idea_mean, decimals),
            _change_text(point.gain),
            point.outcome,
            *(_speedup_cells(point.speedup) if point.speedup else ()),
        ]
        for point in across.points
    ]
    note = (
        "Mean test scores, with both arms tuned again at each value. Each gain's interval is "
        "corrected for the number of trials."
    )
    if across.points[0].speedup:
        header += [f"speed-up in {across.key}", "in seconds"]
        note += " The speed-up is how many times as long the baseline must train to match the idea."
        if any(row[-2].endswith("*") for row in rows):
            note += (
                " * Extrapolated: it, or a limit of its interval, is beyond the baseline's runs."
            )
    return Table(header, rows, note)


def _speedup_cells(speedup: Speedup) -> list[str]:
    steps, (shortest, longest) = speedup.steps, speedup.measured
    if steps.value is not None:
        mark = " *" * (speedup.extrapolated or _reaches_outside(speedup))
        return [_ratio_text(ratio) + mark for ratio in (steps, speedup.seconds)]
    if steps.low is not None:
        return [f"over {min(steps.low, longest):.2f}x", "n/a"]
    return [f"under {max(steps.high, shortest):.2f}x" if steps.high else "n/a", "n/a"]


def _reaches_outside(speedup: Speedup) -> bool:
    (shortest, longest), steps = speedup.measured, speedup.steps
    return (steps.low or shortest) < 0.999 * shortest or (steps.high or longest) > 1.001 * longest


def _ratio_text(ratio: Interval) -> str:
    if ratio.value is None:
        return "n/a"
    if ratio.low is None or ratio.high is None:
        limits = (("at least", ratio.low), ("at most", ratio.high))
        limit = next((f"{side} {end:.2f}" for side, end in limits if end), "no limits")
        return f"{ratio.value:.2f}x ({limit})"
    return f"{ratio.value:.2f}x ({ratio.low:.2f} to {ratio.high:.2f})"


def _change_text(change: Interval, factor: float = 1) -> str:
    if change.value is None:
        return "n/a"
    ends = sorted(factor * end for end in (change.low, change.high) if end is not None)
    interval = " to ".join(f"{end + 0.0:+.3g}" for end in ends)
    return f"{factor * change.value + 0.0:+.3g} ({interval or 'n/a'})"
