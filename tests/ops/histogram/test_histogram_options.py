"""Windows, masks, several dimensions, learned ranges and two variables, against the dense definition."""

from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import INF, NAN, assert_values, assert_within_contract, float_types, gradient, seeds
from support.histograms import dense_histogram, dense_joint

from gradops import histogram_loss, soft_histogram, soft_joint_histogram
from gradops._core.cases import Draw
from gradops.testing.compare import check_against_reference, check_call, run_with_gradients

windows = pytest.mark.parametrize("window", ["linear", "cubic"])


@given(st.integers(1, 40), st.sampled_from([2, 3, 7, 20, 300]), st.booleans(), float_types, seeds)
def test_a_cubic_window_in_a_learned_range(on, length, bins, weighted, dtype, seed):
    draw = Draw(on.device, dtype, seed)
    inputs = [draw.normal(2, length), -1 - draw.uniform(), 1 + draw.uniform()] + [
        draw.uniform(2, length)
    ] * weighted
    check_against_reference(
        lambda x, low, high, weight=None: soft_histogram(
            x, bins, low, high, weight=weight, dim=1, window="cubic"
        ),
        inputs,
        lambda x, low, high, weight=1.0: dense_histogram(x, bins, low, high, weight, "cubic"),
    )


def test_cubic_shares_past_an_end_go_to_the_end_node(on):
    counts = soft_histogram(on.tensor([[-9.0], [2.0], [3.5]]), 5, 0, 4, dim=1, window="cubic")
    assert_values(48 * counts, [[40, 8, 0, 0, 0], [0, 8, 32, 8, 0], [0, 0, 1, 23, 24]], 1e-5)


@windows
@given(
    st.integers(1, 40), st.sampled_from([(2, 2), (3, 5), (9, 7), (20, 19)]), st.booleans(), float_types, seeds
)
def test_two_variables(on, window, length, bins, weighted, dtype, seed):
    draw = Draw(on.device, dtype, seed)
    inputs = [draw.normal(2, length), draw.normal(2, length), -1 - draw.uniform()] + [
        draw.uniform(2, length)
    ] * weighted
    check_against_reference(
        lambda x, y, low, weight=None: soft_joint_histogram(
            x, y, bins, (-1.3, low), (1.1, 1.7), weight=weight, dim=1, window=window
        ),
        inputs,
        lambda x, y, low, weight=1.0: dense_joint(x, y, bins, (-1.3, low), (1.1, 1.7), weight, window),
    )


