"""The tables of a result, as plain cells for any format."""

from collections.abc import Sequence

from fairtrial.core.vocabulary import BOTH, Side
from fairtrial.report.console import Table
from fairtrial.report.prose import scores_texts, settings_text, track_label
from fairtrial.report.sentences import decimals_for, number, with_decimals
from fairtrial.result.bench_report import (
    ArmReport,
    BenchReport,
    Cfg,
    ControlReport,
    Cost,
    GuardReport,
)
from fairtrial.result.comparison import Comparison
from fairtrial.result.imported import Audit, Verdict
from fairtrial.result.result import ResultFields

AUDIT_HEADER = ("outcome", "gain", "p", "q", "file", "findings")


def arms_table(report: BenchReport) -> Table:
    arms: dict[str, ArmReport | ControlReport] = {side: report.arms[side] for side in BOTH}
    arms |= report.controls
    better = report.metric_direction.partition(" ")[0]
    scores = scores_texts(list(arms.values()))
    names = list(report.further_metrics.get("baseline", ()))
    further = [
        [*scores_texts([report.further_metrics[side][name] for side in BOTH])]
        + [""] * len(report.controls)
        for name in names
    ]
    cfgs = [settings_text(_varying(report, arm.best_cfg)) for arm in arms.values()]
    return Table(
        ["arm", f"test {report.metric} ({better} wins)", *names, "best configuration"],
        [*zip(arms, scores, *further, cfgs, strict=True), *_reference_rows(report)],
        f"Mean ± sample standard deviation over {report.n_seeds} seeds. The test uses "
        "each seed's difference, which may vary far less.",
    )


def _reference_rows(report: BenchReport) -> list[list[str]]:
    if (reference := report.reference) is None:
        return []
    some = f", on {len(reference.seeds)} of the seeds" * (len(reference.seeds) < report.n_seeds)
    blank = [""] * len(report.further_metrics.get("baseline", ()))
    return [["reference", number(reference.score), *blank, reference.name + some]]


def _varying(report: BenchReport, cfg: Cfg) -> Cfg:
    """The configuration without what both arms hold fixed at one value."""
    baseline, idea = (report.protocol_notes.fixed.get(side, {}) for side in BOTH)
    return {
        key: value
        for key, value in cfg.items()
        if not baseline.get(key, ...) == value == idea.get(key)
    }


def setup_table(report: BenchReport) -> Table | None:
    """What trained, what was tuned and what was fixed. The idea's column says only what differs."""
    baseline, idea = (
        {**report.recipes.get(side, {}), **_tuned_and_fixed(report, side)} for side in BOTH
    )
    rows = [
        [part, ours, "the same" if theirs == ours else theirs]
        for part in baseline | idea
        for ours, theirs in [(baseline.get(part, "none"), idea.get(part, "none"))]
    ]
    note = "The model, optimizer and schedule are read from one seed's chosen run."
    return Table(["", *BOTH], rows, note * bool(report.recipes)) if rows else None


def _tuned_and_fixed(report: BenchReport, side: Side) -> dict[str, str]:
    notes = report.protocol_notes
    if side not in notes.tuned:  # a result from before these were recorded
        return {}
    sweep = report.arms[side].sweep
    tuned = [
        f"{key} (on a separate seed)"
        if side == "idea" and key in notes.frozen
        else f"{key} ({_span([point.cfg[key] for point in sweep if not point.draw])})"
        for key in notes.tuned[side]
    ]
    fixed_text = settings_text(notes.fixed[side]) if notes.fixed[side] else "nothing"
    return {"tuned": ", ".join(tuned) or "nothing", "fixed": fixed_text}


def _span(values: Sequence[object]) -> str:
    numbers = [
        value for value in values if isinstance(value, int | float) and not isinstance(value, bool)
    ]
    if len(numbers) == len(values):
        return f"{number(min(numbers))} to {number(max(numbers))}"
    return ", ".join(dict.fromkeys(map(str, values)))


def guards_table(report: BenchReport) -> Table | None:
    if not report.guards:
        return None
    return Table(
        ["guard", "baseline", "idea", "idea - baseline", "limit", "status"],
        list(map(_guard_cells, report.guards)),
        f"A guard holds if the whole {100 * (1 - report.protocol_notes.alpha):.4g}% interval of "
        "the paired difference is no worse than the limit.",
    )


