"""On equally many samples, does the multilevel gradient beat a batch of tuned size?"""

from typing import Any

import torch

import fairtrial as ft
from fairtrial.ideas import v1_figures
from fairtrial.ideas.multilevel_gradient import arms

_OWN_TRACK = "markov_stream_regression"
_CORRELATED = (_OWN_TRACK, "markov_long_stream", "pendulum_td")
_TD_TRACK = "markov_chain_td"
_WHY = "Consecutive samples are correlated, so a short batch's gradient is biased."
# An update takes 41 samples on average with a base batch of 8 and 5 levels.
_EQUAL_COST = {"lr": 0.1, "batch": 41, "levels": 5}
_LEVELS = ft.integer(2, 4, max=10)


def build(*, track: str | ft.Track | None, model: str | None, protocol: str) -> ft.Trial:
    track = track or _OWN_TRACK
    track = ft.track(track) if isinstance(track, str) else track
    if track.name == _TD_TRACK:
        if model or protocol == "v1":
            raise ft.InputError(f"On {_TD_TRACK}, this idea takes neither a model nor protocol v1.")
        return _temporal_difference(track)
    why = _WHY if track.name in _CORRELATED else None
    if protocol == "v1":
        return _reference(track, model, why)
    sizes = _batch_sizes(track)
    usual = getattr(sizes, "centre", sizes)
    return ft.Trial(
        track=track,
        baseline=ft.Arm(model=model, space={"batch": sizes}),
        idea=arms.multilevel(levels=_LEVELS, max_norm=ft.choice(None, 1.0)),
        controls={"shuffled": arms.shuffled(batch=usual)},
        predictions=[
            # Between 1 and the 0.44 of gradients whose lag-1 correlation is 0.9 squared.
            ft.Prediction(
                "variance_ratio",
                name="corrections cancel",
                probe=arms.variance_ratio,
                at_most=0.7,
                control="shuffled",
            )
        ],
        track_choice=why,
    )


def _temporal_difference(track: ft.Track) -> ft.Trial:
    return ft.Trial(
        track=track,
        baseline=ft.Arm(
            optimizer=lambda params, cfg: torch.optim.SGD(params, lr=cfg["lr"]),
            hooks=[ft.every(1, arms.average_last_half)],
            space={"batch": _batch_sizes(track)},
        ),
        idea=arms.multilevel(levels=_LEVELS),
        controls={"unweighted": arms.unweighted(**_EQUAL_COST)},
        predictions=[
            ft.Prediction(
                "score",
                name="removes the bias",
                at=_EQUAL_COST,
                at_most=0.1,
                relative_to="baseline",
                control="unweighted",
            )
        ],
        track_choice=_WHY,
    )


def _reference(track: ft.Track, model: str | None, why: str | None) -> ft.Trial:
    """As first reported, with a claim that has no control. The batch and the clip are guesses."""
    space = {"lr": ft.choice(0.001, 0.003, 0.006), "epochs": 8, "batch": 64}
    return ft.Trial(
        track=track,
        baseline=ft.Arm(model=model, space=space),
        idea=arms.multilevel(max_norm=5.0),
        predictions=[ft.Prediction("norm_ratio", probe=_norm_ratio, at_most=1)],
        mechanism_figures=v1_figures.multilevel,
        track_choice=why,
    )


def _norm_ratio(run: ft.Run) -> dict[str, float]:
    report = run.state["estimator"].report
    return {"norm_ratio": report.correction_norm / (report.gradient_norm or torch.nan)}


def _batch_sizes(track: ft.Track) -> Any:
    """A range around the track's size. Where it counts steps, a larger batch would be more data."""
    space = track.default_arm().space or {}
    if isinstance(batch := space["batch"], int) and track.steps is None:
        return ft.integer(max(1, batch // 2), 2 * batch, log=True)
    return batch
