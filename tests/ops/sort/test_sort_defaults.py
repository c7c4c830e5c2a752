"""What `soft_rank` and `soft_sort` give when no strength is chosen."""

from functools import partial

import numpy as np
import pytest
import scipy.stats
import torch
from support import INF, NAN, assert_values, assert_within_contract, gradient
from support.sort_oracles import default_strength, exact_rank
from test_sort import PATTERNS, each_path, each_regularization

from gradops import soft_rank, soft_sort, soft_sort_by, spearman
from gradops._core.cases import Draw
from gradops.testing.compare import check_against_reference


@each_path
@each_regularization
def test_the_default_strength_is_each_rows_typical_gap(on, dtype, regularization):
    patterns = [*PATTERNS.values(), lambda x: x * (x == x.max())]  # the last has a constant centre
    for length in (14,) if on.interpreted else (14, 300, 1100):
        x = torch.stack([pattern(Draw("cpu", dtype).normal(length)) for pattern in patterns])
        ranks = soft_rank(on.tensor(x), regularization=regularization)
        for ours, row in zip(ranks, x.double().numpy(), strict=True):
            assert_within_contract(
                ours, exact_rank(row, default_strength(row, regularization), regularization)
            )


@each_path
@each_regularization
def test_the_gap_is_that_of_the_kept_finite_values(on, dtype, regularization):
    x = Draw("cpu", dtype).normal(14).expand(12, -1).clone()
    x[:, 3], x[:, 8] = INF, -INF
    mask = torch.arange(14) < torch.arange(2, 14)[:, None]
    ranks = soft_rank(
        on.tensor(x.masked_fill(~mask, NAN)), regularization=regularization, mask=on.tensor(mask)
    )
    for ours, row, kept in zip(ranks, x, mask, strict=True):
        strength = default_strength(row[kept & row.isfinite()].double().numpy(), regularization)
        expected = soft_rank(on.tensor(row[kept]), strength=strength, regularization=regularization)
        assert_values(ours.cpu()[kept], expected.cpu())


def test_normal_values_get_ranks_near_their_own_and_gradients(on):
    n = 150 if on.interpreted else 1000
    x = Draw("cpu").normal(n)
    error = soft_rank(on.tensor(x)).cpu().numpy() - scipy.stats.rankdata(x)
    assert np.sqrt(np.mean(error**2)) < 0.02 * n
    assert gradient(soft_rank, on.tensor(x), Draw("cpu", seed=1).normal(n)).count_nonzero() > 0.8 * n


@each_path
def test_units_and_offset_do_not_matter(on, dtype):
    x, scales = on.tensor([10, 30, 20, 50], dtype), on.tensor([[1], [2**-10], [2**-100], [2**100]], dtype)
    assert_values(soft_rank(x * scales + 1024 * scales), [[16 / 13, 36 / 13, 2, 4]] * 4)
    found = gradient(soft_rank, x * scales, [[1, 0, 0, 0]] * 4) * scales
    assert_values(
        found, [[(2 / 3 - 3 / 13) / 13, (1 / 13 - 1 / 3) / 13, (-1 / 13 - 1 / 3) / 13, 3 / 169]] * 4
    )


@each_regularization
def test_outliers_in_the_outer_tenths_do_not_matter(on, regularization):
    x = Draw("cpu").normal(30).sort().values.expand(2, -1).clone()
    x[:, :3], x[:, -3:] = torch.tensor([[-1e3], [-3e38]]), torch.tensor([[1e3], [1e30]])
    near, far = soft_rank(on.tensor(x), regularization=regularization).cpu()
    assert_values(far, near)


