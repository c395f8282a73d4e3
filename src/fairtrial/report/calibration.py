"""A calibration in the terminal: for each track and protocol, a row for each scenario."""

from statistics import median

from rich.console import Console
from rich.text import Text

from fairtrial.report.console import table, text
from fairtrial.result.calibration import Calibration, Cell, Rate, ScenarioResult, TrackResult

_DESIGNS_PER_TABLE = 4


def print_calibration(console: Console, calibration: Calibration) -> None:
    alpha = calibration.alpha
    for track in calibration.tracks:
        console.print(Text.assemble((track.name, "bold"), "  ", text(track.description)))
        for columns in _column_groups(track):
            header = [_design(track.scenarios[0].cells[column]) for column in columns]
            console.print(table(["", *header], _rows(track, columns, alpha)))
            console.line()
    console.print(
        text(
            f'How often the verdict is "better" (or "worse", for a loss), in percent of '
            f"{calibration.replications:,} "
            "replications, with a 95% interval. Gains and losses are real; the rest are placebos, "
            f"which a calibrated protocol lets win at most {alpha / 2:.1%} of the time. A * marks "
            f'an interval wholly above {alpha:.0%}. "covered" is how often the reported interval '
            "holds the true gain, which should be 95% or more. Runs leave out the controls."
        )
    )


def _column_groups(track: TrackResult) -> list[list[int]]:
    """All designs side by side if they fit, and otherwise a table for each protocol."""
    cells = track.scenarios[0].cells
    groups: dict[str, list[int]] = {}
    for column, cell in enumerate(cells):
        groups.setdefault(cell.protocol * (len(cells) > _DESIGNS_PER_TABLE), []).append(column)
    return list(groups.values())


def _design(cell: Cell) -> str:
    size = f"budget {cell.budget}" if cell.budget else f"{cell.seeds} seeds" if cell.seeds else ""
    return f"{cell.protocol}\n{size}"


def _rows(track: TrackResult, columns: list[int], alpha: float) -> list[list[object]]:
    rows: list[list[object]] = []
    for scenario in track.scenarios:
        cells = [scenario.cells[column] for column in columns]
        if scenario.kind == "placebo":
            rows.append([scenario.name, *(_false_wins(cell.better, alpha) for cell in cells)])
        else:
            found = (cell.better if scenario.kind == "gain" else cell.worse for cell in cells)
            rows.append([_gain_name(scenario), *map(_percent, found)])
            rows.append(["  covered", *(_percent(cell.coverage) for cell in cells)])
            rows.append(["  runs", *(f"{cell.mean_runs:,.0f}" for cell in cells)])
            rows.append(["  the idea's", *(f"{cell.mean_idea_runs:,.1f}" for cell in cells)])
    placebos = [scenario.cells for scenario in track.scenarios if scenario.kind == "placebo"]
    if placebos:
        by_design = [[cells[column] for cells in placebos] for column in columns]
        worst = (
            max((cell.worse for cell in cells), key=lambda share: share.rate) for cells in by_design
        )
        runs = (median(cell.mean_runs for cell in cells) for cells in by_design)
        rows.append(['placebos: most "worse"', *(_false_wins(rate, alpha) for rate in worst)])
        rows.append(["placebos: median runs", *(f"{count:,.0f}" for count in runs)])
    return rows


def _gain_name(scenario: ScenarioResult) -> str:
    is_stated = scenario.name[-1].isdecimal() or scenario.true_gain_pct is None
    return scenario.name if is_stated else f"{scenario.name} {scenario.true_gain_pct:.0f}%"


def _false_wins(rate: Rate, alpha: float) -> Text:
    return text(f"{_percent(rate)}*", "red") if rate.ci[0] > alpha else text(_percent(rate))


def _percent(rate: Rate) -> str:
    value, low, high = (
        f"{100 * share:.{int(0 < share < 0.0995)}f}" for share in (rate.rate, *rate.ci)
    )
    return f"{value:>3} ({low}-{high})"
