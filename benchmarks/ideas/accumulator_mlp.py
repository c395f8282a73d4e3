"""The accumulator MLP on each track, with the error of each partial sum.

python benchmarks/ideas/accumulator_mlp.py [CASE...]
"""

from trial_rows import run_cases

from fairtrial import ideas

NAME = "accumulator-mlp"
TRACKS = ("tabular", "heat", "dynamics", "vision", "sequence")
DEAR = ("dynamics", "vision", "sequence")


def fair(track):
    return lambda: (ideas.trial(NAME, track=track), {"seeds": 8 if track in DEAR else 16})


def v1(track):
    return lambda: (ideas.trial(NAME, track=track, protocol="v1"), {"protocol": "v1"})


CASES = {
    "default": fair(None),
    **{track: fair(track) for track in TRACKS},
    "reference-fair": lambda: (ideas.trial(NAME, protocol="v1"), {}),
    **{f"{track}-v1": v1(track) for track in TRACKS},
}

if __name__ == "__main__":
    run_cases(CASES, __doc__)
