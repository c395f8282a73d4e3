"""The built-in tracks, by name."""

import inspect
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any

from fairtrial.core.catalogue import STANDARD_TRACKS, builder
from fairtrial.core.errors import InputError, unknown
from fairtrial.data.track import Track


@dataclass(frozen=True, kw_only=True, eq=False)
class BuiltinTrack(Track):
    options: Mapping[str, Any] = field(default_factory=dict)
    """Those that the user chose."""
    is_as_built: bool = field(default=False, init=False)
    """False for a copy made with `dataclasses.replace`, which may differ in anything."""


def track(name: str, **options: Any) -> Track:
    """Build a built-in or plugged-in track with other options.

    Args:
        name: One of the tracks that `fairtrial list` names.
        **options: That track's options, such as `n_train` and `epochs`, or `steps` and `text`.

    Example:
        >>> ft.track("tabular", n_train=2000, epochs=40).default_arm().space["epochs"]
        40
    """
    defaults = default_options(name)
    for key, value in options.items():
        if key not in defaults:
            raise unknown(f"option of track {name!r}:", key, defaults)
        _check_option(key, value, defaults[key])
    built = builder("track", name)(**options)
    if not isinstance(built, Track):
        raise InputError(f"The track {name!r} built a {type(built).__name__}, not an ft.Track.")
    parts: dict[str, Any] = {each.name: getattr(built, each.name) for each in fields(Track)}
    parts |= {"name": name, "options": options}
    named = BuiltinTrack(**parts)
    object.__setattr__(named, "is_as_built", True)
    return named


def default_options(name: str) -> dict[str, Any]:
    parameters = inspect.signature(builder("track", name)).parameters
    return {key: each.default for key, each in parameters.items()}


def _check_option(key: str, value: Any, default: object) -> None:
    if isinstance(default, bool):
        fits, wanted = isinstance(value, bool), "true or false"
    elif isinstance(default, int):
        fits, wanted = type(value) is int and value > 0, "a positive whole number"
    elif isinstance(default, float):
        fits, wanted = isinstance(value, Real) and float(value) >= 0, "a number, at least 0"
    elif isinstance(default, str):
        fits, wanted = isinstance(value, str | os.PathLike), "a str"
    else:
        fits, wanted = isinstance(value, type(default)), f"a {type(default).__name__}"
    if not fits:
        raise InputError(f"The track option {key} must be {wanted}, got {value!r}.")


def has_shipped_recipe(track: Track) -> bool:
    """Whether it is a standard track with the very options for which its recipe was tuned."""
    if not (isinstance(track, BuiltinTrack) and track.name in STANDARD_TRACKS):
        return False
    defaults = default_options(track.name)
    return track.is_as_built and all(value == defaults[key] for key, value in track.options.items())
