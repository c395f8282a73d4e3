"""On a standard track, an idea that is switched off keeps every setting of the recipe."""

import pytest
from engine_helpers import TINY_LANGUAGE

import fairtrial as ft
from fairtrial import ideas

SHORT = {"steps": 6, "n_train": 256, "n_val": 32, "n_test": 32}


@pytest.mark.parametrize("track", ["regression", "control", "language"])
@pytest.mark.parametrize(
    "name",
    ["accumulator-mlp", "frozen-threshold-adam", "multilevel-gradient", "shared-private-coupling"],
)
def test_switched_off_it_is_the_baseline(name, track):
    track = ft.track(track, **(TINY_LANGUAGE if track == "language" else SHORT))
    trial = ideas.trial(name, track=track)
    own = {part: value for part, value in vars(trial.idea).items() if value is not None}
    off = ft.train_model(track, trial.baseline.but(**own), trial.idea.off)
    assert off.scores["test"] == ft.train_model(track, trial.baseline).scores["test"]
