"""Discounted sums against SciPy, a plain loop and known values."""

import numpy as np
import pytest
import scipy.signal
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import (
    NAN,
    assert_values,
    assert_within_contract,
    broadcast_shapes,
    moved,
    seeds,
    strided_tensors,
)

from gradops import discounted_cumsum
from gradops.kit.cases import Draw


def by_loop(x, discount, dones, dim, reverse):
    x, discount, dones = (each.expand_as(x).movedim(dim, 0).double().numpy() for each in (x, discount, dones))
    out = x.copy()
    for t in range(len(x) - 2, -1, -1) if reverse else range(1, len(x)):
        other = t + 1 if reverse else t - 1
        out[t] += np.where(dones[min(t, other)], 0, discount[t] * out[other])
    return torch.from_numpy(out).movedim(0, dim)


@given(strided_tensors(), st.booleans(), seeds, st.data())
def test_matches_a_loop(on, tensor, reverse, seed, data):
    (x, dim), draw = tensor, Draw("cpu", tensor[0].dtype, seed)
    discount = draw.uniform(*data.draw(broadcast_shapes(x.shape)), low=-1)
    dones = draw.flags(*data.draw(broadcast_shapes(x.shape)), true=0.2)
    out = discounted_cumsum(
        moved(x, on.device), on.tensor(discount), dim, reverse=reverse, dones=on.tensor(dones)
    )
    assert out.dtype == x.dtype
    assert_within_contract(out, by_loop(x, discount, dones, dim, reverse))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_matches_scipy(on, dtype):
    x = Draw("cpu", dtype).normal(2, 100 if on.interpreted else 100_003)
    expected = scipy.signal.lfilter([1], [1, -0.97], x.double().numpy())
    assert_within_contract(discounted_cumsum(on.tensor(x), 0.97), expected)


def test_known_values(on):
    assert_values(discounted_cumsum(on.tensor([1, 2, 3, 4]), 0.5), [1, 2.5, 4.25, 6.125])
    assert_values(
        discounted_cumsum(on.tensor(torch.arange(1.0, 7)).view(3, 2).t(), 1.0), [[1, 4, 9], [2, 6, 12]]
    )


def test_dones_stop_a_nan_and_a_zero_discount_does_not(on):
    x, dones = on.tensor([1, NAN, 1, 1]), on.tensor([0.5, 2.0, 0, 0])
    assert_values(discounted_cumsum(x, 0.5, dones=dones), [1, NAN, 1, 1.5])
    assert_values(discounted_cumsum(x, 0.5, dones=dones, reverse=True), [1, NAN, 1.5, 1])
    assert_values(discounted_cumsum(x, 0.0), [1, NAN, NAN, NAN])


def test_a_nan_spoils_only_its_episodes_gradients(on):
    x = on.tensor([NAN, 1, 2, 3]).requires_grad_()
    discount = on.tensor([0.5, 0.5, NAN, 0.5]).requires_grad_()
    discounted_cumsum(x, discount, dones=on.tensor([0, 1, 0, 0])).backward(on.tensor([NAN, NAN, 1, 1]))
    assert_values(x.grad, [NAN, NAN, 1.5, 1])
    assert_values(discount.grad, [0, NAN, 0, 2])


def test_types_are_promoted_as_torch_does(on):
    x = on.tensor([[1, 2]], torch.float16)
    assert discounted_cumsum(x, torch.tensor(0.5, dtype=torch.float64)).dtype == torch.float16
    assert discounted_cumsum(x, on.tensor([[0.5]])).dtype == torch.float32
    assert discounted_cumsum(x, on.tensor([[1]])).dtype == torch.float16
    assert_values(discounted_cumsum(on.tensor([True, True]), 1), [1, 2])
