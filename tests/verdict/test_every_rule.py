"""For every rule, a table on which it fires, and a table just like it on which it is quiet."""

import inspect
import math
import pkgutil
from importlib import import_module

import numpy as np
import pytest
from run_tables import BASELINE, GAIN, LOSS, NOISE, SAME, arm, judge, raised, record

from fairtrial.core.prediction import Guard, Prediction
from fairtrial.core.space import log
from fairtrial.result.bench_report import Reference, Replication
from fairtrial.verdict import rules
from fairtrial.verdict.codes import CODES
from fairtrial.verdict.rules import controls, scores, tuning, work
from fairtrial.verdict.table import (
    DataDescription,
    Hyperparameter,
    MatchedRuns,
    Offer,
    Overlap,
    Rematch,
    Search,
)

BOTH = "baseline idea"


def baseline(**fields):
    return {"baseline": arm(BASELINE, **fields)}


def idea(**fields):
    return {"idea": arm(GAIN, **fields)}


def searched(best, tried=(1, 2, 4), name="size", **fields):
    return Search(hyperparameters=[Hyperparameter(name=name, best=best, tried=tried, **fields)])


def runs(*values, **fields):
    return [record(value, seed, **fields) for seed, value in enumerate(values)]


def matched(ours, theirs):
    return [MatchedRuns(runs(ours, ours, engine="loop"), runs(theirs, theirs, engine="loop"))]


def replication(replicated):
    comparison = judge(BASELINE, GAIN if replicated else SAME).comparison
    return {"replication": Replication(seeds=[8], comparison=comparison, replicated=replicated)}


def rematch(retuned):
    scores = {"baseline": np.array(retuned) + np.roll(NOISE, 1) / 9, "idea": np.array(GAIN)}
    return {"rematches": [Rematch("idea", {"warmup": 0.5}, scores)]}


def reference(score):
    return {"reference": Reference(name="ridge", score=score, seeds=[0], baseline_score=10)}


def offers(key, kind, ours, theirs):
    """The baseline is offered `ours` and uses the first. The idea uses `theirs`."""

    def offer(values):
        return {key: Offer(kind=kind, used=values[:1], values=frozenset(values), most=max(values))}

    return baseline(offers=offer(ours)) | idea(offers=offer([theirs]))


def steps(*done):
    return idea(records=[record(seed=at, logged={"step": it}) for at, it in enumerate(done)])


def unread(key, entry, *, by_baseline=True):
    shared = {"space": {key: entry}, "cfg": {key: 0.1}}
    return baseline(unread=[key] if by_baseline else [], **shared) | idea(unread=[key], **shared)


def unpaired(values):
    return {"baseline": np.tile(BASELINE, 2), "idea": values, "paired": False}


def data(**fields):
    return {"data": DataDescription(**fields)}


FOUR_TRIES = Search(configurations=4, distinct_configurations=4, seeds=2)
ONE_TRY = Search(distinct_configurations=1)
HAS_DECAY = {"space": {"weight_decay": 0.1}, "cfg": {"weight_decay": 0.1}, "unread": []}
EPOCHS = {"space": {"epochs": 5}, "offers": {"epochs": Offer(kind="length", used=[5])}}
ONE_FAILURE = [math.nan, *GAIN[1:]]

