"""What the scored runs themselves say against a comparison."""

from collections.abc import Mapping, Sequence

import numpy as np

from fairtrial.checks.budget import larger_side, parameter_mismatch
from fairtrial.checks.codes import BOTH, finding, other
from fairtrial.result.comparison import Finding
from fairtrial.runs import Cfg, RunRecord
from fairtrial.trial.space import Log, Space, offered
from fairtrial.vocabulary import Direction, Side, loss_sign

_LENGTH_KEYS = ("epochs", "steps")
_BATCH_KEYS = ("batch", "batch_size")
_COSTS = {"gradient_evaluations": "gradient evaluations", "samples": "samples"}
_ADVICE = (
    "Compare at equal cost with --equal-compute, or accept the cost with --allow unequal_budget."
)


def mean_of(records: Sequence[RunRecord], name: str) -> float | None:
    values = [getattr(record, name) for record in records]
    return None if None in values else float(np.mean(values))


def why_collapsed(records: Sequence[RunRecord], direction: Direction) -> str | None:
    finite = [record for record in records if np.isfinite(record.test)]
    constant = sum(record.predicts_constant for record in finite)
    if 2 * constant > len(finite):
        return f"predicts nearly a constant on {constant} of {len(records)} seeds"
    score, floor = (mean_of(finite, name) if finite else None for name in ("test", "constant_test"))
    if score is not None and floor is not None and loss_sign(direction) * (score - floor) >= 0:
        return f"scores {score:.4g}, no better than a constant predictor's {floor:.4g}"
    return None


def collapsed(records: Mapping[str, Sequence[RunRecord]], direction: Direction) -> list[Finding]:
    """A collapsed idea can still lose, but beating a collapsed baseline shows nothing."""
    return [
        finding(
            "collapsed",
            f"The {side} {reason}. Check for saturated units, unscaled targets and too short a "
            "training.",
            bars=BOTH if side == "baseline" else [side],
        )
        for side in BOTH
        if (reason := why_collapsed(records[side], direction))
    ]


def unequal_parameters(records: Mapping[str, Sequence[RunRecord]]) -> list[Finding]:
    return parameter_mismatch(*(mean_of(records[side], "parameters") for side in BOTH))


def repeated_scores(records: Mapping[str, Sequence[RunRecord]]) -> list[Finding]:
    scores = [{record.test for record in records[side]} for side in BOTH]
    if len(records["idea"]) < 2 or max(map(len, scores)) > 1 or scores[0] == scores[1]:
        return []
    message = (
        f"Each arm gave one and the same score on all {len(records['idea'])} seeds, so they are "
        "one run repeated. Make the seed decide the data split and the initialisation."
    )
    return [finding("duplicate_runs", message, bars=BOTH)]


def unequal_budget(
    spaces: Mapping[str, Space],
    cfgs: Mapping[str, Sequence[Cfg]],
    records: Mapping[str, Sequence[RunRecord]],
    *,
    equal_compute: bool,
) -> list[Finding]:
    """Under `equal_compute` the epochs differ on purpose, and only the gradient work counts."""
    found = _unoffered_batch(spaces, cfgs)
    if not equal_compute and (longer := _unoffered_length(spaces, cfgs)):
        return found + longer
    # Where both arms could choose the same lengths, the one that chose longer did so fairly.
    same_offer = spaces["baseline"].get("epochs") == spaces["idea"].get("epochs")
    for name, words in _COSTS.items():
        means = [mean for side in BOTH if (mean := mean_of(records[side], name)) is not None]
        if len(means) < len(BOTH):
            continue
        epochs = [
            np.mean([cfg.get("epochs", 1) for cfg in cfgs[side]]) if same_offer else 1
            for side in BOTH
        ]
        if larger := larger_side(*(mean / each for mean, each in zip(means, epochs, strict=True))):
            message = (
                f"A run of the idea takes {means[1]:,.0f} {words}, and one of the baseline "
                f"{means[0]:,.0f}, which favours the {larger}. {_ADVICE}"
            )
            return [*found, finding("unequal_budget", message, bars=[larger])]
        if equal_compute:
            break
    return found


def _unoffered_length(
    spaces: Mapping[str, Space], cfgs: Mapping[str, Sequence[Cfg]]
) -> list[Finding]:
    for key in _shared(spaces, _LENGTH_KEYS):
        for side in BOTH:
            offer = spaces[other(side)][key]
            most = offer.max if isinstance(offer, Log) else max(offered(offer))
            if (used := max(cfg[key] for cfg in cfgs[side])) > most:
                message = (
                    f"The {side} trains for {used:g} {key}, and the {other(side)} was offered at "
                    f"most {most:g}. {_ADVICE}"
                )
                return [finding("unequal_budget", message, bars=[side])]
    return []


def _unoffered_batch(
    spaces: Mapping[str, Space], cfgs: Mapping[str, Sequence[Cfg]]
) -> list[Finding]:
    for key in _shared(spaces, _BATCH_KEYS):
        offers = {side: offered(spaces[side][key]) for side in BOTH}
        favoured: list[Side] = [
            side
            for side in BOTH
            if not isinstance(spaces[other(side)][key], Log)
            and any(cfg[key] not in offers[other(side)] for cfg in cfgs[side])
        ]
        if favoured:
            sizes = {side: ", ".join(map(str, offers[side])) for side in BOTH}
            message = (
                f"The idea's {key} is {sizes['idea']} and the baseline's {sizes['baseline']}, "
                "which changes the number of updates. Offer both arms the same sizes with "
                "ft.choice, or accept the difference with --allow unequal_budget."
            )
            return [finding("unequal_budget", message, bars=favoured)]
    return []


def _shared(spaces: Mapping[str, Space], keys: Sequence[str]) -> list[str]:
    return [key for key in keys if all(key in spaces[side] for side in BOTH)]
