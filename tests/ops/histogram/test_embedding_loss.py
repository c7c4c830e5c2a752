"""The embedding loss against the loss of its listed pairs, pytorch-metric-learning and known values."""

from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import INF, NAN, assert_values, assert_within_contract, float_types, gradient, seeds

import gradops
from gradops import embedding_histogram_loss
from gradops._core.cases import Draw
from gradops.bench.timing import peak_bytes
from gradops.testing.compare import assert_close, check_against_reference, run_with_gradients


def by_listing_pairs(embeddings, labels, bins=101):
    i, j = torch.triu_indices(len(labels), len(labels), 1, device=labels.device)
    cosines, same = torch.cosine_similarity(embeddings[i], embeddings[j]), labels[i] == labels[j]
    with gradops.backend("reference"):
        return gradops.histogram_loss(cosines[same], cosines[~same], bins=bins)


@given(st.integers(2, 40), st.integers(2, 35), st.sampled_from([2, 6, 101, 600]), float_types, seeds)
def test_matches_the_listed_pairs(on, count, width, bins, dtype, seed):
    draw = Draw(on.device, dtype, seed)
    inputs = draw.normal(count, width), draw.integers(count, high=3)
    loss, _ = check_against_reference(
        partial(embedding_histogram_loss, bins=bins), inputs, partial(by_listing_pairs, bins=bins)
    )
    assert loss.dtype == (torch.float64 if dtype == torch.float64 else torch.float32)


def test_the_reference_in_several_blocks(monkeypatch):
    monkeypatch.setattr("gradops.ops.histogram.pairs.reference.PAIRS_AT_ONCE", 700)
    draw = Draw("cpu")
    with gradops.backend("reference"):
        check_against_reference(
            embedding_histogram_loss, (draw.normal(20, 4), draw.integers(20, high=3)), by_listing_pairs
        )


@pytest.mark.filterwarnings("ignore::UserWarning:pytorch_metric_learning")
@pytest.mark.parametrize("intervals", [100, 10])
def test_matches_pytorch_metric_learning(on, intervals):
    theirs = pytest.importorskip("pytorch_metric_learning.losses").HistogramLoss(intervals)
    draw = Draw(on.device)
    labels = torch.arange(40, device=on.device) % 5
    inputs = draw.normal(5, 12)[labels] + 1.5 * draw.normal(40, 12), labels
    loss, _ = check_against_reference(gradops.nn.HistogramLoss(bins=intervals + 1), inputs, theirs)
    assert 0.1 < loss < 0.5


@pytest.mark.filterwarnings("ignore::UserWarning:pytorch_metric_learning")
def test_pytorch_metric_learning_leaves_out_the_pairs_of_two_lone_samples():
    theirs = pytest.importorskip("pytorch_metric_learning.losses").HistogramLoss()
    # Of the five negative pairs, only that of the last two is closer than the positive one.
    x, labels = torch.tensor([[1.0, 0.1], [1, 0.9], [-1, 0.3], [-1, 0.4]]), torch.tensor([0, 0, 1, 2])
    assert_values(theirs(x, labels), 0)
    assert_values(embedding_histogram_loss(x, labels), 1 / 5)


@pytest.mark.parametrize("spread", [1.0, 0.05])
def test_float32_gradients_with_millions_of_pairs(kernels, spread):
    """Some pairs lie within float32's rounding of a node. A small spread nearly collapses the embeddings."""
    kernels.skip_if_interpreted()
    draw = Draw(kernels.device)
    embeddings = spread * draw.normal(2500, 48) + (1 - spread) * draw.normal(48) / 5
    check_against_reference(embedding_histogram_loss, (embeddings, draw.integers(2500, high=4)))


def test_values_on_the_end_nodes(on):
    separated = on.tensor([[1, 0], [1, 0], [0, 1], [0, 1]])
    assert_values(embedding_histogram_loss(separated, [0, 0, 1, 1]), 0)
    opposed = on.tensor([[3.0, 4], [-3, -4], [3, 4], [-3, -4]])
    assert_values(embedding_histogram_loss(opposed, [0, 0, 1, 1]), 1)
    collapsed, loss = on.tensor([[0.3, 0.7]] * 4), partial(embedding_histogram_loss, labels=[0, 0, 1, 1])
    assert_values(loss(collapsed), 1)
    assert_values(gradient(loss, collapsed, 1), [[0, 0]] * 4, 1e-5)


@pytest.mark.parametrize("labels", [[7, 7, 7], [1, 2, 3]])
def test_a_batch_with_one_kind_of_pair(on, labels):
    x, loss = Draw(on.device).normal(3, 4), partial(embedding_histogram_loss, labels=labels)
    assert loss(x) == 0
    assert not gradient(loss, x, 1).any()


def test_labels_of_any_type(on):
    x, labels = Draw(on.device).normal(6, 3), torch.tensor([0, 1, 1, 0, 1, 0])
    expected = by_listing_pairs(x.cpu().double(), labels)
    for same in (
        labels.tolist(),
        labels.bool(),
        labels.byte(),
        labels.half() / 4,
        labels + 2**60,
        -labels << 32,
    ):
        assert_within_contract(embedding_histogram_loss(x, same), expected)
    assert not embedding_histogram_loss(x, labels.float().requires_grad_()).requires_grad