# By rule: the code and the arms that it bars, a table that raises that, and one that does not.
CASES = {
    tuning.grid_edge: [
        ("grid_edge idea", baseline(search=searched(4)), baseline(search=searched(2))),
        (
            "grid_edge baseline",
            idea(search=searched(1)),
            idea(search=searched(0, tried=[0, 1, 2])),
        ),
        (
            "grid_edge idea",
            baseline(search=searched(2, open_ends=["highest"])),
            baseline(search=searched(4, open_ends=[])),
        ),
    ],
    tuning.sampled_grid: [
        ("sampled_grid idea", baseline(search=Search(sampled=True)), baseline(search=Search()))
    ],
    tuning.untuned_baseline: [
        (
            "untuned_baseline idea",
            baseline(search=Search(learning_rates=1), cfg={"lr": 0.1}),
            baseline(search=Search(learning_rates=3), cfg={"lr": 0.1}),
        ),
        (
            "untuned_baseline idea",
            baseline(search=Search(passed_over={"lr": 0.2})),
            baseline(search=Search(passed_over={"lr": 0.2}), declared_tuned=True),
        ),
        (
            "untuned_baseline idea",
            baseline(search=ONE_TRY) | idea(search=Search(distinct_configurations=3)),
            baseline(search=Search(distinct_configurations=3)) | idea(search=ONE_TRY),
        ),
        (
            "untuned_baseline idea",
            baseline(search=searched(2, limit=2)),
            idea(search=searched(2, limit=2)),
        ),
        (
            "untuned_baseline idea",
            baseline(search=searched(2, [1, 2, 6], listed=True)),
            baseline(search=searched(2, [1, 2, 5, 50], listed=True)),
        ),
    ],
    tuning.selection_leak: [
        ("selection_leak idea", idea(selected_by=["best step"]), {}),
        (f"selection_leak {BOTH}", {"score_filters": ["loss<1"]}, {}),
    ],
    tuning.unequal_tuning: [
        (
            "unequal_tuning idea",
            baseline(search=FOUR_TRIES) | idea(search=Search(configurations=5, seeds=2)),
            baseline(search=FOUR_TRIES) | idea(search=FOUR_TRIES),
        ),
        (
            "unequal_tuning idea",
            baseline(search=searched(2, name="lr")) | idea(cfg={"lr": 3}),
            baseline(search=searched(2, name="lr")) | idea(cfg={"lr": 4}),
        ),
        ("unequal_tuning idea", baseline(ignores_draw=True), {}),
    ],
    tuning.tuning_not_covered: [
        (
            "tuning_not_covered",
            {"tuning_caveat": ("Nothing was tuned", "Tune it.")},
            {"tuning_caveat": ("Nothing was tuned", "Tune it.")} | baseline(declared_tuned=True),
        ),
        (
            "tuning_not_covered",
            baseline(search=searched(2, name="lr", listed=True)),
            baseline(search=searched(2, name="lr")),
        ),
    ],
    tuning.unused_setting: [
        (
            f"unused_setting {BOTH}",
            unread("size", log(1, 4)),
            unread("size", log(1, 4), by_baseline=False),
        ),
        ("unused_setting", unread("size", 2), unread("size", 2, by_baseline=False)),
        (
            "unused_setting",
            unread("weight_decay", 0.1, by_baseline=False),
            baseline(**HAS_DECAY) | idea(**HAS_DECAY),
        ),
    ],
    controls.data_leak: [
        (f"data_leak {BOTH}", data(overlaps=[Overlap("training", "test", 5, 50)]), {}),
        (f"data_leak {BOTH}", data(target_copies=["price"]), {}),
    ],
    scores.lost_rematch: [
        ("untuned_baseline idea", rematch(GAIN), rematch(BASELINE)),
        ("budget_spent idea", {"unprobed": "baseline"}, {}),
    ],
    tuning.out_of_memory: [("diverged", idea(too_large=[{"width": 8}]), {})],
    controls.noisy_score: [
        ("noisy_score", *(baseline(records=runs(1, 2, 3, 4, jitter=it)) for it in (2.0, 0.01)))
    ],
    scores.fixed_test_set: [("fixed_test_set", data(fixed_test_size=100), {})],
    controls.protected_path: [(f"protected_path {BOTH}", {"protected_changes": ["eval.py"]}, {})],
    controls.off_switch: [
        ("off_switch_differs", {"switched_off": matched(1, 2)}, {"switched_off": matched(1, 1)}),
        ("no_off_switch", {"lacks_off_switch": True}, {"off": {"strength": 0}}),
    ],
    controls.inactive_idea: [
        (
            "inactive_idea",
            {"idea": SAME, "switched_on": matched(1, 1)},
            {"switched_on": matched(1, 2)},
        )
    ],
    controls.nondeterministic: [
        ("nondeterministic", idea(repeats=runs(9, 9.01)), idea(repeats=runs(9, 9))),
        ("nondeterministic", idea(repeats=runs(9, noisy_evaluation=True)), idea(repeats=runs(9))),
    ],
    controls.ignored_seed: [
        (f"duplicate_runs {BOTH}", idea(reseeded=runs(9, 9)), idea(reseeded=runs(*[math.nan] * 2)))
    ],
    controls.collapsed: [
        (
            "collapsed idea",
            idea(records=runs(9, 9, predicts_constant=True) + runs(9)),
            idea(records=runs(9, predicts_constant=True) + runs(9)),
        ),
        (
            f"collapsed {BOTH}",
            baseline(records=runs(10, constant_test=10)),
            baseline(records=runs(10, constant_test=11)),
        ),
    ],
    controls.weak_baseline: [("weak_baseline", reference(9), reference(11))],
    controls.not_replicated: [("not_replicated idea", replication(False), replication(True))],
    controls.budget_spent: [
        ("budget_spent baseline", idea(search=Search(cut_short=True)), idea(search=Search())),
        ("budget_spent idea", {"unfinished": ["the off switch was checked"]}, {}),
    ],
    controls.unverified_mechanism: [
        (
            "unverified_mechanism",
            {"predictions": [Prediction("norm", at_most=1)]},
            {"predictions": [Prediction("norm", at_most=1, control="baseline")]},
        ),
        ("unverified_mechanism", {"unexplained": ["an ablation"]}, {}),
    ],
    work.parameter_mismatch: [
        (
            f"parameter_mismatch {BOTH}",
            baseline(sizes={"model": "small"}) | idea(sizes={"model": "large"}),
            baseline(sizes={"model": "small"}) | idea(sizes={"model": "small"}),
        )
    ],
    work.unequal_budget: [
        (
            "unequal_budget idea",
            offers("epochs", "length", [5, 8], 10),
            offers("epochs", "length", [5, 10], 10),
        ),
        (
            "unequal_budget idea",
            offers("epochs", "length", [5], 10),
            offers("epochs", "length", [5], 10) | {"equal_compute": True},
        ),
        (
            f"unequal_budget {BOTH}",
            offers("batch", "batch", [32], 16),
            offers("batch", "batch", [16, 32], 16),
        ),
        (
            "unequal_budget",
            baseline(space={}) | idea(**EPOCHS),
            baseline(space={}, costs={"steps": 9}) | idea(costs={"steps": 9}, **EPOCHS),
        ),
    ],
    work.unfinished_runs: [(f"missing_scores {BOTH}", steps(100, 94), steps(100, 96))],
    scores.diverged: [
        ("diverged idea", {"idea": ONE_FAILURE, "paired": False}, {"paired": False}),
        (f"diverged {BOTH}", {"baseline": [math.nan] * 8}, {}),
    ],
    scores.too_few_seeds: [
        (
            "too_few_seeds",
            {"baseline": BASELINE[:5], "idea": GAIN[:5]},
            {"baseline": BASELINE[:5], "idea": GAIN[:5], "is_sequential": True},
        )
    ],
    scores.outlier_seeds: [("outlier_seeds", {"idea": [5, *GAIN[1:]]}, {"idea": [9.1, *GAIN[1:]]})],
    scores.unequal_spread: [
        (f"unequal_spread {BOTH}", unpaired([7, 8, 9.5]), unpaired([8, 8.1, 8.2]))
    ],
    scores.lead_from_tuning: [
        ("within_tuning_noise idea", baseline(allowance=1), baseline(allowance=0.5)),
        (
            "unequal_tuning idea",
            idea(search=Search(has_advantage=True)),
            baseline(search=Search(has_advantage=True)),
        ),
    ],
    scores.carried_state: [
        (
            f"carried_state {BOTH}",
            idea(repeats=runs(9, 5, 5, 5, digest="")),
            idea(repeats=runs(9, 8.9, 8.9, 8.9, digest="")),
        )
    ],
}


