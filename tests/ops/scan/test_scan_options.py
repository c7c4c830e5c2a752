"""Resets, carried states, logarithms of gates and complex numbers, against a plain loop and SciPy."""

import math
from functools import partial

import numpy as np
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


def by_loop(gates, x, dim=-1, *, initial=0, reverse=False, resets=False, log_gates=False):
    """The states, and the last of them."""
    resets = torch.as_tensor(resets, device=x.device)
    tensors = gates.exp() if log_gates else gates, x, resets
    steps = [*zip(*[each.expand_as(x).unbind(dim) for each in tensors], strict=True)]
    state, states = initial, []
    for gate, value, is_reset in reversed(steps) if reverse else steps:
        state = torch.where(is_reset, 0, gate * state) + value
        states.append(state)
    return torch.stack(states[::-1] if reverse else states, dim), state


def on_pairs(function):
    """The function of complex tensors, as one of real tensors whose last dimension holds the two parts."""

    def real_function(*pairs):
        return [torch.view_as_real(each) for each in function(*map(torch.view_as_complex, pairs))]

    return real_function


def complex_normal(draw, *shape):
    return torch.view_as_complex(draw.normal(*shape, 2))


def assert_complex_within_contract(actual, expected):
    assert_within_contract(torch.view_as_real(actual), torch.view_as_real(torch.as_tensor(expected)))


@given(strided_tensors(longest=32), st.booleans(), st.booleans(), seeds, st.data())
def test_resets_and_states_match_a_loop(on, tensor, reverse, log_gates, seed, data):
    (x, dim), draw = tensor, Draw(on.device, tensor[0].dtype, seed)
    gates = draw.uniform(*data.draw(broadcast_shapes(x.shape)), low=-1, high=0 if log_gates else 1)
    initial = draw.normal(*data.draw(broadcast_shapes(x.select(dim, 0).shape)))
    resets = draw.flags(*data.draw(broadcast_shapes(x.shape)), true=0.2)
    options = {"dim": dim, "reverse": reverse, "resets": resets, "log_gates": log_gates}

    def scanned(gates, x, initial):
        states, state = linear_scan(gates, x, initial=initial, return_state=True, **options)
        return states, state.to(x.dtype)  # whose gradient would be rounded to that type

    check_against_reference(
        scanned,
        [gates, moved(x, on.device), initial],
        lambda gates, x, initial: by_loop(gates, x, initial=initial, **options),
    )


@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.float32], ids=str)
def test_a_reset_starts_a_sequence_in_the_direction_of_travel(on, dtype):
    scan = partial(
        linear_scan, 0.5, on.tensor([1, 2, 3, 4]), resets=on.tensor([0, 0, 1, 0], dtype), initial=8
    )
    assert_values(scan(), [5, 4.5, 3, 5.5])
    assert_values(scan(reverse=True), [2.75, 3.5, 3, 8])


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("log_gates", [False, True])
def test_a_reset_stops_a_nan_in_both_passes(on, reverse, log_gates):
    def travelled(steps):
        return steps[::-1] if reverse else steps

    half = math.log(0.5) if log_gates else 0.5
    gates, x = on.tensor(travelled([NAN, half, INF, half])), on.tensor(travelled([1, NAN, 2, 3]))
    leaves = [each.requires_grad_() for each in (gates, x, on.tensor(NAN))]
    options = {"resets": on.tensor(travelled([1, 0, 1, 0])), "reverse": reverse, "log_gates": log_gates}
    states = linear_scan(gates, x, initial=leaves[2], **options)
    assert_values(states, travelled([1, NAN, 2, 4]))
    by_gates, by_x, by_initial = torch.autograd.grad(states, leaves, on.tensor(travelled([1, NAN, 1, 1])))
    assert_values(by_gates, travelled([0, NAN, 0, 1 if log_gates else 2]))
    assert_values(by_x, travelled([NAN, NAN, 1.5, 1]))
    assert_values(by_initial, 0)


