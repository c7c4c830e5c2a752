"""Timed calls of gather and select."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from gradops._core.benchmarks import Benchmark, Limit, Peer, tiny_call
from gradops._core.cases import Draw, Function, Inputs
from gradops.ops.gather.api import gather, select
from gradops.ops.gather.segments import benchmarks as segments
from gradops.ops.samples import zipf_ids

VOCABULARY = 50_257


def _copy_of_output(table: Tensor, index: Tensor) -> Callable[[], Tensor]:
    return table[index].clone


def _index_select(table: Tensor, index: Tensor) -> Tensor:
    return table.index_select(0, index)


_OUTPUT_COPY = Limit("copy of the output", _copy_of_output)
_LOOKUPS = [
    Peer("index_select", _index_select, as_graph=True),
    Peer("F.embedding", lambda table, index: torch.nn.functional.embedding(index, table)),
    Peer("table[index]", lambda table, index: table[index]),
]


def _table_and_ids(
    rows: int, width: int, picks: int, dtype: torch.dtype, zipf: bool, draw: Draw
) -> list[Tensor]:
    table = draw.normal(rows, width).to(dtype)
    return [table, zipf_ids(draw, picks, rows) if zipf else draw.integers(picks, high=rows)]


def _lookup(
    rows: int, width: int, picks: int, dtype: torch.dtype = torch.float32, zipf: bool = False
) -> Benchmark:
    table = f"{rows:,} x {width:,} {str(dtype).removeprefix('torch.')}"
    inputs = partial(_table_and_ids, rows, width, picks, dtype, zipf)
    case = f"{table}, {picks:,} {'Zipf' if zipf else 'uniform'}"
    return Benchmark("gather", case, gather, inputs, _OUTPUT_COPY, _LOOKUPS)


def _on_the_cpu(lookup: Benchmark) -> Benchmark:
    limit = Limit("index_select, forward", lambda *inputs: partial(_index_select, *inputs))
    return replace(lookup, limit=limit, devices=("cpu",))


def _small_lookup(zipf: bool) -> Benchmark:
    peer = Peer("index_select", _index_select, as_graph=True)
    return replace(
        _lookup(10_000, 16, 10_000, zipf=zipf), limit=replace(_OUTPUT_COPY, as_graph=True), peers=[peer]
    )


def _batched(name: str, case: str, ours: Function, inputs: Inputs, peer: str, theirs: Function) -> Benchmark:
    limit = Limit(f"{peer}, forward", lambda *inputs: partial(theirs, *inputs))
    return Benchmark(name, case, ours, inputs, limit, [Peer(peer, theirs)])


BENCHMARKS = [
    _lookup(VOCABULARY, 768, 131_072),
    _lookup(VOCABULARY, 768, 131_072, zipf=True),
    _lookup(VOCABULARY, 768, 131_072, torch.bfloat16, zipf=True),
    _lookup(16, 768, 131_072, torch.bfloat16),
    _lookup(1_048_576, 32, 4_194_304),
    _lookup(400_000, 300, 262_144),
    _lookup(1_048_576, 33, 2_097_152),
    _lookup(8192, VOCABULARY, 4096, torch.bfloat16),
    _small_lookup(zipf=False),
    _small_lookup(zipf=True),
    _batched(
        "gather",
        "256 of 4,096 tokens of width 1,024, in 64 items",
        partial(gather, batch_dims=1),
        lambda draw: [draw.normal(64, 4096, 1024), draw.uniform(64, 4096).topk(256).indices],
        "take_along_dim",
        lambda x, index: x.take_along_dim(index[..., None], 1),
    ),
    _batched(
        "select",
        "one logit in 50,257, for 8,192 tokens",
        select,
        lambda draw: [draw.normal(8192, VOCABULARY), draw.integers(8192, high=VOCABULARY)],
        "take_along_dim",
        lambda x, index: x.take_along_dim(index[:, None], 1).squeeze(1),
    ),
    _batched(
        "gather",
        "single elements, 8,192 x 4,096",
        partial(gather, batch_dims=1),
        lambda draw: [draw.normal(8192, 4096), draw.integers(8192, 4096, high=4096)],
        "torch.gather",
        lambda x, index: x.gather(1, index),
    ),
    _on_the_cpu(_lookup(65_536, 32, 262_144)),
    _on_the_cpu(_lookup(VOCABULARY, 768, 8192, zipf=True)),
    _on_the_cpu(_lookup(VOCABULARY, 768, 131_072)),
    tiny_call("gather", gather, lambda draw: [draw.normal(8, 128), draw.integers(8, high=8)]),
    tiny_call("select", select, lambda draw: [draw.normal(8, 128), draw.integers(8, high=128)]),
    *segments.BENCHMARKS,
]
