"""Soft-DTW where float32 runs out of digits: huge costs, terms that cancel, and large integers."""

from functools import partial

import pytest
import torch
from support import assert_values, assert_within_contract, gradient

import gradops
from gradops import soft_dtw, soft_dtw_alignment, soft_dtw_divergence, soft_dtw_from_cost, soft_dtw_pairwise
from gradops._core.cases import Draw
from gradops.compat.soft_dtw_cuda import SoftDTW
from gradops.testing.compare import assert_close, check_against_reference, run_with_gradients


def assert_relative(actual, expected, tolerance):
    """However small the expected values are."""
    assert (actual - expected).norm() <= tolerance * expected.norm()


def by_terms(x, y, **options):
    """The divergence from three float64 calls."""
    x, y = x.double(), y.double()
    with gradops.backend("reference"):
        return soft_dtw(x, y, **options) - (soft_dtw(x, x, **options) + soft_dtw(y, y, **options)) / 2


def marks(device, size):
    """For each kind of mark, how many times the huge cost each cell holds. The last kind has none."""
    rows, both, row, column, corners, padding, forced, _ = kinds = torch.zeros(8, size, size, device=device)
    row[5] = column[:, 2] = corners[0, 0] = corners[-1, -1] = rows[1:6:2] = 1
    padding[3:] = padding[:, 3:] = 1
    forced[4, 1] = both[1, 1] = -1
    both[4] = 1
    return kinds


