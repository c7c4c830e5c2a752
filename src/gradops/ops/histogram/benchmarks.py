"""Timed calls of the histograms."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gradops._core.benchmarks import COPY, COPY_KERNEL, Benchmark, Limit, Peer, higher_derivatives, tiny_call
from gradops._core.cases import Draw, Function
from gradops.ops.histogram.api import soft_histogram
from gradops.ops.histogram.information.api import mutual_information
from gradops.ops.histogram.loss.api import histogram_loss
from gradops.ops.histogram.pairs.api import embedding_histogram_loss

_SUM = Limit("x.sum()", lambda x, *others: x.sum)


def _hard_bins(x: Tensor, bins: int) -> Tensor:
    return torch.histc(x.detach(), bins, 0.0, 1.0)


def _uniform(bins: int, limit: Limit, power: int = 26) -> partial[Benchmark]:
    return partial(
        Benchmark,
        "soft_histogram",
        function=partial(soft_histogram, bins=bins, low=0.0, high=1.0),
        inputs=lambda draw: [draw.uniform(2**power)],
        limit=limit,
    )


def _on_the_gpu(bins: int) -> Benchmark:
    histc = Peer("torch.histc, hard bins", partial(_hard_bins, bins=bins), same_result=False, as_graph=True)
    return _uniform(bins, _SUM)(f"2^26 values, {bins:,} bins", peers=[histc])


def _in_one_bin(bins: int) -> Benchmark:
    spread = Limit("uniform values", lambda x: partial(soft_histogram, torch.rand_like(x), bins, 0.0, 1.0))
    return _uniform(bins, spread)(
        f"2^26 values in one of {bins} bins", inputs=lambda draw: [draw.uniform(2**26, low=0.503, high=0.507)]
    )


def _on_the_cpu(bins: int) -> Benchmark:
    histc = Limit("torch.histc", lambda x: partial(_hard_bins, x, bins))
    return _uniform(bins, histc, 23)(f"2^23 values, {bins} bins", devices=("cpu",))


def _weighted(case: str, bins: int, shape: tuple[int, ...], limit: Limit) -> Benchmark:
    return Benchmark(
        "soft_histogram",
        case,
        lambda x, weight: soft_histogram(x, bins, 0.0, 1.0, weight=weight, dim=-1),
        lambda draw: [draw.uniform(*shape), draw.uniform(*shape)],
        limit,
    )


def _reading_both(x: Tensor, y: Tensor) -> Callable[[], object]:
    return torch.cat([x.detach(), y.detach()]).sum


_BOTH_READ = Limit("one read of both", _reading_both, as_graph=True)
_VOLUME = 160, 192, 224


def _two_images(shape: tuple[int, ...], draw: Draw) -> list[Tensor]:
    return [draw.uniform(*shape), draw.uniform(*shape)]


def _mostly_background(draw: Draw) -> list[Tensor]:
    is_background = draw.uniform(*_VOLUME) < 0.8
    return [each.masked_fill(is_background, 0.37) for each in _two_images(_VOLUME, draw)]


def _kornia(x: Tensor, y: Tensor) -> Tensor:
    from kornia.losses import mutual_information_loss

    return -mutual_information_loss(x.flatten(), y.detach().flatten(), num_bins=32)


def _registration(x: Tensor, y: Tensor, **options: Any) -> Tensor:
    """Only the moving image gets a gradient."""
    return mutual_information(x, y.detach(), **options)


def _information(shape: tuple[int, ...], case: str, **options: Any) -> partial[Benchmark]:
    function = partial(_registration, **options)
    return partial(Benchmark, "mutual_information", case, function, partial(_two_images, shape), _BOTH_READ)


def _crowded(case: str, **options: Any) -> Benchmark:
    function: Function = partial(_registration, **options)

    def both_passes(x: Tensor, y: Tensor) -> object:
        moving = x.detach().requires_grad_()
        return torch.autograd.grad(function(moving, y), moving)

    def on_uniform_values(x: Tensor, y: Tensor) -> Callable[[], object]:
        return partial(both_passes, torch.rand_like(x), torch.rand_like(y))

    limit = Limit("both passes on uniform values", on_uniform_values, as_graph=True)
    return Benchmark("mutual_information", f"80% at one value, {case}", function, _mostly_background, limit)


_KORNIA = [Peer("kornia", _kornia, "kornia", same_result=False)]


def _metric_learning(embeddings: Tensor, labels: Tensor) -> Tensor:
    from pytorch_metric_learning.losses import HistogramLoss

    return HistogramLoss(100)(embeddings, labels)


def _classes_of_eight(count: int, draw: Draw) -> list[Tensor]:
    return [draw.normal(count, 128), draw.uniform(count).argsort() // 8]


def _multiply(embeddings: Tensor) -> None:
    for rows in embeddings.split(8192):  # all at once may not fit
        rows @ embeddings.T


_PRODUCT = Limit("x @ x.T", lambda embeddings, labels: partial(_multiply, embeddings))
_METRIC_LEARNING = [Peer("pytorch-metric-learning", _metric_learning, "pytorch_metric_learning")]


def _embedding(count: int) -> partial[Benchmark]:
    inputs = partial(_classes_of_eight, count)
    return partial(
        Benchmark, "embedding_histogram_loss", f"{count:,} x 128", embedding_histogram_loss, inputs, _PRODUCT
    )


def _with_a_bank(draw: Draw) -> list[Tensor]:
    return [
        each for count in (256, 65_536) for each in (draw.normal(count, 128), draw.integers(count, high=1000))
    ]


def _against_references(x: Tensor, labels: Tensor, references: Tensor, reference_labels: Tensor) -> Tensor:
    return embedding_histogram_loss(x, labels, references=references, reference_labels=reference_labels)


def _product_with_references(
    x: Tensor, labels: Tensor, references: Tensor, *others: Tensor
) -> Callable[[], object]:
    return partial(torch.mm, x.detach(), references.detach().T)


def _cosines(draw: Draw) -> list[Tensor]:
    return [draw.uniform(2**23), draw.uniform(2**23, low=-1)]


BENCHMARKS = [
    _on_the_gpu(10),
    _on_the_gpu(101),
    _on_the_gpu(2000),
    _on_the_gpu(65_536),
    _in_one_bin(10),
    _in_one_bin(101),
    _uniform(101, COPY)("2^26 values, 101 bins, against a copy"),
    _weighted("2^26 weighted values, 101 bins", 101, (2**26,), _BOTH_READ),
    _weighted("32,768 weighted rows of 51, 51 bins", 51, (32_768, 51), COPY_KERNEL),
    _uniform(101, _SUM)(
        "65,536 rows of 1,024, 101 bins",
        function=partial(soft_histogram, bins=101, low=0.0, high=1.0, dim=-1),
        inputs=lambda draw: [draw.uniform(65_536, 1024)],
    ),
    *higher_derivatives(
        "soft_histogram",
        "2^24 values, 101 bins",
        lambda x: soft_histogram(x, 101, 0.0, 1.0),
        lambda draw: [draw.uniform(2**24)],
    ),
    _information(_VOLUME, "160 x 192 x 224, cubic")(_KORNIA),
    _information(_VOLUME, "160 x 192 x 224, linear", window="linear")(_KORNIA),
    _information(_VOLUME, "160 x 192 x 224, 64 bins", bins=64)(),
    _information(_VOLUME, "160 x 192 x 224, 128 bins", bins=128)(),
    _crowded("cubic"),
    _crowded("linear", window="linear"),
    _crowded("128 bins", bins=128),
    *higher_derivatives(
        "mutual_information", "160 x 192 x 224", mutual_information, partial(_two_images, _VOLUME)
    ),
    *higher_derivatives("histogram_loss", "2^23 + 2^23 values", histogram_loss, _cosines),
    _embedding(1024)(_METRIC_LEARNING),
    _embedding(8192)(_METRIC_LEARNING),
    _embedding(65_536)(),
    Benchmark(
        "embedding_histogram_loss",
        "256 x 128 against 65,536 references",
        _against_references,
        _with_a_bank,
        Limit("x @ references.T", _product_with_references, as_graph=True),
    ),
    *higher_derivatives(
        "embedding_histogram_loss", "8,192 x 128", embedding_histogram_loss, partial(_classes_of_eight, 8192)
    ),
    _on_the_cpu(10),
    _on_the_cpu(101),
    _information((2**22,), "2^22 values")(_KORNIA, ("cpu",)),
    _embedding(512)(_METRIC_LEARNING, ("cpu",)),
    tiny_call("soft_histogram", lambda x: soft_histogram(x, 10, -1.0, 1.0)),
    tiny_call(
        "histogram_loss", histogram_loss, lambda draw: [draw.uniform(8, 128), draw.uniform(8, 128, low=-1)]
    ),
]
