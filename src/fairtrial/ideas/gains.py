"""Predictions of a relative gain, on a track whose metric may point either way."""

import fairtrial as ft

PROBE_EXAMPLES = 2048


def error_ratio(
    track: ft.Track, name: str, *, at_most: float, relative_to: str, control: str
) -> ft.Prediction:
    """On the test score or, where higher is better, on the validation loss."""
    is_error = track.direction == "lower"
    return ft.Prediction(
        "score" if is_error else "val_loss",
        probe=None if is_error else _validation_loss,
        name=name,
        at_most=at_most,
        relative_to=relative_to,
        control=control,
    )


def _validation_loss(run: ft.Run) -> dict[str, float]:
    x, y = run.take(PROBE_EXAMPLES, "val")
    return {"val_loss": run.criterion(run.model(x), y).item()}