def judged(table):
    return judge(**{"baseline": BASELINE, "idea": GAIN, **table})


def test_every_rule_is_registered_and_has_a_case():
    names = [it.name for it in pkgutil.iter_modules(rules.__path__, f"{rules.__name__}.")]
    written = {
        function
        for module in map(import_module, names)
        for name, function in inspect.getmembers(module, inspect.isgeneratorfunction)
        if not name.startswith("_")
    }
    assert written == {*rules.RULES, *rules.SCORE_RULES} == set(CASES)


@pytest.mark.parametrize(
    ("expected", "fires", "quiet"),
    [pytest.param(*case, id=rule.__name__) for rule, cases in CASES.items() for case in cases],
)
def test_it_fires_and_stays_quiet(expected, fires, quiet):
    code, *bars = expected.split()
    outcome = "inconclusive" if "idea" in bars or code == "too_few_seeds" else "better"
    if CODES[code].severity == "invalid":
        outcome = "invalid"
    assert (raised(judged(fires)), judged(fires).outcome) == ([(code, *bars)], outcome)
    assert (raised(judged(quiet)), judged(quiet).outcome) == ([], "better")


def guarded(latencies, scores=GAIN, **fields):
    """The baseline's latency is 10 on average, and may rise by 5%."""

    def with_latency(scores, values):
        return arm(scores, records=[record(logged={"latency": it}) for it in values])

    arms = with_latency(BASELINE, BASELINE), with_latency(scores, latencies)
    return judge(*arms, guards=[Guard("latency", direction="lower", margin=0.05)], **fields)


@pytest.mark.parametrize("is_sequential", [True, False])
@pytest.mark.parametrize(
    ("latencies", "status", "advice"),
    [
        (SAME + 0.4, "holds", "keep"),
        (SAME + 0.6, "worse", "drop"),
        (BASELINE + 0.4 + 10 * NOISE, "not shown", "more_runs"),
    ],
)
def test_a_win_needs_each_guard_to_be_shown_to_hold(is_sequential, latencies, status, advice):
    judgement = guarded(latencies, is_sequential=is_sequential)
    assert (judgement.guards[0].status, judgement.next) == (status, advice)
    assert raised(judgement) == ([] if status == "holds" else [("guard_failed", "idea")])
    assert judgement.is_settled == (status != "not shown")


def test_a_guard_fails_where_only_the_idea_lacks_its_value():
    judgement = guarded([math.nan, *SAME[1:]])
    assert (raised(judgement), judgement.is_settled) == ([("guard_failed", "idea")], True)


def test_a_guard_does_not_shield_an_idea_that_loses():
    judgement = guarded(SAME + 1, LOSS)
    assert (judgement.outcome, raised(judgement)) == ("worse", [])
