"""Timed calls of the retrieval metrics."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from gradops._core.benchmarks import Benchmark, Limit, Peer, higher_derivatives, tiny_call, via_cpu
from gradops._core.cases import Draw, Function
from gradops.ops.retrieval.api import average_precision_losses, soft_average_precision, soft_ndcg

_SORT = Limit("torch.sort", lambda x, *others: x.sort, as_graph=True)
# The plain formulas hold every pair, several times over.
_MOST_PLAIN_PAIRS = {"cuda": 2**32, "cpu": 2**26}


def _pairs(scores: Tensor) -> Tensor:
    return (scores[:, None, :] - scores[:, :, None]).sigmoid()


def plain_ndcg(scores: Tensor, relevance: Tensor) -> Tensor:
    gains, places = relevance.to(scores.dtype).exp2() - 1, torch.arange(scores.shape[1], device=scores.device)
    ideal = (gains.sort(descending=True).values / (places + 2).to(scores.dtype).log2()).sum(1)
    return (gains / (_pairs(scores).sum(2) + 1.5).log2()).sum(1) / ideal


def plain_average_precision(scores: Tensor, relevant: Tensor) -> Tensor:
    pairs = _pairs(scores)
    precisions = ((pairs * relevant[:, None, :]).sum(2) + 0.5) / (pairs.sum(2) + 0.5)
    return (precisions * relevant).sum(1) / relevant.sum(1).clamp(min=1)


@cache
def _compiled(function: Function) -> Function:
    return torch.compile(function, dynamic=False)


def _run_compiled(function: Function, *inputs: Tensor) -> Any:
    return _compiled(function)(*inputs)


def _graded(shape: tuple[int, int], draw: Draw) -> list[Tensor]:
    return [draw.normal(*shape), draw.integers(*shape, high=5)]


def _flagged(shape: tuple[int, int], draw: Draw) -> list[Tensor]:
    return [draw.normal(*shape), draw.flags(*shape, true=0.05)]


def _lists(shape: tuple[int, int], device: str) -> Iterator[Benchmark]:
    for name, case, function, inputs, plain in (
        ("soft_ndcg", "", soft_ndcg, _graded, plain_ndcg),
        ("soft_ndcg", ", k = 10", partial(soft_ndcg, k=10), _graded, None),
        (
            "soft_average_precision",
            ", 5% relevant",
            soft_average_precision,
            _flagged,
            plain_average_precision,
        ),
    ):
        peers = []
        if plain and shape[0] * shape[1] ** 2 <= _MOST_PLAIN_PAIRS[device]:
            compiled = Peer("torch.compile", partial(_run_compiled, plain), as_graph=True)
            peers = [compiled if device == "cuda" else Peer("plain PyTorch", plain)]
        label = f"{shape[0]:,} x {shape[1]:,}{case}"
        expected = via_cpu(function) if device == "cuda" else None
        yield Benchmark(name, label, function, partial(inputs, shape), _SORT, peers, (device,), expected)


def _embedding_losses(embeddings: Tensor, labels: Tensor) -> Tensor:
    return average_precision_losses(embeddings, labels, 0.01)[0]


BENCHMARKS = [
    *[each for shape in ((4096, 1000), (65_536, 40), (8, 20_000)) for each in _lists(shape, "cuda")],
    *_lists((256, 500), "cpu"),
    Benchmark(
        "soft_average_precision",
        "1,024 embeddings x 128, in 128 classes",
        _embedding_losses,
        lambda draw: [draw.normal(1024, 128), draw.integers(1024, high=128)],
        Limit("their products", lambda x, labels: partial(torch.mm, x, x.T)),
        devices=("cuda", "cpu"),
        expected=via_cpu(_embedding_losses),
    ),
    *higher_derivatives("soft_ndcg", "16,384 x 200", soft_ndcg, partial(_graded, (16_384, 200))),
    tiny_call("soft_ndcg", soft_ndcg, partial(_graded, (8, 128))),
]
