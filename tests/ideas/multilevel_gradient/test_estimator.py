import io
import math

import numpy as np
import pytest
import torch
from scipy.signal import lfilter
from torch import nn

import fairtrial as ft
from fairtrial.ideas import MultilevelGradient, relaxation_time
from fairtrial.ideas.multilevel_gradient.statistics import autocorrelation_time


def ar1(rho, *shape):
    noise = np.random.default_rng(0).standard_normal(shape)
    noise[1:] *= math.sqrt(1 - rho**2)
    return torch.tensor(lfilter([1], [1, -rho], noise, axis=0))


class Direct:
    """A stream whose rows are the samples' gradients."""

    def __init__(self, rows, **options):
        self.rows, self.taken = rows, 0
        self.param = torch.zeros(rows.shape[1], dtype=rows.dtype, requires_grad=True)
        generator = torch.Generator().manual_seed(0)
        self.estimator = MultilevelGradient([self.param], generator=generator, **options)

    def loss(self, rows):
        return (rows @ self.param).mean()

    def take(self, n):
        self.taken += n
        return self.rows[self.taken - n : self.taken]

    def update(self, level=None):
        """At a given level, on the stream's first window."""
        if level:
            self.taken, self.estimator._draw = 0, lambda _: level
        self.param.grad = None
        self.estimator.backward(self.loss, self.take)
        return self.param.grad


@pytest.mark.parametrize("adaptive", [False, True])
def test_over_all_levels_it_is_the_longest_windows_gradient(adaptive):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1)).double()
    x, y = ar1(0.9, 48, 3), torch.randn(48, 1).double()
    estimator = MultilevelGradient(model.parameters(), batch=3, levels=4, adaptive=adaptive)

    def loss(batch):
        return (model(batch["x"]) - batch["y"]).square().mean()

    def update(level):
        model.zero_grad()
        estimator._draw = lambda _: level
        estimator.backward(loss, lambda n: {"x": x[:n], "y": y[:n]})
        return torch.cat([param.grad.flatten() for param in model.parameters()])

    for level in range(1, 5):
        update(level)
    state, probabilities = estimator.state_dict(), estimator.probabilities
    assert (probabilities != pytest.approx([8 / 15, 4 / 15, 2 / 15, 1 / 15])) == adaptive
    mean = 0
    for level, probability in enumerate(probabilities, 1):
        estimator.load_state_dict(state)
        mean += probability * update(level)
    expected = torch.autograd.grad(loss({"x": x, "y": y}), list(model.parameters()))
    torch.testing.assert_close(mean, torch.cat([each.flatten() for each in expected]))


def test_the_variance_on_independent_samples_is_the_closed_form():
    direct = Direct(torch.eye(256).double())  # so an estimate lists each sample's weight
    law = enumerate(direct.estimator.probabilities, 1)
    variance = sum(p * direct.update(level).square().sum() for level, p in law)
    assert variance == pytest.approx((2**-5 + 4 * (1 - 2**-5)) / 8)


@pytest.mark.parametrize(("rho", "ratio"), [(0.9, 0.258), (0.0, 1.0)])
def test_corrections_cancel_only_on_correlated_samples(rho, ratio):
    lags = torch.arange(16.0)
    # Each column is one independent source of an AR(1) window, so squared norms are variances.
    direct = Direct(torch.linalg.cholesky(rho ** (lags - lags[:, None]).abs()), levels=1)
    direct.update()
    report = direct.estimator.report
    assert (report.correction_norm / report.gradient_norm) ** 2 == pytest.approx(ratio, abs=1e-3)


def test_an_update_takes_batch_times_levels_over_z_samples():
    direct = Direct(torch.ones(60_000, 1))
    for _ in range(1000):
        direct.update()
    assert direct.estimator.report.samples == direct.taken
    assert direct.taken / 1000 == pytest.approx(8 * 5 / (1 - 2**-5), rel=0.1)


def test_adaptive_probabilities_follow_the_corrections_seen_so_far():
    rows = torch.tensor([[0.0], [2], [7], [7]]).double()  # the corrections are 1 and 3
    direct = Direct(rows, batch=1, levels=2, adaptive=True)
    direct.update(1)
    assert direct.estimator.probabilities == pytest.approx([2 / 3, 1 / 3])
    assert direct.update(2) == pytest.approx(3 * 3)
    rows *= 2
    direct.update(1)
    best = np.sqrt([(0.95 * 1 + 0.05 * 4) / 2, 9 / 4])
    expected = 0.9 * best / best.sum() + 0.1 * np.array([2 / 3, 1 / 3])
    assert direct.estimator.probabilities == pytest.approx(expected)


