"""Soft ranks, soft sorts and the isotonic fit against exact arithmetic, SciPy and known values."""

from functools import partial

import numpy as np
import pytest
import scipy.optimize
import scipy.stats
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
from support.sort_oracles import exact_rank, exact_sort, scipy_rank

from gradops import isotonic_regression, soft_rank, soft_sort
from gradops._core.cases import Draw
from gradops.compat import torchsort

each_regularization = pytest.mark.parametrize("regularization", ["l2", "kl"])
each_function = pytest.mark.parametrize(
    ("function", "oracle"), [(soft_rank, exact_rank), (soft_sort, exact_sort)], ids=["rank", "sort"]
)
# float32 takes the short-row kernel, and float64 the long-row ones.
each_path = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)

PATTERNS = {
    "normal": lambda x: x,
    "sorted": lambda x: x.sort().values,
    "reversed": lambda x: x.sort(descending=True).values,
    "constant": lambda x: x * 0 + 0.3,
    "tied": lambda x: x.round(),
    "outlier": lambda x: x.index_fill(-1, torch.tensor(x.shape[-1] // 3), 1e9),
    "offset": lambda x: x + 1e4,
    "heavy-tailed": lambda x: x**5,
    "walk": lambda x: x.cumsum(-1),
    "sawtooth": lambda x: x / 100 + torch.arange(x.shape[-1]) % 37,
}
each_pattern = pytest.mark.parametrize("pattern", PATTERNS.values(), ids=PATTERNS)


@each_function
@each_regularization
@given(
    strided_tensors(longest=24),
    st.sampled_from([1e-6, 0.03, 0.3, 1, 5, 1e3]),
    st.booleans(),
    seeds,
    st.data(),
)
def test_each_row_is_its_kept_entries_alone(
    on, function, oracle, regularization, tensor, strength, descending, seed, data
):
    x, dim = tensor
    mask = Draw("cpu", seed=seed).flags(*data.draw(broadcast_shapes(x.shape)), true=0.85)
    rows, kept = x.movedim(dim, -1).double().numpy(), mask.expand_as(x).movedim(dim, -1).numpy()
    expected, sign = np.zeros(rows.shape), -1 if descending else 1
    for row in np.ndindex(rows.shape[:-1]):
        values = oracle(sign * rows[row][kept[row]], strength, regularization)
        if function is soft_rank:
            expected[row][kept[row]] = values
        else:
            expected[row][: len(values)] = sign * values

    x = moved(x.masked_fill_(~mask, NAN), on.device)
    out = function(
        x, dim, strength=strength, regularization=regularization, descending=descending, mask=on.tensor(mask)
    )
    assert_within_contract(out.movedim(dim, -1), expected)


@each_function
@each_regularization
@each_pattern
def test_patterns_and_strengths(kernels, function, oracle, regularization, pattern):
    strengths = [1e-6, 0.01, 0.3, 10.0, 1e3]
    for length in (13, 45) if kernels.interpreted else (128, 700, 1100):
        x = pattern(Draw("cpu").normal(length))
        rows = kernels.tensor(x).expand(len(strengths), -1)
        out = function(
            rows,
            strength=kernels.tensor(strengths, torch.float64)[:, None].float(),
            regularization=regularization,
        )
        for row, strength in zip(out, torch.tensor(strengths).tolist(), strict=True):
            assert_within_contract(row, oracle(x.numpy(), strength, regularization))


@pytest.mark.parametrize("length", [129, 256, 257, 512, 1024])
def test_ranks_return_to_their_places_in_each_wide_tile(kernels, length):
    kernels.skip_if_interpreted()
    x = Draw("cpu").normal(3, length)
    assert_values(soft_rank(kernels.tensor(x), strength=0), scipy.stats.rankdata(x, axis=1), 0)


@each_pattern
@pytest.mark.parametrize("weighted", [False, True])
def test_isotonic_matches_scipy(kernels, pattern, weighted):
    for length in (3, 90) if kernels.interpreted else (1, 33, 4097, 1_000_000):
        draw = Draw("cpu", torch.float64)
        y, weight = pattern(draw.normal(length)), (3 * draw.normal(length)).exp() if weighted else None
        for increasing in True, False:
            expected = scipy.optimize.isotonic_regression(
                y.numpy(), weights=weight.numpy() if weighted else None, increasing=increasing
            ).x.copy()
            ours = isotonic_regression(
                kernels.tensor(y), weight=kernels.tensor(weight) if weighted else None, increasing=increasing
            )
            assert_values(ours, expected, 1e-9)


@pytest.mark.parametrize(
    ("regularization", "strength"),
    [("l2", 1e-6), ("l2", 8e-6), ("l2", 1e-3), ("l2", 1e3), ("kl", 0.02), ("kl", 1.0)],
)
def test_a_million_ranks_match_scipy(kernels, regularization, strength):
    kernels.skip_if_interpreted()
    x = Draw("cpu").normal(1_000_000)
    expected = scipy_rank(x.double().numpy(), strength, regularization)
    ours = soft_rank(kernels.tensor(x), strength=strength, regularization=regularization)
    assert np.abs(ours.cpu().numpy() - expected).max() <= 2**-4  # one unit in float32's last place


@each_path
@each_regularization
def test_large_values_and_small_strengths(on, dtype, regularization):
    def ranks(values, strength=1.0):
        return soft_rank(on.tensor(values, dtype), strength=strength, regularization=regularization)

    assert_values(ranks([1, 2, 3], 1e-8), [1, 2, 3])
    assert_values(ranks([1e8, 2e8, 3e8]), [1, 2, 3])
    assert_values(ranks([1, 1, 2], 1e-3), [1.5, 1.5, 3])
    assert_values(ranks([-3e38] * 5 + [3e38] * 4, 1e-30), [3] * 5 + [7.5] * 4)
    assert_values(
        ranks([1e30, 0, 0.5, -1e30, 0.25])[[1, 2, 4]], ranks([1e3, 0, 0.5, -1e3, 0.25]).cpu()[[1, 2, 4]]
    )
    x = on.tensor([3e-20, 1e20, -1.0, 1e-20], dtype)
    assert torch.equal(soft_sort(x, strength=1e-30, regularization=regularization), x.sort().values)


def test_kl_gradients(on):
    found = gradient(
        lambda x: soft_rank(x, strength=1, regularization="kl"), on.tensor([100, 100.5, 101]), [0, 1, 2]
    )
    assert_values(found, [-0.705011, 0.705011, 0])
    x = on.tensor([0.0, 3.0])
    assert_values(soft_sort(x, strength=1, regularization="kl"), [0.264674, 1.264674])
    assert_values(
        torch.autograd.functional.jacobian(lambda x: soft_sort(x, strength=1, regularization="kl"), x),
        [[0.952574, 0.047426]] * 2,
    )


def test_a_soft_sort_caps_gaps(on):
    assert_values(soft_sort(on.tensor([0, 100, 200]), strength=1), [99, 100, 101])


@each_path
@each_regularization
def test_infinities_stay_at_the_ends(on, dtype, regularization):
    options = {"regularization": regularization}
    assert_values(soft_rank(on.tensor([1, 3, -INF], dtype), strength=0.1, **options), [2, 3, 1])
    x, mask = on.tensor([INF, 0, -INF, 0, INF, 4, -INF], dtype), on.tensor([1, 1, 1, 1, 1, 0, 1])
    for strength in None, 0, 1:
        ranks = soft_rank(x, mask=mask, strength=strength, **options)
        assert_values(ranks, [5.5, 3.5, 1.5, 3.5, 5.5, 0, 1.5])
        assert_values(soft_sort(x, mask=mask, strength=strength, **options), [-INF, -INF, 0, 0, INF, INF, 0])
        assert_values(soft_sort(x[[0, 4]], strength=strength, **options), [INF, INF])
    for function in soft_rank, soft_sort:
        x, strength = x.detach().requires_grad_(), on.tensor([1.0], dtype).requires_grad_()
        function(x, mask=mask, strength=strength, **options).backward(on.tensor(range(7), dtype))
        assert x.grad.isfinite().all()
        assert strength.grad.isfinite().all()


@each_path
@each_regularization
@pytest.mark.parametrize("function", [soft_rank, soft_sort])
@pytest.mark.parametrize("nan", [NAN, -NAN])
def test_a_nan_spoils_its_row_but_not_what_is_dropped(on, dtype, regularization, function, nan):
    x = on.tensor([[1, 2, nan, -INF, 7], [1, 5, 2, 3, nan]], dtype)

    def call(x, mask=on.tensor([1, 1, 1, 1, 0])):  # noqa: B008
        return function(x, strength=3.0, regularization=regularization, mask=mask)

    out, found = call(x), gradient(call, x, [[1, 2, 3, 4, NAN]] * 2)
    assert_values(out, [[NAN] * 4 + [0], [*call(x[1, :4], None).tolist(), 0]])
    assert_values(
        found, [[NAN] * 4 + [0], [*gradient(lambda x: call(x, None), x[1, :4], [1, 2, 3, 4]).tolist(), 0]]
    )
    assert call(x, None).isnan().all()


def test_isotonic_values_that_are_not_finite(on):
    y = on.tensor([[1, 2, 3, NAN, 5, 6], [1, INF, 3, 4, 5, 6], [1, 3, 2, 4, 6, 5]])
    assert_values(isotonic_regression(y), [[NAN] * 6, [NAN] * 6, [1, 2.5, 2.5, 4, 5.5, 5.5]])


def test_isotonic_is_exact_beside_an_outlier(on):
    for pairs in 5, 20:
        y = on.tensor([-1e30, *[2, 1] * pairs, 1e30])
        assert_values(isotonic_regression(y)[1:-1], [1.5] * 2 * pairs)


@each_path
@pytest.mark.parametrize("length", [12, 150])
def test_strength_zero_is_the_hard_operator(on, dtype, length):
    x = (Draw("cpu", dtype).normal(length) * 3).round() * torch.finfo(dtype).tiny
    assert_values(soft_rank(on.tensor(x), strength=0), scipy.stats.rankdata(x), 0)
    assert not gradient(lambda x: soft_rank(x, strength=0), on.tensor(x), range(length)).any()
    assert torch.equal(
        soft_sort(on.tensor(x), strength=0, descending=True).cpu(), x.sort(descending=True).values
    )


def test_half_precision_ranks_are_float32(on):
    x = Draw("cpu", torch.float16).normal(400 if on.interpreted else 3000)
    ranks = soft_rank(on.tensor(x), strength=1e-3)
    assert ranks.dtype == torch.float32
    assert_within_contract(ranks, scipy_rank(x.double().numpy(), 1e-3, "l2"))


def test_invalid_values_on_the_gpu_give_nan(gpu):
    for length in 5, 500:
        x, parameter = Draw(gpu).normal(3, length), torch.tensor([[1.0], [0.0], [-1.0]], device=gpu)
        for out in (
            soft_rank(x, strength=parameter),
            soft_sort(x, strength=parameter),
            isotonic_regression(x, weight=2 * parameter - 1),
        ):
            assert out[0].isfinite().all()
            assert out[1:].isnan().all()


@each_regularization
def test_torchsort_drop_in(device, regularization):
    x = Draw(device, torch.float16).normal(1, 9)
    for function, oracle in (torchsort.soft_rank, exact_rank), (torchsort.soft_sort, exact_sort):
        out = function(x, regularization, 0.7)
        assert out.dtype == torch.float16
        assert_within_contract(out[0], oracle(x[0].cpu().numpy(), 0.7, regularization))


@each_pattern
def test_short_float32_fits_match_scipy(kernels, pattern):
    for length in (13,) if kernels.interpreted else (100, 1024):
        y = pattern(Draw("cpu").normal(3, length))
        for increasing in True, False:
            expected = [
                scipy.optimize.isotonic_regression(row, increasing=increasing).x for row in y.double().numpy()
            ]
            assert_values(isotonic_regression(kernels.tensor(y), increasing=increasing), np.array(expected))


def isotonic_of_the_present(y, weight):
    present = np.flatnonzero(weight)
    if not len(present):
        return np.zeros(len(y))
    fit = scipy.optimize.isotonic_regression(y[present], weights=weight[present]).x
    return fit[np.maximum(np.cumsum(weight != 0) - 1, 0)]


@each_path
@pytest.mark.parametrize("by", ["weight", "mask", "both"])
def test_absent_entries_take_the_value_before_them(on, dtype, by):
    for length in (19,) if on.interpreted else (19, 3000):
        draw = Draw("cpu", dtype)
        y, weight = draw.normal(4, length) + torch.linspace(0, 3, length), draw.uniform(4, length, low=0.5)
        mask = draw.uniform(4, length) < torch.tensor([[0], [0.15], [0.6], [1]])
        options = {
            "weight": {"weight": weight * mask},
            "mask": {"mask": mask},
            "both": {"weight": weight.masked_fill(~mask, NAN), "mask": mask},
        }[by]
        weight = (mask if by == "mask" else weight * mask).double().numpy()
        expected = np.stack([*map(isotonic_of_the_present, y.double().numpy(), weight)])
        y = on.tensor(y.masked_fill(~mask, NAN))
        assert_values(
            isotonic_regression(y, **{name: on.tensor(each) for name, each in options.items()}), expected
        )


def test_absent_entries_pass_their_gradient_to_those_they_copy(on):
    y = on.tensor([[NAN, 3, NAN, 1, 5, INF], [1, 2, 3, 4, 5, 6]]).requires_grad_()
    weight = on.tensor([[0.0, 1, 0, 3, 2, 0], [0] * 6]).requires_grad_()
    out = isotonic_regression(y, weight=weight)
    out.backward(on.tensor([[1.0, 1, 1, 1, 2, 3]] * 2))
    assert_values(out, [[1.5, 1.5, 1.5, 1.5, 5, 5], [0] * 6])
    assert_values(y.grad, [[0, 1, 0, 3, 5, 0], [0] * 6])
    assert_values(weight.grad, [[0, 1.5, 0, -0.5, 0, 0], [0] * 6])


@each_path
def test_exact_ties_between_blocks_pool(kernels, dtype):
    """Binary labels make many, of thirds and sevenths, which float64 rounds."""
    for repeats in (2, 9) if kernels.interpreted else (2, 70, 900):
        for pattern in [1.0, 0, 0], [1.0, 1, 0, 1, 0, 0, 0]:
            y = kernels.tensor(pattern * repeats, dtype)
            assert_values(gradient(isotonic_regression, y, range(len(y))), [(len(y) - 1) / 2] * len(y))


@each_path
@pytest.mark.parametrize("call", ["plain", "weighted", "sort"])
def test_exact_ties_pool_where_whole_numbers_cancel(kernels, dtype, call):
    for rows, length in ((40, 16), (12, 60)) if kernels.interpreted else ((300, 1024), (40, 5000)):
        draw, weight = Draw("cpu", dtype), torch.ones(rows, length, dtype=dtype)
        y, grad = draw.integers(rows, length, low=-1, high=2).to(dtype), draw.normal(rows, length)
        function, x = isotonic_regression, y
        if call == "weighted":
            weight = draw.integers(rows, length, low=1, high=4).to(dtype)
            function = partial(isotonic_regression, weight=kernels.tensor(weight))
        elif call == "sort":  # what it fits is y, counted from the first entry
            y[:, 0] = 0
            function, x = partial(soft_sort, strength=0.25), 4 * torch.arange(length) - y
        for ours, row, w, g in zip(gradient(function, kernels.tensor(x), grad), y, weight, grad, strict=True):
            fit = scipy.optimize.isotonic_regression(row.double(), weights=w.double()).x
            block = np.unique(fit.round(9), return_inverse=True)[1]
            assert_values(ours, w.numpy() * (np.bincount(block, g) / np.bincount(block, w))[block], 1e-5)


@each_regularization
def test_ties_get_the_very_same_float64_ranks(kernels, regularization):
    x = (Draw("cpu", torch.float64).normal(40 if kernels.interpreted else 5000) * 9).round() / 7
    ranks = soft_rank(kernels.tensor(x), regularization=regularization).cpu()
    assert len(ranks.unique()) == len(x.unique())
