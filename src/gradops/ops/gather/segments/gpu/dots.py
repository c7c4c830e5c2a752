"""The gradient of the weights: for each entry and head, a source's row times a segment's.

Entries are visited in the order of their segments, whose rows then stay in the cache.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradops._core.gpu import Launch, arithmetic_type, index_type, widened
from gradops._core.layout import Ints, cdiv, next_power_of_two, plan
from gradops._core.variants import unhinted
from gradops.ops.gather.gpu.runs.terms import opening, through
from gradops.ops.gather.terms import Terms

TILE_VECTORS = 512
# A row's sum is exchanged between so many threads at most. Each adds up its share of a longer row first.
MOST_COLUMNS = 8


def dots(
    terms: Terms, by_segment: Tensor, keys: Tensor, order: Tensor | None, trailing: int, out: Tensor
) -> None:
    rows, heads = terms.table.shape[keys.ndim - 1], out.numel() // keys.numel()
    dtype = torch.promote_types(terms.table.dtype, by_segment.dtype)
    launch = _plan(keys.shape, rows, by_segment.shape, heads, terms.gate.kind, dtype)
    launch(out, keys, order, terms.rows, terms.values, by_segment, *terms.gate[1:])


@plan
def _plan(
    keys: Ints, rows: int, by_segment: Ints, heads: int, gate: str | None, dtype: torch.dtype
) -> Launch:
    size, depth = by_segment[len(keys) - 1], math.prod(by_segment[len(keys) :]) // heads
    vector, count = math.gcd(depth, 16 // dtype.itemsize), math.prod(keys) * heads
    columns = min(next_power_of_two(depth // vector), MOST_COLUMNS)
    return Launch(
        _dots,
        cdiv(count, TILE_VECTORS // columns),
        extent=unhinted((count, keys[-1], rows, size, heads, depth // vector)),
        GATE=gate,
        DOTS=TILE_VECTORS // columns,
        COLUMNS=columns,
        VECTOR=vector,
        NUMBER=index_type(count + TILE_VECTORS),
        FLOAT=arithmetic_type(dtype),
        enable_fp_fusion=not gate,
    )


@triton.jit
def _dots(
    out_ptr: tl.tensor,
    keys_ptr: tl.tensor,
    order_ptr: tl.tensor,
    index_ptr: tl.tensor,
    by_source_ptr: tl.tensor,
    by_segment_ptr: tl.tensor,
    x_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    peaks_ptr: tl.tensor,
    extent: tl.tuple,
    GATE: tl.constexpr,
    DOTS: tl.constexpr,
    COLUMNS: tl.constexpr,
    VECTOR: tl.constexpr,
    NUMBER: tl.constexpr,
    FLOAT: tl.constexpr,
) -> None:
    """A head has `depth` vectors."""
    count, entries, rows, size, heads, depth = extent
    number = tl.program_id(0).to(NUMBER) * DOTS + tl.arange(0, DOTS)[:, None]
    real, head, place = number < count, number % heads, number // heads
    item, entry = (place // entries).to(tl.int64), place.to(tl.int64)
    if order_ptr is not None:
        entry = item * entries + tl.load(order_ptr + place, real, 0)
    segment, row = tl.load(keys_ptr + place, real, 0), tl.load(index_ptr + entry, real, 0)
    valid = real & (segment < size) & (row >= 0) & (row < rows)
    far = ((item * rows + row) * heads + head) * depth * VECTOR
    near = ((item * size + segment) * heads + head) * depth * VECTOR
    weight = None if weight_ptr is None else tl.load(weight_ptr + entry * heads + head, real)

    totals = tl.zeros((DOTS, COLUMNS * VECTOR), FLOAT)
    for first in range(0, depth, COLUMNS):
        column = tl.multiple_of(first * VECTOR, VECTOR) + tl.arange(0, COLUMNS * VECTOR)[None, :]
        inside = valid & (column < depth * VECTOR)
        term = tl.load(by_segment_ptr + near + column, inside, 0).to(FLOAT)
        if by_source_ptr is not None:
            term *= tl.load(by_source_ptr + far + column, inside, 0).to(FLOAT)
        if GATE is not None:
            x, peak = tl.load(x_ptr + far + column, inside), tl.load(peaks_ptr + near + column, inside)
            term = tl.where(inside, through(term, opening(x, weight, widened(peak), GATE), 0), 0)
        totals += term
    tl.store(out_ptr + entry * heads + head, tl.sum(totals, 1, keep_dims=True), real)
