"""Where the rules on work, repeats and controls draw their lines."""

import math
from dataclasses import replace

import numpy as np
import pytest
from run_tables import BASELINE, GAIN, LOSS, LOWER, SAME, arm, judge, raised, record

from fairtrial.core.space import centre_of, choice
from fairtrial.verdict.assess import findings_in
from fairtrial.verdict.criteria import Criteria
from fairtrial.verdict.rules.controls import differ
from fairtrial.verdict.rules.work import with_work
from fairtrial.verdict.table import ArmRuns, DataDescription, MatchedRuns, Overlap, RunTable, Search

EQUAL_TIME = Criteria(direction="lower", equal="time")
NO_WORSE = Criteria(direction="lower", goal="no-worse", margin=0.05)
COSTLIER_IDEA = [("unequal_budget", "idea")]
UNFINISHED = [("missing_scores", "baseline", "idea")]


def bars(baseline, idea, criteria=LOWER):
    found = findings_in(RunTable(arms={"baseline": baseline, "idea": idea}), criteria)
    return [(item.code, *item.bars) for item in found]


def ran(space, chose=None, *, key=None, custom=False, **measured):
    records = [record(cfg=centre_of(space) | (chose or {}), engine="loop", **measured)]
    return with_work(ArmRuns(records=records, space=space, length_key=key, custom_updates=custom))


def script(seconds=10.0, scores=BASELINE, **logged):
    """An arm that trains itself. Each amount is that of every run, or a list with each run's."""
    logged = {key: np.broadcast_to(it, 8).tolist() for key, it in logged.items()}
    seconds = np.broadcast_to(seconds, 8).tolist()
    records = [
        record(score, at, seconds=seconds[at], logged={key: it[at] for key, it in logged.items()})
        for at, score in enumerate(scores)
    ]
    return with_work(arm(scores, records=records, space={}))


def matched(baseline, idea, **fields):
    return MatchedRuns(*([record(it, **fields) for it in side] for side in (baseline, idea)))


def test_no_rule_fires_where_nothing_is_known():
    assert bars(ArmRuns(), ArmRuns()) == []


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
        ArmRuns(search=Search(configurations=configurations, seeds=seeds))
        for configurations, seeds in ((6, 4), (3, 8))
    )
    assert bars(baseline, idea) == [("unequal_tuning", "baseline", "idea")]


@pytest.mark.parametrize(("shift", "outcome"), [(-1, "better"), (1, "worse"), (0, "equivalent")])
def test_overlapping_splits_leave_no_outcome_unless_allowed(shift, outcome):
    data = DataDescription(overlaps=[Overlap("training", "test", 5, 50)])
    scores = range(10, 18), range(10 + shift, 18 + shift)
    assert judge(*scores, data=data).outcome == "inconclusive"
    assert judge(*scores, replace(LOWER, allow=["data_leak"]), data=data).outcome == outcome


@pytest.mark.parametrize("key", ["step", "global_step", "tokens", "epoch"])
@pytest.mark.parametrize(
    ("done", "found"), [(2000, COSTLIER_IDEA), (1040, []), (500, [("unequal_budget", "baseline")])]
)
def test_logged_work_must_be_equal(key, done, found):
    assert bars(script(**{key: 1000}), script(**{key: done})) == found


def test_equal_steps_do_not_hide_more_tokens():
    assert bars(script(step=10, tokens=1000), script(step=10, tokens=2000)) == COSTLIER_IDEA


@pytest.mark.parametrize(
    ("baseline", "idea", "found"),
    [
        (10, 20, COSTLIER_IDEA),
        (10, 11, []),
        (20, 10, []),
        (10, [60] + [10] * 7, []),  # a slow first run
        (0.01, 0.05, []),
    ],
)
def test_with_no_logged_work_an_idea_that_clearly_takes_longer_cannot_win(baseline, idea, found):
    assert bars(script(baseline), script(idea)) == found
    assert bars(script(baseline, step=100), script(idea)) == found
    assert bars(script(baseline, step=100), script(idea, step=100)) == []


def test_the_user_can_accept_a_slower_idea():
    arms = script(10), script(20, GAIN)
    assert (judge(*arms).outcome, judge(*arms).next) == ("inconclusive", "fix")
    assert judge(*arms, replace(LOWER, allow=["unequal_budget"])).outcome == "better"


@pytest.mark.parametrize(
    ("seconds", "found"), [(101, []), (110, COSTLIER_IDEA), (90, [("unequal_budget", "baseline")])]
)
def test_under_equal_time_steps_may_differ_and_seconds_may_not(seconds, found):
    steps = range(2000, 2800, 100)
    assert bars(script(100, step=1000), script(seconds, step=steps), EQUAL_TIME) == found


@pytest.mark.parametrize(("last", "found"), [(400, UNFINISHED), (990, [])])
def test_a_run_that_ends_early_has_no_final_score(last, found):
    arms = script(step=[1000] * 7 + [last]), script(step=1000)
    assert bars(*arms) == bars(*arms[::-1]) == found
    assert bars(script([100] * 7 + [last / 10]), script(100), EQUAL_TIME) == found


def test_a_diverged_run_is_not_also_unfinished():
    assert (
        bars(script(scores=[*BASELINE[:7], math.nan], step=[90] * 7 + [3]), script(step=90)) == []
    )


@pytest.mark.parametrize(
    ("repeats", "found", "outcome"),
    [
        ([9, 5, 5.01, 4.99], [("carried_state", "baseline", "idea")], "inconclusive"),
        ([9, 9.01, 8.98, 9.02], [], "better"),  # a GPU's noise
        ([9, 5, 12, 14], [], "better"),  # a run that is noisy by itself
    ],
)
def test_a_repeat_that_moves_far_more_than_seeds_do_has_carried_state(repeats, found, outcome):
    judgement = judge(BASELINE, arm(GAIN, repeats=list(map(record, repeats))))
    assert (raised(judgement), judgement.outcome) == ([*found, ("nondeterministic",)], outcome)


