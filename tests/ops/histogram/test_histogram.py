"""Soft histograms against their definition as sums of triangles, and known values."""

from functools import partial

import numpy as np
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

from gradops import backend, histogram_loss, soft_histogram
from gradops._core.cases import Draw
from gradops._core.tolerance import TOLERANCES
from gradops.testing.compare import check_call


def by_triangles(x, weight, bins, low, high):
    nodes, spacing = np.linspace(low, high, bins, retstep=True)
    distance = np.abs(x.double().numpy().clip(low, high)[..., None] - nodes) / spacing
    return (weight.double().numpy()[..., None] * (1 - distance).clip(0)).sum(-2)


@given(strided_tensors(longest=70), st.sampled_from([2, 5, 19, 101]), st.booleans(), seeds, st.data())
def test_matches_triangles(on, tensor, bins, flat, seed, data):
    x, dim = tensor
    weight = Draw("cpu", x.dtype, seed).uniform(*data.draw(broadcast_shapes(x.shape)))
    out = soft_histogram(
        moved(x, on.device), bins, -1.5, 1.0, weight=on.tensor(weight), dim=None if flat else dim
    )
    assert out.dtype == (torch.float64 if x.dtype == torch.float64 else torch.float32)
    rows = [each.flatten() if flat else each.movedim(dim, -1) for each in (x, weight.expand_as(x))]
    assert_within_contract(out, by_triangles(*rows, bins, -1.5, 1.0))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_loss_matches_its_definition(on, dtype):
    positive, negative = Draw("cpu").uniform(30, low=-0.5), Draw("cpu", dtype, seed=1).uniform(50, low=-1)
    p, q = (
        by_triangles(side, torch.ones_like(side), 101, -1, 1) / len(side) for side in (positive, negative)
    )
    assert_within_contract(histogram_loss(on.tensor(positive), on.tensor(negative)), q @ p.cumsum())


def test_loss_at_and_past_the_ends(on):
    assert_values(histogram_loss(on.tensor([1.0, 1.0]), on.tensor([0.0] * 4)), 0)
    assert_values(histogram_loss(on.tensor([-0.5]), on.tensor([0.9]), bins=11, low=0, high=1), 1)


def test_loss_with_an_empty_side(on):
    x, nothing = on.tensor([0.3, 0.51]), on.tensor([])
    for loss in (lambda x: histogram_loss(x, nothing), lambda x: histogram_loss(nothing, x)):
        assert_values(loss(x), 0)
        assert_values(gradient(loss, x, 1), [0, 0])


def test_slopes_on_nodes_and_outside(on):
    x = on.tensor([-INF, -0.1, 0, 1, 2, 2.1, INF])
    assert_values(soft_histogram(x, 3, 0, 2), [3, 1, 3])
    assert_values(gradient(lambda x: soft_histogram(x, 3, 0, 2), x, [0, 1, 11]), [0, 0, 1, 10, 10, 0, 0])


@pytest.mark.parametrize(("bins", "high"), [(3, 98), (11, 490)])
def test_slopes_on_nodes_whose_spacing_has_no_exact_inverse(on, bins, high):
    spacing, node = high // (bins - 1), torch.arange(bins - 1.0, device=on.device)
    call, table = partial(soft_histogram, bins=bins, low=0, high=high), torch.arange(float(bins)) ** 2
    expected = (2 * node.cpu() + 1) / spacing
    assert_values(gradient(call, node * spacing, table), expected)
    assert_values(on.tensor(table) @ torch.func.jacfwd(call)(node * spacing), expected)
    assert (call(node * spacing) >= 0).all()


@pytest.mark.parametrize("bins", [3, 101, 20_000])
def test_a_nan_spoils_only_its_row(on, bins):
    x = Draw(on.device).uniform(3, 20 if on.interpreted else 100_000)
    weight = torch.ones_like(x)
    x[0, 3], weight[1, 5] = NAN, INF
    out = soft_histogram(x, bins, 0, 1, weight=weight, dim=1)
    assert out[:2].isnan().all()
    unweighted = soft_histogram(x, bins, 0, 1, dim=1)
    assert unweighted[0].isnan().all()
    assert unweighted[1:].isfinite().all()
    assert_within_contract(out[2], unweighted[2].cpu())


def test_offset_range_in_float32(on):
    x = 1000.1 + Draw("cpu").uniform(40)
    assert_within_contract(
        soft_histogram(on.tensor(x), 9, 1000.1, 1001.1), by_triangles(x, x * 0 + 1, 9, 1000.1, 1001.1)
    )


@pytest.mark.parametrize("bins", [3, 101, 20_000])
def test_counts_past_two_to_the_24(kernels, bins):
    kernels.skip_if_interpreted()
    assert soft_histogram(kernels.tensor(0.0).expand(2**24 + 2**20), bins, 0, 1)[0] == 2**24 + 2**20


