"""What a recurrence computes, for every kind of argument and result."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import NAN, assert_values, broadcast_shapes, moved, strided_tensors
from support.steps import (
    Spike,
    assert_matches_the_loop,
    cell,
    envelope,
    leaves,
    neuron,
    plain_loop,
    returns,
    smooth,
)

import gradops
from gradops._core.cases import Draw
from gradops.testing.compare import run_with_gradients


def test_values_by_hand(on):
    x = on.tensor([4.0, -2.0, 0.0, 8.0])
    last, levels = envelope(0.0, x, 0.5, 0.25)
    assert_values(levels, [2, 2, 1.5, 4.75])
    assert_values(last, 4.75)
    last, levels = envelope(release=0.25, level=0, x=x, attack=0.5, reverse=True)
    assert_values(levels, [3.375, 2.75, 3, 4])
    assert_values(last, 3.375)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("dim", [0, 1, 2])
def test_any_dim(dim, reverse, on):
    draw, shape = Draw(on.device), [3, 2, 5]
    shape[dim] = 37
    lanes = [size for place, size in enumerate(shape) if place != dim]
    tensors = [draw.normal(*lanes), draw.normal(*shape), draw.uniform(1, *lanes[1:]).unsqueeze(dim)]
    assert_matches_the_loop(cell, lambda *each: each, tensors, dim=dim, reverse=reverse)


@settings(max_examples=12)
@given(strided_tensors(st.just(torch.float32), longest=40), st.data())
def test_any_strides_and_broadcasting(kernels, strided, data):
    x, dim = strided
    draw = Draw(kernels.device)
    alpha = draw.uniform(*data.draw(broadcast_shapes(x.shape)))
    initial = draw.normal(*data.draw(broadcast_shapes(x.select(dim, 0).shape)))
    assert_matches_the_loop(smooth, lambda *each: each, [initial, moved(x, kernels.device), alpha], dim=dim)


@pytest.mark.parametrize(("lanes", "steps"), [(1, 1), (1, 16), (65, 17), (131, 32), (2, 100)])
@pytest.mark.parametrize("dim", [0, 1])
def test_whole_and_ragged_tiles_of_two_states(lanes, steps, dim, kernels):
    draw = Draw(kernels.device, torch.float64)
    tensors = [draw.normal(lanes), draw.normal(steps, lanes).movedim(0, dim).contiguous(), draw.uniform()]
    assert_matches_the_loop(neuron, lambda v, x, decay: ((v, 0.0), x, decay), tensors, dim=dim, twice=False)


def test_a_step_that_only_adds_multiplies_and_compares_has_the_loops_bits(kernels):
    """So no spike comes or goes by rounding."""
    x = Draw(kernels.device).normal(50, 70)
    ours = leaves(neuron((0.0, 0.0), x, 0.9))
    assert all(map(torch.equal, ours, plain_loop(neuron.step, (0.0, 0.0), x, 0.9)))


def test_a_state_wider_than_the_inputs(on):
    draw = Draw(on.device)
    last, out = smooth(draw.normal(4), draw.normal(1, 9), 0.5)
    assert (last.shape, out.shape) == ((4,), (4, 9))


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_nothing_to_do(shape, on):
    initial = torch.ones(shape[0], device=on.device, requires_grad=True)
    w = torch.ones(1, 1, device=on.device, requires_grad=True)
    last, out = cell(initial, initial.new_zeros(shape), w)
    assert (out.shape, last.tolist()) == (shape, initial.tolist())
    by_initial, by_w = torch.autograd.grad(last.sum() + out.sum(), (initial, w))
    assert (by_initial.tolist(), by_w.tolist()) == ([1] * shape[0], [[0]])


def test_two_calls_continue_as_one(on):
    x = Draw(on.device, torch.float16).normal(3, 40)
    middle, first = cell(0.0, x[:, :21], 0.5)
    last, second = cell(middle, x[:, 21:], 0.5)
    assert (middle.dtype, second.dtype) == (torch.float32, torch.float16)
    assert all(map(torch.equal, (last, torch.cat([first, second], 1)), cell(0.0, x, 0.5)))


def test_half_precision_is_carried_in_float32(on):
    _, out = smooth(0.0, torch.ones(300, dtype=torch.float16, device=on.device), 0.02)
    assert out[-1].item() == pytest.approx(1 - 0.98**300, abs=3e-4)  # a float16 state stalls at 0.988


def test_a_number_keeps_its_digits_in_float64(on):
    @gradops.recurrence
    def shift(total, x, offset):
        total = total + x + offset + 0.3
        return total, total > 0.5 + 1e-12

    last, above = shift(0.1, torch.zeros(1, dtype=torch.float64, device=on.device), 0.1 + 1e-11)
    assert (last.item(), above.item()) == (0.1 + (0.1 + 1e-11) + 0.3, True)


@pytest.mark.parametrize(
    ("initial", "x", "alpha", "state", "output"),
    [
        (torch.float32, torch.bfloat16, torch.bfloat16, torch.float32, torch.bfloat16),
        (torch.float16, torch.float16, torch.float32, torch.float32, torch.float32),
        (torch.float32, torch.float32, torch.float64, torch.float64, torch.float64),
        (torch.float64, torch.float32, torch.float32, torch.float64, torch.float32),
        (torch.int64, torch.int32, torch.float32, torch.float32, torch.float32),
    ],
    ids=str,
)
def test_types(initial, x, alpha, state, output, device):
    ones = torch.ones(2, 3, device=device)
    last, out = smooth(ones[:, 0].to(initial), (3 * ones).to(x), (ones[:, :1] / 2).to(alpha))
    assert (last.dtype, out.dtype) == (state, output)
    assert_values(out, [[2, 2.5, 2.75]] * 2)


@pytest.mark.parametrize(
    "alpha", [0.5, np.float64(0.5), np.float16(0.5), np.array(0.5), torch.tensor(0.5).double()]
)
def test_a_scalar_of_any_kind_leaves_the_type_alone(alpha, device):
    _, out = smooth(np.int64(0), torch.ones(2, device=device), alpha)
    assert out.dtype == torch.float32
    assert_values(out, [0.5, 0.75])


def test_an_int_stands_for_a_float_where_torch_wants_one(device):
    blend = gradops.recurrence(lambda level, x, weight: (torch.lerp(level, x, weight), level))
    assert_values(blend(0, torch.tensor([2.0, 4.0], device=device), 1)[1], [0, 2])


def test_bool_and_integer_states_keep_their_types(on):
    @gradops.recurrence
    def trigger(state, x, hold):
        is_on, left = state
        left = torch.where(x > 1, hold, (left - 1).clamp(min=0))
        return (left > 0, left), (is_on, left, x * is_on)

    x = on.tensor([0.0, 2.0, 0.5, 0.25, 0.125]).requires_grad_()
    (is_on, left), (was_on, lefts, gated) = trigger((False, on.tensor(0, torch.int32)), x, 2)
    assert [each.dtype for each in (is_on, left, was_on, lefts)] == [torch.bool, torch.int32] * 2
    assert (lefts.tolist(), gated.tolist()) == ([0, 2, 1, 0, 0], [0, 0, 0.5, 0.25, 0])
    assert torch.autograd.grad(gated.sum(), x)[0].tolist() == was_on.tolist() == [0, 0, 1, 1, 0]


def test_integers_alone(on):
    running = gradops.recurrence(lambda total, x: (total + x, total + x))
    assert running(2**60, on.tensor([1, 2, 3]))[1].tolist() == [2**60 + 1, 2**60 + 3, 2**60 + 6]


def test_a_flag_stops_a_nan(on):
    rewards, done = on.tensor([1.0, NAN, 1.0, 1.0]), on.tensor([False, False, True, False])
    assert_values(returns(0.0, rewards, done)[1], [1, NAN, 1, 1.9])


class Trend(NamedTuple):
    level: torch.Tensor
    slope: torch.Tensor


def test_named_tuples_defaults_none_and_no_output(device):
    @gradops.recurrence
    def holt(state, x, bias=None, *, rate=0.5):
        level = state.level + state.slope + rate * x
        return Trend(level if bias is None else level + bias, state.slope), None

    x = torch.ones(3, device=device)
    last, out = holt(Trend(0.0, 1.0), x)
    assert (type(last), out, last.level.item()) == (Trend, None, 4.5)
    assert holt(Trend(0.0, 1.0), x, 10.0, rate=1.0)[0].level.item() == 36


def test_a_partial_fixes_flags_counts_and_strings(device):
    def euler(y, rate, substeps=1, mode="grow"):
        for _ in range(substeps):
            y = y + (rate if mode == "grow" else -rate) * y
        return y, y

    decay = gradops.recurrence(partial(euler, substeps=2, mode="shrink"))
    assert decay(16.0, torch.tensor(0.5, device=device).expand(2))[1].tolist() == [4, 1]


def test_a_surrogate_that_assigns_under_masks(on):
    class Boxcar(torch.autograd.Function):
        @staticmethod
        def forward(ctx, v):
            ctx.save_for_backward(v)
            out = torch.zeros_like(v)
            out[v > 0] = 1.0
            return out

        @staticmethod
        def backward(ctx, grad):
            grad = grad.clone()
            grad[ctx.saved_tensors[0].abs() > 0.5] = 0
            return grad

    class Cell(torch.nn.Module):
        def forward(self, v, x):
            v = v + x
            spike = Boxcar.apply(v - 1)
            v[spike > 0] = 0
            return v, spike

    assert_matches_the_loop(gradops.recurrence(Cell()), lambda x: (0.0, x), [Draw(on.device).uniform(3, 20)])


def test_a_state_may_be_changed_in_place(on):
    @gradops.recurrence
    def total(running, x):
        alias = running
        running += x
        return running, alias

    initial = on.tensor(1.0)
    assert total(initial, on.tensor([1.0, 2.0]))[1].tolist() == [2, 4]
    assert initial.item() == 1


def test_names_that_the_kernels_use_too(kernels):
    @gradops.recurrence
    def step(k, lane, lane_ptr, tl, größe):
        steps = np = k * lane + lane_ptr
        count = where = torch.where(steps > 0, np, tl) * größe
        return count, where

    tensors = [Draw(kernels.device, seed=seed).uniform(2, 5, low=-1) for seed in range(4)]
    assert_matches_the_loop(step, lambda *each: (0.5, *each), tensors)


def test_an_unused_output_adds_nothing_to_the_gradient(on):
    @gradops.recurrence
    def with_root(total, x):
        return total + x, (total + x, x.sqrt())

    x = on.tensor([0.0, -1.0, 4.0]).requires_grad_()
    _, (totals, _) = with_root(0.0, x)
    assert_values(torch.autograd.grad(totals.sum(), x)[0], [3, 2, 1])


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("steps", [5, 290])
def test_a_nan_that_reaches_only_an_unused_last_state_leaves_the_gradients_alone(steps, reverse, kernels):
    @gradops.recurrence
    def forecast(state, x, gain):
        newer, older = state
        return (gain * x * x, gain * newer), older

    x = Draw(kernels.device).normal(2, steps)
    x[:, :2] = NAN
    tensors = [x if reverse else x.flip(1), x.new_full((2, 1), 0.5)]
    ours, right = [
        run_with_gradients(lambda *each: leaves(run((0.0, 0.0), *each, reverse=reverse))[2], tensors)  # noqa: B023
        for run in (forecast, lambda *each, **options: tuple(plain_loop(forecast.step, *each, **options)))
    ]
    torch.testing.assert_close(ours, right)


@pytest.mark.parametrize("wanted", range(3))
@pytest.mark.parametrize("used", range(2))
def test_one_gradient_from_one_result(wanted, used, kernels):
    draw = Draw(kernels.device)
    tensors = [draw.normal(2), draw.normal(2, 20), draw.uniform(2, 1, high=0.2)]
    tensors[wanted].requires_grad_()
    ours, right = [
        torch.autograd.grad(each[used].square().sum(), tensors[wanted])
        for each in (smooth(*tensors), plain_loop(smooth.step, *tensors))
    ]
    torch.testing.assert_close(ours, right)


def test_an_argument_that_the_step_ignores_gets_zeros(on):
    x, unused = [on.tensor([1.0, 2.0]).requires_grad_() for _ in range(2)]
    _, out = gradops.recurrence(lambda total, x, unused: (total + x, total))(0.0, x, unused)
    assert [each.tolist() for each in torch.autograd.grad(out.sum(), (x, unused))] == [[1, 0], [0, 0]]


def saved_bytes(call):
    storages = {}

    def pack(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        call()
    return sum(storages.values())


def test_it_keeps_only_what_the_backward_pass_needs(device):
    x, w = torch.ones(8, 1600, device=device, requires_grad=True), torch.ones(8, 1, device=device)
    assert saved_bytes(lambda: cell(0.0, x, w)) == x.nbytes + x.nbytes // 16 + w.nbytes + 8
    assert saved_bytes(lambda: smooth(0.0, x, w)) == w.nbytes + 8


def test_the_outputs_may_be_changed_in_place(device):
    x = Draw(device).normal(2, 20).requires_grad_()
    (expected,) = torch.autograd.grad(2 * cell(0.0, x, 0.5)[1].sum(), x)
    torch.testing.assert_close(torch.autograd.grad(cell(0.0, x, 0.5)[1].mul_(2).sum(), x)[0], expected)


def test_second_derivatives_follow_the_surrogate(device):
    @gradops.recurrence
    def resetting(v, x):
        spike = Spike.apply(v + x - 1)
        return (v + x) * (1 - spike), spike * v

    def penalty_gradient(run):
        x = Draw(device, torch.float64).normal(3, 9).requires_grad_()
        (grad,) = torch.autograd.grad(run(0.0, x)[1].square().sum(), x, create_graph=True)
        return torch.autograd.grad(grad.square().sum(), x)

    torch.testing.assert_close(
        penalty_gradient(resetting), penalty_gradient(lambda *each: plain_loop(resetting.step, *each))
    )


def test_a_surrogate_has_gradients_for_each_sample(device):
    """The loop itself has not: torch.func refuses an autograd function whose forward takes ctx."""
    x = Draw(device).normal(4, 9).requires_grad_()

    def loss(x):
        return neuron((0.0, 0.0), x, 0.9)[1][0].sum()

    torch.testing.assert_close(torch.vmap(torch.func.grad(loss))(x), torch.autograd.grad(loss(x), x)[0])
