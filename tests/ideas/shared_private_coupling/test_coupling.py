import copy
import math
from itertools import combinations

import numpy as np
import pytest
import scipy.linalg
import torch

import fairtrial as ft
from fairtrial.ideas import SharedPrivateCoupling

K, M, R = 4, 6, 2


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def projection(coupling):
    return coupling.basis @ coupling.basis.T


def test_the_basis_is_orthonormal_and_follows_its_generator():
    first, second = (
        SharedPrivateCoupling(M, R, generator=torch.Generator().manual_seed(1)) for _ in range(2)
    )
    torch.testing.assert_close(first.basis.T @ first.basis, torch.eye(R))
    assert first.basis.equal(second.basis)
    assert not list(first.parameters())


def test_d_and_v_are_the_energies_of_the_edges():
    coupling, h = SharedPrivateCoupling(M, R), torch.randn(K, 9, M)

    def energy(weight):
        gaps = [first - second for first, second in combinations(h, 2)]
        return sum(((gap @ weight) * gap).sum(-1).mean() for gap in gaps)

    shared = projection(coupling)
    torch.testing.assert_close(energy(shared), K**2 * R * coupling.disagreement(h))
    private = K**2 * (M - R) * coupling.private_variance(h)
    torch.testing.assert_close(energy(torch.eye(M) - shared), private)
    assert SharedPrivateCoupling(M, M).private_variance(h) == pytest.approx(0, abs=1e-9)


def test_consensus_shrinks_shared_deviations_and_keeps_the_rest():
    coupling, h = SharedPrivateCoupling(M, R, consensus=0.03), torch.randn(K, 9, M)
    after, shared = coupling(h), projection(coupling)
    torch.testing.assert_close(after.mean(0), h.mean(0))
    torch.testing.assert_close((after - h.mean(0)) @ shared, 0.88 * (h - h.mean(0)) @ shared)
    torch.testing.assert_close(after - after @ shared, h - h @ shared)
    assert SharedPrivateCoupling(M, R)(h) is h


@pytest.mark.parametrize(("consensus", "contracts"), [(0.01, True), (0.49, True), (0.51, False)])
def test_consensus_contracts_only_below_two_over_k(consensus, contracts):
    coupling, h = SharedPrivateCoupling(M, R, consensus=consensus), torch.randn(K, 9, M)
    assert bool(coupling.disagreement(coupling(h)) < coupling.disagreement(h)) is contracts


def test_a_step_applies_the_block_laplacian():
    coupling = SharedPrivateCoupling(M, R, consensus=1.0)
    step = torch.autograd.functional.jacobian(coupling, torch.zeros(K, 1, M)).reshape(K * M, -1)
    laplacian = torch.eye(K * M) - step
    torch.testing.assert_close(laplacian, torch.kron(K * torch.eye(K) - 1, projection(coupling)))
    assert torch.linalg.matrix_rank(laplacian) == (K - 1) * R


def test_refit_finds_a_planted_subspace_and_not_the_dead_directions():
    rotation = torch.linalg.qr(torch.randn(M, M)).Q
    shared = torch.randn(2000, 2) + 0.1 * torch.randn(K, 2000, 2)
    private, dead = 3 * torch.randn(K, 2000, 2), torch.full((K, 2000, 2), 5.0)
    coupling = SharedPrivateCoupling(M, R)
    for batch in (torch.cat([shared, private, dead], -1) @ rotation).split(100, dim=1):
        coupling.observe(batch)
    coupling.refit()
    torch.testing.assert_close(
        projection(coupling), rotation[:2].T @ rotation[:2], atol=0.02, rtol=0
    )


def test_refit_solves_scipys_generalised_eigenproblem():
    h = torch.randn(50, M) @ torch.randn(M, M) + torch.randn(K, 50, M) @ torch.randn(M, M)
    signal = np.cov(h.mean(0).T)
    noise = np.mean([each.T @ each / 49 for each in (h - h.mean(0)).numpy()], axis=0)
    ridge = 1e-3 * np.trace(signal + noise) / M
    span = scipy.linalg.orth(scipy.linalg.eigh(signal, noise + ridge * np.eye(M))[1][:, -R:])
    coupling = SharedPrivateCoupling(M, R)
    coupling.observe(h.requires_grad_())
    coupling.refit()
    np.testing.assert_allclose(projection(coupling), span @ span.T, atol=1e-4)
    assert not coupling.basis.requires_grad


