"""Masked softmax against SciPy on the kept entries, and known values."""

import numpy as np
import pytest
import scipy.special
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

from gradops import masked_log_softmax, masked_softmax, nn
from gradops._core.cases import Draw
from gradops.testing.compare import check_against_reference

FLOATS = torch.float16, torch.bfloat16, torch.float32, torch.float64


@given(strided_tensors(longest=40), st.floats(-3, 3), st.booleans(), seeds, st.data())
def test_matches_scipy(on, tensor, scale, causal, seed, data):
    (x, dim), draw = tensor, Draw("cpu", seed=seed)
    causal = causal and x.ndim > 1 and dim % x.ndim == x.ndim - 1
    mask = draw.flags(*data.draw(broadcast_shapes(x.shape)), true=0.8)
    rows = x.movedim(dim, -1)
    lengths = draw.integers(*data.draw(broadcast_shapes(rows.shape[:-1])), low=-1, high=x.shape[dim] + 9)
    kept = mask.movedim(dim, -1) & (torch.arange(x.shape[dim]) < lengths[..., None]).expand_as(rows)
    kept = (kept.tril(x.shape[-1] - x.shape[-2]) if causal else kept).numpy()
    logs = np.full(rows.shape, -INF)
    for row in np.ndindex(rows.shape[:-1]):
        if kept[row].any():
            logs[row][kept[row]] = scipy.special.log_softmax(scale * rows[row].double().numpy()[kept[row]])

    inputs = moved(x, on.device), on.tensor(mask)
    options = {"lengths": lengths, "causal": causal, "scale": scale, "dim": dim}
    out = masked_softmax(*inputs, **options).movedim(dim, -1)
    assert_within_contract(out, np.exp(logs))
    assert not out.cpu().numpy()[~kept].any()
    assert_within_contract(masked_log_softmax(*inputs, **options).movedim(dim, -1), logs)


@pytest.mark.parametrize(
    ("ours", "torchs"), [(masked_softmax, torch.softmax), (masked_log_softmax, torch.log_softmax)]
)
@pytest.mark.parametrize(("rows", "length"), [(1, 1_000_000), (3, 70_001), (1100, 33_000), (5, 16_384)])
def test_long_rows_match_torch(kernels, ours, torchs, rows, length):
    if kernels.interpreted:
        rows, length = min(rows, 5), 17 + length % 59
    elif kernels.device == "cpu":
        rows = min(rows, 5)
    draw = Draw(kernels.device)
    rising = draw.normal(rows, length) + torch.linspace(100, 108, length, device=kernels.device)
    check_against_reference(
        lambda x, scale: ours(x, scale=scale),
        [rising, draw.uniform(rows, 1, low=-1)],
        lambda x, scale: torchs(x * scale, -1),
    )


def test_small_probabilities_are_accurate_one_by_one(on):
    x = torch.linspace(-80, 0, 50 if on.interpreted else 5000)
    torch.testing.assert_close(
        masked_softmax(on.tensor(x)).cpu().double(), x.double().softmax(0), rtol=1e-5, atol=0
    )


def test_known_values(on):
    out = masked_softmax(on.tensor([[0.3, 0.2, 0.1], [0.3, 0.4, 0.5]]), lengths=[2, 1], scale=0.5)
    assert_values(out, [[0.5125, 0.4875, 0], [1, 0, 0]], 1e-4)
    assert_values(
        masked_softmax(on.tensor([-20000, -20001, 0]), on.tensor([1, 1, 0])), [0.731059, 0.268941, 0]
    )
    assert_values(masked_softmax(on.tensor([-20000, -20010]), scale=0.1), [0.731059, 0.268941])


def test_one_length_for_each_item_of_the_first_dimension(on):
    out = masked_softmax(on.tensor(torch.zeros(2, 2, 2)), lengths=(1, 2))
    assert_values(out, [[[1, 0], [1, 0]], [[0.5, 0.5], [0.5, 0.5]]])


@pytest.mark.parametrize("scale", [1.0, 0.0, -1.0])
@pytest.mark.parametrize("long", [False, True])
def test_values_that_are_not_finite(on, scale, long):
    padding = long * (30 if on.interpreted else 50_000)
    x = on.tensor([[0, -INF, 0], [-INF, -INF, -INF], [0, INF, -INF], [0, NAN, -INF]])
    x = torch.nn.functional.pad(x, (padding, 0), value=-INF)
    expected = torch.tensor([[0.5, 0, 0.5], [0, 0, 0], [NAN, NAN, 0], [NAN, NAN, 0]])
    assert_values(masked_softmax(x, scale=scale)[:, padding:], expected)
    assert_values(masked_log_softmax(x, scale=scale)[:, padding:], expected.log())


