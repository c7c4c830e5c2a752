"""The filters against SciPy's, and against a loop in more digits than float64 has."""

import decimal
import importlib
from unittest import mock

import numpy as np
import pytest
import torch
from scipy import signal
from support import INF, NAN, assert_values, assert_within_contract, moved

import gradops
from gradops._core.cases import Draw
from gradops.ops.scan.filters import reference
from gradops.testing.compare import relative_error


def fused(x, y, z):
    """A GPU's float64 fma, which the interpreter's rounds twice. The joins depend on it."""

    def halves(value):
        shifted = value * (2**27 + 1)
        high = shifted - (shifted - value)
        return high, value - high

    (x_high, x_low), (y_high, y_low), product = halves(x.data), halves(y.data), x.data * y.data
    error = x_high * y_high - product + x_high * y_low + x_low * y_high + x_low * y_low
    total = product + z.data
    part = total - product
    error += (product - (total - part)) + (z.data - part)
    return type(z)(np.where(np.isfinite(error), total + error, total), z.dtype.scalar)


@pytest.fixture
def on(on):
    """Each backend, where the reference cuts short rows into chunks too."""
    patch = mock.patch.object(reference, "LONGEST_LOOP", 64)
    if on.interpreted:
        builder = importlib.import_module("triton.runtime.interpreter").interpreter_builder
        patch = mock.patch.object(builder, "create_fma", fused)
    with patch:
        yield on


def noise(*shape, seed=0):
    return Draw("cpu", torch.float64, seed).normal(*shape).float().double().numpy()


def random_filter(taps, poles, seed=0):
    """Stable, well conditioned, and with a[0] far from 1."""
    feedback = noise(poles, seed=seed + 1)
    return noise(taps, seed=seed + 2), -2.5 * np.r_[1, 0.95 * feedback / max(abs(feedback).sum(), 1e-9)]


def exact(b, a, x):
    """In 60 digits."""
    with decimal.localcontext(prec=60):
        b, a, x = ([decimal.Decimal(float(value)) for value in each] for each in (b, a, x))
        y = []
        for time in range(len(x)):
            total = sum(tap * x[time - lag] for lag, tap in enumerate(b[: time + 1]))
            total -= sum(tap * y[time - lag] for lag, tap in enumerate(a[1 : time + 1], 1))
            y.append(total / a[0])
    return torch.tensor([float(each) for each in y], dtype=torch.float64)


def plain_loop(b, a, x, initial):
    """For torch to differentiate."""
    order = initial.shape[-1]
    b, a = (torch.nn.functional.pad(each / a[..., :1], (0, order + 1 - each.shape[-1])) for each in (b, a))
    state, outputs = initial.expand(len(x), order), []
    for sample in x.split(1, -1):
        pending = torch.nn.functional.pad(state, (0, 1)) + b * sample
        outputs.append(pending[:, :1])
        state = pending[:, 1:] - a[..., 1:] * outputs[-1]
    return torch.cat(outputs, -1), state


def length_for(on, length):
    """Long enough for every launch of the real plan, unless it is interpreted."""
    return length if on.interpreted else 20 * length


SIZES = [(1, 0), (2, 1), (3, 2), (1, 3), (5, 2), (9, 8), (14, 0), (14, 3), (3, 11)]


@pytest.mark.parametrize(("taps", "poles"), SIZES)
def test_values_and_states_are_scipys(on, taps, poles):
    b, a = random_filter(taps, poles)
    x, initial = noise(2, length_for(on, 75 if poles > 3 else 300)), noise(2, max(taps - 1, poles), seed=5)
    ours = gradops.lfilter(b, a, on.tensor(x), initial=initial, return_state=True)
    for found, expected in zip(ours, signal.lfilter(b, a, x, zi=initial), strict=True):
        assert_within_contract(found, expected)