@pytest.mark.parametrize(("dtype", "size"), [(torch.float32, 2.0**100), (torch.float64, 2.0**700)], ids=str)
def test_lengths_do_not_matter(on, dtype, size):
    x, labels = Draw(on.device, dtype).normal(9, 4), on.tensor([0, 1, 2] * 3)
    loss, grad = run_with_gradients(embedding_histogram_loss, (x, labels))
    for factor in size, 1 / size:
        scaled_loss, scaled_grad = run_with_gradients(embedding_histogram_loss, (x * factor, labels))
        assert_within_contract(scaled_loss, loss.cpu())
        assert_close("the gradient", scaled_grad * factor, grad, 1e-6)


def test_a_zero_vector_is_orthogonal_to_everything_and_stays(on):
    x, loss = Draw(on.device).normal(6, 3), partial(embedding_histogram_loss, labels=[0, 1] * 3, bins=4)
    x[0], x[:, 0] = 0, 0
    found = gradient(loss, x, 1)
    assert not found[0].any()
    assert found[1:].isfinite().all()
    without = loss(x)
    x[0, 0] = 1
    assert_values(without, loss(x).item())


@pytest.mark.parametrize("bins", [5, 600])
@pytest.mark.parametrize("value", [NAN, INF])
def test_an_embedding_that_is_not_finite_gives_nan(on, value, bins):
    x = Draw(on.device).normal(5, 3)
    x[4, 1] = value
    assert embedding_histogram_loss(x, [0, 0, 1, 1, 2], bins=bins).isnan()


def test_vmap_over_batches(kernels):
    draw = Draw(kernels.device)
    x, labels = draw.normal(2, 19, 3), draw.integers(2, 19, high=3)
    with_gradient = torch.func.grad_and_value(partial(embedding_histogram_loss, bins=7))
    expected = [torch.stack(each) for each in zip(*map(with_gradient, x, labels), strict=True)]
    torch.testing.assert_close(list(torch.vmap(with_gradient)(x, labels)), expected)


def test_the_similarities_are_never_held(device):
    count, draw = 8192, Draw(device)
    step = partial(
        run_with_gradients, embedding_histogram_loss, (draw.normal(count, 8), draw.integers(count, high=9))
    )
    step()
    if (held := peak_bytes(step, torch.device(device))) is None:
        pytest.skip("memory cannot be measured here")
    assert held < count**2 // 2  # one byte for each pair


def against_references(embeddings, labels, references, reference_labels, bins=101):
    return embedding_histogram_loss(
        embeddings, labels, bins=bins, references=references, reference_labels=reference_labels
    )


def by_listing_references(embeddings, labels, references, reference_labels, bins=101):
    cosines, same = (
        torch.cosine_similarity(embeddings[:, None], references, -1),
        labels[:, None] == reference_labels,
    )
    with gradops.backend("reference"):
        return gradops.histogram_loss(cosines[same], cosines[~same], bins=bins, low=-1, high=1)


@given(
    st.integers(1, 40),
    st.integers(1, 40),
    st.integers(2, 20),
    st.sampled_from([6, 128, 129]),
    float_types,
    seeds,
)
def test_references_match_the_listed_pairs(on, count, others, width, bins, dtype, seed):
    draw = Draw(on.device, dtype, seed)
    inputs = [
        each for size in (count, others) for each in (draw.normal(size, width), draw.integers(size, high=3))
    ]
    check_against_reference(
        partial(against_references, bins=bins), inputs, partial(by_listing_references, bins=bins)
    )


@pytest.mark.parametrize(("count", "others", "width"), [(256, 20_000, 128), (9000, 70, 200), (5000, 5000, 8)])
def test_references_in_many_tiles(kernels, count, others, width):
    """The forward pass keeps the intervals of all rows, of some, and of few."""
    kernels.skip_if_interpreted()
    draw = Draw(kernels.device)
    inputs = [
        each for size in (count, others) for each in (draw.normal(size, width), draw.integers(size, high=50))
    ]
    check_against_reference(against_references, inputs)


def test_a_memory_bank_in_other_types_and_with_no_gradient(on):
    draw = Draw(on.device)
    x, bank, labels = draw.normal(5, 4), draw.normal(20, 4).half(), torch.arange(20) % 3
    check_against_reference(
        lambda x: gradops.nn.HistogramLoss()(x, [0, 1, 2, 0, 1], bank.to(x.device), labels.float()),
        [x],
        lambda x: by_listing_references(
            x, labels[[0, 1, 2, 0, 1]].to(x.device), bank.to(x), labels.to(x.device)
        ),
    )


@pytest.mark.parametrize(("count", "others"), [(3, 0), (0, 3)])
def test_an_empty_side_gives_zero(on, count, others):
    draw = Draw(on.device)
    inputs = (
        draw.normal(count, 4),
        draw.integers(count, high=2),
        draw.normal(others, 4),
        draw.integers(others, high=2),
    )
    assert not any(each.any() for each in run_with_gradients(against_references, inputs))
