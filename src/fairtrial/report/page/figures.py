"""The charts of a report. Each function returns none where there is nothing to draw."""

from collections.abc import Callable, Mapping, Sequence
from itertools import groupby

from fairtrial.core.vocabulary import Direction, Side
from fairtrial.report.page.chart import Axis, Chart
from fairtrial.report.page.document import Figure
from fairtrial.report.prose import prediction_text
from fairtrial.report.sentences import number
from fairtrial.result.across import Across, AcrossPoint, Interval
from fairtrial.result.bench_report import BenchReport, PredictionReport, SweepPoint
from fairtrial.result.comparison import Comparison
from fairtrial.result.result import LearningCurve

ARMS = {"baseline": "baseline", "idea": "idea"}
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
    reach = margin or 0.0
    side = {"lower": "left", "higher": "right", None: ""}[direction]
    label = "idea - baseline" + (f" (the idea is better to the {side})" if side else "")
    chart = Chart(Axis.around(label, [*interval, *differences, -reach, reach]))
    ruled_out = []
    if not (only_better and direction == "lower"):
        chart.band(chart.x.low, interval[0], "excluded")
        ruled_out.append(f"below {number(interval[0], signed=True)}")
    if not (only_better and direction == "higher"):
        chart.band(interval[1], chart.x.high, "excluded")
        ruled_out.append(f"above {number(interval[1], signed=True)}")
    chart.rule(0, "mark")
    for end in (-reach, reach) if margin else ():
        chart.rule(end, "mark dashed")
    chart.line([(end, 0.68) for end in interval], "idea thick")
    chart.dot(delta, 0.68, "idea", 6)
    for at, difference in enumerate(differences):
        chart.dot(difference, 0.14 + 0.09 * (at % 3), "faint", 2.5)
    caption = (
        f"The bar is the mean difference with its {100 * comparison.ci_level:.4g}% interval; "
        f"the shaded values, {' and '.join(ruled_out)}, are ruled out."
    )
    caption += " The idea was tuned less, so its gain may be larger." * only_better
    caption += " Small dots are single seeds." * bool(differences)
    caption += " Dashes mark the margin." * bool(margin)
    return [Figure("The effect", chart, caption)]


def paired_seeds(report: BenchReport) -> list[Figure]:
    seeds = report.protocol_notes.paired_seeds
    arms = {side: arm.per_seed for side, arm in report.arms.items()}
    finite = [score for scores in arms.values() for score in scores if score is not None]
    if not finite:
        return []
    chart = Chart(
        Axis.around("seed", seeds, whole=True), Axis.around(f"test {report.metric}", finite), ARMS
    )
    for seed, first, second in zip(seeds, *arms.values(), strict=True):
        if first is not None and second is not None:
            chart.line([(seed, first), (seed, second)], "faint")
        for side, score in zip(arms, (first, second), strict=True):
            if score is None:
                chart.note(seed, chart.top, "x", side)
            else:
                chart.dot(seed, score, side)
    caption = f"Test {report.metric}; {report.metric_direction}. A seed's arms share their data."
    caption += " An x diverged." * (len(finite) < 2 * len(seeds))
    return [Figure("The paired seeds", chart, caption)]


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
    chart = Chart(Axis.around(key, xs), Axis.around(measure, shown), ARMS)
    arrow = "\u25b2" if pick is min else "\u25bc"
    for side, curve in curves.items():
        for end in (curve[0], curve[-1]):
            chart.rule(end[0], f"{side} dashed")
        chart.line([(x, y) for x, y, _ in curve if y is not None and y in shown], side)
        best = float(str(report.arms[side].best_cfg[key]))
        chosen = min((x for x, _, _ in curve), key=lambda x: abs(x - best))
        for x, y, diverged in curve:
            if y is not None and y in shown:
                chart.dot(x, y, side, 6.5 if x == chosen else 2.5)
            elif y is not None:
                chart.note(x, chart.top if pick is min else chart.bottom, arrow, side)
            if diverged:
                chart.note(x, chart.top, "x", side)
    caption = (
        f"{'Mean' if on_test else 'Median'} {measure} over seeds, at the best of any other "
        "settings. Large dots are nearest to the chosen values, and dashes mark the search's ends."
    )
    if len({point.seeds for sweep in sweeps.values() for point in sweep}) > 1:
        caption += " Seeds tried different values, so their scores are first levelled."
    if off_scale := [y for scores in finite for y in scores if y not in shown]:
        worst = max(off_scale) if pick is min else min(off_scale)
        caption += f" Triangles are off the scale, as far as {number(worst)}."
    if any(diverged for curve in curves.values() for _, _, diverged in curve):
        caption += " Runs diverged at each x."
    return [Figure(f"Tuning {key}", chart, caption)]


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
    last = max(span[-1][0] for span in spans.values() if span)
    in_steps = all(curve.steps for curve in curves.values())
    length = Axis("steps", 0, last or 1) if in_steps else Axis("% of training", 0, 100)
    measure = next(iter(curves.values())).measure
    chart = Chart(length, Axis.around(measure, values), ARMS)
    for side, span in spans.items():
        outline = [(x, low) for x, low, _, _ in span] + [(x, high) for x, _, _, high in span[::-1]]
        chart.area(outline, f"{side} band")
        chart.line([(x, middle) for x, _, middle, _ in span], side)
        for x, _, middle, _ in span if len(span) <= 12 else ():
            chart.dot(x, middle, side, 2.5)
    caption = f"Each arm's own {measure}: the median and the quartiles over the scored runs."
    return [Figure(title, chart, caption)]


