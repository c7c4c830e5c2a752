"""Forward mode, second derivatives and the alignment's gradient."""

from functools import partial
from unittest import mock

import pytest
import torch
from support import INF, NAN
from support.alignments import costs_of, over_all_paths
from torch.autograd import forward_ad
from torch.func import grad, jvp

import gradops
from gradops import soft_dtw, soft_dtw_alignment, soft_dtw_divergence, soft_dtw_from_cost, soft_dtw_pairwise
from gradops._core.cases import Draw
from gradops.testing.compare import assert_close


def higher_derivatives(function, inputs, second=True):
    """Along fixed directions, in every order of the two modes."""
    inputs, every = tuple(inputs), tuple(range(len(inputs)))
    first, other = (tuple(Draw(x.device, x.dtype, seed).normal(*x.shape) for x in inputs) for seed in (1, 2))

    def loss(*inputs):
        return function(*inputs).square().sum()

    def moved(*inputs):
        return jvp(loss, inputs, first)[1]

    if not second:
        return [jvp(function, inputs, first)[1], *grad(loss, every)(*inputs)]
    leaves = [x.clone().requires_grad_() for x in inputs]
    return [
        jvp(function, inputs, first)[1],
        *torch.autograd.grad(torch.autograd.grad(loss(*leaves), leaves, create_graph=True), leaves, first),
        *jvp(grad(loss, every), inputs, first)[1],
        *grad(moved, every)(*inputs),
        jvp(moved, inputs, other)[1],
    ]


def assert_all_close(actual, expected, tolerance):
    for number, (ours, right) in enumerate(zip(actual, expected, strict=True)):
        assert_close(f"derivative {number}", ours, right, tolerance)


def refusing_the_reference():
    return mock.patch("gradops.ops.dtw.reference.Grid", side_effect=AssertionError("the reference ran"))


def by_paths(x, y, gamma=0.7, warp_penalty=0.0, metric="sqeuclidean", **rules):
    return over_all_paths(costs_of(x, y, metric), gamma, warp_penalty=warp_penalty, **rules)


def divergence_by_paths(x, y, *settings, **rules):
    terms = [by_paths(*pair, *settings, **rules) for pair in ((x, y), (x, x), (y, y))]
    return terms[0] - (terms[1] + terms[2]) / 2


def alignment_by_paths(x, y, gamma=0.7, warp_penalty=0.0, metric="sqeuclidean", **rules):
    total = lambda costs: over_all_paths(costs, gamma, warp_penalty=warp_penalty, **rules).sum()  # noqa: E731
    return grad(total)(costs_of(x, y, metric))


def pairwise_by_paths(x, y, *settings, **rules):
    return torch.stack([by_paths(each[None], y, *settings, **rules) for each in x])


CASES = {
    "plain": (soft_dtw, by_paths, {}),
    "manhattan": (soft_dtw, by_paths, {"metric": "manhattan", "band": 1}),
    "monotonic": (soft_dtw, by_paths, {"metric": "cosine", "steps": "monotonic"}),
    "subsequence": (soft_dtw, by_paths, {"subsequence": True}),
    "divergence": (soft_dtw_divergence, divergence_by_paths, {}),
    "pairwise": (soft_dtw_pairwise, pairwise_by_paths, {}),
    "alignment": (soft_dtw_alignment, alignment_by_paths, {}),
    "alignment-subsequence": (
        soft_dtw_alignment,
        alignment_by_paths,
        {"subsequence": True, "metric": "cosine"},
    ),
}


