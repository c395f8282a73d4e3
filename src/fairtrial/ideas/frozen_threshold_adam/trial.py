"""Does the controller beat tuned Adam, and does it keep ten times the rate stable?"""

from functools import partial

import fairtrial as ft
from fairtrial.ideas.frozen_threshold_adam import arms

_OWN_TRACK = "sine"
_OVERSHOOT = 10
# Probing every step would take the trial past five minutes.
_PROBING = {"probe_every": 3}


def build(*, track: str | ft.Track | None, model: str | None, protocol: str) -> ft.Trial:
    if protocol == "v1":
        return _reference(track, model)
    track = track or _OWN_TRACK
    track = ft.track(track) if isinstance(track, str) else track
    is_own = track.name == _OWN_TRACK and track.domain == "optimizer"
    too_fast = {"lr": _OVERSHOOT * _usual_rate(track)}
    claim = partial(ft.Prediction, at=too_fast, over_seeds="median")
    controls = arms.remedies()
    predictions = [claim("peak_loss_ratio", name="no spike", at_most=2, control="adam")]
    if is_own:
        controls |= arms.replays(**_PROBING)
        replay = "shuffled-scales"
        predictions += [
            # A tenth of Adam's usual loss. A ratio would be void, since Adam collapses here.
            claim("final_loss", name="converges", at_most=0.008, control="adam"),
            claim("final_loss", name="timing", at_most=1 / 3, relative_to=replay, control=replay),
        ]
    return ft.Trial(
        track=track,
        baseline=ft.Arm(model=model),
        idea=arms.controller(**_PROBING),
        controls={name: arm.but(space=too_fast) for name, arm in controls.items()},
        predictions=predictions,
        track_choice="A smooth loss in full batches is where the frozen threshold holds best."
        if is_own
        else None,
    )


def _reference(track: str | ft.Track | None, model: str | None) -> ft.Trial:
    """As first reported: directional curvature alone, and a claim with no control."""
    space = {"lr": ft.log(0.003, 0.012), "epochs": 12, "batch": 64, "weight_decay": 1e-4}
    return ft.Trial(
        track=track or "dynamics",
        baseline=ft.Arm(model=model, space=space),
        idea=arms.controller(global_check=False),
        predictions=[ft.Prediction("max_w_after", at_most=2)],
        track_choice=None if track else "The idea concerns the stability of a dynamical system.",
    )


def _usual_rate(track: ft.Track) -> float:
    """The middle of the rates that the track declares."""
    rate = (track.default_arm().space or {})["lr"]
    listed = sorted(getattr(rate, "values", [getattr(rate, "centre", rate)]))
    return float(listed[len(listed) // 2])
