"""soft_permutation and soft_sort_by, against their definition by soft top-k masks."""

import pytest
import torch
from support import INF, NAN, assert_values, assert_within_contract

import gradops
from gradops import soft_permutation, soft_sort_by
from gradops._core.cases import Draw
from gradops._core.tolerance import TOLERANCES
from gradops.ops.sort import gaps
from gradops.testing.compare import assert_close


def typical_gap(keys, descending, mask):
    """soft_rank's default strength."""
    x = torch.where(mask, -keys if descending else keys, 0)
    ordered = x.gather(-1, torch.where(mask, -x, NAN).argsort(dim=-1, stable=True))
    gap = gaps.measure(ordered, mask.sum(-1, keepdim=True))[..., gaps.GAP, None]
    return torch.where(gap > 0, gap, 1)


def defined_matrix(keys, strength=None, descending=False, mask=None):
    mask = torch.ones_like(keys, dtype=torch.bool) if mask is None else mask
    strength = typical_gap(keys, descending, mask) if strength is None else strength
    strength = strength[..., None] if isinstance(strength, torch.Tensor) else strength
    n, scores = keys.shape[-1], (keys if descending else -keys)[..., None, :]
    sizes = torch.arange(n + 1).expand(*keys.shape[:-1], n + 1)
    scores = scores.expand(*sizes.shape, n)
    with gradops.backend("numba"):
        return gradops.soft_topk_mask(scores, sizes, strength=strength, mask=mask[..., None, :]).diff(dim=-2)


def defined(keys, values, strength=None, **options):
    return defined_matrix(keys, strength, **options) @ values


def with_gradients(function, inputs, grad):
    inputs = [each.detach().requires_grad_() for each in inputs]
    out = function(*inputs)
    return out.detach(), *torch.autograd.grad(out, inputs, grad.to(out))


def assert_as_defined(on, keys, values, strength=None, descending=False, mask=None):
    """The result and every gradient, for values with one dimension of features."""
    inputs = [keys, values, *[strength] * isinstance(strength, torch.Tensor)]
    grad = Draw("cpu", values.dtype, seed=1).normal(*values.shape)

    def ours(keys, values, strength=strength):
        keep = None if mask is None else mask.to(on.device)
        return soft_sort_by(keys, values, strength=strength, descending=descending, mask=keep)

    def theirs(keys, values, strength=strength):
        return defined(keys, values, strength, descending=descending, mask=mask)

    found = with_gradients(ours, [each.to(on.device) for each in inputs], grad)
    expected = with_gradients(theirs, [each.double() for each in inputs], grad)
    for place, (one, other) in enumerate(zip(found, expected, strict=True)):
        assert_close(f"result {place}", one.cpu(), other, TOLERANCES[values.dtype][place > 0])


@pytest.mark.parametrize("strength", [None, 0.05, 2.0, 100.0])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_values_and_gradients_are_as_defined(on, strength, dtype):
    draw, n = Draw("cpu", dtype), 50 if on.interpreted else 300
    keys, values, mask = draw.normal(2, n), draw.normal(2, n, 2), draw.flags(2, n, true=0.9)
    strengths = strength and strength * draw.uniform(2, 1, low=0.5)
    assert_as_defined(on, keys, values, strengths, dtype == torch.float64, mask)


def test_the_highest_levels_of_a_long_sum(on):
    """Two clumps lie one strength apart, so weights ramp across whole nodes."""
    draw = Draw("cpu", torch.float64)
    keys = torch.cat([draw.uniform(270, high=0.002), 1 + draw.uniform(30, high=0.002)])
    assert_as_defined(on, keys, draw.normal(300, 1), 1.0)


@pytest.mark.parametrize(("scale", "offset"), [(2.0**-900, 0), (2.0**1020, 0), (1, 2.0**30)])
def test_units_and_offset_do_not_matter(on, scale, offset):
    draw = Draw(on.device, torch.float64)
    keys, values, grad = (draw.normal(20) * 2**20).round() / 2**20, draw.normal(20), draw.normal(20)
    found = with_gradients(lambda keys: soft_sort_by(keys * scale + offset, values), [keys], grad)
    expected = with_gradients(lambda keys: soft_sort_by(keys, values), [keys], grad)
    torch.testing.assert_close(found, expected, rtol=1e-11, atol=1e-11)


