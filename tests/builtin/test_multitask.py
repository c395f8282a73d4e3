import numpy as np
import pytest
import torch
from sklearn.datasets import make_friedman1

import fairtrial as ft
from fairtrial.data.problem import load_problem
from fairtrial.ideas.adapter_clustering.regression_track import known_weights, teacher
from fairtrial.ideas.adapter_clustering.tracks import _WEIGHTS, _terms, error_rate

OWN = "correlated_multitask_regression"


@pytest.mark.parametrize(
    ("variant", "shift_of", "noisy_pairs"),
    [
        ("conflicting", [0, 1, 2, 0, 1, 2], []),
        ("correlated", [0] * 6, [(0, 3), (1, 4), (2, 5)]),
        ("decoy", [0, 1, 2, 0, 1, 2], [(0, 5), (1, 3), (2, 4)]),
    ],
)
def test_targets_are_the_teacher_plus_the_noise_of_the_variant(variant, shift_of, noisy_pairs):
    x, y = ft.track(OWN, variant=variant, n_train=5000).data(3)["train"]
    shifts, readouts = teacher(3)
    weights = [known_weights() + shifts[each] for each in shift_of]
    signal = np.column_stack([np.tanh(x @ w.T) @ v for w, v in zip(weights, readouts, strict=True)])
    expected = 0.1**2 * np.eye(6)
    for pair in noisy_pairs:
        expected[np.ix_(pair, pair)] += 0.5**2
    np.testing.assert_allclose(np.cov((y - signal).T), expected, atol=0.06 * expected.max())


def test_the_teacher_has_rank_three_shifts_and_paired_readouts():
    shifts, readouts = teacher(0)
    assert np.linalg.matrix_rank(shifts).tolist() == [3, 3, 3]
    sizes = np.linalg.norm(shifts, axis=(1, 2)) / np.linalg.norm(known_weights())
    np.testing.assert_allclose(sizes, 1.5)
    assert (np.corrcoef(readouts) - np.eye(6)).argmax(1).tolist() == [3, 4, 5, 0, 1, 2]
    assert not np.allclose(shifts, teacher(1)[0])


def test_an_unknown_variant_is_named():
    with pytest.raises(ft.InputError, match="Did you mean 'decoy'"):
        ft.track(OWN, variant="decoi")


@pytest.mark.parametrize("name", ["tabular", "vision", "sequence", "dynamics"])
def test_six_tasks_in_pairs_with_routing_rows_of_their_own(name):
    problem = load_problem(ft.track(f"multitask_{name}", n_train=300, n_routing=70), 0)
    train, routing = problem.sources["train"], problem.sources["routing"]
    assert (train.y.shape, routing.y.shape, problem.spec.output_size) == ((300, 6), (70, 6), 6)
    inputs = torch.cat([each.x for each in (train, routing, problem.val, problem.test)])
    assert len(inputs.unique(dim=0)) == len(inputs)
    likeness = np.abs(np.corrcoef(problem.test.y.T)) - np.eye(6)
    assert likeness.argmax(1).tolist() == [3, 4, 5, 0, 1, 2]


def test_the_first_tabular_task_is_friedman_one():
    x, y = make_friedman1(50, random_state=0)
    np.testing.assert_allclose(_terms(torch.from_numpy(x)).numpy() @ _WEIGHTS[0], y)


def test_the_first_vision_task_asks_whether_the_digit_is_even():
    sizes = {"n_val": 50, "n_test": 50}
    _, _, digits = ft.track("vision", n_train=200, **sizes).data(0)
    questions = ft.track("multitask_vision", n_train=100, n_routing=100, **sizes).data(0)["test"]
    assert torch.equal(questions.x, digits.x)
    assert torch.equal(questions.y[:, 0] == 1, digits.y % 2 == 0)


def test_the_error_rate_counts_wrong_signs():
    logits, answers = torch.tensor([[2.0, -1], [0.1, -3]]), torch.tensor([[1.0, 0], [0, 0]])
    assert error_rate(logits, answers) == 0.25
