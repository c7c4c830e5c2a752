"""Mutual information against its dense definition, scikit-learn and known values."""

import math
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import INF, NAN, assert_values, assert_within_contract, seeds
from support.histograms import dense_information

from gradops import mutual_information
from gradops._core.cases import Draw
from gradops.bench.timing import peak_bytes
from gradops.testing.compare import check_against_reference, run_with_gradients

windows = pytest.mark.parametrize("window", ["linear", "cubic"])
either_form = pytest.mark.parametrize("normalized", [False, True])
wide_types = st.sampled_from([torch.float32, torch.float64])


def related(draw, *shape):
    x = draw.normal(*shape)
    return x, x.abs() + draw.normal(*shape) / 3


@either_form
@given(st.integers(3, 60), st.sampled_from([(2, 3), (5, 5), (20, 17)]), wide_types, seeds)
def test_matches_the_dense_definition(on, normalized, length, bins, dtype, seed):
    check_against_reference(
        partial(mutual_information, bins=bins, dim=1, normalized=normalized),
        related(Draw(on.device, dtype, seed), 2, length),
        partial(dense_information, bins=bins, normalized=normalized),
    )


@either_form
def test_a_linear_window_matches_the_dense_definition(on, normalized):
    """The extremes lie on nodes, where the definition has a kink that their own range cancels."""
    options = {"bins": (4, 3), "window": "linear", "normalized": normalized}
    inputs = related(Draw(on.device, torch.float64), 70)
    check_against_reference(
        partial(mutual_information, **options), inputs, partial(dense_information, **options)
    )


