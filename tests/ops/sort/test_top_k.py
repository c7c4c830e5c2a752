"""Top-k weights and their derivatives, against the projection in exact fractions."""

import bisect
from fractions import Fraction
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import INF, NAN, assert_values, assert_within_contract, gradient, moved, strided_tensors
from torch.autograd import forward_ad
from torch.func import hessian, jacfwd, jacrev

from gradops import soft_topk_mask
from gradops._core.cases import Draw
from gradops._core.tolerance import TOLERANCES
from gradops.ops.sort.topk import reference
from gradops.testing.compare import assert_close

each_type = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)

PATTERNS = {
    "normal": lambda x: x,
    "constant": lambda x: x * 0 + 0.3,
    "tied": lambda x: (2 * x).round() / 2,
    "offset": lambda x: x + 1e6,
    "negative": lambda x: -x.abs() - 3,
    "padded": lambda x: torch.where(x > 0.5, torch.finfo(x.dtype).min, x),
    "heavy tails": lambda x: (4 * x).sinh(),
    "tiny": lambda x: x * 1e-30,
    "huge": lambda x: x * 1e37,
}


def exact_top_k(row, k, strength):
    """The sum is linear between its bends, so the threshold lies on the line through the two around it."""
    values, places, counts = np.unique(np.asarray(row, float), return_inverse=True, return_counts=True)
    scores, k = np.array([Fraction(each) / Fraction(strength) for each in values]), Fraction(min(k, len(row)))

    def total(threshold):
        return ((scores - threshold).clip(0, 1) * counts.astype(object)).sum()

    bends = sorted({*scores, *(scores - 1)}, reverse=True)
    threshold = low = bends[place := bisect.bisect_left(bends, k, key=total)]
    if total(low) > k:
        high = bends[place - 1]
        threshold = low + (high - low) * (total(low) - k) / (total(low) - total(high))
    return (scores - threshold).clip(0, 1).astype(float)[places]


def exact_rows(x, k, strength, dim=-1):
    return torch.from_numpy(np.apply_along_axis(exact_top_k, dim, x.double().cpu().numpy(), k, strength))


def assert_exact(x, k, strength):
    """The values, and the gradient, which is centred over the weights strictly between 0 and 1."""
    top, expected = partial(soft_topk_mask, k=k, strength=strength), exact_rows(x, k, strength)
    assert_within_contract(top(x), expected)
    grad, active = Draw("cpu", x.dtype, 1).normal(*x.shape).double(), (expected > 0) & (expected < 1)
    mean = (grad * active).sum(-1, keepdim=True) / active.sum(-1, keepdim=True)
    found = gradient(top, x, grad).double() * strength
    assert_close("the gradient", found, torch.where(active, grad - mean, 0), TOLERANCES[x.dtype][1])


@pytest.fixture(params=["short", "long"])
def widened(request, on):
    """Soft top-k on rows that dropped entries make long enough for the other GPU kernels."""
    extra = 0 if request.param == "short" else 40 if on.interpreted else 40_000

    def top(x, k, mask=None, **options):
        kept = torch.ones_like(x, dtype=torch.bool) if mask is None else mask.bool().expand_as(x)
        x, kept = (torch.nn.functional.pad(each, (extra, 0)) for each in (x, kept))
        return soft_topk_mask(x, k, mask=kept, **options)[..., extra:]

    return top


@given(strided_tensors(), st.floats(0, 22), st.sampled_from([1e-3, 0.3, 1, 30]), st.booleans())
def test_top_k_is_the_projection(on, tensor, k, strength, largest):
    x, dim = tensor
    out = soft_topk_mask(moved(x, on.device), k, dim, strength=strength, largest=largest)
    assert out.dtype == x.dtype
    assert_within_contract(out, exact_rows(x if largest else -x, k, strength, dim))


@each_type
@pytest.mark.parametrize(("k", "strength"), [(5.5, 0.37), (1, 300.7), (9, 1e-7)])
def test_awkward_rows(on, dtype, k, strength):
    x = Draw(on.device, dtype).normal(16 if on.interpreted else 100)
    assert_exact(torch.stack([pattern(x) for pattern in PATTERNS.values()]), k, strength)


