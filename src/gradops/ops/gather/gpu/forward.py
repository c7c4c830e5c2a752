"""The forward pass: each program fills one contiguous stretch of the output."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.types import Number

from gradops.kit.gpu import Launch, blocks_of, index_type, offset_of, plan
from gradops.kit.layout import Layout, as_bits, layout_of, merge_dimensions
from gradops.ops.gather.gpu.vectors import in_vectors
from gradops.ops.gather.shapes import Shapes

TILE_BYTES = 8192
MOST_VECTORS = 1024
WARPS = 4
HINT = ""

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
    sizes, x_strides, index_strides = merge_dimensions(
        (*shapes.batch, *shapes.middle, *shapes.picks, *vectors.sizes),
        (*outer_strides, *[0] * len(shapes.picks), *vectors.strides),
        (*index[1][:batch], *[0] * middle, *index[1][batch:], *[0] * len(vectors.sizes)),
    )
    count, tile = math.prod(sizes), min(TILE_BYTES // (itemsize * vectors.length), MOST_VECTORS)
    return Launch(
        _take,
        blocks_of(tile, count),
        count=count,
        choices=shapes.choices,
        choice_stride=choice_stride,
        sizes=sizes,
        x_strides=x_strides,
        index_strides=index_strides,
        TILE=tile,
        VECTOR=vectors.length,
        NUMBER=index_type(count + tile),
        HINT=HINT,
        num_warps=WARPS,
        debug=strict,  # which keeps the assertion
        sanitize_overflow=False,
    )


@triton.jit
def _take(
    x_ptr: tl.tensor,
    index_ptr: tl.tensor,
    fill_ptr: tl.tensor,
    out_ptr: tl.tensor,
    count: tl.int64,
    choices: tl.int64,
    choice_stride: tl.int64,
    sizes: tl.tuple,
    x_strides: tl.tuple,
    index_strides: tl.tuple,
    TILE: tl.constexpr,
    VECTOR: tl.constexpr,
    NUMBER: tl.constexpr,
    HINT: tl.constexpr,
) -> None:
    number = tl.program_id(0).to(NUMBER) * TILE + tl.arange(0, TILE)[:, None]
    real, cells = number < count, tl.arange(0, VECTOR)[None, :]
    choice = tl.load(index_ptr + offset_of(number, sizes, index_strides), real, 0).to(tl.int64)
    valid = (choice >= 0) & (choice < choices)
    source = offset_of(number, sizes, x_strides) + choice * choice_stride
    taken = tl.load(x_ptr + source * VECTOR + cells, real & valid)
    if fill_ptr is not None:
        taken = tl.where(valid, taken, tl.load(fill_ptr))
    tl.store(out_ptr + number.to(tl.int64) * VECTOR + cells, taken, real, cache_modifier=HINT)
    if fill_ptr is None:
        tl.device_assert(valid | ~real, "gradops.gather: index out of range")