@pytest.mark.parametrize(("taps", "poles"), [(255, 0), (65, 64), (2, 200)])
def test_high_orders(on, taps, poles):
    (b, a), x = random_filter(taps, poles), noise(1, length_for(on, 140))
    assert_within_contract(gradops.lfilter(b, a, on.tensor(x)), signal.lfilter(b, a, x))


NARROW = {
    "butter(4, .02)": signal.butter(4, 0.02),
    "butter(8, .02)": signal.butter(8, 0.02),
    "butter(6, .004)": signal.butter(6, 0.004),
    "20 Hz high-pass": signal.butter(2, 20, "high", fs=48_000),
    "steep high-pass": signal.butter(4, 20, "high", fs=48_000),
    "high-pass with many taps": (
        np.convolve(signal.butter(4, 0.004, "high")[0], signal.firwin(9, 0.5)),
        signal.butter(4, 0.004, "high")[1],
    ),
    "resonator": signal.iirpeak(50, 3000, fs=48_000),
    "integrator": ([1.0], [1.0, -1.0]),
    "double integrator": ([1.0], [1.0, -2.0, 1.0]),
}


def assert_as_accurate_as_scipy(b, a, length, device):
    x = noise(length)
    truth = exact(b, a, x)
    scipys = relative_error(torch.from_numpy(signal.lfilter(b, a, x)), truth)
    assert relative_error(gradops.lfilter(b, a, torch.tensor(x, device=device)), truth) < 10 * scipys + 1e-14


@pytest.mark.parametrize("name", NARROW)
def test_poles_near_the_circle_are_as_accurate_as_in_scipy(on, name):
    assert_as_accurate_as_scipy(*NARROW[name], length_for(on, 1000), on.device)


@pytest.mark.parametrize("name", ["steep high-pass", "resonator", "butter(8, .02)"])
def test_so_they_are_on_a_row_with_groups_of_groups(gpu, name):
    assert_as_accurate_as_scipy(*NARROW[name], 140_000, gpu)


@pytest.mark.parametrize("name", ["butter(4, .02)", "20 Hz high-pass", "steep high-pass", "resonator"])
def test_float32_gradients_of_a_narrow_filter(on, name):
    (b, a), (x, grad) = NARROW[name], noise(2, length_for(on, 400))
    inputs = [on.tensor(each).requires_grad_() for each in (b, a, x.astype("float32"))]
    y = gradops.lfilter(*inputs)
    assert y.dtype == torch.float32
    assert_within_contract(y, exact(b, a, x))
    u, signals = exact([1], a, grad[::-1]).flip(0), (torch.from_numpy(x), -exact(b, a, x))
    expected = [torch.stack([u[lag:] @ each[: len(x) - lag] for lag in range(len(a))]) for each in signals]
    found = torch.autograd.grad(y, inputs, on.tensor(grad, torch.float32))
    for ours, right in zip(found, [*expected, exact(b, a, grad[::-1]).flip(0)], strict=True):
        assert relative_error(ours, right) < 1e-4


@pytest.mark.parametrize(("taps", "poles"), [(1, 0), (3, 0), (3, 2), (2, 3), (12, 1), (2, 10)])
@pytest.mark.parametrize("length", [1, 44])
def test_gradients_are_those_of_a_plain_loop(on, taps, poles, length):
    order, length = max(taps - 1, poles), length if length == 1 else length_for(on, length + 8)
    b, a = random_filter(taps, poles)
    given = np.stack([b, -b / 2]), a, noise(2, length), noise(order, seed=3)
    grads = noise(2, length, seed=6), noise(2, order, seed=7)

    def gradients(function, device):
        inputs = [torch.tensor(each, device=device, requires_grad=True) for each in given]
        weights = [torch.tensor(each, device=device) for each in grads]
        return torch.autograd.grad(function(*inputs), inputs, weights)

    found = gradients(lambda b, a, x, z: gradops.lfilter(b, a, x, initial=z, return_state=True), on.device)
    for ours, expected in zip(found, gradients(plain_loop, "cpu"), strict=True):
        assert relative_error(ours, expected) < 1e-10


