"""The forward pass: each program fills one contiguous stretch of the output."""

import math
from functools import partial

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.types import Number

from gradops._core.gpu import Launch, index_type, offset_of
from gradops._core.layout import Layout, as_bits, cdiv, layout_of, merge_dimensions, next_power_of_two, plan
from gradops._core.variants import are_few, hinted_if, unhinted
from gradops.ops.gather.gpu.vectors import in_vectors
from gradops.ops.gather.shapes import Shapes

TILE_BYTES = 8192
MOST_VECTORS = 1024
ONE_WARP_RUN = 32

_TRITON_TYPES = frozenset(
    {torch.float32, torch.bfloat16, torch.float16, torch.float64, torch.int64, torch.int32}
)


def take(x: Tensor, index: Tensor, middle: int, trailing: int, fill: Number | None, out: Tensor) -> None:
    filler = None if fill is None else x.new_full((1,), fill)
    if x.dtype not in _TRITON_TYPES:
        x, out, filler = as_bits(x), as_bits(out), None if filler is None else as_bits(filler)
    _plan(middle, trailing, fill is None, x.itemsize, layout_of(x), layout_of(index))(x, index, filler, out)


@plan
def _plan(middle: int, trailing: int, strict: bool, itemsize: int, x: Layout, index: Layout) -> Launch:
    shapes, vectors = Shapes.of_source(x[0], index[0], middle, trailing), in_vectors(x, trailing, itemsize)
    batch = len(shapes.batch)
    *outer_strides, choice_stride = vectors.leading_strides
    (*outer_sizes, width), (*inner_strides, column_stride) = vectors.sizes, vectors.strides
    sizes, x_strides, index_strides = merge_dimensions(
        (*shapes.batch, *shapes.middle, *shapes.picks, *outer_sizes),
        (*outer_strides, *[0] * len(shapes.picks), *inner_strides),
        (*index[1][:batch], *[0] * middle, *index[1][batch:], *[0] * len(outer_sizes)),
    )
    vector_bytes = itemsize * vectors.length
    tile = min(TILE_BYTES // vector_bytes, MOST_VECTORS)
    # Finding a row takes longer than moving a short vector, so then a thread moves several from each row.
    run = 1 if vector_bytes == 16 else min(next_power_of_two(width), tile)
    runs, tile = cdiv(width, run), tile // run
    count = math.prod(sizes) * runs
    hinted = partial(hinted_if, not are_few(count))
    return Launch(
        _take,
        cdiv(count, tile),
        extent=(hinted(count), runs, width, unhinted(shapes.choices)),
        strides=(hinted(x_strides), choice_stride, column_stride, hinted(index_strides)),
        sizes=hinted(sizes),
        TILE=tile,
        RUN=run,
        VECTOR=vectors.length,
        NUMBER=index_type(max(count + tile, (width + run) * vectors.length)),
        num_warps=1 if run >= ONE_WARP_RUN else 4,
        debug=strict,  # which keeps the assertion
        sanitize_overflow=False,
    )


@triton.jit
def _take(
    x_ptr: tl.tensor,
    index_ptr: tl.tensor,
    fill_ptr: tl.tensor,
    out_ptr: tl.tensor,
    extent: tl.tuple,
    sizes: tl.tuple,
    strides: tl.tuple,
    TILE: tl.constexpr,
    RUN: tl.constexpr,
    VECTOR: tl.constexpr,
    NUMBER: tl.constexpr,
) -> None:
    """The output is rows of `width` vectors, and each row is `runs` runs. Strides count vectors."""
    count, runs, width, choices = extent
    x_strides, choice_stride, column_stride, index_strides = strides
    number = tl.program_id(0).to(NUMBER) * TILE + tl.arange(0, TILE)[:, None]
    real, row = number < count, number // runs
    choice = tl.load(index_ptr + offset_of(row, sizes, index_strides), real, 0).to(tl.int64)
    valid = (choice >= 0) & (choice < choices)

    column = number % runs * (RUN * VECTOR) + tl.arange(0, RUN * VECTOR)[None, :]
    inside = real & (column < tl.cast(width, NUMBER) * VECTOR) if RUN > 1 else real
    x_ptr += (offset_of(row, sizes, x_strides) + choice * choice_stride) * VECTOR
    taken = tl.load(x_ptr + column.to(tl.int64) * column_stride, inside & valid)
    if fill_ptr is not None:
        taken = tl.where(valid, taken, tl.load(fill_ptr))
    tl.store(out_ptr + row.to(tl.int64) * width * VECTOR + column, taken, inside, cache_modifier=".cs")
    if fill_ptr is None:
        tl.device_assert(valid | ~real, "gradops.gather: index out of range")
