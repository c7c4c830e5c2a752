"""How programs cover the rows, and how they load and store their tiles."""

import dataclasses
import math
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from gradops._core.gpu import MOST_WARPS, THREADS_A_WARP, Launch, arithmetic_type, offset_of, round_down
from gradops._core.layout import Layout, cdiv, contiguous
from gradops._core.rows import rows_along
from gradops._core.variants import is_small, tile_length, unhinted
from gradops.ops.sort.gpu.problem import row_parameter

# As many float32 values as one program's registers hold.
LARGEST_TILE = 32768
CELLS_A_THREAD = 32
# Longer rows are walked in these tiles, and split into segments until there are this many programs. Each
# fills a multiprocessor's registers, so more would run in two waves.
SEGMENT_TILE, SEGMENT_WARPS, SEGMENT_PROGRAMS = 8192, MOST_WARPS // 2, 128


@dataclasses.dataclass(frozen=True)
class Tiling:
    """What a kernel is compiled for."""

    ROWS: int
    COLUMNS: int
    LANES: int
    """How many threads share a row."""
    VECTOR: int
    """How many neighbours a thread loads at once."""
    FLOAT: Any


class Extent(NamedTuple):
    row_count: int
    length: int
    sizes: tuple[int, ...]
    span: int
    """A segment's length."""
    segments: int


class Cover(NamedTuple):
    extent: Extent
    tiling: Tiling
    warps: int
    strides: dict[str, Any]
    in_one_tile: bool

    def launch(self, kernel: Any, *, by_segment: bool = True, **constants: Any) -> Launch:
        programs = cdiv(self.extent.row_count, self.tiling.ROWS) * (self.extent.segments if by_segment else 1)
        strides = {name: each for name, each in self.strides.items() if name in kernel.arg_names}
        # Unfused, every kernel rounds a weight alike, and so both passes find the same entries active.
        options = {"num_warps": self.warps, "enable_fp_fusion": False}
        return Launch(
            kernel, programs, extent=self.extent, TILING=self.tiling, **strides, **options, **constants
        )


