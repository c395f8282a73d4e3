"""`ft.Result`, which can show itself."""

from fairtrial.report.page.document import to_html
from fairtrial.report.page.of_trials import trials_page
from fairtrial.result.result import ResultFields


class Result(ResultFields):
    """Whether an idea beat its baseline, and the evidence. Act on `outcome` or `next`.

    `ft.run` returns it, and `fairtrial schema` describes each of its fields.

    Example:
        >>> trial = ft.Trial(track=ft.track("tabular", epochs=1), idea=ft.Arm(clip_grad_norm=1.0))
        >>> result = ft.run(trial, seeds=2)
        >>> result.outcome, len(result.scored_runs())
        ('inconclusive', 4)
    """

    def _repr_html_(self) -> str:
        return to_html(trials_page([self]), whole=False)
