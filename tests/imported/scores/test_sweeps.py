"""Choosing from a sweep within each seed or study, and tests over many tasks."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fairtrial as ft

DATA = Path(__file__).parents[4] / "shared" / "data"
RATES = (0.001, 0.002, 0.004, 0.008)
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the public data files are absent")


def sweep(baseline=RATES, idea=RATES, unit="seed"):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {"arm": arm, unit: seed, "trial": trial, "lr": lr}
        | {name: loss + rng.normal(0, 0.01) for name in ("val_loss", "test_loss")}
        for arm, rates, gain in (("baseline", baseline, 0), ("idea", idea, 0.1))
        for seed in range(7)
        for trial, lr in enumerate(rates)
        for loss in [1 + 0.1 * np.log2(lr / 0.003) ** 2 - gain]
    )


def judged(table, **options):
    result = ft.compare(table, **{"metric": "test_loss", "select_on": "val_loss"} | options)
    return result.outcome, {it.code for it in result.findings if "idea" in it.bars}


@pytest.mark.parametrize(("unit", "p_value"), [("seed", 2 / 128), ("sweep_no", 2 / 3432)])
def test_validation_chooses_and_test_judges(unit, p_value):
    table = sweep(unit=unit)
    means = (
        table.loc[table.groupby(["arm", unit]).val_loss.idxmin()].groupby("arm").test_loss.mean()
    )
    study = None if unit == "seed" else unit
    result = ft.compare(table, metric="test_loss", select_on="val_loss", study_column=study)
    assert (result.outcome, result.p_value) == ("better", pytest.approx(p_value))
    assert (result.baseline_mean, result.idea_mean) == pytest.approx(tuple(means))


def test_the_choosing_metric_has_its_own_direction_and_curves_are_reduced_first():
    table = sweep()
    expected = ft.compare(table, metric="test_loss", select_on="val_loss").delta_mean
    accuracy = table.assign(val_acc=-table.val_loss)
    assert ft.compare(accuracy, metric="test_loss", select_on="val_acc").delta_mean == expected
    early = table.assign(epoch=1, val_loss=table.lr, test_loss=5)
    curves = pd.concat([early, table.assign(epoch=2)]).drop(columns="trial")
    assert ft.compare(curves, metric="test_loss", select_on="val_loss").delta_mean == expected


def test_unfair_sweeps_block():
    assert judged(sweep()) == ("better", set())
    assert judged(sweep(idea=(*RATES, 0.016))) == ("inconclusive", {"unequal_tuning"})
    assert judged(sweep(baseline=(*RATES, 0.016))) == ("better", set())
    assert judged(sweep(baseline=[rate / 4 for rate in RATES])) == ("inconclusive", {"grid_edge"})
    assert judged(sweep(), select_on="test_loss") == ("inconclusive", {"selection_leak"})
    table = sweep()
    longer = table.assign(epochs=np.where((table.arm == "idea") & (table.trial > 0), 30, 10))
    assert judged(longer) == ("inconclusive", {"unequal_budget"})


def test_times_may_choose_and_judge():
    table = sweep().rename(columns={"val_loss": "hours_to_target"})
    options = {"metric": "hours_to_target", "select_on": "hours_to_target", "direction": "lower"}
    assert judged(table, **options) == ("better", set())
    fewer = table[(table.arm == "idea") | (table.trial > 0)]
    assert "unequal_tuning" in judged(fewer, **options)[1]


def test_a_sweep_names_the_flags_that_it_needs():
    with pytest.raises(ft.InputError, match="--select-on METRIC"):
        ft.compare(sweep(), metric="test_loss")
    result = ft.compare(sweep(unit="x"), metric="test_loss", select_on="val_loss")
    assert "--study-column" in " ".join(result.notes)
    with pytest.raises(ft.InputError, match="needs --select-on"):
        ft.compare(sweep(), study_column="seed")


def test_many_tasks_with_few_runs_offer_the_test_on_their_means():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"arm": arm, "task": f"t{task}", "loss": 2 + task / 5 - gain + rng.normal(0, 0.1)}
        for arm, gain in (("baseline", 0), ("idea", 0.1))
        for task in range(8)
        for _ in range(3)
    )
    assert "No single task" in (note := ft.compare(table).notes[-1])
    assert "--task-means" in note
    means = table.pivot_table("loss", "task", "arm")
    expected = stats.permutation_test(
        [means.idea - means.baseline], np.mean, permutation_type="samples"
    )
    result = ft.compare(table, task_means=True)
    assert (result.n_pairs, result.p_value) == (8, pytest.approx(expected.pvalue))
    assert result.across_tasks.iqm_delta.ci is not None
    assert ft.compare(means.reset_index(), direction="lower").across_tasks.iqm_delta.ci is None


@needs_data
def test_algoperf():
    workloads = pd.read_csv(DATA / "algoperf_v05_workloads.csv").query("held_out == 0").workload
    time = {"metric": "seconds_to_target", "select_on": "seconds_to_target", "direction": "lower"}
    result = ft.compare(
        DATA / "algoperf_v05_trials.csv",
        idea="shampoo_submission",
        where="workload=" + "|".join(workloads),
        **time,
    )
    (ogbg,) = (task for task in result.tasks if task.task == "ogbg")
    assert (result.outcome, ogbg.p_value) == ("better", pytest.approx(2 / 252))
    assert (ogbg.idea_mean, ogbg.baseline_mean) == pytest.approx((3219.2, 7792.7), abs=0.06)
    reach = {
        "metric": "val_map",
        "select_on": "val_map",
        "reach": 0.28098,
        "step_column": "seconds",
    }
    curves = ft.compare(DATA / "algoperf_v05_ogbg_curves.csv", idea="shampoo_submission", **reach)
    assert (curves.outcome, curves.delta_mean) == ("better", pytest.approx(ogbg.delta_mean, abs=1))


@needs_data
def test_nanogpt():
    file = DATA / "nanogpt_track3_curves.csv"
    result = ft.compare(file, baseline="r14", idea="r16", where="step=3125")
    assert (result.outcome, result.p_value) == ("inconclusive", pytest.approx(0.34, abs=0.03))