def test_what_is_dropped_changes_no_gradient(on):
    x, scale = on.tensor([[0, 0, NAN], [NAN, INF, 1]]), on.tensor([[2.0], [2.0]])
    by_output = [[1, 0, INF], [NAN, 1, 2]]
    assert_values(
        gradient(lambda x: masked_softmax(x, lengths=[2, 0]), x, by_output), [[0.25, -0.25, 0], [0, 0, 0]]
    )
    assert_values(
        gradient(lambda s: masked_softmax(x, lengths=[2, 0], scale=s), scale, by_output), [[0], [0]]
    )


def test_a_row_with_nothing_kept(on):
    x, by_output = on.tensor([[1.0, 2.0], [0.0, 0.0]]), [[1, 2], [1, 0]]
    assert_values(masked_softmax(x, lengths=[0, 2]), [[0, 0], [0.5, 0.5]])
    assert_values(
        gradient(lambda x: masked_softmax(x, lengths=[0, 2]), x, by_output), [[0, 0], [0.25, -0.25]]
    )
    assert_values(
        gradient(lambda x: masked_log_softmax(x, lengths=[0, 2]), x, by_output), [[0, 0], [0.5, -0.5]]
    )


def test_causal_aligns_at_the_bottom_right(on):
    assert_values(masked_softmax(on.tensor(torch.zeros(2, 3)), causal=True), [[0.5, 0.5, 0], [1 / 3] * 3])
    assert_values(masked_softmax(on.tensor(torch.zeros(3, 2)), causal=True), [[0, 0], [1, 0], [0.5, 0.5]])


@pytest.mark.parametrize("fill", [-INF, -1e9, -3.0, 0.0, -0.0, 2.5, INF, NAN])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64], ids=str)
def test_a_fill_value_is_exact_and_gets_no_gradient(on, fill, dtype):
    x = on.tensor([0, NAN, 0, -INF], dtype)

    def logs(x):
        return masked_log_softmax(x, on.tensor([1, 0, 1, 1]), fill_value=fill)

    assert_values(logs(x)[1::2], torch.tensor([fill, fill], dtype=torch.float64).to(dtype), 0)
    assert_values(gradient(logs, x, [1, NAN, 0, INF]), [0.5, 0, -0.5, 0], 1e-3)


@pytest.mark.parametrize(
    ("x", "fill", "dtype"),
    [
        ([0, -200], 0.0, torch.float32),
        ([0, -2000], 0.0, torch.float64),
        ([0, -200], -200.0, torch.float32),
        ([0, -200], -200.01, torch.float16),
        ([60_000, -60_000], -INF, torch.float16),
    ],
)
def test_a_kept_entry_that_equals_the_fill_keeps_its_gradient(on, x, fill, dtype):
    def logs(x):
        return masked_log_softmax(x, lengths=2, fill_value=fill)

    x = on.tensor([*x, 5], dtype)
    assert_values(gradient(logs, x, [1, 2, 4]), [-2, 2, 0])
    assert_values(torch.func.jvp(logs, (x,), (on.tensor([1, 4, 9], dtype),))[1], [0, 3, 0])


def _padded(on, values, dtype, long):
    """If long, the row is split among programs, with dropped entries in front."""
    padding = long * (30 if on.interpreted else 50_000)
    return torch.nn.functional.pad(on.tensor(values, dtype), (padding, 0), value=-INF)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("fill", [0.0, -INF, "least"])
@pytest.mark.parametrize("scale", [1.0, -3.0])
def test_a_kept_entry_too_low_for_its_type_stays_finite(on, dtype, fill, scale):
    if dtype == torch.bfloat16:
        on.skip_if_interpreted("the interpreter's bfloat16 is wrong")
    least = torch.finfo(dtype).min
    fill = least if fill == "least" else fill

    def logs(x):
        return masked_log_softmax(x, lengths=2, scale=scale, fill_value=fill)

    x = on.tensor([-least / 1024, least, 5], dtype) * np.sign(scale)
    found, tangent = torch.func.jvp(logs, (x,), (on.tensor([1, 4, 9], dtype),))
    for values in found, logs(x):
        assert_values(values, [0, least, fill], torch.finfo(dtype).eps)
    assert_values(tangent, [0, 3 * scale, 0])
    assert_values(gradient(logs, x, [1, 2, 4]), [-2 * scale, 2 * scale, 0])