@pytest.mark.parametrize("reverse", [False, True])
def test_chunks_give_the_whole_and_its_gradients(on, reverse):
    draw, sizes = Draw(on.device), [5, 0, 1, 7, 6]
    resets = draw.flags(2, 19, 3, true=0.1)
    resets[0, [4, 6]] = True  # at the edges of chunks

    def in_chunks(gates, x, state):
        chunks = [*zip(*[each.split(sizes, 1) for each in (gates, x, resets)], strict=True)]
        outputs = []
        for gates, x, cuts in reversed(chunks) if reverse else chunks:
            out, state = linear_scan(
                gates, x, 1, initial=state, reverse=reverse, resets=cuts, return_state=True
            )
            outputs.append(out)
        return torch.cat(outputs[::-1] if reverse else outputs, 1), state

    check_against_reference(
        in_chunks,
        [draw.uniform(2, 19, 3), draw.normal(2, 19, 3), draw.normal(2, 3)],
        lambda gates, x, state: by_loop(gates, x, 1, initial=state, reverse=reverse, resets=resets),
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_a_half_precision_stream_carries_a_float32_state(on, dtype):
    x, state = on.tensor([[1.0]], dtype), on.tensor([4096.0])
    assert linear_scan(1.0, x, initial=state).dtype == torch.float32
    for _ in range(3):
        out, state = linear_scan(1.0, x, initial=state, return_state=True)
        assert (out.dtype, state.dtype) == (dtype, torch.float32)
    assert state.tolist() == [4099]


@pytest.mark.parametrize("reverse", [False, True])
def test_a_loss_of_the_state_alone_in_half_precision(on, reverse):
    draw, options = Draw(on.device, torch.float16), {"reverse": reverse, "log_gates": True}
    check_against_reference(
        lambda gates, x, initial: linear_scan(gates, x, initial=initial, return_state=True, **options)[1],
        [-draw.uniform(3, 9, high=0.2), draw.normal(3, 9), draw.normal(3)],
        lambda gates, x, initial: by_loop(gates, x, initial=initial, **options)[1],
    )


def test_the_state_outlives_a_change_to_the_output(on):
    states, state = linear_scan(0.5, on.tensor([2.0, 2.0]), return_state=True)
    states.zero_()
    assert_values(state, 3)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("per_step", [False, True])
def test_logarithms_hold_gates_that_half_precision_rounds_to_one(on, dtype, per_step):
    if dtype == torch.bfloat16:
        on.skip_if_interpreted("the interpreter does not round to bfloat16 as a GPU does")
    length, logarithm = 100 if on.interpreted else 20_000, -(2.0**-13)
    gates, x = on.tensor([logarithm] * (length if per_step else 1), dtype), on.tensor([1] * length, dtype)
    assert (gates.exp() == 1).all()
    states, state = linear_scan(gates, x, log_gates=True, return_state=True)
    expected = (torch.arange(1, length + 1).double() * logarithm).expm1() / math.expm1(logarithm)
    assert states.dtype == dtype
    assert_within_contract(states, expected)
    assert_within_contract(state, expected[-1])


def test_a_logarithm_of_minus_infinity_is_a_zero_gate(on):
    gates, x = on.tensor([0, -INF, 0.0]).requires_grad_(), on.tensor([1.0, 2, 3])
    states = linear_scan(gates, x, log_gates=True)
    assert_values(states, [1, 2, 5])
    assert_values(torch.autograd.grad(states.sum(), gates)[0], [0, 0, 2])
    assert_values(linear_scan(-INF, x, log_gates=True), [1, 2, 3])
    assert_values(linear_scan(math.log(0.5), x, log_gates=True), [1, 2.5, 4.25])


def test_a_done_on_the_last_step_cuts_off_the_bootstrap_value(on):
    rewards, dones = on.tensor([[1, 1], [1, 1]]), on.tensor([[1, 0], [0, 1]])
    values = on.tensor([4, NAN]).requires_grad_()
    returns = discounted_cumsum(rewards, 0.5, reverse=True, dones=dones, initial=values)
    assert_values(returns, [[1, 3], [1.5, 1]])
    assert_values(torch.autograd.grad(returns.sum(), values)[0], [0.5, 0])
    assert_values(discounted_cumsum(rewards, 0.5, dones=dones, initial=4), [[3, 1], [3, 2.5]])


@given(
    st.lists(st.integers(1, 7), min_size=1, max_size=3),
    st.sampled_from([torch.float32, torch.float64]),
    st.booleans(),
    st.booleans(),
    seeds,
    st.data(),
)
def test_complex_values_and_gradients_match_a_loop(on, shape, dtype, reverse, log_gates, seed, data):
    dim, draw = data.draw(st.integers(0, len(shape) - 1)), Draw(on.device, dtype, seed)
    gates = draw.uniform(*data.draw(broadcast_shapes(shape)), 2, low=-0.7, high=0 if log_gates else 0.7)
    options = {"dim": dim, "reverse": reverse, "resets": draw.flags(*shape, true=0.2), "log_gates": log_gates}
    check_against_reference(
        on_pairs(
            lambda gates, x, initial: linear_scan(gates, x, initial=initial, return_state=True, **options)
        ),
        [gates, draw.normal(*shape, 2), draw.normal(*shape[:dim], *shape[dim + 1 :], 2)],
        on_pairs(lambda gates, x, initial: by_loop(gates, x, initial=initial, **options)),
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_a_slowly_decaying_rotation_matches_scipy(on, dtype):
    length = 100 if on.interpreted else 140_003
    x, pole = complex_normal(Draw("cpu", dtype), length), (1 - 4 / length) * np.exp(0.3j)
    expected = scipy.signal.lfilter([1], [1, -pole], x.cdouble().numpy())
    sums = discounted_cumsum(on.tensor(x), pole)
    assert sums.dtype == x.dtype
    assert_complex_within_contract(sums, expected)


@pytest.mark.parametrize("name", ["gates", "x", "initial"])
def test_one_complex_argument_beside_real_ones(on, name):
    draw = Draw(on.device)
    call = {"gates": draw.uniform(2, 5, high=0.7), "x": draw.normal(2, 5), "initial": draw.normal(2)}

    def with_imaginary_part(scan, imaginary, *reals):
        arguments = dict(zip(call, reals, strict=True))
        return torch.view_as_real(scan(**arguments | {name: torch.complex(arguments[name], imaginary)})[0])

    check_against_reference(
        partial(with_imaginary_part, partial(linear_scan, return_state=True)),
        [call[name].flip(0), *call.values()],
        partial(with_imaginary_part, by_loop),
    )


def test_conjugated_and_transposed_views(on):
    draw = Draw(on.device)
    gates, x = complex_normal(draw, 5, 3).mH / 2, complex_normal(draw, 3, 10).conj()[:, ::2]
    assert_complex_within_contract(linear_scan(gates, x), by_loop(gates.cdouble(), x.cdouble())[0])
    assert_within_contract(linear_scan(gates.imag, x.imag), by_loop(gates.imag.double(), x.imag.double())[0])


@pytest.mark.parametrize(
    ("gates", "x", "expected"),
    [
        (0.5j, torch.float16, torch.complex64),
        (0.5j, torch.int64, torch.complex64),
        (np.complex64(0.5j), torch.float64, torch.complex128),
        (torch.tensor(0.5j, dtype=torch.complex128), torch.float32, torch.complex64),
        (torch.tensor([0.5j], dtype=torch.complex128), torch.float32, torch.complex128),
    ],
    ids=str,
)
def test_complex_types_are_promoted(on, gates, x, expected):
    states = linear_scan(on.tensor(gates) if torch.is_tensor(gates) else gates, on.tensor([4, 0, 0], x))
    assert states.dtype == expected
    assert_values(torch.view_as_real(states), [[4, 0], [0, 2], [-1, 0]])


X = torch.ones(2, 3)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"x": X.numpy()}, TypeError, "x must be a tensor, got ndarray"),
        (
            {"gates": X.numpy()},
            TypeError,
            r"gates must be a number or a tensor, got ndarray of shape \(2, 3\)",
        ),
        ({"initial": np.ones(2, complex)}, TypeError, "initial must be a number or a tensor, got ndarray"),
        (
            {"initial": X[:, :1]},
            ValueError,
            r"initial must .* x's shape without dim, \(2,\).* got shape \(2, 1\)",
        ),
        ({"initial": NAN}, ValueError, "initial must be finite"),
        ({"resets": -X}, ValueError, "resets must hold whole numbers >= 0, got -1"),
        ({"resets": X[:, 1:]}, ValueError, "resets must have sizes equal to the input's"),
        ({"gates": NAN, "log_gates": True}, ValueError, "gates must be the logarithm of a finite number"),
        ({"log_gates": X}, TypeError, "log_gates must be True or False"),
    ],
)
def test_bad_input_is_named(changes, error, message):
    with pytest.raises(error, match=message):
        linear_scan(**{"gates": X, "x": X} | changes)