def ablations_table(report: BenchReport) -> Table | None:
    if not report.ablations:
        return None
    rows = [
        [
            f"{name} ({settings_text(ablation.overrides)})",
            *scores_texts([ablation, ablation.whole]),
            difference_text(ablation.comparison),
            f"{ablation.p_adjusted:.2g}",
            ablation.part + f" ({', '.join(ablation.held_back_by)})" * bool(ablation.held_back_by),
        ]
        for name, ablation in report.ablations.items()
    ]
    return Table(
        ["ablation", "ablated", "whole idea", "whole - ablated", "p", "the part"],
        rows,
        f"Test {report.metric}. Each ablation is tuned again, and paired with the whole idea. "
        "The p-values and the intervals have Holm's correction.",
    )


def cost_table(report: BenchReport) -> Table:
    """Without the columns that are known for neither arm."""
    rows = [[side, *_cost_cells(cost)] for side, cost in report.cost.items()]
    header = ["per run", "parameters", "samples", "gradients", "seconds", "samples/s", "peak MB"]
    known = [at for at in range(len(header)) if any(row[at] != "n/a" for row in rows)]
    return Table([header[at] for at in known], [[row[at] for at in known] for row in rows])


def study_table(results: Sequence[ResultFields]) -> Table:
    return Table(
        ["idea", "track", "outcome", "next", "idea - baseline", "p", "needs", "held back by"],
        [
            [
                result.name,
                track_label(result),
                result.outcome,
                result.next or "",
                difference_text(result.bench_report.comparison),
                f"{result.bench_report.comparison.p_value:.2g}",
                f"{result.bench_report.protocol_notes.alpha:.2g}",
                ", ".join(
                    {
                        finding.code: None
                        for finding in result.findings
                        if finding.severity != "warning"
                    }
                ),
            ]
            for result in results
        ],
    )


def verdicts_table(kind: str, verdicts: Sequence[tuple[str, Verdict]]) -> Table:
    return Table(
        [kind, "n", "mean", "difference", "p", "threshold", "outcome"],
        [
            [
                name,
                str(verdict.n_idea),
                number(verdict.idea_mean),
                number(verdict.delta_mean, signed=True),
                f"{verdict.p_value:.2g}",
                f"{verdict.alpha:.2g}",
                verdict.outcome,
            ]
            for name, verdict in verdicts
        ],
    )


def audit_cells(audit: Audit) -> list[str]:
    p_value = audit.comparison.p_value if audit.comparison else None
    codes = {
        item.code + " (allowed)" * item.allowed: None
        for item in audit.findings
        if item.severity != "warning"
    }
    cause = (audit.error or "").removeprefix(f"{audit.file} cannot be audited. ")
    return [
        audit.outcome or "unreadable",
        "-" if audit.gain_pct is None else f"{audit.gain_pct:+.3g}%",
        *("-" if value is None else f"{value:.2g}" for value in (p_value, audit.q_value)),
        audit.file,
        cause or ", ".join(codes),
    ]


def difference_text(comparison: Comparison) -> str:
    interval = " to ".join(number(end, signed=True) for end in comparison.ci or ())
    return f"{number(comparison.delta_mean, signed=True)} ({interval or 'n/a'})"


def _guard_cells(guard: GuardReport) -> list[str]:
    means = [guard.baseline_mean, guard.idea_mean]
    decimals = decimals_for([guard.comparison.delta_mean] if guard.comparison else [], means)
    return [
        f"{guard.metric} ({guard.direction} is better)",
        *(with_decimals(mean, decimals) for mean in means),
        difference_text(guard.comparison) if guard.comparison else "n/a",
        f"{number(guard.limit, signed=True)} ({100 * guard.margin:.3g}%)",
        guard.status,
    ]


def _cost_cells(cost: Cost) -> list[str]:
    counts = (cost.parameters, cost.samples, cost.gradient_evaluations)
    megabytes = None if cost.peak_memory_bytes is None else cost.peak_memory_bytes / 1e6
    cells = [(count, ",.0f") for count in counts]
    cells += [(cost.seconds, ".3g"), (cost.samples_per_second, ",.0f"), (megabytes, ",.2f")]
    return ["n/a" if value is None else format(value, form) for value, form in cells]
