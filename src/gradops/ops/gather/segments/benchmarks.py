"""Timed calls of the segments' functions. A `Segments` travels among the inputs as its four tensors."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradops._core.benchmarks import Benchmark, Limit, Peer, higher_derivatives, tiny_call
from gradops._core.cases import Draw
from gradops.ops.gather.segments.api import gather_reduce, segment_reduce, segment_softmax
from gradops.ops.gather.segments.container import from_fields
from gradops.ops.gather.segments.operator import grouped
from gradops.ops.samples import zipf_ids

# The size of ogbn-arxiv.
NODES, EDGES = 169_343, 1_166_243

_ONE_READ = Limit("one read", lambda x, *others: x.sum, as_graph=True)


def _fields(ids: Tensor, size: int) -> Any:
    return grouped(ids, size)


class Ids(NamedTuple):
    spread: str
    is_sorted: bool = False
    entries: int = EDGES
    size: int = NODES

    def drawn(self, draw: Draw) -> Tensor:
        if self.spread == "Zipf":
            ids = zipf_ids(draw, self.entries, self.size)
        else:
            ids = draw.integers(self.entries, high=self.size if self.spread == "uniform" else 1)
        return ids.sort().values if self.is_sorted else ids

    def label(self, width: int) -> str:
        return f"{self.entries:,} x {width} into {self.size:,}, {self.spread}{', sorted' * self.is_sorted}"

    def messages(self, width: int, draw: Draw) -> list[Tensor]:
        ids = self.drawn(draw)
        return [draw.normal(self.entries, width), ids, *_fields(ids, self.size)]


_GRAPHS = [Ids(spread, is_sorted) for spread in ("uniform", "Zipf") for is_sorted in (False, True)]


def _pyg(name: str, size: int, **options: str) -> Peer:
    def call(x: Tensor, ids: Tensor, *fields: Tensor) -> Tensor:
        from torch_geometric import utils

        return (
            utils.scatter(x, ids, 0, size, **options)
            if name == "scatter"
            else utils.softmax(x, ids, None, size)
        )

    return Peer("PyG", call, "torch_geometric", as_graph=True)


def _index_add(size: int, x: Tensor, ids: Tensor, *fields: Tensor) -> Tensor:
    return x.new_zeros(size, x.shape[1]).index_add_(0, ids, x)


def _given(function: Callable[..., Tensor], *options: str) -> Callable[..., Tensor]:
    return lambda x, ids, *fields: function(x, from_fields(*fields), *options)


def _reduction(ids: Ids, width: int, reduce: Any = "sum") -> Benchmark:
    peers = [] if reduce == "logsumexp" else [_pyg("scatter", ids.size, reduce=reduce)]
    case, inputs = f"{reduce}, {ids.label(width)}", partial(ids.messages, width)
    return Benchmark("segment_reduce", case, _given(segment_reduce, reduce), inputs, _ONE_READ, peers)


def _from_raw_ids(benchmark: Benchmark, reduce: Any = "sum") -> Benchmark:
    def function(x: Tensor, ids: Tensor, *fields: Tensor) -> Tensor:
        return segment_reduce(x, ids, reduce, size=len(fields[-1]))

    return replace(benchmark, case=f"{benchmark.case}, raw ids", function=function)


def _softmax(ids: Ids) -> Benchmark:
    inputs, peers = partial(ids.messages, 8), [_pyg("softmax", ids.size)]
    return Benchmark("segment_softmax", ids.label(8), _given(segment_softmax), inputs, _ONE_READ, peers)


def _graph(ids: Ids, heads: int, draw: Draw) -> list[Tensor]:
    """x, the edges, their two `Segments`, the matrix and its transpose in CSR form, and perhaps weights."""
    sources, targets = draw.integers(EDGES, high=NODES), ids.drawn(draw)
    by_source, by_target = _fields(sources, NODES), _fields(targets, NODES)
    matrices = [
        part
        for rows, columns in ((by_target, by_source), (by_source, by_target))
        for part in (torch.nn.functional.pad(rows.lengths.cumsum(0), (1, 0)).int(), columns.ids[rows.order])
    ]
    x = draw.normal(NODES, heads, 128 // heads) if heads > 1 else draw.normal(NODES, 128)
    weight = [draw.normal(EDGES, heads).squeeze(1)] if heads else []
    return [x, sources, targets, *by_source, *by_target, *matrices, *weight]


def _passed(reduce: Any, x: Tensor, *graph: Tensor) -> Tensor:
    weight = graph[14] if len(graph) > 14 else None
    return gather_reduce(x, from_fields(*graph[2:6]), from_fields(*graph[6:10]), reduce, weight=weight)


class _CsrProduct(torch.autograd.Function):
    """Torch's own backward pass is slower, since it has no transpose at hand."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, *matrices: Tensor) -> Tensor:
        offsets, columns, *ctx.transpose = matrices
        return (
            torch.sparse_csr_tensor(
                offsets, columns, x.new_ones(EDGES), (NODES, NODES), check_invariants=False
            )
            @ x
        )

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return _CsrProduct.apply(grad, *ctx.transpose), *[None] * 4


