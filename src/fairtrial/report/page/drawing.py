"""Drawing a report's figures with matplotlib, which is imported on first use."""

import io
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from fairtrial.report.console import printable

if TYPE_CHECKING:
    import matplotlib.figure
    from matplotlib.axes import Axes

BLUE, ORANGE, GREY, BLACK = "#1d5fb4", "#c2500a", "#9aa3b2", "#1c2330"
COLORS = {"baseline": BLUE, "idea": ORANGE}
# So that the arms differ in print without colour too.
MARKERS = {"baseline": "s", "idea": "o"}
LINES = {"baseline": "--", "idea": "-"}
_STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-4, 5),
    "lines.markersize": 4,
    "text.parse_math": False,  # names are the user's text
    "text.usetex": False,
}
# TrueType fonts, since publishers refuse Type 3, and the same bytes for the same figure.
_FILES: Any = {"pdf.fonttype": 42, "svg.hashsalt": "fairtrial"}
_LONGEST_LABEL = 48


@dataclass(frozen=True)
class Figure:
    title: str
    draw: Callable[["Axes"], None]
    caption: str
    gist: str | None = None
    """What a format without figures says instead, if the rest of the page does not."""
    is_strip: bool = False
    """It has only an x axis."""

    def plot(self) -> "matplotlib.figure.Figure":
        import matplotlib.figure

        height = 1.4 if self.is_strip else 2.7
        with matplotlib.rc_context(_STYLE):
            figure = matplotlib.figure.Figure(figsize=(4.4, height))
            figure.set_label(printable(self.title))
            # Fixed margins, since a layout engine draws everything twice.
            left = 0.05 if self.is_strip else 0.18
            figure.subplots_adjust(left, 0.5 / height, 0.95, 1 - 0.3 / height)
            axes = figure.subplots()
            if self.is_strip:
                axes.set(ylim=(0, 1), yticks=[])
                axes.spines["left"].set_visible(False)
            self.draw(axes)
        return figure

    def saved(self, form: Literal["svg", "pdf"]) -> bytes:
        import matplotlib

        out, date = io.BytesIO(), "Date" if form == "svg" else "CreationDate"
        # The warnings are of letters that the font lacks, and of scores near a float's limits.
        with matplotlib.rc_context(_FILES), warnings.catch_warnings(action="ignore"):
            self.plot().savefig(out, format=form, metadata={"Creator": "fairtrial", date: None})
        return out.getvalue()


def label(words: object) -> str:
    text = " ".join(printable(words).split())
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 3] + "..."


def set_axis(
    axes: "Axes", which: Literal["x", "y"], name: str, values: Iterable[float] = ()
) -> None:
    """Label an axis. It is logarithmic if `values` are positive and span over a factor of ten."""
    from matplotlib import ticker

    axis, values = axes.xaxis if which == "x" else axes.yaxis, list(values)
    axis.set_label_text(label(name))
    if values and 0 < 10 * min(values) < max(values):
        axes.set(**{f"{which}scale": "log"})
        is_wide = max(values) > 300 * min(values)
        axis.set_major_locator(ticker.LogLocator(subs=(1,) if is_wide else (1, 3), numticks=7))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_locator(ticker.NullLocator())
    else:
        axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))


def count_along_x(axes: "Axes", name: str) -> None:
    axes.set_xlabel(label(name))
    axes.locator_params("x", nbins=6, integer=True)


def legend(axes: "Axes", names: Mapping[str, str] | None = None) -> None:
    """Above the plot, where it hides nothing. `names` are by side."""
    from matplotlib.lines import Line2D

    names = names or {side: side for side in COLORS}
    axes.legend(
        [Line2D([], [], color=COLORS[side], marker=MARKERS[side], ls="") for side in names],
        [label(name) for name in names.values()],
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=2,
        frameon=False,
        borderpad=0,
        handletextpad=0,
    )


def mark_at_edge(axes: "Axes", x: float, marker: str, side: str, *, top: bool = True) -> None:
    edge = axes.get_xaxis_transform()
    axes.plot(x, 0.97 if top else 0.03, marker, color=COLORS[side], transform=edge)


def shade_beyond(axes: "Axes", x: float, *, above: bool) -> None:
    limits = axes.get_xlim()
    axes.axvspan(x, limits[above], color=GREY, alpha=0.2, lw=0)
    axes.set_xlim(limits)