@pytest.mark.parametrize("value", [1.0, math.nan])
def test_the_basis_stays_where_there_is_nothing_to_learn_from(value):
    coupling = SharedPrivateCoupling(M, R)
    before = coupling.basis.clone()
    coupling.observe(torch.full((K, 9, M), value))
    coupling.refit()
    assert coupling.basis.equal(before)
    coupling.observe(torch.randn(K, 9, M))
    coupling.refit()
    assert not coupling.basis.equal(before)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: SharedPrivateCoupling(4, 8), "rank"),
        (lambda: SharedPrivateCoupling(4, 2, consensus=-1), "consensus"),
        (lambda: SharedPrivateCoupling(4, 2).disagreement(torch.zeros(9, 4)), r"got \(9, 4\)"),
        (lambda: SharedPrivateCoupling(4, 2).observe(torch.zeros(2, 9, 5)), r"got \(2, 9, 5\)"),
    ],
)
def test_bad_input_is_named(call, cause):
    with pytest.raises(ft.InputError, match=cause):
        call()


@pytest.mark.parametrize("batch", [1, 7])
def test_the_basis_does_not_depend_on_the_batch_size(batch):
    h = 5 + torch.randn(50, M) @ torch.randn(M, M) + torch.randn(K, 50, M)
    whole, in_parts = SharedPrivateCoupling(M, R), SharedPrivateCoupling(M, R)
    whole.observe(h)
    for part in h.split(batch, dim=1):
        in_parts.observe(part)
    whole.refit()
    in_parts.refit()
    torch.testing.assert_close(projection(in_parts), projection(whole), atol=1e-3, rtol=0)


def test_bfloat16_features_are_coupled_in_float32():
    h, exact = torch.randn(K, 9, M).bfloat16(), SharedPrivateCoupling(M, R, consensus=0.1)
    half = copy.deepcopy(exact).bfloat16()
    exact.observe(h.float())
    with torch.autocast("cpu", torch.bfloat16):
        half.observe(h)
        assert half.disagreement(h).equal(exact.disagreement(h.float()))
    assert half.private_variance(h).equal(exact.private_variance(h.float()))
    assert half(h).equal(exact(h.float()).bfloat16())
    torch.testing.assert_close(half.state_dict(), exact.state_dict(), rtol=0, atol=0)


def test_a_refit_before_backward_leaves_the_gradient_alone():
    h, coupling = torch.randn(K, 9, M, requires_grad=True), SharedPrivateCoupling(M, R)
    (expected,), loss = torch.autograd.grad(coupling.disagreement(h), h), coupling.disagreement(h)
    coupling.observe(h)
    coupling.refit()
    assert torch.autograd.grad(loss, h)[0].equal(expected)


def test_a_state_dict_without_the_running_mean_loads():
    saved, coupling = SharedPrivateCoupling(M, R).state_dict(), SharedPrivateCoupling(M, R)
    del saved["observed_mean"], saved["observed_count"]
    coupling.load_state_dict(saved)
    assert coupling.basis.equal(saved["basis"])


@pytest.mark.filterwarnings("error")
def test_a_consensus_step_that_does_not_contract_warns():
    SharedPrivateCoupling(M, R, consensus=0.49)(torch.randn(4, 9, M))
    with pytest.warns(UserWarning, match="below 0.5"):
        SharedPrivateCoupling(M, R, consensus=0.5)(torch.randn(4, 9, M))


@pytest.mark.filterwarnings("error")
def test_a_refit_with_nothing_observed_warns():
    coupling = SharedPrivateCoupling(M, R)
    coupling.observe(torch.randn(K, 9, M))
    coupling.refit()
    with pytest.warns(UserWarning, match="observe"):
        coupling.refit()