@pytest.mark.parametrize("bins", [2, 30, 255, 256, 1023, 2048, 8191, 8192])
@pytest.mark.parametrize("shape", [(1, 5), (1, 70_001), (37, 1), (300, 67), (9, 4100)], ids=str)
def test_every_way_of_counting(kernels, bins, shape):
    if kernels.interpreted and (bins > 256 or shape[0] * shape[1] > 100):
        pytest.skip("too slow for the interpreter")
    x = Draw(kernels.device).normal(*shape)
    for layout in x, x.t().contiguous().t():
        with torch.no_grad():
            out = soft_histogram(layout, bins, -2.0, 2.5, dim=1)
        with backend("reference"):
            assert_within_contract(out, soft_histogram(x.double(), bins, -2.0, 2.5, dim=1).cpu())


@pytest.mark.parametrize("size", [1e-30, 0.0, -1e30])
@pytest.mark.parametrize("bins", [20, 3000])
def test_weights_of_any_size_in_one_bin(kernels, bins, size):
    count = 80 if kernels.interpreted else 2**21
    x = torch.ones(count, device=kernels.device)
    out = soft_histogram(x, bins, 0, 1, weight=size * x)
    assert out[-1].item() == pytest.approx(count * size, rel=1e-6, abs=0)
    assert not out[:-1].any()


def test_small_weights_beside_a_large_one(kernels):
    x = torch.ones(80 if kernels.interpreted else 2**21, device=kernels.device)
    weight = torch.full_like(x, 1e-3)
    x[0], weight[0] = 0, 1e9
    out = soft_histogram(x, 20, 0, 1, weight=weight)
    assert_values(out[[0, -1]], [1e9, (len(x) - 1) * 1e-3], 1e-5)


def assert_each_bin(x, weight, bins):
    """Against sums in float64, with each bin held to the accuracy of its own size."""
    position = x.cpu().double() * (bins - 1)
    node, mass = position.long().clamp(max=bins - 2), weight.cpu().double()
    expected = mass.new_zeros(len(x), bins).scatter_add(1, node, mass * (node + 1 - position))
    expected.scatter_add_(1, node + 1, mass * (position - node))
    out = soft_histogram(x, bins, 0, 1, weight=weight, dim=1)
    torch.testing.assert_close(out.cpu().double(), expected, rtol=TOLERANCES[out.dtype][0], atol=0)
    return out


# In registers, in shared counters and in global ones.
each_way_of_weighing = pytest.mark.parametrize("way", range(3), ids=["registers", "shared", "global"])


def values_and_bins(on, way, dtype):
    bins = ([11, 17, 129] if on.interpreted else [11, 129, 4097])[way]
    return Draw(on.device, dtype).uniform(2, 70 if on.interpreted else 300_000), bins


@each_way_of_weighing
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_one_huge_weight_leaves_the_other_bins_alone(on, way, dtype):
    x, bins = values_and_bins(on, way, dtype)
    weight = torch.ones_like(x)
    x[0, 5], weight[0, 5] = 0.5 + 2**-24, 1e20
    assert_each_bin(x, weight, bins)


@each_way_of_weighing
@pytest.mark.parametrize(("dtype", "digits"), [(torch.float32, 30), (torch.float64, 300)], ids=str)
def test_weights_of_many_sizes_at_once(kernels, way, dtype, digits):
    x, bins = values_and_bins(kernels, way, dtype)
    weight = -(10 ** (digits * ((5 * x).floor() / 2 - 1))) * (1 + x)
    weight[:, ::7] = 0
    out = assert_each_bin(x, weight, bins)
    if not kernels.interpreted:
        assert torch.equal(out, soft_histogram(x, bins, 0, 1, weight=weight, dim=1))


@each_way_of_weighing
def test_the_least_and_the_greatest_weights(kernels, way):
    x, bins = values_and_bins(kernels, way, torch.float64)
    x, weight = torch.full_like(x, 0.5), torch.zeros_like(x)
    x[:, 0], x[:, 1], weight[:, 0], weight[:, 1] = 0, 1, 5e-324, 1.7e308
    assert_each_bin(x, weight, bins)


@each_way_of_weighing
def test_a_huge_weight_on_a_node_stays_there(on, way):
    """No spacing here has an exact inverse."""
    x, bins = values_and_bins(on, way, torch.float32)
    x = 49 * ((bins - 1) * x[0]).round()
    out = soft_histogram(x, bins, 0, 49 * (bins - 1), weight=torch.where(x % 98 == 0, 1e25, 1.0))
    assert_values(out[1::2], torch.bincount(x.cpu().long() // 49, minlength=bins)[1::2])


@each_way_of_weighing
def test_a_nan_with_no_weight_still_spoils_its_row(kernels, way):
    x, bins = values_and_bins(kernels, way, torch.float32)
    weight = torch.zeros_like(x)
    x[0, 3] = weight[1, 3] = NAN
    assert soft_histogram(x, bins, 0, 1, weight=weight, dim=1).isnan().all()


def test_the_loss_keeps_its_gradient_with_many_bins(on):
    on.skip_if_interpreted()
    draw, count = Draw(on.device), 20_000
    check_call(
        partial(histogram_loss, bins=65_536), [draw.uniform(count, low=-1), draw.uniform(count, low=-1)]
    )