def test_entropies_are_finite(on):
    def from_probabilities(x):
        return torch.special.entr(masked_softmax(x, lengths=3)).sum()

    def from_logarithms(x):
        return -(masked_softmax(x, lengths=3) * masked_log_softmax(x, lengths=3, fill_value=0)).sum()

    x = on.tensor([16, 17, -65504, NAN], torch.float16)
    for entropy in from_probabilities, from_logarithms:
        assert_values(entropy(x), 0.5822, 1e-3)
        assert_values(gradient(entropy, x, 1), [0.1966, -0.1966, 0, 0], 1e-3)


@pytest.mark.parametrize("long", [False, True])
@pytest.mark.parametrize(
    ("x", "scale", "dtype"),
    [
        ([3e38, -3e38], 0.0, torch.float32),
        ([3e38, -3e38], 2e-38, torch.float32),
        ([3e38, -3e38], 0.25, torch.float32),
        ([3e38, -3e38], -0.25, torch.float32),
        ([1e308, -1e308], 1e-307, torch.float64),
        ([2e-38, 4e-38], 3e38, torch.float32),
        ([1e-307, 2e-307], -1.7e308, torch.float64),
    ],
)
def test_scores_and_scales_at_the_ends_of_their_type(on, x, scale, dtype, long):
    expected = torch.tensor([each * scale for each in x], dtype=torch.float64).log_softmax(0)
    x = _padded(on, x, dtype, long)
    assert_values(masked_softmax(x, scale=scale)[-2:], expected.exp(), 1e-5)
    assert_values(masked_log_softmax(x, scale=scale)[-2:], expected, 1e-5)


@pytest.mark.parametrize("function", [masked_softmax, masked_log_softmax])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("long", [False, True])
def test_a_learned_scale_beside_the_least_number(on, function, dtype, long):
    least = torch.finfo(dtype).min
    rows = [[least] * 10, [least] * 8 + [0, 1], [least] * 9 + [-least]]
    x, scale = _padded(on, rows, dtype, long), on.tensor([[0.5]] * 3, dtype)

    def result(scale):
        return function(x, scale=scale)[:, -10:]

    by_output = torch.tensor([[0.3, 0.1, 0.7] * 3 + [1], [0] * 9 + [1], [0] * 9 + [1]])
    slope = 0.235004 if function is masked_softmax else 0.377541
    assert_values(gradient(result, scale, by_output), [[0], [slope], [0]])
    assert_values(torch.func.jvp(result, (scale,), (4 * scale,))[1][:, -1], [0, 2 * slope, 0])


@pytest.mark.parametrize(
    ("offset", "dtype"), [(1_700_000_000, torch.int32), (2**53 - 30, torch.int64), (-(2**53), torch.int64)]
)
def test_integers_are_not_rounded(on, offset, dtype):
    x, mask = on.tensor([offset + 30, offset, offset + 20, offset + 10, 0], dtype), on.tensor([1, 1, 1, 1, 0])
    expected = torch.tensor([3, 0, 2, 1, -INF]).log_softmax(0)
    found = masked_softmax(x, mask, scale=0.1), masked_log_softmax(x, mask, scale=0.1)
    assert [each.dtype for each in found] == [torch.float32] * 2
    assert_values(found[0], expected.exp())
    assert_values(found[1], expected)
    by_scale = gradient(lambda scale: masked_log_softmax(x, mask, scale=scale)[1], on.tensor(0.1), 1)
    assert_values(by_scale, -24.926527)
    least = torch.finfo(torch.float32).min
    assert_values(masked_log_softmax(x, mask, scale=1e38, fill_value=0), [0, least, least, least, 0])


@pytest.mark.parametrize("function", [masked_softmax, masked_log_softmax])
def test_only_the_output_is_saved(on, function):
    x = on.tensor([[1.0, 2.0]]).requires_grad_()
    out = function(x, x > 0, lengths=[2], causal=True, scale=0.5)
    assert [each.data_ptr() for each in out.grad_fn.saved_tensors] == [out.data_ptr()]


def test_the_module_learns_its_scale(on):
    module = nn.MaskedSoftmax(0, scale=torch.nn.Parameter(torch.tensor(0.5))).to(on.device)
    out = module(on.tensor([[0.3], [0.2], [9], [9]]), on.tensor([1, 1, 0, 1]), lengths=[3])
    assert_values(out, [[0.5125], [0.4875], [0], [0]], 1e-4)
    out[0, 0].backward()
    assert_values(dict(module.named_parameters())["scale"].grad, 0.024984)


def test_the_modules_fixed_scale_follows_it_and_is_not_saved():
    module = nn.MaskedSoftmax(scale=torch.ones(2, 1)).double()
    assert (module.scale.dtype, dict(module.state_dict())) == (torch.float64, {})