@pytest.mark.parametrize(("taps", "poles"), [(3, 2), (2, 3), (4, 1)])
def test_higher_derivatives_are_those_of_a_plain_loop(on, taps, poles):
    given = *random_filter(taps, poles), noise(2, 5), noise(2, max(taps - 1, poles), seed=3)

    def derivatives(function, device):
        inputs = tuple(torch.tensor(each, device=device) for each in given)
        directions = tuple(each.cos() for each in inputs)
        gradient = torch.func.grad(
            lambda *each: sum(out.sin().sum() for out in function(*each)), (0, 1, 2, 3)
        )
        return [
            *torch.func.jvp(function, inputs, directions)[1],
            *torch.func.jvp(gradient, inputs, directions)[1],
            *torch.func.vjp(gradient, *inputs)[1](directions),
        ]

    found = derivatives(lambda b, a, x, z: gradops.lfilter(b, a, x, initial=z, return_state=True), on.device)
    for ours, expected in zip(found, derivatives(plain_loop, "cpu"), strict=True):
        assert relative_error(ours, expected) < 1e-10


@pytest.mark.parametrize("name", ["butter(4, .02)", "high-pass with many taps"])
def test_chunks_of_any_size_continue_a_float32_stream(on, name):
    (b, a), x = NARROW[name], noise(2, length_for(on, 120))
    state, outputs = None, []
    for chunk in on.tensor(x, torch.float32).tensor_split([1, 3, 3, 10, 97], -1):
        y, state = gradops.lfilter(b, a, chunk, initial=state, return_state=True)
        assert (y.dtype, state.dtype) == (torch.float32, torch.float64)
        outputs.append(y)
    y, last = signal.lfilter(b, a, x, zi=np.zeros(state.shape))
    assert_within_contract(torch.cat(outputs, -1), y)
    assert relative_error(state, torch.from_numpy(last)) < 1e-6


def test_an_unstable_filter_stays_at_rest(on):
    x = on.tensor(np.zeros((2, length_for(on, 600))))
    x[1, -3] = 1
    expected = np.zeros(x.shape)
    expected[1, -3:] = 1, 1e50, 1e100
    assert_values(gradops.lfilter([1], [1, -1e50, 0], x), expected)


def test_a_slowly_growing_filter(on):
    x = noise(length_for(on, 600))
    a = np.poly([np.exp(300 / len(x)), -0.5])
    found = gradops.lfilter([1], a, on.tensor(x)).cpu()
    assert_values(found / torch.from_numpy(signal.lfilter([1], a, x)), np.ones(len(x)), 1e-8)


@pytest.mark.parametrize("odd", [NAN, INF])
@pytest.mark.parametrize(("taps", "poles"), [(3, 2), (12, 2), (2, 10), (4, 0)])
def test_what_is_not_finite_reaches_only_later_samples_of_its_row(on, taps, poles, odd):
    (b, a), x = random_filter(taps, poles), noise(3, length_for(on, 100))
    expected, place = torch.from_numpy(signal.lfilter(b, a, x)), x.shape[1] // 2 + 3
    x[1, place] = odd
    is_spoilt = torch.zeros(x.shape, dtype=torch.bool)
    is_spoilt[1, place : None if poles else place + taps] = True
    found = gradops.lfilter(b, a, on.tensor(x)).cpu()
    assert torch.equal(~found.isfinite(), is_spoilt)
    assert_within_contract(found[~is_spoilt], expected[~is_spoilt])


@pytest.mark.parametrize("dim", [0, 1, -1])
def test_each_channel_has_its_own_filter_along_any_dim(on, dim):
    filters = [signal.butter(2, cutoff) for cutoff in (0.02, 0.1, 0.5)]
    b, a = (torch.tensor(np.array(each)).T.contiguous().T[None] for each in zip(*filters, strict=True))
    rows = noise(2, 3, 2 * length_for(on, 90))
    x = moved(torch.from_numpy(rows)[..., ::2].movedim(-1, dim), on.device)
    expected = np.stack([signal.lfilter(*each, rows[:, place, ::2]) for place, each in enumerate(filters)], 1)
    assert_within_contract(gradops.lfilter(b, a, x, dim).movedim(dim, -1), expected)


