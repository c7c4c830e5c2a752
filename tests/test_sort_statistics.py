"""Quantiles, top-k weights and Spearman's correlation against NumPy and SciPy."""

import numpy as np
import pytest
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st
from sort_oracles import bisected_top_k, exact_rank, exact_sort
from support import INF, NAN, assert_values, assert_within_contract, gradient, moved, strided_tensors

from gradops import nn, soft_quantile, soft_topk_mask, spearman
from gradops.kit.cases import Draw


@given(strided_tensors(), st.floats(0, 22), st.sampled_from([1e-3, 0.3, 1, 30]))
def test_top_k_is_the_projection(on, tensor, k, strength):
    x, dim = tensor
    out = soft_topk_mask(moved(x, on.device), k, dim, strength=strength)
    assert out.dtype == x.dtype
    assert_within_contract(out, np.apply_along_axis(bisected_top_k, dim, x.double().numpy(), k, strength))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_hard_top_k(on, dtype):
    x, mask = (
        on.tensor([[5, 2, 2, 2, 9], [INF, INF, 1, -INF, NAN], [1, 2, 3, 4, 5]], dtype),
        on.tensor([1, 1, 1, 1, 0]),
    )
    out = soft_topk_mask(x, on.tensor([2.5, 1, 7]), strength=0, mask=mask)
    assert_values(out, [[1, 0.5, 0.5, 0.5, 0], [0.5, 0.5, 0, 0, 0], [1, 1, 1, 1, 0]])


def test_saturated_ties_have_no_gradient(on):
    found = gradient(
        lambda x: soft_topk_mask(x, 3), on.tensor([9, 9, 0.5, 0.25, -9, -9]), [1, 2, 3, 5, 8, 13]
    )
    assert_values(found, [0, 0, -1, 1, 0, 0])


@pytest.mark.parametrize("q", [0.3, 1, torch.tensor(0.5), torch.tensor([0.0, 0.25, 0.9])], ids=str)
@pytest.mark.parametrize("dim", [0, 1, -1])
def test_hard_quantiles_are_torchs(on, q, dim):
    x = Draw("cpu").normal(2, 5, 3)
    assert_values(soft_quantile(on.tensor(x), q, dim, strength=0), torch.quantile(x, q, dim))


@pytest.mark.parametrize("regularization", ["l2", "kl"])
def test_quantiles_of_ragged_rows(on, regularization):
    x, mask = on.tensor([[4, NAN, 0, 1, 9], [1, 2, 3, 4, 5]]), on.tensor([[1, 0, 1, 1, 1], [0] * 5])
    expected = np.quantile(exact_sort([4, 0, 1, 9], 0.5, regularization), 0.4)
    assert_values(
        soft_quantile(x, 0.4, strength=0.5, regularization=regularization, mask=mask), [expected, NAN]
    )


def test_quantiles_of_nothing_and_of_infinity(on):
    assert_values(soft_quantile(on.tensor([[], []]), 0.5, strength=1), [NAN, NAN])
    assert_values(
        soft_quantile(on.tensor([1, 2, INF]), torch.tensor([0.5, 0.75, 1]), strength=0), [2, INF, INF]
    )


def test_hard_spearman_is_scipys(on):
    length = {"reference": 5000, "numba": 1_000_000, "triton": 60 if on.interpreted else 1_000_000}[
        on.backend
    ]
    draw = Draw("cpu")
    x = draw.normal(length)
    target = (3 * (x + draw.normal(length))).long() + 2**40
    assert_values(
        spearman(on.tensor(x), on.tensor(target), strength=0),
        scipy.stats.spearmanr(x.numpy(), target.numpy()).statistic,
    )


@pytest.mark.parametrize("regularization", ["l2", "kl"])
@pytest.mark.parametrize("scale", [1e-30, 1.0, 1e30])
def test_spearman_follows_its_definition_at_any_scale(on, regularization, scale):
    x, target = Draw("cpu").normal(2, 12)
    kept = torch.arange(12) % 5 != 0
    scaled = scipy.stats.zscore(x[kept].double().numpy()) * np.arange(int(kept.sum())).std()
    expected = np.corrcoef(
        exact_rank(scaled, 0.8, regularization), scipy.stats.rankdata(target[kept].numpy())
    )[0, 1]
    x, target = (on.tensor(each.masked_fill(~kept, NAN)) for each in (x * scale, target))
    assert_values(
        spearman(x, target, strength=0.8, regularization=regularization, mask=on.tensor(kept)), expected
    )


@pytest.mark.parametrize("regularization", ["l2", "kl"])
def test_a_large_strength_tends_to_pearson(on, regularization):
    x, target = Draw("cpu").normal(2, 30).numpy()
    ours = spearman(on.tensor(x), on.tensor(target), strength=1e8, regularization=regularization)
    assert_values(ours, np.corrcoef(x, scipy.stats.rankdata(target))[0, 1])


@pytest.mark.parametrize("strength", [0, 1.0])
def test_a_constant_row_gives_zero(on, strength):
    x = on.tensor([[0.1] * 7, [3, 1, 4, 1, 5, 9, 2], [1, 2, 3, 4, 5, 6, 7]])
    target, mask = on.tensor([list(range(7)), [2] * 7, list(range(7))]), on.tensor([[1], [1], [0]])

    def call(x):
        return spearman(x, target, strength=strength, mask=mask)

    assert_values(call(x), [0, 0, 0], 0)
    assert not gradient(call, x, [1, 1, 1]).any()


def test_a_nan_spoils_only_its_correlation(on):
    x = on.tensor([[1, NAN, 3], [1, 2, 3], [1, 1, 1], [1, 2, 3]])
    assert_values(
        spearman(x, on.tensor([[1, 2, 3], [1, NAN, 3], [1, NAN, 3], [1, 2, 3]])), [NAN, NAN, NAN, 1]
    )


def test_the_loss_module(device):
    x, target = Draw(device).normal(2, 9, 4)
    expected = 1 - spearman(x, target, 0, strength=0.5).cpu()
    for reduction, reduced in ("none", expected), ("mean", expected.mean()), ("sum", expected.sum()):
        assert_values(nn.SpearmanLoss(0, strength=0.5, reduction=reduction)(x, target), reduced)
    with pytest.raises(ValueError, match="reduction must be"):
        nn.SpearmanLoss(reduction="max")


def test_the_loss_module_learns_its_strength(device):
    loss = nn.SpearmanLoss(strength=torch.nn.Parameter(torch.tensor(0.5))).to(device)
    loss(*Draw(device).normal(2, 4, 9)).backward()
    (strength,) = loss.parameters()
    assert strength.grad != 0


def test_the_loss_module_warns_of_a_column_of_scores():
    with pytest.warns(UserWarning, match="pass dim=0"):
        nn.SpearmanLoss()(*Draw("cpu").normal(2, 5, 1))
