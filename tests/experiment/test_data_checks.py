"""Leaks, fixed test sets, missing-value codes, and a direction that nobody gave."""

import numpy as np
import pytest
import torch
from torch.utils.data import TensorDataset

import fairtrial as ft
from fairtrial.core.catalogue import TRACKS
from fairtrial.data.table_columns import likely_code
from fairtrial.experiment.check import dry_run
from fairtrial.experiment.data_checks import describe_data
from fairtrial.experiment.options import CheckedOptions
from fairtrial.experiment.plan import set_up
from fairtrial.verdict.table import DataDescription

X = torch.randn(200, 3, generator=torch.Generator().manual_seed(0))
LEVEL = X[:, 0] * X[:, 1]
CLASS = (X[:, 0] > 0).long() + (X[:, 1] > 0)


def described(track):
    return describe_data(set_up(ft.Trial(track=track, idea=ft.Arm()), CheckedOptions()), 0)


@pytest.mark.parametrize(
    ("extra", "y", "copies"),
    [
        (LEVEL, LEVEL, ["3"]),
        (32 - 1.8 * LEVEL, LEVEL, ["3"]),
        (LEVEL + X[:, 2] / 1000, LEVEL, []),
        (torch.tensor([5.0, -1, 2])[CLASS], CLASS, ["3"]),
        (torch.eye(3)[CLASS], CLASS, ["3", "4", "5"]),
        (CLASS == 0, CLASS, []),
        (torch.ones(200), CLASS, []),
        (X[:, :0], X, []),  # an autoencoder
    ],
)
def test_an_input_that_is_the_target_is_found(extra, y, copies):
    x = torch.column_stack([X, extra])
    assert described(ft.Track.from_arrays(x, y)).target_copies == copies


def test_a_leaked_column_is_named_and_leaves_no_outcome(tmp_path):
    rows = [f"{size:.3f},{'won' if size > 0 else 'lost'},{int(size > 0)}" for size in LEVEL]
    (tmp_path / "games.csv").write_text("\n".join(["size,word,outcome", *rows]))

    def trial(**options):
        track = ft.Track.from_csv(tmp_path / "games.csv", "outcome", space={"lr": 0.1}, **options)
        return ft.Trial(track=track, idea=ft.Arm(space={"lr": 0.2}))

    result = ft.run(trial(), seeds=6)
    assert (result.outcome, result.bench_report.idea.mean) == ("inconclusive", 1)
    assert "give the answers away" in result.verdict
    (mistake,) = dry_run(trial(), CheckedOptions()).mistakes
    assert mistake.code == "data_leak"
    assert "column 'word' gives" in mistake.message
    assert described(trial(drop=["word"]).track).target_copies == []


@pytest.mark.parametrize("name", sorted(set(TRACKS) - {"images", "multitask_text"}))
def test_no_builtin_track_leaks_or_fixes_its_test_set(name):
    assert described(name) == DataDescription(overlaps=[], target_copies=[])


def test_one_test_set_for_all_seeds_is_a_warning():
    train, test = TensorDataset(X[:150], CLASS[:150]), TensorDataset(X[150:], CLASS[150:])
    track = ft.Track.from_datasets(train, test, metric="f1", space={"lr": 0.1, "epochs": 2})
    result = ft.run(ft.Trial(track=track, idea=ft.Arm(space={"lr": 0.2})), seeds=2)
    (found,) = [it for it in result.findings if it.code == "fixed_test_set"]
    assert (found.severity, "same 50 examples" in found.message) == ("warning", True)
    assert described(ft.Track.from_arrays(X, CLASS)).fixed_test_size is None


@pytest.mark.parametrize(
    ("values", "code"),
    [
        ([-999, -3.2, 0.5, 4.1], -999),
        ([12, 40, 75, 9999], 9999),
        ([1, 2, 3, 99, np.nan], 99),
        ([-1, 18, 25, 40, 66, 90], -1),
        ([-999.9, 3, 4], -999.9),
        ([-1, 0, 1], None),
        ([3, 50, 97, 99], None),
        ([-1500, -999, 4], None),
        ([1, 2, 3, 1000], None),
    ],
)
def test_a_code_for_a_missing_value_stands_apart(values, code):
    assert likely_code(np.array(values, dtype=float)) == code


def test_a_tables_notes_name_the_codes(tmp_path):
    rows = [f"{999 if at < 3 else at % 9},{-999 if at % 10 == 0 else at / 7}" for at in range(50)]
    (tmp_path / "levels.csv").write_text("\n".join(["sensor,level", *rows]))
    note = ft.Track.from_csv(tmp_path / "levels.csv", "level").notes[-1]
    assert "-999 in 'level' (5 of 50 rows), 999 in 'sensor' (3 of 50 rows)" in note