@pytest.mark.parametrize(("huge", "gamma"), [(1e9, 1.0), (1e9, 0.01), (1e30, 1.0), (1e30, 0.0)])
def test_a_huge_cost_on_every_path_leaves_the_alignment_alone(on, huge, gamma):
    """Past a point, a larger mark changes no path's odds."""
    times = marks(on.device, 6)[:2] if on.interpreted else marks(on.device, 100)
    costs = Draw(on.device).uniform(*times.shape) * (times == 0)
    function, ones = partial(soft_dtw_from_cost, gamma=gamma), [1] * len(times)
    with gradops.backend("reference"):
        expected = gradient(function, costs.double() + 2**10 * times, ones)
    for actual, right in zip(gradient(function, costs + huge * times, ones), expected, strict=True):
        assert_close("the alignment", actual, right, 5e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("sign", [1, -1])
def test_the_largest_number_as_a_cost(on, dtype, sign):
    costs = Draw(on.device, dtype).uniform(1, 6, 5)
    marked, moderate = costs.clone(), costs.clone()
    cells = (0, 2, slice(None) if sign > 0 else 3)
    marked[cells], moderate[cells] = sign * torch.finfo(dtype).max, sign * 64
    assert soft_dtw_from_cost(marked) == sign * torch.finfo(dtype).max
    assert_within_contract(*(gradient(soft_dtw_from_cost, each, [1]) for each in (marked, moderate)))


def test_huge_costs_that_cancel_leave_the_rest_of_the_value(on):
    costs = on.tensor([[[0.25, 1e9, 0.5, -1e9, 1.0]]])
    assert_values(soft_dtw_from_cost(costs), [1.75])


@pytest.mark.parametrize(
    ("metric", "outlier"), [("sqeuclidean", 1e4), ("sqeuclidean", 1e9), ("manhattan", 1e7)]
)
def test_an_outlying_frame(on, metric, outlier):
    """The frames of y near its peak compete for the outlier, by less than float32 keeps of their costs."""
    size = 6 if on.interpreted else 150
    x, y = Draw(on.device).normal(2, 2, size, 1)
    y[0, :, 0] = 1 - torch.linspace(-0.1, 0.1, size) ** 2 * (1 if metric == "sqeuclidean" else 100)
    x[0, 2] = outlier
    function = partial(soft_dtw_alignment, metric=metric, x_lengths=[size - 1, size])
    with gradops.backend("reference"):
        expected = function(x.double(), y.double())
    assert_within_contract(function(x, y), expected)
    check_against_reference(partial(soft_dtw, metric=metric), [x, y])


def test_the_divergence_of_tiny_series(on):
    x, y = 1e-4 * Draw(on.device).normal(2, 1, 3 if on.interpreted else 500, 1)
    actual, expected = (run_with_gradients(each, [x, y]) for each in (soft_dtw_divergence, by_terms))
    for ours, right in zip(actual, expected, strict=True):
        assert_relative(ours, right, 1e-4)


@pytest.mark.parametrize(
    ("metric", "scale", "gamma"), [("sqeuclidean", 100, 1e4), ("manhattan", 1, 1.0), ("cosine", 1, 1.0)]
)
def test_the_divergence_of_nearly_equal_series(on, metric, scale, gamma):
    """The second pair is far apart, and so keeps its float32 results."""
    if metric != "sqeuclidean":
        on.skip_if_interpreted()
    x, noise = Draw(on.device).normal(2, 2, 3 if on.interpreted else 200, 2)
    x = scale * x
    y = x + noise * on.tensor([1e-4, 3 * scale]).view(2, 1, 1)
    actual, expected = (
        run_with_gradients(partial(each, gamma=gamma, metric=metric), [x, y])
        for each in (soft_dtw_divergence, by_terms)
    )
    for ours, right, tolerance in zip(actual, expected, (1e-5, 1e-4, 1e-4), strict=True):
        for pair in range(2):
            assert_close("a result", ours[pair], right[pair], tolerance)


def test_every_route_to_the_divergence_keeps_its_digits(device):
    x, noise = 10 * Draw(device).normal(2, 3, 40, 2)
    y, lengths = x + 1e-4 * noise, [40, 33, 7]
    ragged = partial(soft_dtw_pairwise, divergence=True, gamma=100, x_lengths=lengths, y_lengths=lengths)

    def squares(a, b):
        return (a.double()[:, :, None] - b.double()[:, None]).square().sum(-1)

    def alone(x, y):
        pairs = zip(x, y, lengths, strict=True)
        return torch.cat([by_terms(a[None, :n], b[None, :n], gamma=100) for a, b, n in pairs])

    check_against_reference(lambda x, y: ragged(x, y).diagonal(), [x, y], alone)
    for function in (
        gradops.nn.SoftDTWLoss(100, reduction="none"),
        SoftDTW(False, 100, normalize=True),
        SoftDTW(False, 100, normalize=True, dist_func=squares),
    ):
        check_against_reference(function, [x, y], partial(by_terms, gamma=100))

    total = lambda x: soft_dtw_divergence(x, y, gamma=100).sum()  # noqa: E731
    expected = gradient(lambda x: by_terms(x, y, gamma=100), x.double(), [1, 1, 1])
    assert_relative(torch.func.grad(total)(x), expected, 1e-5)
    assert_relative(torch.func.jvp(total, (x,), (noise,))[1], (expected * noise).sum(), 1e-5)


def test_the_drop_in_subtracts_before_it_rounds(device):
    x, y = 1e-4 * Draw(device).normal(2, 1, 100, 1)
    module = SoftDTW(False, normalize=True, dist_func=lambda a, b: (a - b.mT).square())
    assert_relative(module(x, y), by_terms(x, y), 1e-4)


def test_cancelling_pairs_in_blocks(kernels, monkeypatch):
    kernels.skip_if_interpreted()
    monkeypatch.setattr("gradops.ops.dtw.cpu.ENTRIES_A_COPY", 1)
    if kernels.backend == "triton":
        from gradops.ops.dtw.gpu.run import plan_sweep

        monkeypatch.setattr("gradops.ops.dtw.gpu.launch.MOST_SCRATCH", 1)
        monkeypatch.setattr("gradops.ops.dtw.gpu.run.plan_sweep", plan_sweep.__wrapped__)
    x = Draw(kernels.device).normal(2, 3, 1)
    check_against_reference(partial(soft_dtw_pairwise, divergence=True), [x, x.flip(0) + 1e-3])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_rounding_does_not_make_the_divergence_negative(on, dtype):
    on.skip_if_interpreted()
    x, noise = Draw(on.device, dtype).normal(2, 64, 50, 1)
    assert soft_dtw_divergence(x, x + 1e-8 * noise).min() >= 0
    assert not any(each.any() for each in run_with_gradients(soft_dtw_divergence, [x[:1], x[:1]]))


@pytest.mark.parametrize("function", [soft_dtw, soft_dtw_divergence, soft_dtw_alignment, soft_dtw_pairwise])
def test_timestamps_are_not_rounded(on, function):
    if function is not soft_dtw:
        on.skip_if_interpreted()
    x, y = on.tensor([0, 1, 2, 10**8, 10**8 + 1]).view(1, 5, 1), on.tensor([0, 2, 10**8 + 2]).view(1, 3, 1)
    expected = function(x.double(), y.double()).float()
    torch.testing.assert_close(function(x + 1_700_000_000_000, y + 1_700_000_000_000), expected)
    torch.testing.assert_close(function(x.int() + 1_700_000_000, y.int() + 1_700_000_000), expected)


def test_integers_keep_their_order_as_costs_and_in_the_drop_in(on):
    assert_values(soft_dtw_from_cost(on.tensor([[[2**40 + 3, -(2**40)]]])), [3])
    x = on.tensor([[[1_700_000_000], [1_700_000_003]]])
    assert_values(SoftDTW(False, gamma=0)(x, x + 1), [2])
