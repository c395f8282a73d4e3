"""Shared-private coupling on each track, against its controls and the single models.

python benchmarks/ideas/shared_private_coupling.py [CASE...]
"""

from dataclasses import replace

from trial_rows import run_cases, with_space

import fairtrial as ft
from fairtrial import ideas

NAME = "shared-private-coupling"
TRACKS = ("dynamics", "tabular", "vision", "sequence", "multi_view")
DEAR = ("vision", "sequence")
# The baseline has no use for unlabelled inputs, so on the views the idea always costs more.
ALLOWED = {"multi_view": ["unequal_budget"]}


def fair(track):
    settings = {"seeds": 16 if track in (None, "dynamics") else 8, "allow": ALLOWED.get(track, ())}
    return lambda: (ideas.trial(NAME, track=track), settings)


def v1(track):
    def case():
        trial = ideas.trial(NAME, track=track, protocol="v1")
        if track != "dynamics":
            trial = replace(trial, controls={}, predictions=())
        return trial, {"protocol": "v1"}

    return case


def varied(track, **space):
    settings = {"seeds": 8, "allow": ALLOWED.get(track, ())}
    return lambda: (
        with_space(ideas.trial(NAME, track=track), **space),
        settings,
    )


CASES = {
    "default": fair(None),
    **{track: varied(track) if track in DEAR else fair(track) for track in TRACKS},
    **{f"{track}-v1": v1(track) for track in TRACKS},
    "consensus": varied("dynamics", coupling=0.0, consensus=0.03),
    **{f"rank-{rank}": varied("multi_view", rank=rank, coupling=3.0) for rank in (4, 8, 12, 16)},
}


def against_controls(name, report):
    """The idea against each control and single model, seed by seed."""
    direction = report.metric_direction.split()[0]
    for control, scores in report.controls.items():
        found = ft.compare(scores.per_seed, report.idea.per_seed, direction=direction, paired=True)
        print(f"{name}, against {control}: {found.outcome}, p = {found.p_value:.2g}")


if __name__ == "__main__":
    for name, result in run_cases(CASES, __doc__).items():
        against_controls(name, result.bench_report)