@pytest.mark.parametrize("learned", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_they_are_those_of_a_sum_over_all_paths(on, case, learned):
    if case not in ("subsequence", "alignment"):
        on.skip_if_interpreted()
    (function, definition, rules), draw = CASES[case], Draw(on.device, torch.float64)
    inputs = [draw.normal(1, 5, 2), draw.normal(1 if on.interpreted else 2, 3, 2)]
    inputs += [on.tensor(each, torch.float64) for each in (0.7, 0.2) if learned]

    def ours(x, y, gamma=0.7, warp_penalty=0.0):
        return function(x, y, gamma=gamma, warp_penalty=warp_penalty, **rules)

    second = function is not soft_dtw_alignment
    expected = higher_derivatives(partial(definition, **rules), inputs, second)
    with refusing_the_reference() if on.backend != "reference" else gradops.backend("reference"):
        assert_all_close(higher_derivatives(ours, inputs, second), expected, 1e-10)


def test_those_by_the_costs_ignore_forbidden_cells_and_padding(on):
    costs = Draw(on.device, torch.float64).uniform(1, 4, 4)
    costs[0, 0, 1] = INF
    expected = higher_derivatives(lambda costs: over_all_paths(costs[:, :3]), [costs])
    costs[0, 3] = NAN
    assert_all_close(higher_derivatives(partial(soft_dtw_from_cost, x_lengths=[3]), [costs]), expected, 1e-10)


def test_a_gradient_that_is_not_finite_where_no_path_goes_is_harmless(on):
    """As that of the alignment's entropy is."""
    x, y = Draw(on.device, torch.float64).normal(2, 1, 4, 1)
    y[0, 0] = 1e3
    align = partial(soft_dtw_alignment, subsequence=True)
    actual = grad(lambda x: torch.special.entr(align(x, y)).sum())(x)
    assert_close(
        "the gradient", actual, grad(lambda x: torch.special.entr(align(x, y[:, 1:])).sum())(x), 1e-10
    )


def test_hard_dtw_has_only_the_curvature_of_its_costs(on):
    x, y = Draw(on.device, torch.float64).normal(2, 1, 4, 2)
    expected = higher_derivatives(partial(by_paths, gamma=0), [x, y])
    assert_all_close(higher_derivatives(partial(soft_dtw, gamma=0), [x, y]), expected, 1e-10)


@pytest.mark.parametrize("function", [soft_dtw, soft_dtw_divergence, soft_dtw_alignment])
def test_forward_mode_returns_the_values_of_a_plain_call(device, function):
    x, y, move = Draw(device).normal(3, 2, 40, 3)
    assert torch.equal(jvp(lambda x: function(x, y), (x,), (move,))[0], function(x, y))


def test_dual_tensors_pass_through_a_plain_backward_pass(device):
    x, y, move = Draw(device).normal(3, 2, 6, 3)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x.clone().requires_grad_(), move)
        actual = forward_ad.unpack_dual(torch.autograd.grad(soft_dtw(dual, y).sum(), dual)[0]).tangent
    torch.testing.assert_close(actual, jvp(grad(lambda x: soft_dtw(x, y).sum()), (x,), (move,))[1])


@pytest.mark.parametrize(
    "rules",
    [{}, {"band": 7, "x_lengths": [130, 97]}, {"subsequence": True, "gamma": 9.0}, {"steps": "monotonic"}],
    ids=str,
)
@pytest.mark.parametrize("features", [3, 32])
def test_float32_across_tiles(kernels, rules, features):
    kernels.skip_if_interpreted()
    x, y = (
        Draw(kernels.device).normal(2, 130, features),
        Draw(kernels.device, seed=3).normal(2, 101, features),
    )
    for function, second in (soft_dtw, True), (soft_dtw_alignment, False):
        function = partial(function, **rules)
        with gradops.backend("reference"):
            expected = higher_derivatives(
                lambda x, y, function=function: function(x.double(), y.double()), [x, y], second
            )
        assert_all_close(higher_derivatives(function, [x, y], second), expected, 5e-3)


def test_the_alignment_of_an_outlying_frame_has_its_gradient(kernels):
    x, y = Draw(kernels.device).normal(2, 1, 6 if kernels.interpreted else 70, 1)
    x[0, 2] = 1e4
    expected = higher_derivatives(lambda x, y: soft_dtw_alignment(x.double(), y.double()), [x, y], False)
    assert_all_close(higher_derivatives(soft_dtw_alignment, [x, y], False), expected, 5e-3)


def test_a_long_banded_pair_keeps_its_digits(device):
    """Along x itself the totals' changes grow with every frame, and only their differences count."""
    x, y = Draw(device).normal(2, 1, 10_000, 16) / 4

    def curvature(x, y):
        return jvp(grad(lambda x: soft_dtw(x, y, band=10).sum()), (x,), (x,))[1]

    assert_close("the product", curvature(x, y), curvature(x.double(), y.double()), 5e-3)
