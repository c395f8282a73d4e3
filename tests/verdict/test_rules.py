"""The fairness rules on descriptions written by hand."""

import pkgutil

import pytest
from fairtrial.verdict.description import ArmDescription, DataDescription, Overlap, Search
from fairtrial.verdict.from_runs import with_runs
from fairtrial.verdict.judge import Criteria, judge

from fairtrial.core.records import RunRecord, RunRequest
from fairtrial.core.space import centre_of, choice
from fairtrial.verdict import rules
from fairtrial.verdict.codes import SEVERITIES


def bars(baseline, idea):
    found = rules.apply_rules({"baseline": baseline, "idea": idea})
    return [(item.code, *item.bars) for item in found]


def ran(space, chose=None, *, key=None, custom=False, **measured):
    request = RunRequest(cfg=centre_of(space) | (chose or {}), seed=0)
    record = RunRecord(request=request, val=1.0, test=1.0, engine="loop", **measured)
    return with_runs(ArmDescription(space=space, length_key=key, custom_updates=custom), [record])


def test_every_file_is_a_registered_rule_with_its_own_code():
    names = [module.name for module in pkgutil.iter_modules(rules.__path__)]
    assert {getattr(rules, name).check for name in names} == set(rules.RULES)
    assert set(names) <= set(SEVERITIES)


def test_no_rule_fires_where_nothing_is_known():
    assert bars(ArmDescription(), ArmDescription()) == []


@pytest.mark.parametrize("key", ["epochs", "n_epochs", "max_steps"])
def test_a_longer_run_that_both_were_offered_excuses_its_own_cost_and_no_more(key):
    space = {key: choice(10, 20)}
    baseline = ran(space, samples=1000)
    assert bars(baseline, ran(space, {key: 20}, samples=2000)) == []
    assert bars(baseline, ran(space, {key: 20}, samples=4000)) == [("unequal_budget", "idea")]


def test_on_a_track_only_its_own_length_excuses_a_cost():
    space = {"epochs": 10, "steps": choice(1, 2)}
    baseline, idea = (ran(space, {"steps": n}, key="epochs", samples=1000 * n) for n in (1, 2))
    assert bars(baseline, idea) == [("unequal_budget", "idea")]


def test_a_longer_baseline_does_not_hide_a_costlier_idea():
    baseline = ran({"epochs": 18}, gradient_evaluations=1800)
    idea = ran({"epochs": 15}, gradient_evaluations=3000)
    assert bars(baseline, idea) == [("unequal_budget", "baseline"), ("unequal_budget", "idea")]


def test_with_set_steps_a_larger_batch_that_both_were_offered_is_fair():
    space = {"steps": 100, "batch": choice(8, 32)}
    baseline = ran(space, key="steps", samples=800)
    assert bars(baseline, ran(space, {"batch": 32}, key="steps", samples=3200)) == []
    assert bars(baseline, ran(space, key="steps", samples=3200)) == [("unequal_budget", "idea")]


@pytest.mark.parametrize(
    ("key", "found"), [("epochs", []), ("steps", [("unequal_budget", "idea")])]
)
def test_a_smaller_batch_buys_more_updates_in_epochs_but_not_in_steps(key, found):
    space, chose = {key: 100, "batch": choice(8, 32)}, {"batch": 32}
    baseline = ran(space, chose, key=key, updates=100)
    assert bars(baseline, ran(space, chose, key=key, custom=True, updates=400)) == found
    assert bars(baseline, ran(space, chose, key=key, custom=True, updates=100)) == []


def test_more_configurations_do_not_make_up_for_fewer_seeds():
    baseline, idea = (
        ArmDescription(search=Search(configurations=configurations, seeds=seeds))
        for configurations, seeds in ((6, 4), (3, 8))
    )
    assert bars(baseline, idea) == [("unequal_tuning", "baseline", "idea")]


@pytest.mark.parametrize(("shift", "outcome"), [(-1, "better"), (1, "worse"), (0, "equivalent")])
def test_overlapping_splits_leave_no_outcome_unless_allowed(shift, outcome):
    arm = ArmDescription(data=DataDescription(overlaps=[Overlap("training", "test", 5, 50)]))
    found = rules.apply_rules({"baseline": arm, "idea": arm})
    scores = range(10, 18), range(10 + shift, 18 + shift)
    assert judge(*scores, Criteria(direction="lower"), findings=found).outcome == "inconclusive"
    allowing = Criteria(direction="lower", allow=["data_leak"])
    assert judge(*scores, allowing, findings=found).outcome == outcome
