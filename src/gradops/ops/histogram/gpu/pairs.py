"""The histogram loss of all pairs' cosines, and its gradient, a tile of pairs at a time.

A program owns a block of rows, and every so many of the tiles along it. No tile is ever written to memory.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradops._core import gpu
from gradops._core.gpu import Launch
from gradops._core.layout import Ints, cdiv, next_power_of_two, plan
from gradops._core.variants import hinted_if, unhinted
from gradops.ops.histogram.gpu import cosines, counters
from gradops.ops.histogram.gpu.cosines import cosines_of, directions, padded_shape
from gradops.ops.histogram.gpu.counters import Counting, add_values, clear, drain, open_counters, store_totals
from gradops.ops.histogram.gpu.nodes import place
from gradops.ops.histogram.gpu.overlap import loss_and_slopes

ENOUGH_PROGRAMS = 1024
# Each split holds a whole gradient, so wide embeddings take fewer.
MOST_PARTIAL_SUMS = 1 << 25
FEATURE_TILE = 64
NARROW_FEATURE_TILE = tl.constexpr(32)
# Up to so many embeddings, a kernel for multiples of 16 is no faster.
FEW_VECTORS = 2048
WARPS = 4
STAGES = 2


def pair_loss(x: Tensor, labels: Tensor, bins: int, out: Tensor, slopes: Tensor | None) -> None:
    counts = x.new_empty(*x.shape[:-2], 2, bins, dtype=torch.float64)
    if x.shape[-2] == 0:
        counts.zero_()
    else:
        unit, pieces, _ = directions(x)
        _plan_count(x.shape, x.dtype, bins)(counts, unit, pieces, labels.contiguous())
    loss_and_slopes(counts, None, out, slopes)


def pair_gradient(x: Tensor, labels: Tensor, slopes: Tensor, grad: Tensor, out: Tensor) -> None:
    launch, splits = _plan_gradient(x.shape, x.dtype, slopes.shape[-1] + 1)
    partial = slopes.new_empty(splits, *x.shape)
    launch(partial, *directions(x), labels.contiguous(), slopes.contiguous(), grad.contiguous())
    if out.dtype == partial.dtype:
        torch.sum(partial, 0, out=out)
    else:
        out.copy_(partial.sum(0))


def _splits(batches: int, blocks: int) -> int:
    return min(blocks, cdiv(ENOUGH_PROGRAMS, batches * blocks))


def _extent(count: int, features: int, splits: int) -> Ints:
    return hinted_if(count > FEW_VECTORS, count), features, unhinted(splits)


def _tiling(dtype: torch.dtype) -> dict[str, int]:
    depth = 16 if dtype == torch.float64 else cosines.DEPTH
    return {
        "TILE": cosines.VECTORS,
        "DEPTH": depth,
        "num_warps": WARPS,
        "num_stages": STAGES if gpu.CAN_FETCH_AHEAD else 1,
    }


@plan
def _plan_count(shape: Ints, dtype: torch.dtype, bins: int) -> Counting:
    batches, vectors, features = padded_shape(shape)
    tile = cosines.VECTORS
    blocks = vectors // tile
    splits = _splits(batches, blocks)
    return Counting(
        _count_pairs,
        batches * blocks * splits,
        counters.choose(bins, dtype == torch.float64, 2, tile**2, tile**2),
        histograms=2 * batches,
        parts=blocks * splits,
        values=vectors**2,
        bins=bins,
        extent=_extent(shape[-2], features, splits),
        **_tiling(dtype),
    )


@plan
def _plan_gradient(shape: Ints, dtype: torch.dtype, bins: int) -> tuple[Launch, int]:
    batches, vectors, features = padded_shape(shape)
    blocks = vectors // cosines.VECTORS
    splits = max(min(_splits(batches, blocks), MOST_PARTIAL_SUMS // (batches * vectors * features)), 1)
    launch = Launch(
        _pull_on_rows,
        batches * blocks * splits,
        extent=_extent(shape[-2], features, splits),
        batches=unhinted(batches),
        width=shape[-1],
        bins=bins,
        MOST_FEATURES=min(FEATURE_TILE, next_power_of_two(features)),
        IN_PIECES=dtype != torch.float64 and gpu.CAN_RUN_PTX,
        **_tiling(dtype),
    )
    return launch, splits


@triton.jit
def _own_block(extent: tl.tuple, TILE: tl.constexpr) -> tl.tuple:
    """This program's batch, its block of rows, its split, and the number of blocks."""
    count, _, splits = extent
    blocks, task = tl.cdiv(count, TILE), tl.program_id(0) // splits
    return (task // blocks).to(tl.int64), task % blocks, tl.program_id(0) % splits, blocks


@triton.jit
def _pairs(
    operands: tl.tuple, extent: tl.tuple, rows: tl.tensor, columns: tl.tensor, DEPTH: tl.constexpr
) -> tl.tuple:
    """A tile's cosines, which of its pairs are negative, and which exist."""
    unit_ptr, pieces_ptr, labels_ptr, first = operands
    count, features, _ = extent
    row_labels, column_labels = (
        tl.load(labels_ptr + rows, rows < count),
        tl.load(labels_ptr + columns, columns < count),
    )
    return (
        cosines_of(unit_ptr, pieces_ptr, first + rows, first + columns, features, DEPTH),
        (row_labels[:, None] != column_labels[None, :]).to(tl.int32),
        (rows < count)[:, None] & (columns < count)[None, :],
    )


@triton.jit
def _count_pairs(
    planes_ptr: tl.tensor,
    unit_ptr: tl.tensor,
    pieces_ptr: tl.tensor,
    labels_ptr: tl.tensor,
    sheet: tl.tuple,
    extent: tl.tuple,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
    COUNTERS: tl.constexpr,
) -> None:
    count, _, splits = extent
    bins = sheet[2]
    batch, block, split, blocks = _own_block(extent, TILE)
    operands = unit_ptr, pieces_ptr, labels_ptr + batch * count, batch * blocks * TILE
    cells = tl.arange(0, TILE)
    rows = block * TILE + cells
    # This is how a matrix product deals its result to a warp.
    lane = cells[:, None] * 4 + (cells[None, :] >> 1 & 3)
    counters, totals = open_counters(planes_ptr, sheet, block * splits + split, 2 * batch, COUNTERS)
    tiles = tl.cdiv(blocks - block - split, splits)
    TILES_A_DRAIN: tl.constexpr = COUNTERS.CAPACITY // TILE**2
    for done in range(0, tiles, TILES_A_DRAIN):
        clear(counters, COUNTERS)
        for tile in range(done, tl.minimum(done + TILES_A_DRAIN, tiles)):
            columns = (block + split + tile * splits) * TILE + cells
            x, negative, inside = _pairs(operands, extent, rows, columns, DEPTH)
            kept = inside & (rows[:, None] < columns[None, :])
            add_values(counters, negative, lane, x, kept, (bins, -1.0, (bins - 1) / 2), COUNTERS)
        totals = drain(counters, totals, COUNTERS)
    store_totals(planes_ptr, sheet, block * splits + split, 2 * batch, totals, COUNTERS)


@triton.jit
def _pull_on_rows(
    partial_ptr: tl.tensor,
    unit_ptr: tl.tensor,
    pieces_ptr: tl.tensor,
    inverse_length_ptr: tl.tensor,
    labels_ptr: tl.tensor,
    slopes_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    extent: tl.tuple,
    batches: tl.int32,
    width: tl.int32,
    bins: tl.int32,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
    MOST_FEATURES: tl.constexpr,
    IN_PIECES: tl.constexpr,
) -> None:
    """Row i gets the sum over j of slope * (unit[j] - cosine * unit[i]), over its length.

    The sums wait in memory between tiles, so that a tile's cosines serve any number of features.
    """
    FLOAT: tl.constexpr = partial_ptr.dtype.element_ty
    # Other cards have no bfloat16 products, or only 64 KiB of shared memory. A plan serves every card.
    SINCE_AMPERE: tl.constexpr = tl.target_info.cuda_capability_geq(8)
    FEATURES: tl.constexpr = MOST_FEATURES if SINCE_AMPERE else min(MOST_FEATURES, NARROW_FEATURE_TILE)
    PRECISION: tl.constexpr = "bf16x6" if IN_PIECES and SINCE_AMPERE else "ieee"
    count, features, splits = extent
    batch, block, split, blocks = _own_block(extent, TILE)
    first = batch * blocks * TILE
    operands = unit_ptr, pieces_ptr, labels_ptr + batch * count, first
    rows, cells = block * TILE + tl.arange(0, TILE), tl.arange(0, FEATURES)[None, :]
    real = (rows < count)[:, None]
    partial_ptr += ((split * batches + batch) * count + rows[:, None]) * width
    slopes_ptr += batch * 2 * (bins - 1)
    radial = tl.zeros((TILE, 1), FLOAT)
    for tile in range(split, blocks, splits):
        columns = tile * TILE + tl.arange(0, TILE)
        x, negative, inside = _pairs(operands, extent, rows, columns, DEPTH)
        node, _fraction = place(x, bins, -1.0, (bins - 1) / 2)
        slope = tl.load(slopes_ptr + negative * (bins - 1) + node)
        slope = tl.where(inside & (rows[:, None] != columns[None, :]), slope, 0)
        radial += tl.sum(slope * x.to(FLOAT), 1, keep_dims=True)
        for start in range(0, width, FEATURES):
            wanted = start + cells < width
            others = tl.load(unit_ptr + (first + columns[:, None]) * features + start + cells, wanted, 0)
            pull = tl.dot(slope, others, input_precision=PRECISION, out_dtype=FLOAT)
            earlier = tl.load(partial_ptr + start + cells, real & wanted & (tile != split), 0)
            tl.store(partial_ptr + start + cells, earlier + pull, real & wanted)
        tl.debug_barrier()

    factor = tl.load(inverse_length_ptr + first + rows)[:, None] * tl.load(grad_ptr + batch)
    for start in range(0, width, FEATURES):
        inside = real & (start + cells < width)
        own = tl.load(unit_ptr + (first + rows[:, None]) * features + start + cells, inside)
        pull = tl.load(partial_ptr + start + cells, inside)
        tl.store(partial_ptr + start + cells, (pull - radial * own) * factor, inside)