@pytest.mark.parametrize("dtype", [torch.int16, torch.bool, torch.float16, torch.bfloat16], ids=str)
def test_the_output_has_the_signals_type(on, dtype):
    if dtype == torch.bfloat16:
        on.skip_if_interpreted("the interpreter has no bfloat16")
    (b, a), x = NARROW["butter(4, .02)"], on.tensor(9 * noise(2, length_for(on, 128))).to(dtype)
    y = gradops.lfilter(b, a, x)
    assert y.dtype == (dtype if dtype.is_floating_point else torch.float32)
    assert_within_contract(y, signal.lfilter(b, a, x.cpu().double().numpy()))


@pytest.mark.parametrize("function", ["lfilter", "sosfilt"])
def test_forward_mode_runs_on_the_kernels(kernels, function):
    sections, x = (kernels.tensor(each) for each in (signal.butter(2, 0.1, output="sos"), noise(2, 40)))

    def filtered(sections, x):
        return (
            gradops.sosfilt(sections, x)
            if function == "sosfilt"
            else gradops.lfilter(*sections.view(2, 3), x)
        )

    directions = sections.cos(), x.cos()
    with mock.patch.object(reference, "_walked", side_effect=AssertionError("the reference ran")):
        found = torch.func.jvp(filtered, (sections, x), directions)[1]
    with gradops.backend("reference"):
        assert_within_contract(found, torch.func.jvp(filtered, (sections, x), directions)[1])


def test_lists_keep_all_their_digits(device):
    (b, a), x = NARROW["butter(4, .02)"], Draw(device).normal(500)
    initial = signal.lfilter_zi(b, a)
    found = gradops.lfilter(b.tolist(), tuple(a), x, initial=initial.tolist())
    assert_within_contract(found, signal.lfilter(b, a, x.cpu().double().numpy(), zi=initial)[0])


@pytest.mark.parametrize("number", [2, 2.0, np.float32(2), torch.tensor(2)], ids=repr)
def test_a_number_is_a_single_tap(device, number):
    x = torch.tensor([1.0, 3.0], device=device)
    assert_values(gradops.lfilter([1, 1], number, x), [0.5, 2])
    assert_values(gradops.lfilter(number, [1, -1], x), [2, 8])


@pytest.mark.filterwarnings("error")
def test_a_list_of_arrays_is_stacked(device):
    sections, x = signal.butter(4, 0.1, output="sos"), Draw(device).normal(2, 30)
    assert torch.equal(gradops.sosfilt(list(sections), x), gradops.sosfilt(sections, x))


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_scipys_states_convert_as_the_docs_say(axis):
    x, zi = (
        Draw("cpu", torch.float64).normal(2, 2, 2),
        Draw("cpu", torch.float64, 1).normal(2, 2, 2, 2).numpy(),
    )
    sections = signal.butter(4, 0.1, output="sos")
    initial = np.moveaxis(zi, (0, axis % x.ndim + 1), (-2, -1))
    expected = signal.sosfilt(sections, x.numpy(), axis, zi)[0]
    assert_within_contract(gradops.sosfilt(sections, x, axis, initial=initial), expected)
    b, a = sections[0].reshape(2, 3)
    expected = signal.lfilter(b, a, x.numpy(), axis, zi[0])[0]
    assert_within_contract(gradops.lfilter(b, a, x, axis, initial=np.moveaxis(zi[0], axis, -1)), expected)


def test_tensors_in_a_list_keep_their_gradients(device):
    pole, impulse = torch.tensor(0.75, device=device, requires_grad=True), torch.eye(3, device=device)[0]
    for y in gradops.lfilter(1, (1, -pole), impulse), gradops.sosfilt([[1, 0, 0, 1, -pole, 0]], impulse):
        assert_values(torch.autograd.grad(y[2], pole)[0], 1.5)
    with pytest.raises(ValueError, match=r"entries of a must have one shape, got shapes \[\(\), \(1,\)\]"):
        gradops.lfilter(1, [1, pole[None]], impulse)