@each_path
@each_regularization
@pytest.mark.parametrize("sign", [1, -1])
def test_padding_past_a_tenth_counts_as_infinite(on, dtype, regularization, sign):
    call = partial(soft_rank, regularization=regularization)
    for length in (14,) if on.interpreted else (14, 1100):
        x = Draw(on.device, dtype).normal(4, length)
        is_padding = on.tensor(
            torch.arange(length) >= torch.tensor([[2], [3], [length // 2], [length * 4 // 5]])
        )
        pads = sign * on.tensor([[1e4], [1e9], [torch.finfo(dtype).max], [1e9]], dtype)
        padded, infinite = (torch.where(is_padding, each, x) for each in (pads, sign * INF))
        assert_values(call(padded), call(infinite).cpu())
        grad = torch.where(is_padding, 0, x.flip(0))
        assert_within_contract(gradient(call, padded, grad), gradient(call, infinite, grad).cpu())


@each_path
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("function", [soft_rank, soft_sort_by, spearman])
def test_padding_beside_equal_scores_counts_as_infinite(on, dtype, sign, function):
    """As from a model of zeros, and in the last row from one whose scores are mostly zeros."""
    for length in (14,) if on.interpreted else (14, 1100):
        x, counts = torch.zeros(4, length, dtype=dtype, device=on.device), [3, length // 2, *[length - 1] * 2]
        x[-1, 0], is_padding = -sign, on.tensor(torch.arange(length) >= torch.tensor(counts)[:, None])
        pads = sign * on.tensor([[1e9], [1e4], [torch.finfo(dtype).max], [1e9]], dtype)
        given = [] if function is soft_rank else [Draw(on.device, dtype).normal(4, length)]
        found = []
        for scores in torch.where(is_padding, pads, x), torch.where(is_padding, sign * INF, x):
            out = function(scores.requires_grad_(), *given)
            (grad,) = torch.autograd.grad(out, scores, Draw(on.device, dtype, seed=1).normal(*out.shape))
            found.append([*out.detach().cpu(), *grad.masked_fill(is_padding, 0).cpu()])
        for padded, infinite in zip(*found, strict=True):
            assert_within_contract(padded, infinite)


@each_path
@each_regularization
def test_two_values_have_their_hard_ranks_at_any_scale(on, dtype, regularization):
    call = partial(soft_rank, regularization=regularization)
    for length in (14,) if on.interpreted else (14, 1100):
        flags = torch.arange(length) < torch.tensor([[1], [length // 3], [length // 2], [length - 2]])
        x = on.tensor(torch.cat([flags * scale for scale in (2.0**-20, 1.0, 2.0**20)]), dtype)
        assert_within_contract(call(x), scipy.stats.rankdata(x.cpu(), axis=-1))
        check_against_reference(
            partial(spearman, strength=20.0), [x, Draw(on.device, dtype).normal(*x.shape)]
        )


def test_short_rows_keep_their_order_beside_far_values(on):
    x = on.tensor([[1, 2, 3, torch.finfo().min], [1, 2, 3, 1000], [0, 0, 5, 5]])
    assert_values(soft_rank(x), [[2, 3, 4, 1], [1, 2, 3, 4], [1.5, 1.5, 3.5, 3.5]])


@each_path
def test_evenly_spaced_values_have_a_gradient(on, dtype):
    for length in 3, 7, 12:
        x = on.tensor(range(length), dtype) * 3
        assert_values(soft_rank(x), range(1, length + 1))
        assert gradient(soft_rank, x, [1] + [0] * (length - 1)).abs().max() > 0.01


@each_regularization
def test_the_gradient_passes_through_a_whole_rows_gap(kernels, regularization):
    """Here the centre is constant in one row, the whole of another, and infinities flank the third."""
    for length in (14,) if kernels.interpreted else (14, 1100):
        x = Draw(kernels.device).normal(3, length)
        x[0, 1:], x[1], x[2, :2], x[2, -1] = 0, 5, INF, -INF
        check_against_reference(partial(soft_rank, regularization=regularization), [x])


def test_a_learned_multiple_of_the_gap_has_exact_derivatives(device):
    draw = Draw(device, torch.float64)
    inputs = draw.normal(2, 9).requires_grad_(), draw.uniform(2, 1, low=0.7, high=2).requires_grad_()

    def call(x, strength, target=draw.normal(2, 9)):  # noqa: B008
        return spearman(x, target, strength=strength)

    assert torch.autograd.gradcheck(call, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(call, inputs)


@each_path
@pytest.mark.parametrize("descending", [False, True])
def test_the_default_sort_is_torchs(on, dtype, descending):
    x = on.tensor([1, 0.3, 0, -1e9, INF, torch.finfo(dtype).min, 0.3], dtype)
    ours, theirs = (
        partial(soft_sort, descending=descending),
        lambda x: x.sort(descending=descending, stable=True)[0],
    )
    assert torch.equal(ours(x), theirs(x))
    assert torch.equal(gradient(ours, x, range(7)), gradient(theirs, x, range(7)))


@pytest.mark.parametrize("fill", [-1.0, NAN, INF])
def test_dropped_entries_hold_the_fill(on, fill):
    x, options = on.tensor([[5.0], [9.0], [1.0]]), {"mask": on.tensor([1, 0, 1]), "fill_value": fill}
    assert_values(soft_rank(x, 0, **options), [[2], [fill], [1]])
    assert_values(soft_sort(x, 0, **options), [[1], [5], [fill]])
    assert_values(gradient(lambda x: soft_sort(x, 0, **options), x, [[1], [2], [NAN]]), [[2], [0], [1]])
