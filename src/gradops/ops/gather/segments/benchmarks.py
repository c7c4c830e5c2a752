"""Timed calls of the segments' functions. A `Segments` travels among the inputs as its four tensors."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradops._core.benchmarks import Benchmark, Limit, Peer, higher_derivatives, tiny_call
from gradops._core.cases import Draw
from gradops.ops.gather.segments.api import gather_reduce, segment_reduce, segment_softmax
from gradops.ops.gather.segments.container import Segments, from_fields
from gradops.ops.gather.segments.groupings import grouped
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


class Graph(NamedTuple):
    """The inputs that follow x."""

    sources: Tensor
    targets: Tensor
    by_source: Segments
    by_target: Segments
    matrix: Sequence[Tensor]
    """Its offsets and columns, in CSR form."""
    transpose: Sequence[Tensor]
    weight: Tensor | None

    @classmethod
    def of(cls, flat: Sequence[Tensor]) -> "Graph":
        sides = from_fields(*flat[2:6]), from_fields(*flat[6:10])
        return cls(flat[0], flat[1], *sides, flat[10:12], flat[12:14], flat[14] if len(flat) > 14 else None)


def _graph(ids: Ids, heads: int, draw: Draw) -> list[Tensor]:
    """x, and a `Graph` laid flat. It has weights if it has heads."""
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


def _on_a_graph(function: Callable[..., Tensor], *options: str) -> Callable[..., Tensor]:
    return lambda x, *flat: function(x, Graph.of(flat), *options)


def _passed(x: Tensor, graph: Graph, reduce: Any) -> Tensor:
    return gather_reduce(x, graph.by_source, graph.by_target, reduce, weight=graph.weight)


def _times(matrix: Sequence[Tensor], x: Tensor) -> Tensor:
    offsets, columns = matrix
    return (
        torch.sparse_csr_tensor(offsets, columns, x.new_ones(EDGES), (NODES, NODES), check_invariants=False)
        @ x
    )


class _CsrProduct(torch.autograd.Function):
    """Torch's own backward pass has no transpose at hand."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, graph: Graph) -> Tensor:
        ctx.transpose = graph.transpose
        return _times(graph.matrix, x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _times(ctx.transpose, grad), None


def _index_and_reduce(x: Tensor, graph: Graph, reduce: str) -> Tensor:
    from torch_geometric.utils import scatter

    messages = x.index_select(0, graph.sources)
    weighted = messages if graph.weight is None else messages * graph.weight[..., None]
    return scatter(weighted, graph.targets, 0, NODES, reduce)


def _embedding_bag(x: Tensor, graph: Graph) -> Tensor:
    offsets, columns = graph.matrix
    return torch.nn.functional.embedding_bag(columns, x, offsets, mode="sum", include_last_offset=True)


def _message_passing(ids: Ids, reduce: Any = "sum", heads: int = 0) -> Benchmark:
    peers = [Peer("PyG", _on_a_graph(_index_and_reduce, reduce), "torch_geometric", as_graph=True)]
    if reduce == "sum" and not heads:
        csr = Peer("CSR product", _on_a_graph(_CsrProduct.apply), as_graph=True)
        peers += [csr, Peer("embedding_bag", _on_a_graph(_embedding_bag))]
    limit = Limit("one read of the rows", lambda x, sources, *others: x[sources].sum, as_graph=True)
    weights = "" if not heads else ", weighted" if heads == 1 else f", {heads} weighted heads"
    case = f"{reduce}, {ids.label(128)}{weights}"
    return Benchmark(
        "gather_reduce", case, _on_a_graph(_passed, reduce), partial(_graph, ids, heads), limit, peers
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
    *higher_derivatives("gather_reduce", "max", _on_a_graph(_passed, "max"), partial(_graph, _UNIFORM, 0)),
    *_on_the_cpu(),
    tiny_call("segment_reduce", _given(segment_reduce), _tiny),
]