@windows
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("bins", [(2, 3), (16, 16), (32, 32), (33, 60), (64, 128), (300, 200)], ids=str)
@pytest.mark.parametrize("shape", [(1, 70_001), (300, 67), (5, 4100)], ids=str)
def test_every_way_of_counting_pairs(kernels, window, weighted, bins, shape):
    kernels.skip_if_interpreted()
    draw = Draw(kernels.device)
    x, y, weight = draw.normal(*shape), draw.normal(*shape), draw.uniform(*shape) if weighted else None
    x[:, : shape[1] // 2], y[:, : shape[1] // 2] = 0.3, -0.7  # half of them crowd
    count = partial(soft_joint_histogram, bins=bins, low=-2.0, high=2.5, weight=weight, dim=1, window=window)
    check_call(count, [x, y])


@windows
def test_the_margins_are_each_variables_histogram(on, window):
    x, y = Draw(on.device).normal(2, 50)
    joint = soft_joint_histogram(x, y, np.array([4, 6]), [-1, -2], torch.tensor([1.0, 3.0]), window=window)
    assert_within_contract(joint.sum(1), soft_histogram(x, 4, -1, 1, window=window).cpu())
    assert_within_contract(joint.sum(0), soft_histogram(y, 6, -2, 3, window=window).cpu())


@windows
@pytest.mark.parametrize("bins", [3, 12, 300, 9000])
@pytest.mark.parametrize("weighted", [False, True])
def test_dropped_values_may_hold_anything(on, window, bins, weighted):
    draw = Draw(on.device)
    x, weight, mask = draw.normal(40), draw.uniform(40), torch.arange(40, device=on.device) % 3 > 0
    x[0], x[3], weight[6], weight[9], weight[12] = NAN, INF, NAN, INF, 1e30

    def count(x, weight, low, mask=None):
        return soft_histogram(
            x, bins, low, 1.5, weight=weight if weighted else None, mask=mask, window=window
        )

    low = on.tensor(-1.25)
    counts, by_x, by_weight, by_low = run_with_gradients(partial(count, mask=mask.byte()), [x, weight, low])
    expected = run_with_gradients(count, [x[mask], weight[mask], low])
    torch.testing.assert_close(
        [counts, by_x[mask], by_weight[mask], by_low], [*expected], rtol=1e-4, atol=1e-4
    )
    assert not by_x[~mask].any()
    assert not by_weight[~mask].any()


@pytest.mark.parametrize("bins", [3, 7, 40])
def test_a_nan_in_either_variable_spoils_only_its_histogram(on, bins):
    x, y = Draw(on.device).normal(2, 4, 9)
    mask = torch.ones_like(x, dtype=torch.bool)
    x[0, 1], y[1, 2], y[2, 3], mask[2, 3] = NAN, NAN, NAN, False
    for weight in None, torch.ones_like(x):
        counts = soft_joint_histogram(x, y, bins, -1, 1, weight=weight, dim=1, mask=mask)
        assert counts[:2].isnan().all()
        assert_values(counts[2:].sum((1, 2)), [8, 9], 1e-5)


@pytest.mark.parametrize("dim", [(0, 2), (-1, 0), [3, 1, 2], (2,)], ids=str)
def test_several_dimensions(on, dim):
    draw = Draw(on.device)
    x, weight, mask = (
        draw.normal(3, 4, 2, 5).permute(2, 0, 3, 1),
        draw.uniform(2, 1, 5, 1),
        draw.flags(1, 3, 1, 4),
    )
    each = dense_histogram(x[..., None].double(), 4, -1, 1, (weight * mask)[..., None])
    counts = soft_histogram(x, 4, -1, 1, weight=weight, dim=dim, mask=mask)
    assert_within_contract(counts, each.sum([each % 4 for each in dim]).cpu())
    assert_within_contract(
        soft_histogram(x, 4, -1, 1, weight=weight, mask=mask), each.sum((0, 1, 2, 3)).cpu()
    )


@windows
def test_ranges_against_finite_differences(on, window):
    on.skip_if_interpreted()
    draw = Draw(on.device, torch.float64)
    x, y, weight = draw.normal(3, 2, 15)
    ends = [on.tensor(each, torch.float64).requires_grad_() for each in (-1.13, 1.27, -0.71, 2.09)]
    for function in (
        lambda a, b, c, d: soft_histogram(x, 5, a + c, b, weight=weight, dim=1, window=window) * d,
        lambda a, b, c, d: soft_joint_histogram(x, y, (4, 5), (a, c), (b, d), window=window),
        lambda a, b, c, d: (
            histogram_loss(x, y, bins=5, low=a, high=b) + histogram_loss(x, y, bins=5, low=c) * d
        ),
    ):
        assert torch.autograd.gradcheck(function, ends, check_forward_ad=True)
        assert torch.autograd.gradgradcheck(function, ends, nondet_tol=1e-12)


def test_a_tensor_range_counts_as_the_same_numbers_do(on):
    x = on.tensor([-INF, -0.1, 0, 49, 98, 98.1, INF])
    count = partial(soft_histogram, bins=3, low=on.tensor(0), high=on.tensor(98.0))
    assert_values(count(x), [3, 1, 3])
    assert_values(49 * gradient(count, x, [0, 1, 11]), [0, 0, 1, 10, 10, 0, 0])


@pytest.mark.parametrize("high", [0.0, -1.0, NAN, INF])
@pytest.mark.parametrize("weight", [None, 1.0])
def test_an_invalid_tensor_range_raises_on_the_cpu_and_is_nan_on_the_gpu(device, high, weight):
    x, weight = torch.ones(3, device=device), weight and torch.tensor(weight, device=device)
    call = partial(soft_histogram, x, 4, 0.0, torch.tensor(high, device=device), weight=weight)
    if device == "cpu":
        with pytest.raises(ValueError, match="high must be"):
            call()
    else:
        assert call().isnan().all()


@pytest.mark.parametrize("bins", [300, 20_000])
def test_values_that_crowd_into_one_interval(kernels, bins):
    count = 100 if kernels.interpreted else 2**22 + 2**20
    x = Draw(kernels.device).uniform(count)
    x[: count // 5 * 4] = 0.3
    check_call(partial(soft_histogram, bins=bins, low=0, high=1), [x])