def test_many_features(on):
    draw = Draw("cpu")
    assert_as_defined(on, draw.normal(2, 6), draw.normal(2, 6, 70))


@pytest.mark.parametrize("descending", [False, True])
def test_the_default_strength_leaves_out_what_soft_rank_does(on, descending):
    keys = Draw("cpu", torch.float64).normal(8, 14)
    keys[0, :5], keys[1, :9], keys[2, :7] = -1e9, 1e9, keys[2, :7] + 1e4
    keys[3, :2], keys[3, 2], keys[4, 2:], keys[5], keys[6, 1:] = -INF, INF, 0.5, 3, INF
    mask = torch.arange(14) < torch.tensor([14] * 7 + [0])[:, None]
    found = soft_permutation(on.tensor(keys), descending=descending, mask=on.tensor(mask))
    assert_within_contract(found.cpu(), defined_matrix(keys, descending=descending, mask=mask))


def test_the_oracle_has_soft_ranks_strength():
    keys = Draw("cpu", torch.float64).normal(3, 30)
    strength = typical_gap(keys, False, torch.ones(3, 30, dtype=torch.bool))
    assert_within_contract(gradops.soft_rank(keys), gradops.soft_rank(keys, strength=strength))


@pytest.mark.parametrize("strength", [None, 0, 3.0])
def test_the_matrix_is_doubly_stochastic(on, strength):
    keys, mask = Draw(on.device).integers(2, 20, high=12), Draw(on.device).flags(2, 20)
    matrix = soft_permutation(keys, strength=strength, mask=mask).cpu()
    assert matrix.min() == 0
    assert_values(matrix.sum(-2), mask.cpu())
    assert_values(matrix.sum(-1), torch.arange(20) < mask.cpu().sum(-1, keepdim=True))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_strength_zero_moves_values_exactly(on, dtype):
    draw, info = Draw(on.device, dtype), torch.finfo(dtype)
    keys, values = draw.normal(2, 20) * info.tiny, draw.normal(2, 20)
    values[0, :5] = on.tensor([INF, -INF, NAN, info.max, info.tiny], dtype)
    found = with_gradients(lambda *pair: soft_sort_by(*pair, strength=0), [keys, values], values)
    order = keys.argsort()
    expected = values.gather(-1, order), torch.zeros_like(keys), values.scatter(-1, order, values)
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


def test_ties_share(on):
    keys, values = on.tensor([INF, 1, -INF, 1, INF, 1]), on.tensor([1.0, 2, 3, 4, 5, 9])
    for strength in None, 0:
        assert_values(soft_sort_by(keys, values, strength=strength), [3, 5, 5, 5, 3, 3])


def test_integers_keep_their_order(on):
    keys = 2**53 - on.tensor([1, 3, 2])
    assert_values(soft_sort_by(keys, on.tensor([10, 20, 30]), strength=0), [20, 30, 10])
    assert_values(soft_permutation(keys, strength=2.0), soft_permutation(keys - 2**53, strength=2.0).cpu())


@pytest.mark.parametrize(("odd", "strength"), [(1e30, 1.5), (INF, 0.1), (NAN, 1.5)])
def test_an_odd_value_or_gradient_reaches_only_what_weighs_it(on, odd, strength):
    draw = Draw("cpu")
    keys, plain = 2 * draw.normal(80).sort().values, draw.normal(80)
    matrix, spiked = defined_matrix(keys.double(), strength), plain.index_fill(0, torch.tensor(20), odd)
    inputs = [on.tensor(keys), on.tensor(spiked)]
    out, _, by_values = with_gradients(lambda *pair: soft_sort_by(*pair, strength=strength), inputs, spiked)
    for found, weights in (out.cpu(), matrix), (by_values.cpu(), matrix.T):
        is_clear = weights[:, 20].abs() < 1e-12
        assert_within_contract(found[is_clear], (weights @ plain.double())[is_clear])
        assert not (found[~is_clear].abs() < 1e20).any()


@pytest.mark.parametrize("padding", [-1e9, torch.finfo(torch.float32).min, -INF])
def test_padding_is_as_good_as_a_mask(on, padding):
    x, kept = Draw(on.device).normal(40), torch.arange(40, device=on.device) < 15
    grad = torch.where(kept, x.flip(0), 0)
    padded = with_gradients(lambda x: soft_sort_by(x, x, descending=True), [x.where(kept, padding)], grad)
    masked = with_gradients(
        lambda x: soft_sort_by(x, x, descending=True, mask=kept), [x.where(kept, NAN)], x.flip(0)
    )
    torch.testing.assert_close(padded, (masked[0].where(kept, padding), masked[1]))


