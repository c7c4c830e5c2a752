"""Few lanes of many steps, which the GPU splits into segments, and large walks, which get longer tiles."""

import pytest
import torch
from support import INF, NAN
from support.steps import assert_matches_the_loop, cell, neuron, plain_loop, resonator, returns, smooth

import gradops
from gradops._core.cases import Draw
from gradops._core.tolerance import TOLERANCES
from gradops.recurrence.api import guessed_initial
from gradops.recurrence.step import read
from gradops.recurrence.walks import backward_walk, forward_walk
from gradops.testing.compare import assert_close, check_call


class Clip(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, grad: grad.clamp(-1, 1))


@gradops.recurrence
def clipped(total, x):
    total = Clip.apply(total + x)
    return total, total


@gradops.recurrence
def truncated(h, x, w):
    h = torch.tanh(w * h.detach() + x)
    return h, h


@gradops.recurrence
def product(h, x, gate):
    h = gate * h + x
    return h, h


@gradops.recurrence
def mean(state, x):
    average, count = state
    return (average + (x - average) / (count + 1), count + 1), average


@pytest.mark.parametrize(
    ("recurrence", "forward", "backward"),
    [
        (smooth, True, True),
        (resonator, True, True),
        (cell, False, True),
        (mean, False, True),
        (clipped, True, False),
    ],
    ids=repr,
)
def test_a_pass_is_split_only_if_it_is_affine_in_its_states(recurrence, forward, backward):
    step = read(recurrence._tracer(recurrence._on_floats(guessed_initial(recurrence))).text)
    inputs, results = tuple(range(len(step.inputs))), tuple(range(len(step.results)))
    sequences = inputs[step.state_count :]
    assert bool(forward_walk(step, sequences, False, False).slopes) == forward
    assert bool(backward_walk(step, sequences, False, results, inputs).slopes) == backward


@pytest.mark.parametrize(("dim", "reverse"), [(0, False), (1, True)])
@pytest.mark.parametrize(
    ("recurrence", "arrange"),
    [
        (smooth, lambda h, x, p: (h, x, p / 50)),
        (cell, lambda h, x, p: (h, x, p)),
        (resonator, lambda h, x, p: ((h, 0.5), x, p, 0.99)),
        (neuron, lambda h, x, p: ((h, 0.0), x, p)),
        (clipped, lambda h, x, p: (h, x * p)),
    ],
    ids=lambda each: getattr(each, "name", ""),
)
def test_segments_agree_with_the_loop(recurrence, arrange, dim, reverse, kernels):
    draw = Draw(kernels.device, torch.float64)
    tensors = [
        draw.normal(3),
        draw.normal(275, 3).movedim(0, dim).contiguous(),
        draw.uniform(3).unsqueeze(dim),
    ]
    assert_matches_the_loop(
        recurrence, arrange, tensors, dim=dim, reverse=reverse, twice=not kernels.interpreted
    )


def test_a_backward_pass_that_carries_nothing(kernels):
    draw = Draw(kernels.device)
    check_call(
        lambda x, w: truncated(0.0, x, w)[1],
        [draw.normal(3, 275), draw.uniform(3, 1)],
        lambda x, w: plain_loop(truncated.step, 0.0, x, w)[1],
    )


@pytest.mark.parametrize("odd", [NAN, INF])
def test_a_flag_stops_a_nan_between_segments(odd, kernels):
    draw = Draw(kernels.device)
    rewards, done = draw.normal(2, 300), draw.flags(2, 300, true=0.02)
    rewards[0, 40] = odd
    assert returns(0.0, rewards, done)[0].isfinite().all()
    assert_matches_the_loop(returns, lambda *each: (0.0, *each), [rewards, done], twice=False)


def test_slopes_that_overflow_do_no_harm_where_the_state_is_zero(kernels):
    x = torch.zeros(2, 300, device=kernels.device)
    x[:, -1] = 1
    gates = x.new_full((2, 1), 1e20)
    assert torch.equal(product(0.0, x, gates)[1], x)
    (grad,) = torch.autograd.grad(product(0.0, x.requires_grad_(), gates)[1][:, 0].sum(), x)
    assert torch.equal(grad, x.flip(1))


def test_a_state_that_overflows_stays_infinite(kernels):
    gates = torch.cat([torch.full((150,), 2.0), torch.full((150,), 0.5)]).to(kernels.device)
    assert product(1.0, torch.zeros_like(gates), gates)[0].item() == INF


def test_a_long_memory_keeps_its_digits(device):
    x = Draw(device).normal(4, 48_000) + 1
    expected = gradops.linear_scan(1 - 2**-13, x.double() * 2**-13)
    assert_close("the result", smooth(0.0, x, 2**-13)[1], expected, TOLERANCES[x.dtype][0])


def test_a_parameters_gradient_over_many_steps(device):
    x, scale = torch.full((1_000_000,), 0.1, device=device), torch.ones((), device=device, requires_grad=True)
    scaled = gradops.recurrence(lambda before, x, scale: (x, x * scale))
    (grad,) = torch.autograd.grad(scaled(0.0, x, scale)[1].sum(), scale)
    assert grad.item() == pytest.approx(100_000, rel=1e-6)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("steps", "dim"), [(148, 1), (149, 1), (149, 0)])
def test_long_tiles(steps, dim, reverse, kernels):
    lanes, draw = 67 if kernels.interpreted else 9001, Draw(kernels.device)
    tensors = [draw.normal(steps, lanes).movedim(0, dim).contiguous(), draw.uniform(lanes).unsqueeze(dim)]
    assert_matches_the_loop(cell, lambda *each: (0.0, *each), tensors, dim=dim, reverse=reverse, twice=False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("lanes", "steps", "dim"), [(1, 300_007, 0), (64, 48_000, 1), (3000, 5000, 1), (8191, 1500, 0)]
)
def test_many_segments_agree_with_the_cpu(lanes, steps, dim, dtype, gpu):
    def run(x, alpha):
        return smooth(0.5, x, alpha, dim=dim)

    draw = Draw(gpu, dtype)
    tensors = [
        draw.normal(steps, lanes).movedim(0, dim).contiguous(),
        draw.uniform(lanes, low=0.01, high=0.1).unsqueeze(dim),
    ]
    check_call(run, tensors, lambda *each: [out.to(gpu) for out in run(*[one.cpu() for one in each])])


@pytest.mark.slow
@pytest.mark.parametrize("dim", [0, 1])
def test_offsets_past_32_bits(dim, kernels):
    memory = torch.empty(2**31 + 2**27, dtype=torch.uint8, device=kernels.device)
    x = memory.as_strided((18, 18), (2**27 - 3, 1)).copy_(torch.arange(18 * 18).view(18, 18) % 251)
    total = gradops.recurrence(lambda total, x: (total + x, total + x))
    assert torch.equal(total(0, x, dim=dim)[1], plain_loop(total.step, 0, x.long(), dim=dim)[1])