@pytest.mark.parametrize(
    ("pattern", "share", "strength"),
    [("normal", 0.1, 0.937), ("tied", 0.5, 0.37), ("offset", 0.01, 3.137), ("padded", 0.8, 0.37)],
)
def test_long_rows(kernels, pattern, share, strength):
    length = 100 if kernels.interpreted else 50_000
    x = PATTERNS[pattern]((64 * Draw(kernels.device).normal(1, length)).round() / 64)
    assert_exact(x, share * length, strength)


def test_split_rows_keep_their_own_parameters(kernels):
    x = (64 * Draw(kernels.device).normal(2, 70 if kernels.interpreted else 40_000)).round() / 64
    k, strength = kernels.tensor([3, 20.5]), kernels.tensor([[2], [0.5]])
    expected = [exact_top_k(row.cpu(), *each) for row, each in zip(x, [(3, 2), (20.5, 0.5)], strict=True)]
    assert_within_contract(soft_topk_mask(x, k, strength=strength), np.stack(expected))


def test_many_long_rows_are_searched_as_few_are(kernels):
    x = Draw(kernels.device).normal(*(3, 70) if kernels.interpreted else (130, 33_000))
    top = partial(soft_topk_mask, k=7.5)
    assert_within_contract(top(x)[-1:], top(x[-1:]))


def test_strength_zero_shares_among_ties(on, widened):
    x = on.tensor([[5, 2, 2, 2, 9], [INF, INF, 1, -INF, NAN], [1, 2, 3, 4, 5], [0.0, -0.0, -1, 1, 1]])
    top = partial(widened, k=on.tensor([2.5, 1, 7, 2]), strength=0, mask=on.tensor([1, 1, 1, 1, 0]))
    assert_values(top(x), [[1, 0.5, 0.5, 0.5, 0], [0.5, 0.5, 0, 0, 0], [1, 1, 1, 1, 0], [0.5, 0.5, 0, 1, 0]])
    assert not gradient(top, x, x.isfinite().cumsum(-1)).any()


def test_saturated_ties_have_no_gradient(on, widened):
    top = partial(widened, k=3)
    assert_values(
        gradient(top, on.tensor([9, 9, 0.5, 0.25, -9, -9]), [1, 2, 3, 5, 8, INF]), [0, 0, -1, 1, 0, 0]
    )
    assert not gradient(top, on.tensor([9.3, 9.1, 9.1, 8.05, 8.05]), [1, 2, 3, 5, 8]).any()


@pytest.mark.parametrize(("k", "weight"), [(0, 0), (1e30, 1)])
def test_choosing_none_or_all_is_exact(on, widened, k, weight):
    x, top = on.tensor([[0.1, 0.1, 0.3], [INF, -INF, -INF]]), partial(widened, k=k, strength=1e6)
    assert (top(x) == weight).all()
    assert not gradient(top, x, [[1, 2, 4]] * 2).any()


def test_equal_infinities_share_the_last_places(on, widened):
    x, top = on.tensor([[-INF, 1, -INF], [INF, INF, INF]]), partial(widened, k=2)
    assert_values(top(x), [[0.5, 1, 0.5], [2 / 3] * 3])
    assert not gradient(top, x, [[1, 2, 4]] * 2).any()


@pytest.mark.parametrize("hard", [False, True])
def test_a_nan_spoils_the_kept_entries_of_its_row(on, widened, hard):
    x, mask = on.tensor([[1, NAN, 2], [1, 3, NAN], [1, 2, 3]]), on.tensor([[1, 1, 0], [1, 1, 0], [0, 0, 0]])
    top = partial(widened, k=1, mask=mask, hard=hard)
    assert_values(top(x), [[NAN, NAN, 0], [0, 1, 0], [0, 0, 0]])
    assert_values(gradient(top, x, [[1, 2, 4]] * 3), [[NAN, NAN, 0], [0, 0, 0], [0, 0, 0]])


@each_type
def test_strengths_at_the_ends_of_the_range(on, widened, dtype):
    limits = torch.finfo(dtype)
    least = limits.tiny * limits.eps
    assert_values(widened(on.tensor([0, least], dtype), 1, strength=0), [0, 1])
    assert_values(widened(on.tensor([0, least], dtype), 1, strength=2 * least), [0.25, 0.75])
    far = on.tensor([-0.75 * limits.max, 0.75 * limits.max], dtype)
    assert_values(widened(far, 1, strength=1e300), [0.5, 0.5] if dtype == torch.float32 else [0, 1])


