"""The histogram loss with no range or half of one, and the inputs that it must not misread."""

from functools import partial

import pytest
import torch
from support import INF, NAN, assert_values, assert_within_contract, gradient, run_python
from support.histograms import within_unit

from gradops import histogram_loss, soft_histogram
from gradops._core.cases import Draw
from gradops.compat.gpucodeforces import ModelNew
from gradops.testing.compare import check_against_reference, run_with_gradients


def by_triangles(positive, negative, bins=101, low=None, high=None):
    """On the values' own range, with autograd's gradient through it."""
    both = torch.cat([positive.flatten(), negative.flatten()])
    low, high = both.amin() if low is None else low, both.amax() if high is None else high
    position = within_unit((both - low) / (high - low)) * (bins - 1)
    node = position.detach().floor().clamp(max=bins - 2)[:, None]
    nodes, fraction = torch.arange(bins, device=both.device), position[:, None] - node
    shares = (nodes == node) * (1 - fraction) + (nodes == node + 1) * fraction
    p, q = (side.mean(0) for side in shares.split([positive.numel(), negative.numel()]))
    return q @ p.cumsum(0)


def scores(on, dtype=torch.float32, count=40):
    draw = Draw(on.device, dtype)
    return 3 * draw.normal(count) + 1, 3 * draw.normal(count // 2, 3)


def test_scores_outside_the_range_of_cosines(on):
    assert_values(histogram_loss(on.tensor([8.0, 9]), on.tensor([2.0, 3])), 0)
    assert_values(histogram_loss(on.tensor([-8.0, -9]), on.tensor([-2.0, -3])), 1)
    assert_values(histogram_loss(on.tensor([8.0, 2]), on.tensor([5.0])), 0.5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16], ids=str)
@pytest.mark.parametrize("ends", [{}, {"low": -2.5}, {"high": 2.5}], ids=str)
def test_the_gradient_passes_through_the_range(on, dtype, ends):
    positive, negative = scores(on, dtype, 30 if on.interpreted else 3000)
    positive[:2], negative[0, 0], negative[1, :2] = -13, -13, 14  # equal extremes share their end's gradient
    options = {"bins": 21, **ends}
    check_against_reference(
        partial(histogram_loss, **options), (positive, negative), partial(by_triangles, **options)
    )


def test_more_values_than_the_programs_take_in_one_step(kernels):
    kernels.skip_if_interpreted("the small tiles make every test one of these")
    check_against_reference(histogram_loss, scores(kernels, count=1_000_001))


