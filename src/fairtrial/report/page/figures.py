"""The charts of a report. Each function returns none where there is nothing to draw."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from fairtrial.core.vocabulary import Direction, Side
from fairtrial.report.page.drawing import (
    BLACK,
    BLUE,
    COLORS,
    GREY,
    LINES,
    MARKERS,
    ORANGE,
    Figure,
    count_along_x,
    label,
    legend,
    mark_at_edge,
    set_axis,
    shade_beyond,
)
from fairtrial.report.prose import prediction_text
from fairtrial.report.sentences import number
from fairtrial.result.across import Across, Interval
from fairtrial.result.bench_report import BenchReport, PredictionReport, SweepPoint
from fairtrial.result.comparison import Comparison
from fairtrial.result.result import LearningCurve

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_REACHES = 8


def effect(
    comparison: Comparison,
    direction: Direction | None,
    margin: float | None = None,
    *,
    only_better: bool = False,
) -> list[Figure]:
    """With `only_better`, the idea was tuned less, so no larger gain is ruled out."""
    delta, interval = comparison.delta_mean, comparison.ci
    if delta is None or interval is None:
        return []
    differences = [each for each in comparison.per_seed_diffs or () if each is not None]
    side = {"lower": "left", "higher": "right", None: ""}[direction]
    # Each end that the interval rules out, by whether it is the upper one.
    ends = {False: interval[0], True: interval[1]}
    if only_better:
        del ends[direction == "higher"]

    def draw(axes: "Axes") -> None:
        set_axis(axes, "x", "idea - baseline" + f" (better to the {side})" * bool(side))
        axes.plot([0, 0], [0, 1], color=BLACK, lw=1)
        for end in (-margin, margin) if margin else ():
            axes.plot([end, end], [0, 1], "--", color=BLACK, lw=1)
        axes.plot(interval, [0.68, 0.68], color=ORANGE, lw=3, solid_capstyle="butt", gid="interval")
        axes.plot(delta, 0.68, "o", color=ORANGE, ms=8)
        heights = [0.14 + 0.09 * (at % 3) for at in range(len(differences))]
        axes.plot(differences, heights, "o", color=GREY, ms=3)
        for above, end in ends.items():
            shade_beyond(axes, end, above=above)

    ruled_out = (
        f"{'above' if above else 'below'} {number(end, signed=True)}" for above, end in ends.items()
    )
    caption = (
        f"The bar is the mean difference with its {100 * comparison.ci_level:.4g}% interval; "
        f"the shaded values, {' and '.join(ruled_out)}, are ruled out."
    )
    caption += " The idea was tuned less, so its gain may be larger." * only_better
    caption += " Small dots are single pairs." * bool(differences)
    caption += " Dashes mark the margin." * bool(margin)
    return [Figure("The effect", draw, caption, is_strip=True)]


def paired_seeds(report: BenchReport) -> list[Figure]:
    seeds = report.protocol_notes.paired_seeds
    arms = {side: arm.per_seed for side, arm in report.arms.items()}
    finite = [score for scores in arms.values() for score in scores if score is not None]
    if not finite:
        return []

    def draw(axes: "Axes") -> None:
        count_along_x(axes, "seed")
        set_axis(axes, "y", f"test {report.metric}", finite)
        scores = {side: np.array(arm, dtype=float) for side, arm in arms.items()}
        axes.vlines(seeds, scores["baseline"], scores["idea"], color=GREY, lw=1)
        for side, values in scores.items():
            axes.plot(seeds, values, MARKERS[side], color=COLORS[side])
            for at in np.flatnonzero(np.isnan(values)):
                mark_at_edge(axes, seeds[at], "x", side)
        legend(axes)

    caption = f"Test {report.metric}; {report.metric_direction}. A seed's arms share their data."
    caption += " An x diverged." * (len(finite) < 2 * len(seeds))
    return [Figure("The paired seeds", draw, caption)]


def tuning(report: BenchReport) -> list[Figure]:
    """One figure for each numeric setting that was searched."""
    sweeps = {
        side: [point for point in arm.sweep if not point.draw] for side, arm in report.arms.items()
    }
    keys = {key: None for sweep in sweeps.values() for key in sweep[0].cfg if _searched(sweep, key)}
    return [figure for key in keys for figure in _tuning_curve(report, sweeps, key)]


def _searched(sweep: Sequence[SweepPoint], key: str) -> bool:
    values = [point.cfg.get(key) for point in sweep]
    return all(type(value) in (int, float) for value in values) and len(set(values)) > 1


def _tuning_curve(
    report: BenchReport, sweeps: Mapping[Side, list[SweepPoint]], key: str
) -> list[Figure]:
    on_test = report.protocol_notes.selection == "test"
    metric, direction = report.validation_metric or (report.metric, report.metric_direction)
    pick = min if direction.startswith("lower") else max

    def value(point: SweepPoint) -> float:
        return float(str(point.cfg[key]))

    curves: dict[Side, list[tuple[float, float | None, bool]]] = {}
    for side, sweep in sweeps.items():
        for x, alike in groupby(sorted(sweep, key=value), value) if _searched(sweep, key) else ():
            points = list(alike)
            scores = [point.mean if on_test else point.val_median for point in points]
            score = pick((each for each in scores if each is not None), default=None)
            curves.setdefault(side, []).append((x, score, any(point.diverged for point in points)))
    finite = [[y for _, y, _ in curve if y is not None] for curve in curves.values()]
    shown = _near_the_best(finite, pick)
    if not shown:
        return []
    xs = [x for curve in curves.values() for x, _, _ in curve]
    measure = f"{'test' if on_test else 'validation'} {metric}"

    def draw(axes: "Axes") -> None:
        set_axis(axes, "x", key, xs)
        set_axis(axes, "y", measure, shown)
        for side, curve in curves.items():
            color, marker = COLORS[side], MARKERS[side]
            for end in (curve[0], curve[-1]):
                axes.axvline(end[0], color=color, ls=":", lw=0.8)
            points = {x: y for x, y, _ in curve if y is not None and y in shown}
            axes.plot(list(points), list(points.values()), marker + LINES[side], color=color, ms=3)
            best = float(str(report.arms[side].best_cfg[key]))
            if (chosen := min((x for x, _, _ in curve), key=lambda x: abs(x - best))) in points:
                axes.plot(chosen, points[chosen], marker, color=color, ms=8)
            for x, y, diverged in curve:
                if y is not None and x not in points:
                    mark_at_edge(axes, x, "^" if pick is min else "v", side, top=pick is min)
                if diverged:
                    mark_at_edge(axes, x, "x", side)
        legend(axes)

    caption = (
        f"{'Mean' if on_test else 'Median'} {measure} over seeds, at the best of any other "
        "settings. Large marks are nearest to the chosen values, and dotted lines end the search."
    )
    if len({point.seeds for sweep in sweeps.values() for point in sweep}) > 1:
        caption += " Seeds tried different values, so their scores are first levelled."
    if off_scale := [y for scores in finite for y in scores if y not in shown]:
        worst = max(off_scale) if pick is min else min(off_scale)
        caption += f" Triangles are off the scale, as far as {number(worst)}."
    if any(diverged for curve in curves.values() for _, _, diverged in curve):
        caption += " Runs diverged at each x."
    return [Figure(f"Tuning {key}", draw, caption)]


def _near_the_best(arms: Sequence[Sequence[float]], pick: Callable[..., float]) -> list[float]:
    """Leaves out scores so bad that they would flatten the rest. Each arm keeps its best few."""
    scores = [score for arm in arms for score in arm]
    if not scores:
        return []
    best = pick(scores)
    behind = [sorted(abs(score - best) for score in arm) for arm in arms if arm]
    reach = max(values[min(2, (len(values) - 1) // 2)] for values in behind)
    return [score for score in scores if not reach or abs(score - best) <= _MOST_REACHES * reach]


def learning(curves: Mapping[Side, LearningCurve], title: str = "Learning curves") -> list[Figure]:
    spans = {
        side: [
            (
                (curve.steps[at] or 0) if curve.steps else 100 * (at + 1) / len(curve.median),
                low,
                middle,
                high,
            )
            for at, (low, middle, high) in enumerate(
                zip(curve.low, curve.median, curve.high, strict=True)
            )
            if low is not None and middle is not None and high is not None
        ]
        for side, curve in curves.items()
    }
    values = [value for span in spans.values() for point in span for value in point[1:]]
    if not values:
        return []
    in_steps = all(curve.steps for curve in curves.values())
    measure = next(iter(curves.values())).measure

    def draw(axes: "Axes") -> None:
        count_along_x(axes, "steps" if in_steps else "% of training")
        set_axis(axes, "y", measure, values)
        for side, span in spans.items():
            x, low, middle, high = np.array(span).reshape(-1, 4).T
            axes.fill_between(x, low, high, color=COLORS[side], alpha=0.15, lw=0)
            marker = MARKERS[side] * (len(span) <= 12)
            axes.plot(x, middle, marker + LINES[side], color=COLORS[side])
        axes.set_xlim(left=0)
        legend(axes)

    caption = f"Each arm's own {measure}: the median and the quartiles over the scored runs."
    return [Figure(title, draw, caption)]


def prediction(report: PredictionReport) -> list[Figure]:
    if (observed := report.observed) is None:
        return []

    def draw(axes: "Axes") -> None:
        set_axis(axes, "x", report.key)
        names = {"idea": "idea"}
        axes.plot([report.threshold] * 2, [0, 1], "--", color=BLACK, lw=1)
        if report.interval:
            axes.plot(np.array(report.interval, dtype=float), [0.65, 0.65], color=ORANGE, lw=3)
        axes.plot(observed, 0.65, "o", color=ORANGE, ms=8)
        if report.control and report.control_value is not None:
            names["baseline"] = report.control
            axes.plot(report.control_value, 0.25, "s", color=BLUE, ms=7)
        shade_beyond(axes, report.threshold, above=report.bound == "at_most")
        legend(axes, names)

    gist = prediction_text(report)
    return [Figure(report.name, draw, f"{gist} Shaded values fail.", gist, is_strip=True)]


def across_figures(across: Across, metric: str) -> list[Figure]:
    points = across.points
    gains = _intervals(across, [point.gain for point in points], f"gain in {metric}", 0)
    gain_caption = "The paired difference and its interval. Above the line, the idea is better."
    faint = [bool(point.speedup and point.speedup.extrapolated) for point in points]
    ratios = [point.speedup.steps if point.speedup else Interval() for point in points]
    speedups = _intervals(across, ratios, f"ratio of {across.key}", 1, faint)
    speedup_caption = "How many times as long the baseline must train to match the idea."
    if any(is_faint and ratio.value for is_faint, ratio in zip(faint, ratios, strict=True)):
        speedup_caption += " Grey values are extrapolated."
    return [
        *([Figure("The idea's gain", gains, gain_caption)] if gains else []),
        *_scores(across, metric),
        *([Figure("The speed-up", speedups, speedup_caption)] if speedups else []),
    ]


def _places(axes: "Axes", across: Across) -> list[float]:
    """Puts a tick at each value. Positive numbers are spaced by ratio, and the rest evenly."""
    values = [point.value for point in across.points]
    places = [math.log(value) for value in values if isinstance(value, int | float) and value > 0]
    places = places if len(places) == len(values) else list(range(len(values)))
    axes.set_xticks(places, map(label, values))
    axes.set_xlabel(label(across.key))
    axes.margins(x=0.1)
    return places


def _scores(across: Across, metric: str) -> list[Figure]:
    arms = {
        "baseline": [point.baseline_mean for point in across.points],
        "idea": [point.idea_mean for point in across.points],
    }
    if not (scores := [mean for arm in arms.values() for mean in arm if mean is not None]):
        return []

    def draw(axes: "Axes") -> None:
        places = _places(axes, across)
        set_axis(axes, "y", f"test {metric}", scores)
        for side, means in arms.items():
            style = MARKERS[side] + LINES[side]
            axes.plot(places, np.array(means, dtype=float), style, color=COLORS[side])
        legend(axes)

    caption = "The mean over seeds. Each mark comes from finished runs, with their own schedule."
    return [Figure("Both arms", draw, caption)]


def _intervals(
    across: Across,
    intervals: Sequence[Interval],
    name: str,
    no_effect: float,
    faint: Sequence[bool] = (),
) -> Callable[["Axes"], None] | None:
    """A limit that is missing runs to the plot's edge."""
    known = [
        (at, interval.value, interval.low, interval.high)
        for at, interval in enumerate(intervals)
        if interval.value is not None
    ]

    def draw(axes: "Axes") -> None:
        places = _places(axes, across)
        ends = [no_effect, *(end for _, *each in known for end in each if end is not None)]
        set_axis(axes, "y", name, ends)
        axes.update_datalim([(places[0], end) for end in ends])
        axes.axhline(no_effect, color=BLACK, lw=1)
        axes.autoscale_view()
        bottom, top = axes.get_ylim()
        for at, value, low, high in known:
            color = GREY if faint and faint[at] else ORANGE
            limits = [bottom if low is None else low, top if high is None else high]
            axes.plot([places[at]] * 2, limits, color=color)
            axes.plot(places[at], value, "o", color=color, ms=6)
        axes.set_ylim(bottom, top)

    return draw if known else None