@pytest.mark.parametrize(("offset", "dtype"), [(1_700_000_000, torch.int32), (2**53 - 31, torch.int64)])
def test_large_integers_keep_their_order(on, offset, dtype):
    out = soft_topk_mask(offset + on.tensor([30, 0, 20, 10], dtype), 2)
    assert out.dtype == torch.float32
    assert_values(out, [1, 0, 1, 0])


def test_a_weight_that_rounds_to_one_keeps_its_gradient(on, widened):
    x, top = on.tensor([0, 1], torch.float16), partial(widened, k=1, strength=1.0001)
    assert top(x)[1] == 1
    assert_values(gradient(top, x, [0, 2]), [-1, 1], 1e-3)


def test_hard_has_the_values_of_strength_zero_and_the_soft_derivatives(on, widened):
    draw, top = Draw(on.device), partial(widened, k=3.5, largest=False)
    x, strength = (3 * draw.normal(1, 9)).round() / 3, draw.uniform(1, 1, low=1.1, high=1.9)
    tangents, exact = (draw.normal(1, 9), draw.normal(1, 1)), top(x, strength=0)

    def outcome(hard):
        with forward_ad.dual_level():
            leaves = [each.clone().requires_grad_() for each in (x, strength)]
            dual_x, dual_strength = map(forward_ad.make_dual, leaves, tangents)
            out, tangent = forward_ad.unpack_dual(top(dual_x, strength=dual_strength, hard=hard))
        return out, tangent, *torch.autograd.grad(out, leaves, tangents[0])

    (out, *slopes), (_, *soft_slopes) = outcome(True), outcome(False)
    assert torch.equal(out, exact)
    assert torch.equal(top(x, hard=True), exact)
    for slope, soft_slope in zip(slopes, soft_slopes, strict=True):
        assert slope.any()
        assert_within_contract(slope.detach(), soft_slope.detach())


@pytest.mark.parametrize(
    "second", [hessian, lambda f: jacfwd(jacfwd(f)), lambda f: jacrev(jacrev(f)), lambda f: jacrev(jacfwd(f))]
)
def test_second_derivatives_by_scores_and_strength(on, second):
    point = on.tensor([0.3, 5, 0.1, -INF, 0.6, 0.9], torch.float64)  # the last is the strength

    def ours(point):
        return soft_topk_mask(point[:-1], 2.2, strength=point[-1])[::2].pow(3).sum()

    def on_this_piece(point):
        return ((point[::2] - point[::2].mean()) / point[-1] + 0.4).pow(3).sum()

    assert_within_contract(second(ours)(point), hessian(on_this_piece)(point))


@pytest.mark.parametrize("length", [5, 40_000])
def test_an_invalid_tensor_on_the_gpu_spoils_its_row(gpu, length):
    x, k = Draw(gpu).normal(4, length), torch.tensor([-1, 2, 2, 2], device=gpu)
    out = soft_topk_mask(x, k, strength=torch.tensor([[1], [0], [NAN], [1]], device=gpu))
    assert out[:3].isnan().all()
    assert_values(out[3].sum(), 2, 1e-5)


def test_a_learned_strength_is_exact_beside_an_offset(on):
    x, strength = on.tensor([0.25, 0, -5, 0.5]) + 1e6, on.tensor(2.0).requires_grad_()
    soft_topk_mask(x, 1.5, strength=strength)[3].backward()
    assert_values(strength.grad, -0.25 / 4)


def test_the_reference_has_its_own_derivatives():
    """Forward mode uses them on a torch that lacks the private names."""
    draw = Draw("cpu", torch.float64)
    x, strength = draw.normal(2, 7).requires_grad_(), draw.uniform(2, 1, low=1, high=2).requires_grad_()

    def top(x, strength):
        return reference.topk_mask(x, None, None, 2.3, strength, 1.0, False, False)[0]

    assert torch.autograd.gradcheck(top, (x, strength), check_forward_ad=True)
