"""Rules on what each arm had to train with: parameters, data, steps and time."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from numbers import Real
from statistics import fmean, median
from typing import Any

import numpy as np

from fairtrial.core.param_names import WORK_UNITS, is_batch_size, is_length, work_counters
from fairtrial.core.records import RunRecord, mean_of
from fairtrial.core.space import Range, number_in, offered
from fairtrial.core.vocabulary import BOTH, Side, other
from fairtrial.result.comparison import Finding
from fairtrial.verdict.codes import finding
from fairtrial.verdict.criteria import Criteria
from fairtrial.verdict.table import Amount, ArmRuns, Offer, RunTable

TOLERANCE = 0.05
# Wall time also varies with the machine's load, and with how long a process takes to start.
_CLEARLY_LONGER, _JITTER_SECONDS = 1.2, 0.1
_OR_ALLOW = "or accept the difference with --allow unequal_budget."
_MATCH_COSTS = f"Match the costs, as `run --equal-compute` does, {_OR_ALLOW}"


# What the records show


def with_work(arm: ArmRuns) -> ArmRuns:
    """`arm`, with the sizes, costs, lengths and batch sizes that its records show."""
    records = arm.records
    offers = {
        key: offer
        for key, entry in (arm.space or {}).items()
        if (offer := _offer(key, entry, [record.cfg[key] for record in records], arm.accumulate))
    }
    costs = {
        name.replace("_", " "): mean
        for name in ("gradient_evaluations", "samples")
        if (mean := mean_of(records, name)) is not None
    }
    for unit, runs in _logged_work(records).items():
        costs.setdefault(unit, fmean(whole for _, _, whole in runs))
    seconds = [
        record.seconds
        for record in records
        if record.seconds is not None and record.status == "finished"
    ]
    return replace(arm, offers=offers, sizes=sizes_of(records), costs=costs, seconds=seconds)


def sizes_of(records: Sequence[RunRecord]) -> dict[str, float]:
    parameters = mean_of(records, "parameters")
    return {} if parameters is None else {"trainable parameters": parameters}


def _logged_work(records: Sequence[RunRecord]) -> dict[str, list[tuple[RunRecord, float, float]]]:
    """By unit: each run, how far its log says it came, and how far the furthest like it did."""
    found = defaultdict(list)
    for record in records:
        if record.engine == "external" and record.status == "finished":
            length = [
                value for key, value in record.cfg.items() if is_length(key) or is_batch_size(key)
            ]
            for unit, key in work_counters(record.logged).items():
                found[unit].append((record, record.logged[key].last, length))
    return {
        unit: [
            (record, done, max(theirs for _, theirs, alike in runs if alike == length))
            for record, done, length in runs
        ]
        for unit, runs in found.items()
    }


def _offer(key: str, entry: Any, used: list[Any], accumulate: int) -> Offer | None:
    """A batch size counts the examples in one update."""
    if not (is_length(key) or is_batch_size(key)):
        return None
    factor = accumulate if key == "batch" else 1
    used = [_as_number(value) for value in used]
    used = used if factor == 1 else [factor * value for value in used]
    offer = Offer(kind="length" if is_length(key) else "batch", used=used)
    if isinstance(entry, Range):
        return replace(offer, least=factor * max(1, entry.min), most=entry.max)
    values = tuple(map(_as_number, offered(entry)))
    if not all(isinstance(value, Real) for value in values):
        return None
    values = tuple(factor * value for value in values)
    least, most = min(values, default=1), max(values, default=math.inf)
    return replace(offer, values=frozenset(values), least=least, most=most)


def _as_number(value: Any) -> Any:
    return value if (number := number_in(value)) is None else number


# The rules


def parameter_mismatch(table: RunTable, criteria: Criteria) -> Iterator[Finding]:
    baseline, idea = table.baseline.sizes, table.idea.sizes
    for name in filter(idea.__contains__, baseline):
        if favoured := _favoured_sides(baseline[name], idea[name]):
            message = (
                f"{_difference_text(name, baseline[name], idea[name], favoured)} Match them within "
                "5% (ft.widen_to_match builds such a baseline), or accept the difference with "
                "--allow parameter_mismatch."
            )
            yield finding("parameter_mismatch", message, bars=favoured)


def unequal_budget(table: RunTable, criteria: Criteria) -> Iterator[Finding]:
    """An arm that had more to train with than the other was offered cannot win."""
    if criteria.equal == "time":
        for side in BOTH:
            if evidence := _takes_longer(table, side, 1 + TOLERANCE):
                message = f"{evidence} Train both for the same time, {_OR_ALLOW}"
                yield finding("unequal_budget", message, bars=[side])
        return
    yield from _batch_sizes(table)
    barred: set[str] = set()
    for item in (*_lengths(table), *_costs(table), *_unseen_work(table)):
        if not barred.issuperset(item.bars):  # a longer run also costs more: say so once
            barred.update(item.bars)
            yield item
    for side in BOTH:
        yield from _updates(table, side)
        yield from _lengths_of_one_arm(table, side)


def unfinished_runs(table: RunTable, criteria: Criteria) -> Iterator[Finding]:
    """A run that ends before its arm's others has no final score, whatever it logged last."""
    for side in BOTH:
        arm = table.arms[side]
        short = {
            record.seed: f"{done:,.6g} of {whole:,.6g} {unit}"
            for unit, runs in _logged_work(arm.records).items()
            for record, done, whole in runs
            if done < (1 - TOLERANCE) * whole
        }
        if criteria.equal == "time":
            usual = median(arm.seconds or [0.0])
            short = {
                record.seed: f"{record.seconds:.3g} of {usual:.3g} seconds"
                for record in arm.records
                if record.status == "finished" and _is_longer(usual, record.seconds or usual)
            }
        if short:
            runs = "; ".join(
                f"seed {seed} after {progress}" for seed, progress in list(short.items())[:4]
            )
            message = (
                f"{len(short)} of the {side}'s runs gave their last score before its others did "
                f"({runs}), so they have no final score. Find out why they ended. If they stop "
                "early on purpose, use --allow missing_scores; if they train for a fixed time, "
                "--equal time."
            )
            yield finding("missing_scores", message, bars=BOTH)


