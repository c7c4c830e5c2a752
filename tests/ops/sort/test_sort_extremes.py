"""Sorting and ranking on large integers, offsets, and rows padded with the largest numbers."""

from functools import partial
from unittest import mock

import numpy as np
import pytest
import scipy.optimize
import torch
from support import assert_values, assert_within_contract, gradient
from test_sort import each_path, each_regularization

import gradops
from gradops import isotonic_regression, soft_quantile, soft_rank, soft_sort, spearman
from gradops._core.cases import Draw
from gradops.compat import torchsort
from gradops.ops.sort import reference


@pytest.mark.parametrize(("offset", "dtype"), [(1_700_000_000, torch.int32), (2**53 - 31, torch.int64)])
def test_large_integers_keep_their_order(on, offset, dtype):
    small = on.tensor([30, 0, 20, 10], dtype)
    x = offset + small
    for ranks in soft_rank(x, strength=0), soft_rank(x), torchsort.soft_rank(x[None])[0]:
        assert ranks.dtype == torch.float32
        assert_values(ranks, [4, 1, 3, 2])
    assert_values(spearman(x, x), 1)
    for out in soft_sort(x), soft_quantile(x, 0.5), isotonic_regression(x):
        assert out.dtype == torch.float32


@each_regularization
@pytest.mark.parametrize("strength", [None, 0.1])
def test_padding_with_the_least_float64_is_like_any_far_value(on, regularization, strength):
    x = on.tensor(Draw("cpu", torch.float64).normal(30))
    rows = torch.stack(
        [x.index_fill(0, on.tensor([0, 7, 14]), pad) for pad in (-1e6, torch.finfo(x.dtype).min)]
    )
    call = partial(soft_rank, strength=strength, regularization=regularization)
    for near, far in call(rows), gradient(call, rows, x.flip(0).expand(2, -1)):
        assert_values(far, near.cpu(), 1e-11)


@each_regularization
def test_ranks_of_the_largest_float64_values_and_strengths(on, regularization):
    x, scale = on.tensor(Draw("cpu", torch.float64).uniform(20, low=-1)), 2.0**1023
    call = partial(soft_rank, regularization=regularization)
    assert_values(call(x * scale), call(x).cpu(), 1e-11)
    assert_values(call(x * scale, strength=0.3 * scale), call(x, strength=0.3).cpu(), 1e-11)


@each_path
def test_the_largest_strength_sorts_to_the_mean(on, dtype):
    assert_values(soft_sort(on.tensor([1e10, 6e10, 2e10], dtype), strength=1e308), [3e10] * 3)


def test_a_soft_sort_of_the_least_float64_is_finite(on):
    least = torch.finfo(torch.float64).min
    assert_values(soft_sort(on.tensor([least, 1, least, 2], torch.float64), strength=9.0), [least / 2] * 4)


@pytest.mark.parametrize("huge", [1e280, torch.finfo(torch.float64).max])
def test_isotonic_fits_beside_the_largest_float64(on, huge):
    y = on.tensor([-huge, -huge, 2, 1, 5, huge, 4, huge], torch.float64)
    assert_values(isotonic_regression(y), [-huge, -huge, 1.5, 1.5, 5, huge / 2, huge / 2, huge])
    assert_values(gradient(isotonic_regression, y, [0, 0, 1, 3, 1, 2, 4, 1]), [0, 0, 2, 2, 1, 3, 3, 1])


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_isotonic_weights_of_any_size(on, scale):
    draw = Draw("cpu", torch.float64)
    y, weight = draw.normal(40) + torch.arange(40) / 5, draw.uniform(40, low=0.1)
    for scaled in weight * scale, torch.where(torch.arange(40) < 25, weight * scale, weight):
        expected = scipy.optimize.isotonic_regression(y.numpy(), weights=scaled.numpy()).x.copy()
        assert_values(isotonic_regression(on.tensor(y), weight=on.tensor(scaled)), expected, 1e-11)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_cliff_where_two_halves_of_a_long_fit_meet(kernels, sign):
    rows, length = (24, 32) if kernels.interpreted else (256, 2048)
    draw = Draw("cpu", torch.float64)
    x = draw.normal(rows, length) * length / 64
    x[:, length // 2 :] = sign * 3e38 * draw.uniform(rows, 1, low=0.5)
    with gradops.backend("reference"):
        expected = soft_rank(x, strength=0.1)
    assert_within_contract(soft_rank(kernels.tensor(x), strength=0.1), np.asarray(expected))


def with_outlier(value, length):
    return torch.linspace(0, 1, length, dtype=torch.float64).index_fill(0, torch.tensor(length // 2), value)


# In each, one block grows by taking in thousands of others.
CASCADES = {
    "high outlier": lambda n: soft_sort(with_outlier(1e9, n), strength=1.0),
    "low outlier": lambda n: soft_sort(with_outlier(-1e9, n), strength=1.0),
    "part of the row": lambda n: soft_sort(with_outlier(n**2 / 20, n), strength=1.0),
    "kl": lambda n: soft_rank(Draw("cpu", torch.float64).normal(n), regularization="kl"),
    "isotonic": lambda n: isotonic_regression(with_outlier(1e9, n)),
    "both ways": lambda n: isotonic_regression(torch.arange(n, dtype=torch.float64) % (n // 3)),
}


@pytest.mark.parametrize("call", CASCADES.values(), ids=CASCADES)
def test_the_reference_pools_a_long_block_in_few_passes(call, monkeypatch):
    monkeypatch.setattr(reference, "block_sum", passes := mock.Mock(wraps=reference.block_sum))
    with gradops.backend("reference"):
        actual = call(30_000)
    assert passes.call_count < 1000
    assert_within_contract(call(30_000), actual)


@pytest.mark.parametrize("increasing", [True, False])
def test_the_references_leaps_stop_where_pooling_does(increasing):
    draw, ramp = Draw("cpu", torch.float64), torch.arange(600.0) * (1 if increasing else -1)
    y = ramp + torch.where(draw.flags(40, 600, true=0.01), 3000 * draw.normal(40, 600), 0)
    weight = (3 * draw.normal(40, 600)).exp()
    with gradops.backend("reference"):
        actual = isotonic_regression(y, weight=weight, increasing=increasing)
    fit = partial(scipy.optimize.isotonic_regression, increasing=increasing)
    assert_values(actual, np.stack([fit(a, weights=b).x for a, b in zip(y, weight, strict=True)]), 1e-10)


@each_path
@pytest.mark.parametrize("strength", [0.0, 0.37])
def test_the_top_k_of_saved_programs(on, dtype, strength):
    def saved(x):
        weights = torch.ops.gradops.rank(x, None, k, None, strength, False, False, on.backend)[0]
        return torch.where((weights <= 0) | (weights >= 1), weights.detach().clamp(0, 1), weights)

    for length in (14,) if on.interpreted else (100, 1500):
        x, grad = Draw(on.device, dtype).normal(2, 3, length)
        x, k = (x * 64).round() / 64, on.tensor([[0], [5.5], [length / 2]], torch.float64)
        call = partial(gradops.soft_topk_mask, k=k, strength=strength)
        assert_values(saved(x), call(x).cpu())
        assert_values(gradient(saved, x, grad), gradient(call, x, grad).cpu())
