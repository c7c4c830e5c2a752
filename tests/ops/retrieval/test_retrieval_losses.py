"""The two modules, against scikit-learn and pytorch-metric-learning."""

from functools import partial

import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score
from support import assert_values, assert_within_contract, gradient
from torch.nn.functional import normalize

from gradops import soft_average_precision, soft_ndcg
from gradops.kit import Draw
from gradops.nn import AveragePrecisionLoss, NDCGLoss
from gradops.testing.compare import check_call

LABELS = [7, 0, 7, 3, 0, 7, -1, 7, 0]


def with_the_query_listed(embeddings, labels, temperature, mask=None):
    cosines = normalize(embeddings) @ normalize(embeddings).T
    return 1 - soft_average_precision(cosines, labels[:, None] == labels, temperature=temperature, mask=mask)


def test_lists_with_nothing_relevant_are_left_out_of_the_mean(device):
    scores, relevance = (
        Draw(device).normal(3, 4),
        torch.tensor([[0, 2, 1, 0], [0] * 4, [0, 0, 0, 1]]).to(device),
    )
    mask = torch.tensor([1, 1, 1, 0], device=device)
    loss = 1 - soft_ndcg(scores[0, :3], relevance[0, :3], k=2).item()
    for reduction, expected in {"none": [loss, 0, 0], "sum": loss, "mean": loss}.items():
        assert_values(NDCGLoss(2, reduction=reduction)(scores, relevance, mask), expected)
    assert_values(NDCGLoss()(scores, 0 * relevance), 0)
    assert not gradient(lambda x: NDCGLoss(2)(x, 0 * relevance), scores, 1).any()


@pytest.mark.parametrize("module", [NDCGLoss, AveragePrecisionLoss])
def test_a_learned_temperature_counts_by_its_magnitude(device, module):
    draw = Draw(device)
    inputs = draw.normal(9, 4), draw.integers(9, 4, high=3) if module is NDCGLoss else LABELS
    loss = module(temperature=torch.nn.Parameter(torch.tensor(-0.5))).to(device)
    (value := loss(*inputs)).backward()
    assert_values(value, module(temperature=0.5)(*inputs).item())
    lower, higher = (module(temperature=each)(inputs[0].double(), inputs[1]) for each in (0.4999, 0.5001))
    assert_values(loss.temperature.grad, (lower - higher).item() / 2e-4)


def test_the_loss_tends_to_scikit_learns_mean_average_precision(on):
    embeddings, labels = Draw("cpu").normal(9, 5), np.array(LABELS)
    cosines, others = (normalize(embeddings) @ normalize(embeddings).T).numpy(), ~np.eye(9, dtype=bool)
    queries = [query for query in range(9) if LABELS.count(LABELS[query]) > 1]
    precisions = [
        average_precision_score(labels[others[q]] == labels[q], cosines[q, others[q]]) for q in queries
    ]
    found = AveragePrecisionLoss(temperature=1e-6)(embeddings.to(on.device), labels)
    assert_within_contract(found, 1 - np.mean(precisions))


@pytest.mark.parametrize("temperature", [0.01, 0.2])
def test_pytorch_metric_learning_differs_only_by_listing_the_query(temperature):
    theirs = pytest.importorskip("pytorch_metric_learning.losses").SmoothAPLoss(temperature)
    embeddings, labels = Draw("cpu", torch.float64).normal(16, 6), torch.arange(16) // 4
    for expected, mask in (
        (theirs, None),
        (AveragePrecisionLoss(temperature=temperature), ~torch.eye(16).bool()),
    ):
        check_call(
            lambda x, mask=mask: with_the_query_listed(x, labels, temperature, mask).mean(),
            [embeddings.float()],
            partial(expected, labels=labels),
        )


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64], ids=str)
def test_the_kernels_match_the_reference(kernels, dtype):
    embeddings = Draw(kernels.device, dtype).normal(11, 9).T
    check_call(partial(AveragePrecisionLoss(), labels=LABELS), [embeddings], twice=False)


def test_derivatives_of_the_loss(device):
    loss = partial(AveragePrecisionLoss(temperature=0.3), labels=LABELS[:5])
    embeddings = Draw(device, torch.float64).normal(5, 3).requires_grad_()
    assert torch.autograd.gradcheck(loss, embeddings, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(loss, embeddings, check_fwd_over_rev=True)
    nested = torch.func.jacfwd(torch.func.jacfwd(loss))(embeddings)
    torch.testing.assert_close(nested, torch.autograd.functional.hessian(loss, embeddings))


def test_lengths_do_not_matter_and_a_zero_vector_gets_no_gradient(on):
    embeddings, loss = Draw(on.device, torch.float64).normal(9, 4), AveragePrecisionLoss(temperature=0.2)
    embeddings[0] = 0
    lengths = torch.logspace(-250, 250, 9, dtype=torch.float64, device=on.device)[:, None]
    assert_values(loss(embeddings * lengths, LABELS), loss(embeddings, LABELS).item(), 1e-12)
    slopes = gradient(partial(loss, labels=LABELS), embeddings, 1)
    assert slopes.isfinite().all()
    assert slopes.any(1).tolist() == [False] + [True] * 8


@pytest.mark.parametrize("labels", [[], [4], [0, 1, 2]], ids=str)
def test_a_batch_without_a_query_gives_zero(kernels, labels):
    embeddings, loss = (
        Draw(kernels.device).normal(len(labels), 4),
        partial(AveragePrecisionLoss(), labels=labels),
    )
    assert_values(loss(embeddings), 0)
    assert not gradient(loss, embeddings, 1).any()


def test_autocast_changes_nothing(device):
    embeddings, loss = Draw(device).normal(9, 4), partial(AveragePrecisionLoss(), labels=LABELS)
    expected = loss(embeddings), gradient(loss, embeddings, 1)
    with torch.autocast(device):
        torch.testing.assert_close(
            (loss(embeddings), gradient(loss, embeddings, 1)), expected, rtol=0, atol=0
        )


@pytest.mark.slow
@pytest.mark.parametrize("module", [partial(NDCGLoss, 3), AveragePrecisionLoss], ids=["ndcg", "precision"])
def test_an_annealed_temperature_compiles_twice(device, module):
    draw, loss, graphs = Draw(device), module(), []
    x = draw.normal(9, 6)
    target = draw.integers(*(x.shape if isinstance(loss, NDCGLoss) else [9]), high=3)
    torch.compiler.reset()
    compiled = torch.compile(loss, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    for loss.temperature in 0.5, 0.4, 0.3, 0.2:
        torch.testing.assert_close(*[gradient(lambda x, f=f: f(x, target), x, 1) for f in (compiled, loss)])
    assert len(graphs) == 2