def test_clipping_limits_the_norm_and_is_counted():
    direct = Direct(torch.tensor([[3.0, 4], [3, 4], [0, 1], [0, 1]]), batch=1, levels=1, clip=2)
    assert direct.update().tolist() == pytest.approx([1.2, 1.6])
    assert direct.update().tolist() == [0, 1]
    assert direct.estimator.report.clipped_fraction == 0.5


def test_the_lag_one_correlation_is_the_streams_whatever_its_mean():
    direct = Direct(2 + ar1(0.6, 400, 50), batch=1, levels=0)
    for _ in range(400):
        direct.update()
    assert direct.estimator.report.lag1_correlation == pytest.approx(0.6, abs=0.03)


@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.Adagrad])
def test_without_levels_it_is_plain_training_bit_for_bit(kind):
    x, results = ar1(0.9, 8, 3).float(), []
    for plain in (True, False):
        torch.manual_seed(0)
        model = nn.ModuleList([nn.Linear(3, 2), nn.Linear(1, 1)])  # the second is never used
        optimizer = kind(model.parameters(), weight_decay=0.1)
        estimator = MultilevelGradient(model.parameters(), levels=0)
        for _ in range(3):  # with no zero_grad, since both must accumulate
            if plain:
                model[0](x).square().mean().backward()
            else:
                estimator.backward(lambda it, net=model[0]: net(it).square().mean(), lambda n: x)
            optimizer.step()
        results.append([*model.parameters(), torch.get_rng_state()])
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_a_saved_estimator_continues_exactly():
    rows = ar1(0.9, 1000, 2)
    first, second = Direct(rows, batch=2, levels=2, adaptive=True), Direct(rows)
    for _ in range(10):
        first.update()
    saved = io.BytesIO()
    torch.save(first.estimator.state_dict(), saved)
    second.estimator.load_state_dict(torch.load(io.BytesIO(saved.getvalue()), weights_only=True))
    second.taken = first.taken
    assert all(torch.equal(first.update(), second.update()) for _ in range(10))
    assert first.estimator.report == second.estimator.report


@pytest.mark.parametrize(("rho", "tau"), [(0.9, 19), (0.5, 3), (0.0, 1)])
def test_the_mixing_time_of_ar1(rho, tau):
    assert autocorrelation_time(5 + ar1(rho, 40_000, 8)) == pytest.approx(tau, rel=0.06)


@pytest.mark.parametrize(("rho", "levels"), [(0.9, 5), (0.0, 1)])
def test_the_top_window_spans_ten_mixing_times(rho, levels):
    direct = Direct(ar1(rho, 2500, 20), levels=2)
    tau = direct.estimator.fit_levels(direct.loss, direct.rows)
    assert tau == pytest.approx((1 + rho) / (1 - rho), rel=0.25)
    assert (direct.estimator.levels, direct.param.grad) == (levels, None)


def test_too_few_samples_give_no_mixing_time():
    with pytest.raises(ft.InputError, match="300 samples are too few"):
        autocorrelation_time(ar1(0.9, 300, 8))


def test_the_relaxation_time_of_a_chain():
    flips = np.random.default_rng(0).random(100_000) < 0.05
    assert relaxation_time(7 * (flips.cumsum() % 2)) == pytest.approx(10, rel=0.05)
    assert relaxation_time([0, 1, 2] * 5) == math.inf
    for bad in ([0, 0, 0], [0, 0, 1], [0.5, 1.5], []):
        with pytest.raises(ft.InputError, match="trajectory"):
            relaxation_time(bad)


@pytest.mark.parametrize("bad", [{"batch": 0}, {"levels": 1.5}, {"clip": 0}], ids=str)
def test_bad_settings_are_named(bad):
    with pytest.raises(ft.InputError, match=next(iter(bad))):
        Direct(torch.ones(1, 1), **bad)


@pytest.mark.parametrize(
    ("take", "message"),
    [
        (lambda n: torch.ones(n - 1, 1), "must give 16 samples, got 15"),
        (lambda n: (torch.ones(n, 1), torch.ones(3)), "same length"),
        (lambda n: np.ones((n, 1)), "must be a tensor"),
        (lambda n: torch.ones(n, 1), "mean loss"),
    ],
)
def test_misuse_is_named(take, message):
    direct = Direct(torch.ones(1, 1), levels=1)
    with pytest.raises(ft.InputError, match=message):
        direct.estimator.backward(lambda rows: rows @ direct.param, take)