def cover_of(
    dtype: torch.dtype, held: int, cells: dict[str, Any], per_row: dict[str, Layout | None]
) -> Cover:
    """For a kernel that holds `held` values for each cell. It takes each layout as `<name>_strides`."""
    shape = cells["x"][0]
    layouts = {"out": contiguous(shape), **cells, **per_row}
    row_count, length, sizes, strides = rows_along(shape, -1, *layouts.values())
    row_strides = [stride for each in strides[: 1 + len(cells)] for stride in each[:-1]]
    is_aligned = math.gcd(length, *row_strides) % 4 == 0 and strides[1][-1] == 1
    vector = 4 if is_aligned and not is_small(row_count, length) else 1

    columns = max(tile_length(row_count, length), 2)
    if in_one_tile := columns * held * max(dtype.itemsize // 4, 1) <= LARGEST_TILE:
        lanes = min(cdiv(columns * held, CELLS_A_THREAD), MOST_WARPS * THREADS_A_WARP)
        rows, warps, span = cdiv(THREADS_A_WARP, lanes), cdiv(lanes, THREADS_A_WARP), length
    else:
        rows, columns, lanes, warps = 1, SEGMENT_TILE, SEGMENT_WARPS * THREADS_A_WARP, SEGMENT_WARPS
        span = cdiv(cdiv(length, columns), max(SEGMENT_PROGRAMS // row_count, 1)) * columns
    extent = Extent(row_count, length, sizes, span, cdiv(length, span))
    tiling = Tiling(rows, columns, lanes, min(vector, columns // lanes), arithmetic_type(dtype))
    named = {f"{name}_strides": unhinted(each) for name, each in zip(layouts, strides, strict=True)}
    return Cover(unhinted(extent), tiling, warps, named, in_one_tile)


class Part(NamedTuple):
    """What a program owns: the columns from `start` to `end` of some rows."""

    first_row: tl.tensor
    segment: tl.tensor
    start: tl.tensor
    end: tl.tensor
    extent: Extent


@triton.jit
def whole_rows(extent: Extent, TILING: tl.constexpr) -> Part:
    zero = tl.full((), 0, tl.int32)
    return Part(tl.program_id(0).to(tl.int64) * TILING.ROWS, zero, zero, zero + extent.length, extent)


@triton.jit
def own_segment(extent: Extent) -> Part:
    row, segment = tl.program_id(0) // extent.segments, tl.program_id(0) % extent.segments
    start = segment * extent.span
    return Part(row.to(tl.int64), segment, start, tl.minimum(start + extent.span, extent.length), extent)


@triton.jit
def rows_of(part: Part, TILING: tl.constexpr) -> tl.tuple:
    """As a column, and which of them exist."""
    rows = part.first_row + tl.arange(0, TILING.ROWS)[:, None]
    return rows, rows < part.extent.row_count


@triton.jit
def for_rows(
    ptr: tl.tensor, otherwise: tl.float64, strides: tl.tuple, part: Part, TILING: tl.constexpr
) -> tl.tensor:
    rows, real = rows_of(part, TILING)
    return row_parameter(ptr, otherwise, rows, real, part.extent.sizes, strides)


@triton.jit
def for_row(ptr: tl.tensor, otherwise: tl.float64, strides: tl.tuple, part: Part) -> tl.tensor:
    """As a scalar, for a part of one row."""
    return row_parameter(ptr, otherwise, part.first_row, True, part.extent.sizes, strides)


@triton.jit
def _cells(strides: tl.tuple, part: Part, first: tl.tensor, TILING: tl.constexpr) -> tl.tuple:
    """A tile's offsets and which exist, with the rows cut into strips as wide as their lanes, and stacked.

    Triton deals a load's columns to as many threads as it can. Loaded so, a short row lands in few threads,
    and its sums need few shuffles.
    """
    VECTOR: tl.constexpr = TILING.VECTOR
    WIDTH: tl.constexpr = TILING.LANES * VECTOR
    strips = tl.arange(0, TILING.COLUMNS // WIDTH * TILING.ROWS)[:, None]
    rows = part.first_row + strips % TILING.ROWS
    columns = round_down(first, VECTOR) + strips // TILING.ROWS * WIDTH + tl.arange(0, WIDTH)[None, :]
    offsets = offset_of(rows, part.extent.sizes, strides) + columns.to(tl.int64) * strides[-1]
    # Knowing of a larger multiple, Triton would deal each thread 16 of a mask's bytes, and x likewise.
    offsets = tl.multiple_of(offsets, (1, VECTOR))
    return offsets, (rows < part.extent.row_count) & (columns < round_down(part.end, VECTOR))


@triton.jit
def _as_rows(strips: tl.tensor, TILING: tl.constexpr) -> tl.tensor:
    stacked = strips.reshape(strips.shape[0] // TILING.ROWS, TILING.ROWS, strips.shape[1])
    return stacked.permute(1, 0, 2).reshape(TILING.ROWS, TILING.COLUMNS)


@triton.jit
def load(ptr: tl.tensor, strides: tl.tuple, part: Part, first: tl.tensor, TILING: tl.constexpr) -> tl.tensor:
    """The tile from column `first` on. Cells that do not exist hold anything."""
    offsets, exists = _cells(strides, part, first, TILING)
    return _as_rows(tl.load(ptr + offsets, exists), TILING).to(TILING.FLOAT)


@triton.jit
def store(
    ptr: tl.tensor, strides: tl.tuple, tile: tl.tensor, part: Part, first: tl.tensor, TILING: tl.constexpr
) -> None:
    offsets, exists = _cells(strides, part, first, TILING)
    stacked = tile.reshape(TILING.ROWS, offsets.shape[0] // TILING.ROWS, offsets.shape[1]).permute(1, 0, 2)
    tl.store(ptr + offsets, stacked.reshape(offsets.shape), exists)


class Source(NamedTuple):
    x_ptr: tl.tensor
    x_strides: tl.tuple
    mask_ptr: tl.tensor
    mask_strides: tl.tuple
    sign: tl.tensor


@triton.jit
def load_scores(source: Source, part: Part, first: tl.tensor, TILING: tl.constexpr) -> tl.tuple:
    """The scores, and which are kept. The others are NaN, so that they fail every comparison."""
    offsets, kept = _cells(source.x_strides, part, first, TILING)
    scores = tl.load(source.x_ptr + offsets, kept).to(TILING.FLOAT) * source.sign.to(TILING.FLOAT)
    if source.mask_ptr is not None:
        kept &= tl.load(source.mask_ptr + _cells(source.mask_strides, part, first, TILING)[0], kept, 0) != 0
    return _as_rows(tl.where(kept, scores, math.nan), TILING), _as_rows(kept, TILING)


@triton.jit
def lane_sums(tile: tl.tensor, TILING: tl.constexpr) -> tl.tensor:
    """For a tile of one row: what each thread can add up on its own."""
    by_lane = tile.reshape(TILING.COLUMNS // (TILING.LANES * TILING.VECTOR), TILING.LANES, TILING.VECTOR)
    return tl.sum(tl.sum(by_lane, 0), 1)


@triton.jit
def lane_zeros(DTYPE: tl.constexpr, TILING: tl.constexpr) -> tl.tensor:
    return tl.full((TILING.LANES,), 0, DTYPE)