def larger_side(baseline: float | None, idea: float | None) -> Side | None:
    """The arm with over 5% more, if both amounts are known."""
    if baseline is None or idea is None:
        return None
    if max(baseline, idea) <= (1 + TOLERANCE) * min(baseline, idea):
        return None
    return "idea" if idea > baseline else "baseline"


def _batch_sizes(table: RunTable) -> Iterator[Finding]:
    for key, offers in _shared_offers(table, "batch").items():
        favoured = [
            side
            for side in BOTH
            if (values := offers[other(side)].values) and not values.issuperset(offers[side].used)
        ]
        if favoured:
            accumulates = any(table.arms[side].accumulate > 1 for side in BOTH)
            label = f"{key} times accumulate" if accumulates else key
            message = (
                f"The idea's {label} is {_listed(offers['idea'])} and the baseline's "
                f"{_listed(offers['baseline'])}, which changes the number or the size of the "
                f"updates. Offer both arms the same batch sizes, {_OR_ALLOW}"
            )
            yield finding("unequal_budget", message, bars=favoured)


def _lengths(table: RunTable) -> Iterator[Finding]:
    if table.equal_compute:
        return
    for key, offers in _shared_offers(table, "length").items():
        for side in BOTH:
            used, most = max(offers[side].used, default=-math.inf), offers[other(side)].most
            if used > most:
                message = (
                    f"The {side} trains for {used:g} {key}, and the {other(side)} was offered at "
                    f"most {most:g}. {_MATCH_COSTS}"
                )
                yield finding("unequal_budget", message, bars=[side])


def _lengths_of_one_arm(table: RunTable, side: Side) -> Iterator[Finding]:
    """Where no cost is known, the other arm's length lies unseen in its code."""
    rival = table.arms[other(side)]
    if rival.space is None or _shared_costs(table):
        return
    for key, offer in table.arms[side].offers.items():
        if offer.kind == "length" and key not in rival.space:
            message = (
                f"Only the {side} sets {key}, so nothing shows that the arms train equally long. "
                f"Put {key} in the {other(side)}'s space too, or report each run's steps."
            )
            yield finding("unequal_budget", message, mild=True)


def _costs(table: RunTable) -> Iterator[Finding]:
    names = _shared_costs(table)
    for name in names[:1] if table.equal_compute else names:
        first, second = table.baseline.costs[name], table.idea.costs[name]
        verdicts = [
            _favoured_sides(_per(first, ours), _per(second, theirs))
            for ours, theirs in (*_fairly_chosen_lengths(table, name), (1, 1))
        ]
        if all(verdicts):
            advice = _MATCH_COSTS
            if table.baseline.length_key is None and table.baseline.records:
                advice = f"Match them, use --equal time if runs take a fixed time, {_OR_ALLOW}"
            message = f"{_difference_text(name, first, second, verdicts[0])} {advice}"
            yield finding("unequal_budget", message, bars=verdicts[0])


def _unseen_work(table: RunTable) -> Iterator[Finding]:
    """With no count of steps, a longer time may mean more training."""
    if _shared_costs(table) or _same_choices(table, "length"):
        return
    if evidence := _takes_longer(table, "idea", _CLEARLY_LONGER):
        message = (
            f"{evidence} The runs report no steps or tokens, so it may simply train longer. Log "
            f'each run\'s steps, as in "step: 1000", {_OR_ALLOW}'
        )
        yield finding("unequal_budget", message, bars=["idea"])


