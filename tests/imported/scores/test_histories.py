"""A curve is one run, whatever its layout."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fairtrial as ft
from fairtrial.imported.scores.histories import shape_of


def curves(seeds=6, epochs=10, gain=0.05):
    """Losses that fall and then rise a little, so that the best is not the last."""
    rng = np.random.default_rng(1)
    return pd.DataFrame(
        {"arm": arm, "seed": seed, "epoch": epoch, "val_loss": loss + rng.normal(0, 0.004)}
        | {"test_loss": loss + rng.normal(0.1, 0.004)}
        for arm, shift in (("baseline", 0), ("idea", gain))
        for seed in range(seeds)
        for epoch in range(1, epochs + 1)
        for loss in [1 / epoch + 0.02 * epoch - shift]
    )


FRAME = curves()
ONE_RUN = FRAME[FRAME.seed == 0].drop(columns=["seed", "test_loss"])


def codes(result):
    return {it.code for it in result.findings if it.severity == "blocks"}


def assert_matches(result, rows, metric="val_loss", paired=True):
    first, second = (rows[rows.arm == arm][metric].to_numpy(float) for arm in ("baseline", "idea"))
    expected = stats.permutation_test(
        (first, second),
        lambda a, b, axis: b.mean(axis) - a.mean(axis),
        permutation_type="samples" if paired else "independent",
    )
    assert (result.paired, result.n_baseline, result.n_idea) == (paired, len(first), len(second))
    assert (result.delta_mean, result.p_value) == pytest.approx(
        (expected.statistic, expected.pvalue)
    )


def assert_no_verdict(result):
    assert (result.outcome, result.n_baseline, result.n_idea) == ("inconclusive", 1, 1)
    assert (result.ci, result.mde) == (None, None)
    assert result.idea_mean == pytest.approx(ONE_RUN.val_loss.iloc[-1])


@pytest.mark.parametrize(
    "name",
    ["epoch", "Step", "_step", "trainer/global_step", "iter", "timesteps_total", "t", "steps"],
)
def test_one_history_an_arm_gives_no_verdict(name):
    assert_no_verdict(ft.compare(ONE_RUN.rename(columns={"epoch": name}), metric="val_loss"))


def test_a_history_in_other_layouts():
    wide = ONE_RUN.pivot(index="epoch", columns="arm", values="val_loss")
    assert_no_verdict(ft.compare(wide, direction="lower"))
    assert_no_verdict(ft.compare(ONE_RUN.sample(frac=1, random_state=0)))
    assert_no_verdict(
        ft.compare(ONE_RUN.rename(columns={"epoch": "x"}), metric="val_loss", step_column="x")
    )
    keras = [{"loss": 1 / np.arange(1, 11), "val_loss": wide[arm].to_numpy()} for arm in wide]
    assert_no_verdict(ft.compare(*keras, metric="val_loss"))


def test_a_bare_curve_is_asked_about():
    lists = [list(rows.val_loss) for _, rows in curves(1, 7).groupby("arm")]
    with pytest.raises(ft.InputError, match=r"--rows steps.*--rows runs"):
        ft.compare(*lists, direction="lower")
    assert ft.compare(*lists, direction="lower", rows="steps").n_idea == 1
    assert ft.compare(*lists, direction="lower", rows="runs").n_idea == 7


@pytest.mark.parametrize("length", [5, 8, 12, 40])
def test_shapes_tell_curves_from_runs(length):
    rng, epochs = np.random.default_rng(length), np.arange(1, length + 1)
    runs = [shape_of(rng.normal(size=(2, length)).tolist()) for _ in range(300)]
    trained = [
        shape_of((1 / epochs + rng.normal(0, 0.01, (2, length))).tolist()) for _ in range(50)
    ]
    assert runs.count("curve") <= 3
    assert trained.count("curve") >= 48


def test_sorted_runs_and_durations_are_not_a_history():
    last = FRAME[FRAME.epoch == 10].sort_values(["arm", "val_loss"])[["arm", "val_loss"]]
    timed = last.assign(seconds=range(100, 112))
    assert_matches(ft.compare(timed, metric="val_loss"), last, paired=False)


def test_each_seeds_last_score_counts():
    last = FRAME[FRAME.epoch == 10]
    scheduled = FRAME.assign(lr=0.1 / FRAME.epoch)
    for table in (FRAME, scheduled, FRAME.sample(frac=1, random_state=0)):
        result = ft.compare(table, metric="val_loss")
        assert_matches(result, last)
        assert result.outcome == "better"
    assert_matches(ft.compare(FRAME.drop(columns="seed"), metric="val_loss"), last, paired=False)


def test_rows_of_two_splits_are_not_one_curve():
    both = pd.concat(
        [FRAME.assign(split="val"), FRAME.assign(split="train", val_loss=FRAME.test_loss)]
    )
    with pytest.raises(ft.InputError, match=r'Keep one with --where "split='):
        ft.compare(both, metric="val_loss")
    assert_matches(ft.compare(both, metric="val_loss", where="split=val"), FRAME[FRAME.epoch == 10])


def test_the_best_step_is_a_leak_unless_another_metric_chooses_it():
    best = FRAME.loc[FRAME.groupby(["arm", "seed"]).val_loss.idxmin()]
    leaked = ft.compare(FRAME, metric="val_loss", pick="best")
    assert_matches(leaked, best)
    assert (leaked.outcome, codes(leaked)) == ("inconclusive", {"selection_leak"})
    fair = ft.compare(FRAME, metric="test_loss", pick="best", select_on="val_loss")
    assert_matches(fair, best, "test_loss")
    assert fair.outcome == "better"


def test_a_run_that_was_cut_short_is_missing():
    cut = FRAME[~((FRAME.arm == "idea") & (FRAME.seed == 2) & (FRAME.epoch > 7))]
    result = ft.compare(cut, metric="val_loss")
    assert_matches(result, FRAME[(FRAME.epoch == 10) & (FRAME.seed != 2)])
    assert "missing_scores" in {it.code for it in result.findings}
    stopped = ft.compare(cut, metric="val_loss", early_stopping=True)
    assert_matches(stopped, cut.groupby(["arm", "seed"]).tail(1))


def test_a_curve_that_ends_in_nan_has_diverged_and_a_longer_arm_cannot_win():
    rows = FRAME.to_dict("records")[:-3]
    rows[-1]["val_loss"] = math.nan
    assert codes(ft.compare(rows, metric="val_loss")) == {"diverged"}
    longer = ft.compare(FRAME[(FRAME.arm == "idea") | (FRAME.epoch < 4)], metric="val_loss")
    assert (longer.outcome, codes(longer)) == ("inconclusive", {"unequal_budget"})


def first_below(frame, target, column="epoch"):
    return frame[frame.val_loss <= target].groupby(["arm", "seed"], as_index=False)[column].min()


def test_reach_counts_steps_or_seconds():
    timed = FRAME.assign(seconds=FRAME.epoch * np.where(FRAME.arm == "idea", 2.1, 2))
    for column in ("epoch", "seconds"):
        result = ft.compare(timed, metric="val_loss", reach=0.315, step_column=column)
        assert_matches(result, first_below(timed, 0.315, column), column)
        assert (result.outcome, result.direction) == ("better", "lower")
    accuracy = FRAME.assign(acc=1 - FRAME.val_loss)
    assert_matches(
        ft.compare(accuracy, metric="acc", reach=0.685), first_below(FRAME, 0.315), "epoch"
    )


def test_a_run_that_never_gets_there_is_censored_at_its_end():
    result = ft.compare(FRAME, metric="val_loss", reach=0.26)
    assert (result.outcome, result.baseline_mean) == ("better", 10)
    assert result.idea_mean == pytest.approx(first_below(FRAME, 0.26).epoch.mean())
    assert "censored" in {it.code for it in result.findings}
    brief = FRAME[(FRAME.arm == "idea") | (FRAME.epoch < 4)]
    assert codes(ft.compare(brief, metric="val_loss", reach=0.26)) == {"unequal_budget"}
    with pytest.raises(ft.InputError, match="No run reaches"):
        ft.compare(FRAME, metric="val_loss", reach=0)
    with pytest.raises(ft.InputError, match="needs each run's curve"):
        ft.compare(FRAME[FRAME.epoch == 10], metric="val_loss", reach=0.3)


def test_evaluating_more_often_wins_nothing():
    same = curves(gain=0)
    seldom = same[(same.arm == "idea") | (same.epoch % 5 == 0)]
    result = ft.compare(seldom, metric="val_loss", reach=0.45)
    assert (result.p_value < 0.05, result.outcome) == (True, "inconclusive")
    assert codes(result) == {"mixed_settings"}


def test_inf_among_times_is_censored_and_among_losses_diverged():
    def table(name):
        times = [900, 950, math.inf, 990, 920, 970, 940, 960, 930, 980, 910, 905]
        faster = [math.inf, *range(500, 610, 10)]
        return {"arm": ["baseline"] * 12 + ["idea"] * 12, name: times + faster}

    result = ft.compare(table("steps_to_target"), direction="lower", rows="runs")
    assert result.outcome == "better"
    assert result.idea_mean == pytest.approx((990 + sum(range(500, 610, 10))) / 12, rel=1e-3)
    assert "diverged" not in {it.code for it in result.findings}
    assert "diverged" in {it.code for it in ft.compare(table("loss"), rows="runs").findings}
    stuck = {"arm": ["baseline", "idea"] * 9, "steps_to_target": [100, 100] + [math.inf] * 16}
    assert ft.compare(stuck, direction="lower", margin=0.1).outcome == "inconclusive"