def test_a_nan_key_spoils_its_row_alone(on):
    keys, mask = on.tensor([[2, NAN, 1], [2, 0, 1]]), on.tensor([True, True, False])
    found = with_gradients(
        lambda *pair: soft_sort_by(*pair, mask=mask), [keys, torch.ones_like(keys)], keys * 0
    )
    for each, clean in zip(found, ([1, 1, 0], [0] * 3, [0] * 3), strict=True):
        assert_values(each, [[NAN, NAN, 0], clean])


@pytest.mark.parametrize(("step", "strength"), [(1, None), (0.1, None), (1, 1.0), (1, 3.0)])
def test_a_kink_has_the_gradient_of_a_larger_strength(on, step, strength):
    draw = Draw("cpu", torch.float64)
    keys, values, grad = step * draw.normal(60).argsort().double() - 2, draw.normal(60, 1), draw.normal(60, 1)

    def theirs(keys, values):
        return defined(keys, values, (1 + 1e-9) * (strength or typical_gap(keys, False, keys == keys)))

    found = with_gradients(
        lambda *pair: soft_sort_by(*pair, strength=strength), map(on.tensor, (keys, values)), grad
    )
    expected = with_gradients(theirs, [keys, values], grad)
    assert expected[1].count_nonzero() == 60
    torch.testing.assert_close([each.cpu() for each in found], [*expected], rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("is_learned", [False, True])
def test_nested_derivatives(on, is_learned):
    draw = Draw("cpu", torch.float64)
    inputs, mask, weights = draw.normal(11), torch.tensor([True, True, False, True, True]), draw.normal(5, 1)

    def loss_by(function, device):
        def loss(x):
            strength = 1 + x[10:].square() if is_learned else None
            out = function(x[:5], x[5:10, None], strength=strength, mask=mask.to(device))
            return (weights.to(device) * out.sin()).sum()

        return loss

    expected = torch.autograd.functional.hessian(loss_by(defined, "cpu"), inputs)
    transforms = torch.func.jacfwd, torch.func.jacrev
    for outer in transforms:
        for inner in transforms[on.interpreted :]:
            assert_values(outer(inner(loss_by(soft_sort_by, on.device)))(on.tensor(inputs)), expected, 1e-10)


def test_third_derivatives():
    draw = Draw("cpu", torch.float64)
    inputs = [draw.normal(6).requires_grad_() for _ in range(2)]

    def gradients(*pair):
        return torch.autograd.grad(soft_sort_by(*pair).sin().prod(), pair, create_graph=True)

    assert torch.autograd.gradgradcheck(gradients, inputs, check_fwd_over_rev=True)


def test_trailing_dimensions_beside_any_dim(device):
    draw = Draw(device)
    keys, values = draw.normal(2, 7, 3), draw.normal(2, 7, 3, 4, 2)
    expected = torch.einsum("abrj,ajbcd->arbcd", soft_permutation(keys.transpose(1, 2)), values)
    for dim in 1, -2:
        torch.testing.assert_close(soft_sort_by(keys, values, dim), expected)
    assert soft_sort_by(keys, values[..., :0], 1).shape == (2, 7, 3, 4, 0)


def test_long_rows_take_linear_memory_at_any_strength(device):
    """Their matrices would have 10^10 entries."""
    keys = Draw(device, torch.float64).normal(100_000)
    assert_within_contract(soft_sort_by(keys, torch.ones_like(keys), strength=1.0), torch.ones(100_000))
    assert_values(soft_sort_by(keys, keys, strength=1e12), keys.mean().expand(100_000).cpu())


def test_the_default_strength_teaches_a_scorer_its_order():
    """All that it learns comes through the keys."""
    draw = Draw("cpu")
    items, direction, learned = draw.normal(32, 10, 6), draw.normal(6), draw.normal(6).requires_grad_()
    worth, optimiser = items @ direction, torch.optim.Adam([learned], 0.1)
    for _ in range(100):
        optimiser.zero_grad()
        (soft_sort_by(items @ learned, worth) - worth.sort().values).square().mean().backward()
        optimiser.step()
    assert torch.cosine_similarity(learned, direction, 0) > 0.99