def test_a_leading_zero_on_the_gpu(gpu):
    x = torch.ones(2, 9, device=gpu)
    with pytest.raises(ValueError, match=r"a\[0\] must not be 0"):
        gradops.lfilter([1], [0, 1], x)
    for a in [[0.0, 1.0], [1.0, 0.0]], [[0.0], [1.0]]:
        assert_values(gradops.lfilter([1], torch.tensor(a, device=gpu), x), [[NAN] * 9, [1] * 9])


def test_sections_are_scipys_in_chunks_too(on):
    sections, x = signal.butter(7, 0.004, output="sos"), noise(2, length_for(on, 100))
    state, outputs = noise(2, 4, 2, seed=3) / 1e12, []
    y, last = signal.sosfilt(sections, x, zi=state.swapaxes(0, 1))
    for chunk in on.tensor(x.T, torch.float32).tensor_split([1, 60]):
        out, state = gradops.sosfilt(3 * sections, chunk, 0, initial=state, return_state=True)
        outputs.append(out)
    assert (out.dtype, state.dtype) == (torch.float32, torch.float64)
    scale = 1 / abs(y).max()  # the contract's bound has a floor
    assert_within_contract(scale * torch.cat(outputs).T, scale * y)
    assert relative_error(scale * state.transpose(0, 1), torch.from_numpy(scale * last)) < 1e-9


def test_sections_pass_on_all_their_digits(on):
    """The first sums the signal from a huge start, and the second takes differences."""
    sections, x = [[1, 0, 0, 1, -1, 0], [1, -1, 0, 1, 0, 0]], noise(20)
    found = gradops.sosfilt(sections, on.tensor(x, torch.float32), initial=[[1e7, 0], [-1e7, 0]])
    assert_within_contract(found, x)


def test_the_gradient_of_sections_is_that_of_plain_loops(on):
    x, initial = noise(2, length_for(on, 20)), noise(2, 2, 2, seed=3)
    given = 2 * signal.butter(4, 0.02, output="sos"), x, initial

    def in_loops(sections, y, initial):
        y, first = plain_loop(*sections[0].split(3), y, initial[:, 0])
        y, second = plain_loop(*sections[1].split(3), y, initial[:, 1])
        return y, torch.stack([first, second], 1)

    def gradients(function, device):
        inputs = [torch.tensor(each, device=device, requires_grad=True) for each in given]
        return torch.autograd.grad(sum(out.square().sum() for out in function(*inputs)), inputs)

    found = gradients(lambda s, x, z: gradops.sosfilt(s, x, initial=z, return_state=True), on.device)
    for ours, expected in zip(found, gradients(in_loops, "cpu"), strict=True):
        assert relative_error(ours, expected) < 1e-10


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("length", [480_000, 480_002, 480_001])
def test_ten_seconds_of_audio(gpu, dtype, length):
    """Only so large a problem has the longest tiles. The lengths allow vectors of 4, 2 and 1."""
    (b, a), (x, grad) = signal.butter(2, 200, "high", fs=48_000), noise(2, 5, length)

    def both_passes(device, dtype):
        inputs = [torch.tensor(each, device=device).requires_grad_() for each in (b, a, x)]
        y = gradops.lfilter(*inputs[:2], inputs[2].to(dtype))
        return y, *torch.autograd.grad(y, inputs, torch.tensor(grad).to(y))

    y, *gradients = both_passes(gpu, dtype)
    assert_within_contract(y, signal.lfilter(b, a, x))
    for ours, expected in zip(gradients, both_passes("cpu", torch.float64)[1:], strict=True):
        assert relative_error(ours, expected) < (1e-4 if dtype == torch.float32 else 1e-10)
