"""The results that `ft.run` and `ft.compare` return, which can show themselves."""

from typing import TYPE_CHECKING

from fairtrial.report.page.document import to_html
from fairtrial.report.page.of_others import compared_page
from fairtrial.report.page.of_trials import trials_page
from fairtrial.result.imported import Compared
from fairtrial.result.result import ResultFields

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Result(ResultFields):
    """Whether an idea beat its baseline, and the evidence. Act on `outcome` or `next`.

    `ft.run` returns it, and `fairtrial schema` describes each of its fields.

    Example:
        >>> trial = ft.Trial(track=ft.track("tabular", epochs=1), idea=ft.Arm(clip_grad_norm=1.0))
        >>> result = ft.run(trial, seeds=2)
        >>> result.outcome, len(result.scored_runs())
        ('inconclusive', 4)
    """

    def plot(self) -> list["Figure"]:
        """The report's figures, as matplotlib's. `figure.get_label()` names each."""
        return [figure.plot() for figure in trials_page([self]).figures.values()]

    def _repr_html_(self) -> str:
        return to_html(trials_page([self]), whole=False)


class ComparedResult(Compared):
    """The verdict on scores made elsewhere. With several ideas, on the first of `ideas`."""

    def plot(self) -> list["Figure"]:
        """The report's figures, as matplotlib's. `figure.get_label()` names each."""
        return [figure.plot() for figure in compared_page(self, "").figures.values()]

    def _repr_html_(self) -> str:
        return to_html(compared_page(self, ""), whole=False)
