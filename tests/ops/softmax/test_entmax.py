"""Entmax against the entmax package, its own conditions, and known values."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import (
    INF,
    NAN,
    assert_values,
    assert_within_contract,
    broadcast_shapes,
    gradient,
    moved,
    seeds,
    strided_tensors,
)

from gradops import masked_entmax
from gradops._core.cases import Draw
from gradops.testing.compare import check_against_reference

entmax = pytest.importorskip("entmax")

PEERS = {
    1: lambda x: x.softmax(-1),
    1.01: lambda x: entmax.entmax_bisect(x, 1.01, n_iter=60),
    1.3: lambda x: entmax.entmax_bisect(x, 1.3, n_iter=60),
    1.5: entmax.entmax15,
    1.9: lambda x: entmax.entmax_bisect(x, 1.9, n_iter=60),
    2: entmax.sparsemax,
}


@given(
    strided_tensors(longest=40), st.sampled_from([*PEERS]), st.floats(-3, 3), st.booleans(), seeds, st.data()
)
def test_matches_the_package_on_the_kept_entries(on, tensor, alpha, scale, causal, seed, data):
    (x, dim), draw = tensor, Draw("cpu", seed=seed)
    causal = causal and x.ndim > 1 and dim % x.ndim == x.ndim - 1
    rows, mask = x.movedim(dim, -1), draw.flags(*data.draw(broadcast_shapes(x.shape)), true=0.8)
    lengths = draw.integers(*data.draw(broadcast_shapes(rows.shape[:-1])), low=-1, high=x.shape[dim] + 9)
    kept = mask.movedim(dim, -1) & (torch.arange(x.shape[dim]) < lengths[..., None]).expand_as(rows)
    kept = kept.tril(x.shape[-1] - x.shape[-2]) if causal else kept
    expected = torch.zeros(rows.shape, dtype=torch.float64)
    for row, keeps, out in zip(
        *[each.reshape(-1, x.shape[dim]) for each in (rows, kept, expected)], strict=True
    ):
        if keeps.any():
            out[keeps] = PEERS[alpha](scale * row[keeps].double())
    options = {"alpha": alpha, "lengths": lengths, "causal": causal, "scale": scale, "dim": dim}
    found = masked_entmax(moved(x, on.device), on.tensor(mask), **options).movedim(dim, -1)
    assert_within_contract(found, expected)
    assert not found.cpu()[~kept].any()


@pytest.mark.parametrize("alpha", PEERS)
@pytest.mark.parametrize(("rows", "length"), [(300, 513), (5, 32_000), (2, 100_003)])
def test_long_rows_and_their_gradients_match_the_package(kernels, alpha, rows, length):
    if kernels.interpreted:
        rows, length = min(rows, 3), 17 + length % 59
    x = Draw(kernels.device).normal(rows, length)
    check_against_reference(lambda x: masked_entmax(x, alpha=alpha), [x], PEERS[alpha])


def test_the_gradient_of_alpha_matches_the_package(on):
    draw = Draw(on.device)
    inputs = [draw.normal(4, 3, 9), draw.uniform(1, 3, 1, low=1.2, high=1.95)]
    check_against_reference(
        lambda x, alpha: masked_entmax(x, alpha=alpha),
        inputs,
        lambda x, alpha: entmax.entmax_bisect(x, alpha, n_iter=60),
    )


@pytest.mark.parametrize("alpha", [1, 1 + 1e-7, 1 + 1e-5])
def test_the_gradient_of_alpha_keeps_its_digits_near_one(on, alpha):
    """Correia, Niculae and Martins (2019) give the limit."""
    x = on.tensor([0.3, -1.2, 0.8, 0.1])
    p, squares = x.double().softmax(0), x.double().log_softmax(0).square()
    expected = p[0] * ((p * squares).sum() - squares[0]) / 2
    found = gradient(lambda alpha: masked_entmax(x, alpha=alpha)[0], on.tensor(float(alpha)), 1)
    assert found.item() == pytest.approx(expected.item(), rel=1e-4)


@pytest.mark.parametrize("alpha", [1.5, 1.99, 2])
@pytest.mark.parametrize("lead", [0, 0.001, 0.3, 0.4999, 0.5, 0.50001, 0.505, 1, 2])
def test_many_ties_near_the_edge_of_the_support(kernels, alpha, lead):
    x = torch.zeros(50 if kernels.interpreted else 150_000)
    x[:2] = lead
    expected = entmax.entmax_bisect(x.double(), alpha, n_iter=70)
    found = masked_entmax(kernels.tensor(x), alpha=alpha)
    assert_within_contract(found, expected)
    assert found.double().sum().item() == pytest.approx(1, abs=5e-5)


@pytest.mark.parametrize("as_tensor", [False, True])
def test_an_entry_on_the_edge_is_exactly_0_and_gets_no_gradient(on, as_tensor):
    x = on.tensor(Draw("cpu").integers(6 if on.interpreted else 500, 24, high=16) / 8)
    expected, by_output = entmax.sparsemax(x.cpu().double()), Draw("cpu").normal(*x.shape)

    def sparsemax(x):
        return masked_entmax(x, alpha=on.tensor(2.0) if as_tensor else 2)

    assert torch.equal(sparsemax(x).cpu() == 0, expected == 0)
    expected = gradient(entmax.sparsemax, x.cpu().double(), by_output)
    assert_values(gradient(sparsemax, x, by_output), expected, 1e-5)


@pytest.mark.parametrize("alpha", [1, 1.2, 1.5, 2])
@pytest.mark.parametrize("scale", [1.0, 0.0, -1.0])
@pytest.mark.parametrize("long", [False, True])
def test_values_that_are_not_finite(on, alpha, scale, long):
    padding = long * (40 if on.interpreted else 50_000)
    x = on.tensor([[0, -INF, 0], [-INF, -INF, -INF], [0, INF, -INF], [0, NAN, -INF]])
    x = torch.nn.functional.pad(x, (padding, 0), value=-INF)
    found = masked_entmax(x, alpha=alpha, scale=scale)
    assert_values(found[:, padding:], [[0.5, 0, 0.5], [0, 0, 0], [NAN, NAN, 0], [NAN, NAN, 0]])
    assert not found[:, :padding].any()


@pytest.mark.parametrize("alpha", [1, 1.2, 1.5, 2])
def test_offsets_and_outliers_change_nothing(on, alpha):
    expected = masked_entmax(on.tensor([0.5, 0.0, 0.25, -INF]), alpha=alpha).cpu()
    assert_values(masked_entmax(on.tensor([1e6 + 0.5, 1e6, 1e6 + 0.25, -3e38]), alpha=alpha), expected)
    assert_values(masked_entmax(on.tensor([2, 0, 1, -(2**50)]) + 2**52, alpha=alpha, scale=0.25), expected)


def test_an_invalid_alpha_on_the_gpu_spoils_only_its_row(gpu):
    found = masked_entmax(
        torch.zeros(3, 2, device=gpu), alpha=torch.tensor([[0.5], [1.5], [2.5]], device=gpu)
    )
    assert_values(found, [[NAN, NAN], [0.5, 0.5], [NAN, NAN]])