def prediction(report: PredictionReport) -> list[Figure]:
    if report.observed is None:
        return []
    values = [report.threshold, report.observed, *(report.interval or ()), report.control_value]
    axis = Axis.around(report.key, [value for value in values if value is not None])
    chart = Chart(axis, legend={"idea": "idea"})
    failing = chart.x.high if report.bound == "at_most" else chart.x.low
    chart.band(report.threshold, failing, "excluded")
    chart.rule(report.threshold, "mark dashed")
    chart.line([(end, 0.65) for end in report.interval or ()], "idea thick")
    chart.dot(report.observed, 0.65, "idea", 6)
    if report.control and report.control_value is not None:
        chart.legend["baseline"] = report.control
        chart.dot(report.control_value, 0.25, "baseline", 6)
    gist = prediction_text(report)
    return [Figure(report.name, chart, f"{gist} Shaded values fail.", gist)]


def across_figures(across: Across, metric: str) -> list[Figure]:
    axis = Axis.at_values(across.key, [point.value for point in across.points])
    points = dict(zip(axis.ticks, across.points, strict=True))
    return [*_gain(axis, points, metric), *_scores(axis, points, metric), *_speedup(axis, points)]


def _gain(axis: Axis, points: Mapping[float, AcrossPoint], metric: str) -> list[Figure]:
    chart = _intervals(axis, {x: point.gain for x, point in points.items()}, f"gain in {metric}", 0)
    caption = "The paired difference and its interval. Above the line, the idea is better."
    return [Figure("The idea's gain", chart, caption)] if chart else []


def _scores(axis: Axis, points: Mapping[float, AcrossPoint], metric: str) -> list[Figure]:
    arms = {
        "baseline": [(x, point.baseline_mean) for x, point in points.items()],
        "idea": [(x, point.idea_mean) for x, point in points.items()],
    }
    curves = {side: [(x, y) for x, y in arm if y is not None] for side, arm in arms.items()}
    if not (scores := [y for curve in curves.values() for _, y in curve]):
        return []
    chart = Chart(axis, Axis.around(f"test {metric}", scores), ARMS)
    for side, curve in curves.items():
        chart.line(curve, side)
        for x, y in curve:
            chart.dot(x, y, side)
    caption = "The mean over seeds. Each dot comes from finished runs, with their own schedule."
    return [Figure("Both arms", chart, caption)]


def _speedup(axis: Axis, points: Mapping[float, AcrossPoint]) -> list[Figure]:
    speedups = {x: point.speedup for x, point in points.items() if point.speedup}
    faint = frozenset(x for x, speedup in speedups.items() if speedup.extrapolated)
    ratios = {x: speedup.steps for x, speedup in speedups.items()}
    chart = _intervals(axis, ratios, f"ratio of {axis.label}", 1, faint)
    caption = "How many times as long the baseline must train to match the idea."
    caption += " Grey values are extrapolated." * any(ratios[x].value for x in faint)
    return [Figure("The speed-up", chart, caption)] if chart else []


def _intervals(
    axis: Axis,
    intervals: Mapping[float, Interval],
    label: str,
    no_effect: float,
    faint: frozenset[float] = frozenset(),
) -> Chart | None:
    """A limit that is missing runs to the chart's edge."""
    known = {
        x: (interval.value, interval.low, interval.high)
        for x, interval in intervals.items()
        if interval.value is not None
    }
    if not known:
        return None
    ends = [end for each in known.values() for end in each if end is not None]
    chart = Chart(axis, Axis.around(label, [no_effect, *ends]))
    chart.line([(axis.low, no_effect), (axis.high, no_effect)], "mark")
    for x, (value, low, high) in known.items():
        style = "faint" if x in faint else "idea"
        limits = (chart.bottom if low is None else low, chart.top if high is None else high)
        chart.line([(x, limit) for limit in limits], style)
        chart.dot(x, value, style, 4.5)
    return chart
