"""Discounted sums and linear recurrences against SciPy, a plain loop and known values."""

import pytest
import scipy.signal
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import (
    INF,
    NAN,
    assert_values,
    assert_within_contract,
    broadcast_shapes,
    moved,
    seeds,
    strided_tensors,
)

from gradops import discounted_cumsum, linear_scan
from gradops._core.cases import Draw
from gradops.testing.compare import check_against_reference


def by_loop(x, gates, dim, reverse, dones=None, initial=None):
    x, gates = (each.expand_as(x).movedim(dim, 0).double() for each in (x, gates))
    states, state, previous = {}, initial, None
    for t in reversed(range(len(x))) if reverse else range(len(x)):
        carried = 0 if state is None else gates[t] * state
        if dones is not None and previous is not None:
            carried = torch.where(dones.movedim(dim, 0).expand_as(x)[min(t, previous)], 0, carried)
        states[t] = state = carried + x[t]
        previous = t
    return torch.stack([states[t] for t in range(len(x))]).movedim(0, dim)


@given(strided_tensors(longest=32), st.booleans(), seeds, st.data())
def test_discounted_cumsum_matches_a_loop(on, tensor, reverse, seed, data):
    (x, dim), draw = tensor, Draw(on.device, tensor[0].dtype, seed)
    discount = draw.uniform(*data.draw(broadcast_shapes(x.shape)), low=-1)
    dones = draw.flags(*data.draw(broadcast_shapes(x.shape)), true=0.2)
    check_against_reference(
        lambda x, discount: discounted_cumsum(x, discount, dim, reverse=reverse, dones=dones),
        [moved(x, on.device), discount],
        lambda x, discount: by_loop(x, discount, dim, reverse, dones),
    )


@given(strided_tensors(longest=32), st.booleans(), seeds, st.data())
def test_linear_scan_matches_a_loop(on, tensor, reverse, seed, data):
    (x, dim), draw = tensor, Draw(on.device, tensor[0].dtype, seed)
    gates = draw.uniform(*data.draw(broadcast_shapes(x.shape)), low=-1)
    initial = draw.normal(*data.draw(broadcast_shapes(x.select(dim, 0).shape)))
    check_against_reference(
        lambda gates, x, initial: linear_scan(gates, x, dim, initial=initial, reverse=reverse),
        [gates, moved(x, on.device), initial],
        lambda gates, x, initial: by_loop(x, gates, dim, reverse, initial=initial),
    )


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("dim", "rows", "spare"), [(-1, 1, 0), (-1, 2, 3), (0, 3, 2)])
def test_rows_that_are_split(kernels, reverse, dim, rows, spare):
    length, draw = (40 if kernels.interpreted else 300_000) + spare, Draw(kernels.device, torch.float64)
    shape = (rows, length) if dim else (length, rows)
    # Gates so near 1, and ends so rare, that a state crosses many segments.
    x, gates, dones = (
        draw.normal(*shape),
        draw.uniform(*shape, low=1 - 4 / length),
        draw.flags(*shape, true=3 / length),
    )
    check_against_reference(
        lambda x, gates: discounted_cumsum(x, gates, dim, reverse=reverse, dones=dones), [x, gates]
    )
    check_against_reference(
        lambda x, gates, initial: linear_scan(gates, x, dim, initial=initial, reverse=reverse),
        [x, gates.narrow(dim, 0, 1), draw.normal(rows)],
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_matches_scipy(on, dtype):
    x = Draw("cpu", dtype).normal(2, 100 if on.interpreted else 100_003)
    expected = scipy.signal.lfilter([1], [1, -0.97], x.double().numpy())
    assert_within_contract(discounted_cumsum(on.tensor(x), 0.97), expected)


def test_an_initial_state_matches_scipy(on):
    x, initial = Draw("cpu").normal(50, 3), torch.tensor([10.0, -20, 0])
    expected, _ = scipy.signal.lfilter(
        [1], [1, 0.9], x.double().numpy(), 0, -0.9 * initial[None].double().numpy()
    )
    assert_within_contract(linear_scan(-0.9, on.tensor(x), 0, initial=on.tensor(initial)), expected)


def test_the_first_gate_counts_only_with_an_initial_state(on):
    gates, x = on.tensor([INF, 0.5]).requires_grad_(), on.tensor([2.0, 1.0])
    assert_values(linear_scan(gates, x), [2, 2])
    assert_values(torch.autograd.grad(linear_scan(gates, x).sum(), gates)[0], [0, 2])
    assert_values(linear_scan(gates, x, initial=on.tensor(1.0)), [INF, INF])


def test_a_nan_stays_in_its_episode_across_tiles_and_segments(on):
    length = 90 if on.interpreted else 200_000
    start, stop = length // 3, 2 * length // 3
    x, dones = torch.zeros(length), torch.zeros(length, dtype=torch.bool)
    x[length // 2], dones[[start - 1, stop - 1]] = NAN, True
    for reverse, spoiled in (False, range(length // 2, stop)), (True, range(start, length // 2 + 1)):
        out = discounted_cumsum(on.tensor(x), 0.5, reverse=reverse, dones=on.tensor(dones))
        assert out.isnan().nonzero().flatten().tolist() == list(spoiled)


def test_half_precision_sums_do_not_stall(on):
    on.skip_if_interpreted()
    for dtype in torch.float16, torch.bfloat16:
        assert discounted_cumsum(on.tensor(torch.ones(4096), dtype), 1.0)[-1] == 4096


def test_a_constant_discount_saves_nothing_for_the_backward_pass(on):
    assert discounted_cumsum(on.tensor([1.0, 2.0]).requires_grad_(), 0.5).grad_fn.saved_tensors == ()


def test_known_values(on):
    assert_values(discounted_cumsum(on.tensor([1, 2, 3, 4]), 0.5), [1, 2.5, 4.25, 6.125])
    assert_values(
        discounted_cumsum(on.tensor(torch.arange(1.0, 7)).view(3, 2).t(), 1.0), [[1, 4, 9], [2, 6, 12]]
    )


def test_dones_stop_a_nan_and_a_zero_discount_does_not(on):
    x, dones = on.tensor([1, NAN, 1, 1]), on.tensor([1, 2.0, 0, 0])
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