@pytest.mark.parametrize(
    ("low", "high"), [((-1.1, None), None), (None, (1.3, 2.0)), (-1.1, (None, 1.7))], ids=str
)
def test_some_ends_are_given(on, low, high):
    pair = [each if isinstance(each, tuple) else (each, each) for each in (low, high)]
    check_against_reference(
        partial(mutual_information, bins=5, low=low, high=high),
        related(Draw(on.device), 40),
        partial(dense_information, bins=(5, 5), lows=pair[0], highs=pair[1]),
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_an_image_that_is_mostly_background(on, dtype):
    """The background is the least value, and shares the gradient of that end."""
    x, y = related(Draw(on.device, dtype), 60 if on.interpreted else 100_000)
    x, y = x.clamp(min=0.8), torch.where(x > 0.8, y, -1)
    check_against_reference(mutual_information, (x, y), dense_information)


@pytest.mark.parametrize("classes", [(2, 2), (8, 5), (32, 32)], ids=str)
def test_matches_scikit_learn_on_the_nodes(on, classes):
    metrics, draw = pytest.importorskip("sklearn.metrics"), Draw(on.device)
    x = torch.arange(96 if on.interpreted else 100_000, device=on.device) % classes[0]
    y = (x + draw.integers(len(x), high=classes[1]) // 2) % classes[1]
    x[:2], y[:2] = on.tensor([0, classes[0] - 1]), on.tensor([0, classes[1] - 1])
    information = partial(mutual_information, x, y, bins=classes, window="linear")
    assert_within_contract(information(), metrics.mutual_info_score(x.cpu(), y.cpu()))
    share = metrics.normalized_mutual_info_score(x.cpu(), y.cpu())  # of the mean entropy
    assert_within_contract(information(normalized=True), 2 / (2 - share))


@windows
@either_form
def test_finite_differences_see_the_range_move(on, window, normalized):
    on.skip_if_interpreted()
    x, y = (each.requires_grad_() for each in related(Draw(on.device, torch.float64), 2, 14))
    low = on.tensor(-0.93, torch.float64).requires_grad_()
    information = partial(mutual_information, bins=(3, 4), dim=1, window=window, normalized=normalized)
    for function in (
        lambda x, y, low: information(x, y) * low,
        lambda x, y, low: information(x, y, low=(low, None)),
    ):
        assert torch.autograd.gradcheck(function, (x, y, low), check_forward_ad=True)
        assert torch.autograd.gradgradcheck(function, (x, y, low), check_fwd_over_rev=True, nondet_tol=1e-12)


@windows
@either_form
def test_a_constant_variable_or_no_values(on, window, normalized):
    x, information = (
        Draw(on.device).normal(30),
        partial(mutual_information, window=window, normalized=normalized),
    )
    flat, nothing = torch.full_like(x, 3.0), torch.zeros_like(x, dtype=torch.bool)
    for function, inputs in (
        (information, (x, flat)),
        (information, (flat, x)),
        (information, (flat, flat)),
        (information, (x[:0], x[:0])),
        (partial(information, low=9.0), (x, x)),
        (partial(information, mask=nothing), (x, x)),
        (partial(information, mask=nothing, low=-1, high=1), (x, x)),
    ):
        result, *gradients = run_with_gradients(function, inputs)
        assert result == normalized
        assert not any(each.any() for each in gradients)


@windows
@either_form
def test_empty_cells_give_no_nan(on, window, normalized):
    x = on.tensor([0.0, 0, 1, 2, 7, 7], torch.float64)
    information = partial(mutual_information, bins=8, window=window, normalized=normalized)
    assert all(each.isfinite().all() for each in run_with_gradients(information, (x, 7 - x)))
    assert torch.autograd.functional.hvp(lambda x: information(x, x.flip(0)), x, x.cos())[1].isfinite().all()


def test_each_histogram_takes_the_range_of_its_own_kept_values(on):
    draw = Draw(on.device)
    (x, y), mask = related(draw, 3, 30), draw.flags(3, 30)
    x = torch.where(mask, x * on.tensor([[1e-3], [1], [1e20]]), on.tensor([[NAN], [1e30], [-INF]]))
    found, by_x, by_y = run_with_gradients(
        lambda *both: mutual_information(*both, bins=6, dim=1, mask=mask).sum(), (x, y)
    )
    rows = [
        run_with_gradients(partial(mutual_information, bins=6), (a[kept], b[kept]))
        for a, b, kept in zip(x, y, mask, strict=True)
    ]
    assert_within_contract(found, sum(row[0] for row in rows).cpu())
    torch.testing.assert_close(by_y[mask], torch.cat([row[2] for row in rows]), rtol=1e-4, atol=1e-6)
    assert not by_x[~mask].any()
    assert by_x.isfinite().all()


def test_infinities_count_at_the_ends_and_a_nan_stays_in_its_row(on):
    x = on.tensor([[0, 1, -INF, INF], [0, 1, NAN, 1]])
    found = mutual_information(x, on.tensor([[5, 3, 5, 3]]), dim=1)
    assert_values(found, [math.log(2), NAN])


@pytest.mark.parametrize(("dtype", "size"), [(torch.float32, 2.0**120), (torch.float64, 2.0**1021)], ids=str)
def test_units_and_offsets_do_not_matter(on, dtype, size):
    x, y = related(Draw(on.device, dtype), 40)
    assert_within_contract(
        mutual_information(x * size, -y / size**0.9), dense_information(x.double(), y.double()).cpu()
    )
    steps = (8 * x).long()
    found = mutual_information(2**52 + steps, y.float())
    assert found.dtype == torch.float32
    assert_within_contract(found, dense_information(steps.double(), y.float().double()).cpu())


def test_either_variable_may_be_one_image_for_a_batch(on):
    batch, one = related(Draw(on.device), 3, 4, 5)
    options, dense = {"bins": 4, "dim": (1, 2)}, partial(dense_information, bins=(4, 4))
    for inputs in (batch, one[:1]), (one[:1], batch):
        check_against_reference(
            partial(mutual_information, **options),
            inputs,
            lambda *both: dense(*[each.expand(3, 4, 5).flatten(1) for each in both]),
        )


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0)], ids=["as stored", "transposed"])
def test_only_the_gradient_is_held(device, order):
    x, y = (each.permute(order) for each in related(Draw(device), 128, 128, 256))
    x.requires_grad_()

    def step():
        torch.autograd.grad(mutual_information(x, y), x)

    step()
    if (held := peak_bytes(step, torch.device(device))) is None:
        pytest.skip("memory cannot be measured here")
    assert held < 1.25 * x.nbytes
