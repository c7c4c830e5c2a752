"""The retrieval metrics against their definitions, and against scikit-learn."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from scipy.optimize import brentq
from scipy.special import expit
from sklearn.metrics import average_precision_score, ndcg_score
from support import INF, NAN, assert_values, assert_within_contract, gradient

import gradops
from gradops import soft_average_precision, soft_ndcg
from gradops.bench.timing import peak_bytes
from gradops.kit import Draw
from gradops.testing.compare import check_call

METRICS = {"ndcg": soft_ndcg, "ndcg at 3": partial(soft_ndcg, k=3), "precision": soft_average_precision}
for_each_metric = pytest.mark.parametrize("metric", METRICS.values(), ids=METRICS)


def ranks_of(scores, temperature):
    return 0.5 + expit((scores[None, :] - scores[:, None]) / temperature).sum(1)


def defined_ndcg(scores, relevance, temperature, k=None):
    gains, weights = 2.0**relevance - 1, 1
    if not gains.any():
        return 0.0
    if k is not None and k < len(scores):
        ends = scores.min() - 50 * temperature, scores.max() + 50 * temperature
        threshold = brentq(lambda at: expit((scores - at) / temperature).sum() - k, *ends, xtol=1e-15)
        weights = expit((scores - threshold) / temperature)
    best = np.sort(gains)[::-1][:k]
    ideal = (best / np.log2(np.arange(len(best)) + 2)).sum()
    return (weights * gains / np.log2(1 + ranks_of(scores, temperature))).sum() / ideal


def defined_precision(scores, relevance, temperature):
    relevant = relevance > 0
    if not relevant.any():
        return 0.0
    return (ranks_of(scores[relevant], temperature) / ranks_of(scores, temperature)[relevant]).mean()


def by_definition(metric, scores, relevance, temperature=1.0, mask=None):
    defined = defined_precision if metric is soft_average_precision else defined_ndcg
    mask = torch.ones_like(scores, dtype=torch.bool) if mask is None else mask
    rows = zip(scores.double().cpu(), relevance.double().cpu(), mask.cpu(), strict=True)
    options = getattr(metric, "keywords", {})
    return [defined(s[kept].numpy(), r[kept].numpy(), temperature, **options) for s, r, kept in rows]


def padded_lists(device, dtype=torch.float32):
    """Of 0 to 11 entries, so that some are shorter than k, and one is just as long."""
    draw = Draw(device, dtype)
    mask = torch.arange(11, device=device) < torch.tensor([[11], [8], [4], [3], [2], [1], [0]], device=device)
    return draw.normal(7, 11), draw.integers(7, 11, high=4), mask


@for_each_metric
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_the_definition(on, metric, dtype):
    scores, relevance, mask = padded_lists(on.device, dtype)
    scores[0] = scores[0].round()  # ties
    expected = by_definition(metric, scores, relevance, 0.4, mask)
    assert_within_contract(metric(scores, relevance, temperature=0.4, mask=mask), expected)


@for_each_metric
def test_long_lists(kernels, metric):
    kernels.skip_if_interpreted()
    draw = Draw(kernels.device)
    scores, relevance = draw.normal(2, 2300), draw.integers(2, 2300, high=3)
    scores[1] = 0.3 * scores[1].sign()  # equal terms, whose rounding errors all lean one way
    assert_within_contract(metric(scores, relevance), by_definition(metric, scores, relevance))


@pytest.mark.parametrize("k", [None, 1, 5, 50])
def test_ndcg_tends_to_scikit_learns(device, k):
    scores, relevance = Draw("cpu").normal(6, 30), Draw("cpu").integers(6, 30, high=5)
    exact = torch.tensor(
        [ndcg_score(2 ** r[None] - 1, s[None], k=k) for s, r in zip(scores, relevance, strict=True)]
    )
    assert_tends_to(exact, partial(soft_ndcg, scores.to(device), relevance.to(device), k=k))


def test_average_precision_tends_to_scikit_learns(device):
    scores, relevant = Draw("cpu").normal(6, 30), Draw("cpu").flags(6, 30, true=0.3)
    exact = torch.tensor([*map(average_precision_score, relevant, scores)])
    assert_tends_to(exact, partial(soft_average_precision, scores.to(device), relevant.to(device)))


def assert_tends_to(exact, metric):
    errors = [(metric(temperature=each).cpu() - exact).abs().mean() for each in (1, 0.1, 0.01)]
    assert errors[0] > errors[1] > errors[2]
    for temperature in 1e-6, 1e-37:
        assert_within_contract(metric(temperature=temperature), exact)


@for_each_metric
@pytest.mark.parametrize("padding", [-INF, -1e9, torch.finfo(torch.float32).min, NAN])
def test_padding_changes_no_value_or_derivative(kernels, metric, padding):
    scores, relevance, mask = padded_lists(kernels.device)

    def derivatives(scores, relevance, mask):
        def function(scores, temperature):
            return metric(scores, relevance, temperature=temperature, mask=mask)

        inputs = scores, kernels.tensor(0.3)
        value, tangent = torch.func.jvp(function, inputs, (scores.sin(), inputs[1]))
        return value, tangent, *torch.func.vjp(function, *inputs)[1](torch.ones_like(value))

    # Finite padding is ranked, so it must be irrelevant. NaN needs the mask.
    padded = (
        scores.masked_fill(~mask, padding),
        relevance.masked_fill(~mask, 0 if math.isfinite(padding) else -1),
    )
    found = derivatives(*padded, mask if math.isnan(padding) else None)
    torch.testing.assert_close(found, derivatives(scores, relevance, mask))


@for_each_metric
def test_an_offset_costs_no_digits(kernels, metric):
    scores, relevance, _ = padded_lists(kernels.device)
    inputs = [scores[:2] + 1e5, relevance[:2], kernels.tensor(0.3)]
    check_call(lambda s, r, t: metric(s, r, temperature=t), inputs, twice=False)


def test_the_gradient_across_a_wide_gap_at_the_cutoff_keeps_its_digits(kernels):
    inputs = [kernels.tensor([0.25, 0.0, -0.3]), kernels.tensor([2, 0, 1])]
    check_call(lambda s, r: 1e4 * soft_ndcg(s, r, k=1, temperature=0.01), inputs, twice=False)


@pytest.mark.parametrize("level", [0.0, -1e9, 3e38])
def test_ties_share_the_top_places(on, level):
    scores, relevance = on.tensor([level] * 9), on.tensor([1] + [0] * 8)
    assert_values(soft_ndcg(scores, relevance, k=2, temperature=1e-3), 2 / 9 / math.log2(6))


@for_each_metric
def test_a_tie_at_the_least_number_has_the_curvature_of_any_tie(on, metric):
    def curvature(tie, other):
        scores, relevance = on.tensor([tie, tie, other]), on.tensor([1, 0, 0])
        slopes = torch.func.grad(lambda s, t: metric(s, relevance, temperature=t))
        return torch.func.grad(lambda t: slopes(scores, t)[0])(on.tensor(0.5))

    assert_within_contract(curvature(torch.finfo(torch.float32).min, 0), curvature(0.0, 1e3))


@for_each_metric
def test_infinite_scores_rank_first_and_tie(on, metric):
    scores, relevance = on.tensor([[INF, 0.5, INF, 0, 1]]), on.tensor([[1, 2, 0, 0, 1]])
    assert_within_contract(metric(scores, relevance), by_definition(metric, scores.clamp(max=1e3), relevance))
    assert gradient(lambda x: metric(x, relevance), scores, [1]).isfinite().all()


@for_each_metric
def test_large_integer_scores_keep_their_order(on, metric):
    scores, relevance = on.tensor([[0, 3, 1, 2]]), on.tensor([[1, 0, 2, 0]])
    found = metric(scores + 2**52, relevance)
    assert found.dtype == torch.float32
    assert_within_contract(found, by_definition(metric, scores, relevance))


@pytest.mark.parametrize(
    ("relevance", "gains"),
    [([2**40, 2**40 + 1, 0], [1, 2, 0]), ([1e30, 5, 1e30], [1, 0, 1]), ([1e-30, 3e-30, 0], [1, 3, 0])],
    ids=["large integers", "huge", "tiny"],
)
def test_gains_neither_overflow_nor_cancel(on, relevance, gains):
    scores = [0.3, -0.2, 0.9]
    expected = defined_ndcg(np.array(scores), np.log2(np.array(gains) + 1), 1.0)
    assert_values(soft_ndcg(on.tensor(scores), on.tensor(relevance)), expected)


@for_each_metric
def test_a_nan_spoils_its_list_alone(on, metric):
    scores, relevance = Draw(on.device).normal(4, 5), on.tensor([[1.0, 0, 2, 0, 0]] * 3 + [[0.0] * 5])
    scores[1, 1] = relevance[2, 3] = scores[3, 0] = NAN
    assert metric(scores, relevance).isnan().tolist() == [False, True, True, True]


@for_each_metric
def test_invalid_values_give_nan_where_they_cannot_be_checked(kernels, metric, monkeypatch):
    if kernels.backend == "numba":
        pytest.skip("the CPU raises")
    for operator in (
        gradops.ops.retrieval.operator.relevant_first,
        gradops.ops.retrieval.operator.sigmoid_ranks,
    ):
        monkeypatch.setattr(operator.definition, "check_values", None)
    relevance = kernels.tensor([[1, 0], [-1, 1], [INF, 1], [1, 0], [0, 0]])
    temperature = kernels.tensor([[1.0], [1], [1], [0], [-1]])
    found = metric(Draw(kernels.device).normal(5, 2), relevance, temperature=temperature)
    assert found.isnan().tolist() == [False] + [True] * 4


@for_each_metric
def test_derivatives_of_three_orders_with_a_learned_temperature(device, metric):
    scores, relevance, mask = (each[1:3, :6] for each in padded_lists(device, torch.float64))
    inputs = scores.requires_grad_(), scores.new_tensor(0.7, requires_grad=True)

    def slopes(scores, temperature):
        value = metric(scores, relevance, temperature=temperature, mask=mask).sum()
        return torch.autograd.grad(value, (scores, temperature), create_graph=True)

    assert torch.autograd.gradgradcheck(slopes, inputs, fast_mode=True, check_fwd_over_rev=True)


@for_each_metric
def test_memory_is_linear(device, metric):
    draw = Draw(device)
    scores, relevance = draw.normal(1, 8000).requires_grad_(), draw.integers(1, 8000, high=2)

    def penalty():
        (slopes,) = torch.autograd.grad(metric(scores, relevance), scores, create_graph=True)
        slopes.square().sum().backward()

    penalty()
    assert (peak_bytes(penalty, scores.device) or 0) < 8000**2 / 8  # a bit for each pair