def _takes_longer(table: RunTable, side: Side, factor: float) -> str | None:
    """By the quartiles, so that a slow first run or a busy moment decides nothing."""
    own, theirs = table.arms[side].seconds, table.arms[other(side)].seconds
    if not (len(own) and len(theirs)):
        return None
    if not _is_longer(np.quantile(own, 0.25), np.quantile(theirs, 0.75), factor):
        return None
    return (
        f"The {side}'s runs take about {median(own):.3g} seconds, and the {other(side)}'s "
        f"{median(theirs):.3g}."
    )


def _is_longer(seconds: float, than: float, factor: float = _CLEARLY_LONGER) -> bool:
    return seconds > factor * than + _JITTER_SECONDS


def _fairly_chosen_lengths(table: RunTable, cost: str) -> list[tuple[float, float]]:
    """Each arm's mean length, for every length that both chose from the same offer.

    An arm may choose to train for longer, so costs need only match per unit of such a length.
    """
    length_key, offers = table.baseline.length_key, table.baseline.offers
    lengths = _same_choices(table, "length")
    chosen = [length for key, length in lengths.items() if length_key in (None, key)]
    # With a set number of steps, a larger batch means more samples. With epochs, fewer steps.
    in_steps = length_key == "steps" if length_key else "steps" in offers and "epochs" not in offers
    for first, second in _same_choices(table, "batch").values():
        if cost == "steps":
            chosen += [(ours / first, theirs / second) for ours, theirs in chosen or [(1, 1)]]
        elif in_steps or (length_key is None and cost in WORK_UNITS and cost != "samples"):
            chosen += [(ours * first, theirs * second) for ours, theirs in chosen or [(1, 1)]]
    return chosen


def _same_choices(table: RunTable, kind: str) -> dict[str, tuple[float, float]]:
    found = {}
    for key, offers in _shared_offers(table, kind).items():
        ours, theirs = offers["baseline"], offers["idea"]
        same = (ours.values, ours.most) == (theirs.values, theirs.most)
        is_choice = ours.values is None or len(ours.values) > 1
        positive = all(
            not isinstance(amount, str) and amount > 0 for amount in (*ours.used, *theirs.used)
        )
        if same and is_choice and positive and ours.used and theirs.used:
            found[key] = fmean(ours.used), fmean(theirs.used)
    return found


def _updates(table: RunTable, side: Side) -> Iterator[Finding]:
    """An arm with its own step can split the batch without declaring it."""
    made = mean_of(table.arms[side].records, "updates")
    if not table.arms[side].custom_updates or made is None:
        return
    rival = table.arms[other(side)]
    most = max(_most_updates(rival, record) for record in rival.records)
    if made > (1 + TOLERANCE) * most:
        message = (
            f"The {side}'s step makes {made:,.0f} updates, and the {other(side)} could make about "
            f"{most:,.0f} at most, so it trains on smaller batches. Offer the {other(side)} as "
            f"many updates with ft.choice, {_OR_ALLOW}"
        )
        yield finding("unequal_budget", message, bars=[side])


def _most_updates(arm: ArmRuns, record: RunRecord) -> float:
    """The updates of this run at the longest length and the smallest batch size offered."""
    updates, key = record.updates or 0, arm.length_key or ""
    length, batch = arm.offers.get(key), arm.offers.get("batch")
    if length and length.values:
        updates *= length.most / record.cfg[key]
    if batch and key != "steps":  # steps count updates at any batch size
        updates *= record.cfg["batch"] * arm.accumulate / batch.least
    return updates


def _shared_costs(table: RunTable) -> list[str]:
    return [name for name in table.baseline.costs if name in table.idea.costs]


def _shared_offers(table: RunTable, kind: str) -> dict[str, dict[Side, Offer]]:
    return {
        key: {side: table.arms[side].offers[key] for side in BOTH}
        for key, offer in table.baseline.offers.items()
        if offer.kind == kind and key in table.idea.offers
    }


def _favoured_sides(baseline: Amount, idea: Amount) -> list[Side]:
    """The arm with over 5% more, or both if the amounts differ and are not numbers."""
    if isinstance(baseline, str) or isinstance(idea, str):
        return [] if baseline == idea else list(BOTH)
    return [larger] if (larger := larger_side(baseline, idea)) else []


def _difference_text(name: str, baseline: Amount, idea: Amount, favoured: list[Side]) -> str:
    effect = f"favour the {favoured[0]}" if len(favoured) == 1 else "decide the result"
    return (
        f"The arms differ in {name}: {_shown(idea)} for the idea and {_shown(baseline)} for the "
        f"baseline, which alone may {effect}."
    )


def _shown(amount: Amount) -> str:
    return amount if isinstance(amount, str) else format(amount, ",.0f" if amount >= 1000 else "g")


def _per(amount: Amount, length: float) -> Amount:
    return amount if isinstance(amount, str) else amount / length


def _listed(offer: Offer) -> str:
    values = sorted(
        offer.values or set(offer.used), key=lambda value: (isinstance(value, str), value)
    )
    return ", ".join(value if isinstance(value, str) else f"{value:g}" for value in values)
