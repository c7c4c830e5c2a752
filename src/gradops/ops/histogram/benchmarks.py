"""Timed calls of the histograms."""

from functools import partial

import torch
from torch import Tensor

from gradops._core.benchmarks import COPY, Benchmark, Limit, Peer, tiny_call
from gradops._core.cases import Draw
from gradops.ops.histogram.api import soft_histogram, soft_joint_histogram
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
    histc = Peer("torch.histc, hard bins", partial(_hard_bins, bins=bins), same_result=False)
    return _uniform(bins, _SUM)(f"2^26 values, {bins:,} bins", peers=[histc])


def _in_one_bin(bins: int) -> Benchmark:
    spread = Limit("uniform values", lambda x: partial(soft_histogram, torch.rand_like(x), bins, 0.0, 1.0))
    return _uniform(bins, spread)(
        f"2^26 values in one of {bins} bins", inputs=lambda draw: [draw.uniform(2**26, low=0.503, high=0.507)]
    )


def _on_the_cpu(bins: int) -> Benchmark:
    histc = Limit("torch.histc", lambda x: partial(_hard_bins, x, bins))
    return _uniform(bins, histc, 23)(f"2^23 values, {bins} bins", devices=("cpu",))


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


BENCHMARKS = [
    _on_the_gpu(10),
    _on_the_gpu(101),
    _on_the_gpu(2000),
    _on_the_gpu(65_536),
    _in_one_bin(10),
    _in_one_bin(101),
    _uniform(101, COPY)("2^26 values, 101 bins, against a copy"),
    Benchmark(
        "soft_histogram",
        "2^26 weighted values, 101 bins",
        lambda x, weight: soft_histogram(x, 101, 0.0, 1.0, weight=weight),
        lambda draw: [draw.uniform(2**26), draw.uniform(2**26)],
        _SUM,
    ),
    _uniform(101, _SUM)(
        "65,536 rows of 1,024, 101 bins",
        function=partial(soft_histogram, bins=101, low=0.0, high=1.0, dim=-1),
        inputs=lambda draw: [draw.uniform(65_536, 1024)],
    ),
    _embedding(1024)(_METRIC_LEARNING),
    _embedding(8192)(_METRIC_LEARNING),
    _embedding(65_536)(),
    _on_the_cpu(10),
    _on_the_cpu(101),
    _embedding(512)(_METRIC_LEARNING, ("cpu",)),
    tiny_call("soft_histogram", lambda x: soft_histogram(x, 10, -1.0, 1.0)),
    tiny_call(
        "histogram_loss", histogram_loss, lambda draw: [draw.uniform(8, 128), draw.uniform(8, 128, low=-1)]
    ),
]