def test_exact_repeats_and_tied_accuracies_carry_no_state():
    assert raised(judge(BASELINE, arm(GAIN, repeats=[record(9), record(9)]))) == []
    one_example_apart = list(map(record, [0.90, 0.91, 0.91, 0.91]))
    judgement = judge([0.95] * 8, arm([0.90] * 8, repeats=one_example_apart))
    assert (raised(judgement), judgement.outcome) == ([("nondeterministic",)], "better")


def test_a_repeat_that_starts_from_other_weights_has_carried_state():
    repeats = [record(start_digest=it) for it in "ab"]
    assert bars(ArmRuns(), ArmRuns(repeats=repeats)) == [("carried_state", "baseline", "idea")]


@pytest.mark.parametrize(
    ("baseline", "idea", "answer"),
    [
        ([1.0], [1.0], False),
        ([1.0], [1.1], None),
        ([1.0, 1.002], [1.001, 1.003], False),  # a GPU's noise
        ([0.9, 0.9], [0.91, 0.91], None),  # accuracies that tie by chance
        ([0.9, 0.9, 0.91], [0.91, 0.91, 0.92], False),
        ([0.9] * 4, [0.91] * 4, True),
        ([1.0, 1.002, 1.001, 0.999], [1.1, 1.103, 1.101, 1.098], True),
    ],
)
def test_the_off_switch_differs_only_beyond_the_noise_of_repeats(baseline, idea, answer):
    runs = matched(baseline, idea)
    assert differ(runs) is answer
    assert judge(BASELINE, GAIN, switched_off=[runs]).outcome == ("invalid" if answer else "better")


def test_on_a_track_one_exact_repeat_shows_that_there_is_no_noise():
    assert differ(matched([1.0, 1.0], [1.0001, 1.0001], engine="loop")) is True


@pytest.mark.parametrize(
    ("criteria", "fields", "logged", "outcome"),
    [
        (LOWER, {}, {}, "invalid"),
        (LOWER, {}, {"acted": 1}, "invalid"),
        (LOWER, {}, {"acted": 0}, "equivalent"),
        (LOWER, {"is_same_code": True}, {}, "equivalent"),
        (NO_WORSE, {}, {}, "no_worse"),
    ],
)
def test_different_code_with_identical_scores_is_invalid(criteria, fields, logged, outcome):
    same = [matched([1.0], [1.0])]
    judgement = judge(BASELINE, script(**logged), criteria, switched_on=same, **fields)
    assert (judgement.outcome, raised(judgement)) == (outcome, [("inactive_idea",)])
    assert ("look for" in judgement.findings[0].message) == (outcome == "invalid")


@pytest.mark.parametrize("runs", [[(1.0, 1.0), (1.0, 0.9)], [(math.nan, math.nan)]])
def test_one_tie_or_shared_divergence_is_not_inactivity(runs):
    on = [matched([ours], [theirs]) for ours, theirs in runs]
    assert raised(judge(BASELINE, GAIN, switched_on=on)) == []


def test_an_idea_that_does_not_act_cannot_differ():
    assert judge(BASELINE, script(scores=GAIN, acted=0)).outcome == "invalid"
    assert judge(BASELINE, script(scores=GAIN, acted=[0] * 7 + [1])).outcome == "better"
    on = [matched([1.0] * 4, [0.9] * 4)]
    assert judge(BASELINE, script(scores=SAME, acted=0), switched_on=on).outcome == "invalid"


@pytest.mark.parametrize("source", ["best step", "best run", "test score", "single score"])
def test_an_arm_whose_judged_score_also_chose_cannot_win(source):
    judgement = judge(BASELINE, arm(GAIN, selected_by=[source]))
    assert (judgement.outcome, raised(judgement)) == ("inconclusive", [("selection_leak", "idea")])
    assert judge(BASELINE, arm(LOSS, selected_by=[source])).outcome == "worse"


def test_a_search_that_the_budget_ended_cannot_be_beaten():
    cut = Search(cut_short=True)
    beaten = judge(arm(BASELINE, search=cut), GAIN)
    assert (raised(beaten), beaten.next) == ([("budget_spent", "idea")], "more_runs")
    assert judge(BASELINE, arm(LOSS, search=cut)).outcome == "inconclusive"
    assert judge(BASELINE, arm(GAIN, search=cut)).outcome == "better"


def test_checks_that_the_budget_left_undone_bar_only_a_win():
    undone = {"unfinished": ["the off switch was checked"]}
    assert raised(judge(BASELINE, GAIN, **undone)) == [("budget_spent", "idea")]
    assert judge(BASELINE, LOSS, **undone).outcome == "worse"
    assert judge(BASELINE, GAIN, unexplained=["an ablation"]).outcome == "better"


def test_a_baseline_that_ignores_a_tuned_key_is_untuned_unless_declared_tuned():
    baseline = ArmRuns(search=Search(), ignored=["lr"])
    assert bars(baseline, ArmRuns()) == [("untuned_baseline", "idea")]
    assert bars(replace(baseline, declared_tuned=True), ArmRuns()) == []


@pytest.mark.parametrize(
    ("scores", "found"), [([1, 1, 1], [("duplicate_runs", "baseline", "idea")]), ([1, 1, 2], [])]
)
def test_an_arm_that_ignores_its_seed_has_one_run(scores, found):
    assert bars(ArmRuns(reseeded=list(map(record, scores))), ArmRuns()) == found