def _index_and_reduce(reduce: Any, x: Tensor, sources: Tensor, targets: Tensor, *graph: Tensor) -> Tensor:
    from torch_geometric.utils import scatter

    messages = x.index_select(0, sources)
    return scatter(
        messages * graph[12][..., None] if len(graph) > 12 else messages, targets, 0, NODES, reduce
    )


def _embedding_bag(x: Tensor, *graph: Tensor) -> Tensor:
    return torch.nn.functional.embedding_bag(graph[11], x, graph[10], mode="sum", include_last_offset=True)


def _message_passing(ids: Ids, reduce: Any = "sum", heads: int = 0) -> Benchmark:
    peers = [Peer("PyG", partial(_index_and_reduce, reduce), "torch_geometric", as_graph=True)]
    if reduce == "sum" and not heads:
        csr = Peer("CSR product", lambda x, *graph: _CsrProduct.apply(x, *graph[10:14]), as_graph=True)
        peers += [csr, Peer("embedding_bag", _embedding_bag)]
    limit = Limit("one read of the rows", lambda x, sources, *others: x[sources].sum, as_graph=True)
    weights = "" if not heads else ", weighted" if heads == 1 else f", {heads} weighted heads"
    case = f"{reduce}, {ids.label(128)}{weights}"
    return Benchmark(
        "gather_reduce", case, partial(_passed, reduce), partial(_graph, ids, heads), limit, peers
    )


def _on_the_cpu() -> Iterator[Benchmark]:
    for ids in _GRAPHS[0], _GRAPHS[2]:
        limit = Limit("index_add_", lambda *inputs: partial(_index_add, NODES, *inputs))
        summed = replace(_reduction(ids, 32), limit=limit)
        for each in summed, _from_raw_ids(summed), _softmax(ids):
            yield replace(each, devices=("cpu",))


def _tiny(draw: Draw) -> list[Tensor]:
    return [draw.normal(8, 128), *Ids("uniform", entries=8, size=4).messages(1, draw)[1:]]


_UNIFORM = _GRAPHS[0]

BENCHMARKS = [
    *[_reduction(ids, 128, reduce) for reduce in ("sum", "mean", "max") for ids in _GRAPHS],
    *[_from_raw_ids(_reduction(ids, 128)) for ids in _GRAPHS],
    _from_raw_ids(_reduction(_UNIFORM, 128, "max"), "max"),
    _reduction(_UNIFORM, 128, "logsumexp"),
    _reduction(Ids("one segment"), 128),
    *[_reduction(Ids("uniform", is_sorted, 1 << 24, 1 << 20), 8) for is_sorted in (False, True)],
    _reduction(Ids("one segment", False, 1 << 24, 1 << 20), 8),
    _reduction(Ids("uniform", True, 1 << 24, 1 << 24), 8),
    *map(_softmax, _GRAPHS),
    _message_passing(_UNIFORM),
    _message_passing(_GRAPHS[2]),
    _message_passing(_UNIFORM, heads=1),
    _message_passing(_UNIFORM, heads=8),
    _message_passing(_UNIFORM, "max"),
    *higher_derivatives(
        "segment_softmax", _UNIFORM.label(8), _given(segment_softmax), partial(_UNIFORM.messages, 8)
    ),
    *higher_derivatives(
        "segment_reduce", "logsumexp", _given(segment_reduce, "logsumexp"), partial(_UNIFORM.messages, 32)
    ),
    *higher_derivatives("gather_reduce", "max", partial(_passed, "max"), partial(_graph, _UNIFORM, 0)),
    *_on_the_cpu(),
    tiny_call("segment_reduce", _given(segment_reduce), _tiny),
]