def test_gradcheck(on):
    on.skip_if_interpreted()
    sides = [each.requires_grad_() for each in scores(on, torch.float64, 6)]
    assert torch.autograd.gradcheck(partial(histogram_loss, bins=5), sides, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(partial(histogram_loss, bins=5), sides, nondet_tol=1e-12)


@pytest.mark.parametrize(
    ("values", "given", "meant"),
    [
        ((-1.009, 1.009), {}, (-1, 1)),
        ((0.25, 0.5), {}, (-1, 1)),
        ((0.25, 1.011), {}, (0.25, 1.011)),
        ((-1.011, 0.5), {}, (-1.011, 0.5)),
        ((-7, 0.5), {"low": 0}, (0, 1)),
        ((2, 9), {"low": 0}, (0, 9)),
        ((2, 9), {"high": 10}, (-1, 10)),
        ((-9, -2), {"high": 0}, (-9, 0)),
        ((2, 9), {"low": 5}, (5, 9)),
        ((0, 0.5), {"low": 5}, (5, 10)),
        ((0, 0.5), {"high": -1}, (-2, -1)),
    ],
    ids=str,
)
def test_which_range_is_used(on, values, given, meant):
    draw = Draw(on.device, torch.float64)
    positive, negative = (draw.uniform(9, low=values[0], high=values[1]) for _ in range(2))
    positive[0], negative[0], positive[1], negative[1] = *values, INF, -INF
    expected = histogram_loss(positive, negative, bins=7, low=meant[0], high=meant[1])
    assert_values(histogram_loss(positive, negative, bins=7, **given), expected.item(), 1e-12)


def test_cosines_get_the_gradient_of_a_fixed_range(on):
    sides = [each.tanh() for each in scores(on, count=20)]
    fixed = partial(histogram_loss, low=-1, high=1)
    torch.testing.assert_close(run_with_gradients(histogram_loss, sides), run_with_gradients(fixed, sides))


@pytest.mark.parametrize(
    ("positive", "negative", "loss"),
    [
        ([8, INF], [2, -INF], 0),
        ([INF], [-INF], 0),
        ([INF], [5], 0),
        ([-5], [-INF], 0),
        ([5, 5], [5], 1),
        ([-1.7e308], [-1.7e308], 1),
        ([1.7e308, 1e308], [-1.7e308, 0.9e308], 0),
        ([5 + 2**-50], [5], 0),
    ],
    ids=str,
)
def test_infinities_equal_values_and_extreme_ranges(on, positive, negative, loss):
    sides = [on.tensor(each, torch.float64) for each in (positive, negative)]
    found, *grads = run_with_gradients(histogram_loss, sides)
    assert_values(found, loss)
    assert all(each.isfinite().all() for each in grads)


@pytest.mark.parametrize(("dtype", "size"), [(torch.float32, 2.0**124), (torch.float64, 2.0**1020)], ids=str)
def test_units_do_not_matter(on, dtype, size):
    positive, negative = scores(on, dtype, 10)
    positive[0], negative[0] = 15, -15
    assert_within_contract(
        histogram_loss(positive * size, negative * size), by_triangles(positive, negative).cpu()
    )


def test_a_nan_or_an_empty_side(on):
    x = on.tensor([8.0, NAN, 2])
    assert histogram_loss(x, x[:1]).isnan()
    assert_values(histogram_loss(x, x[:0]), 0)
    assert_values(gradient(lambda x: histogram_loss(x[:0], x), x, 1), [0, 0, 0])


def test_each_item_of_a_vmap_has_its_own_range(kernels):
    draw, scale = Draw(kernels.device), kernels.tensor([0.1, 5, 300])
    positive, negative = draw.normal(20, 3) * scale, draw.uniform(7)
    with_gradient = torch.func.grad_and_value(partial(histogram_loss, bins=7))
    expected = [
        torch.stack(each) for each in zip(*[with_gradient(x, negative) for x in positive.T], strict=True)
    ]
    torch.testing.assert_close(list(torch.vmap(with_gradient, (1, None))(positive, negative)), expected)


@pytest.mark.parametrize("offset", [1_700_000_000, 2**53 - 40, -(2**53)])
def test_large_integers_stay_apart(on, offset):
    positive, negative = on.tensor([30, 7, 21]), on.tensor([0, 8, 20, 3])
    loss = histogram_loss(positive.float(), negative.float()).item()
    for ends in {}, {"low": offset, "high": offset + 30}:
        found = histogram_loss(offset + positive, offset + negative, **ends)
        assert found.dtype == torch.float32
        assert_values(found, loss)
    for weight, expected in (None, [0.3, 0.7, 0.9, 1.1]), (on.tensor([1.0, 10, 0]), [3, 7, 0, 1]):
        counts = soft_histogram(offset + positive, 4, offset, offset + 30, weight=weight)
        assert counts.dtype == torch.float32
        assert_values(counts, expected)
    assert_values(ModelNew(4, offset + 4, offset + 36)(offset + positive[:1], offset + negative[2:3]), 0.125)


@pytest.mark.parametrize("loss", [histogram_loss, ModelNew()], ids=["histogram_loss", "ModelNew"])
@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.uint8], ids=str)
def test_labels_are_not_taken_for_scores(loss, dtype):
    x, labels = torch.tensor([0.9, 0.2, 0.6]), torch.tensor([1, 0, 1], dtype=dtype)
    for sides in (x, labels), (labels, x), (x[:, None], labels):
        with pytest.raises((TypeError, ValueError), match=r"not labels.*scores\[labels == 1\]"):
            loss(*sides)


def test_integer_labels_trip_an_assertion_on_the_gpu(gpu):
    script = """
        import os, torch, gradops
        try:
            gradops.histogram_loss(torch.rand(3).cuda(), torch.tensor([1, 0, 1]).cuda()).item()
        except RuntimeError as error:
            print("assert" in str(error), flush=True)
        os._exit(0)
    """
    assert "True" in run_python(script)


def test_integer_similarities_are_not_taken_for_labels(device):
    tensor = partial(torch.tensor, device=device)
    for sides in ([1, 1], [0, 1]), ([8, 1], [2.0, 3]), ([1, 0], [0.5, 0.2, 0.7]):
        expected = histogram_loss(*[tensor(side).float() for side in sides])
        assert_values(histogram_loss(*map(tensor, sides)), expected.item())
