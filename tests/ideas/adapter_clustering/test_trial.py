import numpy as np
import pytest
import torch

import fairtrial as ft
from fairtrial import ideas
from fairtrial.ideas.adapter_clustering.partition import best_partition, residual_correlation
from fairtrial.ideas.adapter_clustering.regression_track import DECOY_PAIRS
from fairtrial.ideas.adapter_clustering.routing import TRUE_PAIRS

OWN = "correlated_multitask_regression"
SMALL = {"n_train": 100, "n_val": 50, "n_test": 50}


def train(trial, role, seed=1000, **cfg):
    arm = trial.arms[role].but(model=trial.baseline.model)
    return ft.train_model(trial.track, arm, {"lr": 0.02, **cfg}, seed)


def trial_on(track, **options):
    return ideas.trial("adapter-clustering", track=track, **options)


def own_table(columns, **options):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((150, 4))
    return ft.Track.from_arrays(x, np.sin(x @ rng.standard_normal((4, columns))), **options)


@pytest.mark.parametrize(
    ("track", "model"),
    [
        (OWN, None),
        (OWN, "transformer_tiny"),
        ("tabular", None),
        ("vision", None),
        ("dynamics", None),
    ],
)
def test_switched_off_it_is_the_baseline_bit_for_bit(track, model):
    trial = trial_on(ft.track(track, epochs=2, batch=20, **SMALL), model=model)
    baseline, off, on = (
        list(train(trial, role, **cfg).model.parameters())
        for role, cfg in [("baseline", {}), ("idea", trial.idea.off), ("idea", {})]
    )
    assert all(map(torch.equal, baseline, off))
    assert [each.shape for each in baseline] == [each.shape for each in on]
    assert not all(map(torch.equal, baseline, on))


def test_one_pass_for_all_tasks_equals_a_pass_for_each():
    model = train(trial_on(ft.track(OWN, epochs=3)), "idea").model
    x = torch.randn(6, 16, generator=torch.Generator().manual_seed(0))
    separately = torch.stack([model.adapters(x, task=task)[:, task] for task in range(6)], dim=1)
    torch.testing.assert_close(model(x), separately)
    assert model.adapters.masks.sum(1).tolist() == [3] * 6


def test_with_masks_of_ones_the_routed_pass_is_the_shared_one():
    model = train(trial_on(ft.track(OWN, epochs=1)), "baseline").model
    x = torch.randn(5, 16, generator=torch.Generator().manual_seed(0))
    shared = model(x)
    model.routed = True
    torch.testing.assert_close(model(x), shared)


@pytest.mark.parametrize(
    ("variant", "pairs"), [("conflicting", TRUE_PAIRS), ("decoy", DECOY_PAIRS)]
)
def test_routing_follows_the_residuals_even_where_they_mislead(variant, pairs):
    model, scores = train(trial_on(ft.track(OWN, variant=variant, epochs=20)), "idea")
    assert model.adapters.partition.tolist() == pairs.tolist()
    assert 0 < scores["tc_within"] < scores["tc_all"]


def test_a_whole_trial_is_batched_valid_and_tells_the_idea_from_its_controls():
    track = ft.track(OWN, variant="correlated", n_val=100, n_test=50, epochs=4, batch=100)
    result = ft.run(
        trial_on(track, protocol="v1"), protocol="v1", first_seed=1000, engine="batched"
    )
    report = result.bench_report
    assert {each.engine for each in report.protocol_notes.engines.values()} == {"batched"}
    assert report.model == "mlp_tiny"
    assert [each.cfg["lr"] for each in report.idea_sweep] == [0.001, 0.003, 0.006]
    assert report.cost["idea"].samples == report.cost["baseline"].samples + 200  # one routing
    codes = {each.code for each in result.findings}
    assert not codes & {"off_switch_differs", "inactive_idea", "parameter_mismatch"}
    recovery, share, _ = report.mechanism_signature.predictions
    assert recovery.observed > 0.5 > recovery.control_value
    assert share.observed > 0.5 > share.control_value


@pytest.mark.parametrize("name", [OWN, "tabular", "vision", "dynamics"])
def test_routing_takes_under_five_percent_of_the_default_samples(name):
    trial = trial_on(name)
    train_split = trial.track.data(0)["train"]
    size = len(train_split[0] if isinstance(train_split, tuple) else train_split)
    assert 9 * trial.idea.space["routing_rows"] < 0.05 * size * trial.track.space["epochs"]


def test_a_run_that_diverges_scores_nan_instead_of_raising():
    trial = trial_on(ft.track("tabular", epochs=3, batch=20, **SMALL))
    assert not np.isfinite(train(trial, "idea", lr=1e30).scores["test"])


@pytest.mark.parametrize(("columns", "sizes"), [(3, [1, 2]), (12, [4, 4, 4])])
def test_own_data_with_several_targets(columns, sizes):
    def linear(spec, cfg):
        return torch.nn.Linear(spec.input_shape[0], spec.output_size)

    trial = trial_on(own_table(columns, model=linear))
    assert "pair_recovery" not in [each.key for each in trial.predictions]
    partition = train(trial, "idea", epochs=4).model.adapters.partition
    assert sorted(partition.bincount().tolist()) == sizes


def test_tracks_without_several_tasks_are_refused():
    with pytest.raises(ft.InputError, match="at least 3 tasks"):
        ft.run(trial_on(own_table(1)))
    with pytest.raises(ft.InputError, match="needs a regression track"):
        trial_on(ft.Track.from_arrays(np.eye(20), np.arange(20) % 2))
    with pytest.raises(ft.InputError, match="no multi-task variant"):
        trial_on("heat")


@pytest.mark.parametrize(
    ("variant", "pairs"), [("conflicting", TRUE_PAIRS), ("masked", DECOY_PAIRS)]
)
def test_raw_labels_give_the_pairs_away_unless_they_are_masked(variant, pairs):
    for seed in range(8):
        _, labels = ft.track(OWN, variant=variant, n_test=1, n_val=1).data(seed)["train"]
        found = best_partition(residual_correlation(torch.tensor(labels)), 3)
        assert found.tolist() == pairs.tolist()


def test_the_label_control_is_misled_by_the_masked_variant():
    model, _ = train(trial_on(ft.track(OWN, variant="masked", epochs=1)), "labels")
    assert model.adapters.partition.tolist() == DECOY_PAIRS.tolist()


def test_the_per_task_control_shares_no_rank():
    model, _ = train(trial_on(ft.track(OWN, epochs=1, **SMALL)), "per-task")
    assert model.adapters.masks.equal(torch.eye(6).repeat_interleave(2, dim=1))


@pytest.mark.parametrize("share", [0.1, 0.3])
def test_routing_starts_after_its_share_of_training(share):
    trial, routed = trial_on(ft.track(OWN, epochs=10, batch=100, **SMALL)), []
    watch = ft.every(1, lambda run: routed.append(bool(run.model.adapters.partition[0] >= 0)))
    arm = trial.idea.but(model=trial.baseline.model, hooks=[*trial.idea.hooks, watch])
    ft.train_model(trial.track, arm, {"route_after": share})
    assert routed[-10:].index(True) + 1 == round(10 * share)
