"""From the swept alignment to what was asked for: the plain matrix, or the gradients of the two series."""

import triton
import triton.language as tl

from gradops.ops.dtw.gpu.costs import Frames, entries, series_of, slopes_of
from gradops.ops.dtw.gpu.edges import flags_of
from gradops.ops.dtw.gpu.rules import INF
from gradops.ops.dtw.gpu.strips import (
    SIZES,
    SLICED,
    Batch,
    Pair,
    Strip,
    chunk_number,
    chunk_ptr,
    is_left_out,
    pair_of,
    strip_of,
    within,
)


@triton.jit(
    do_not_specialize=[name for name in SIZES if name != "columns"], do_not_specialize_on_alignment=SLICED
)
def write_alignment(
    out_ptr: tl.tensor,
    extents_ptr: tl.tensor,
    state_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    pairs: tl.int32,
    rows: tl.int32,
    columns: int,
    below: tl.int32,
    above: tl.int32,
    strips: tl.int32,
    stored_chunks: tl.int32,
    batch: Batch,
    SIZE: tl.constexpr,
) -> None:
    flags_ptr = flags_of(state_ptr, pairs, columns, weights_ptr.dtype.element_ty)
    across = tl.cdiv(columns, SIZE)
    owner, tile = tl.program_id(0) // across, tl.program_id(0) % across
    number, index = owner // strips, owner % strips
    pair = pair_of(number, extents_ptr, (rows, columns, below, above), batch)
    strip = strip_of(pair, index, strips, stored_chunks, SIZE)
    visits = _visits(weights_ptr, strip, tile, _visited_halves(flags_ptr, strip, tile), SIZE)
    i, j = index * SIZE + tl.arange(0, SIZE)[:, None], tile * SIZE + tl.arange(0, SIZE)[None, :]
    tl.store(out_ptr + (number.to(tl.int64) * rows + i) * columns + j, visits, (i < rows) & (j < columns))


@triton.jit(do_not_specialize=SIZES, do_not_specialize_on_alignment=SLICED)
def pull_frames(
    by_x_ptr: tl.tensor,
    by_y_ptr: tl.tensor,
    x_ptr: tl.tensor,
    y_ptr: tl.tensor,
    extents_ptr: tl.tensor,
    chosen_ptr: tl.tensor,
    state_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    pairs: tl.int32,
    rows: tl.int32,
    columns: tl.int32,
    below: tl.int32,
    above: tl.int32,
    strips: tl.int32,
    stored_chunks: tl.int32,
    features: int,
    batch: Batch,
    RULES: tl.constexpr,
    SIZE: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """A program owns DEPTH features of SIZE frames, of x or of y, so its sums have a fixed order."""
    flags_ptr = flags_of(state_ptr, pairs, columns, weights_ptr.dtype.element_ty)
    layers = tl.cdiv(features, DEPTH)
    owners, owner = strips + tl.cdiv(columns, SIZE), tl.program_id(0) // layers
    if is_left_out(chosen_ptr, owner // owners):
        return
    pair = pair_of(owner // owners, extents_ptr, (rows, columns, below, above), batch)
    x, y = series_of(x_ptr, y_ptr, pair, batch, features)
    depth = tl.program_id(0) % layers * DEPTH + tl.arange(0, DEPTH)[None, :]
    swept, owner = (flags_ptr, weights_ptr, strips, stored_chunks), owner % owners
    if owner < strips:
        _pull(by_x_ptr, rows, x, y, owner, depth, pair, swept, True, RULES, SIZE)
    else:
        _pull(by_y_ptr, columns, y, x, owner - strips, depth, pair, swept, False, RULES, SIZE)


@triton.jit
def _pull(
    out_ptr: tl.tensor,
    padded: tl.tensor,
    own: Frames,
    other: Frames,
    block: tl.tensor,
    depth: tl.tensor,
    pair: Pair,
    swept: tl.tuple,
    OWNS_ROWS: tl.constexpr,
    RULES: tl.constexpr,
    SIZE: tl.constexpr,
) -> None:
    """Tiles here are own frames by the other's frames by features."""
    flags_ptr, weights_ptr, strips, stored_chunks = swept
    frames = block * SIZE + tl.arange(0, SIZE)[:, None, None]
    positions = entries(own, frames, depth[None])
    if RULES.subsequence:  # its paths can avoid an infinite frame, whose visits are then 0
        positions = tl.where(tl.abs(positions) == INF, 0, positions)
    total = tl.zeros_like(positions)
    start, stop = _visited_range(block, other.length, pair, swept, OWNS_ROWS, SIZE)
    for facing in range(start, stop):
        index, tile = (block, facing) if OWNS_ROWS else (facing, block)
        strip = strip_of(pair, index, strips, stored_chunks, SIZE)
        halves = _visited_halves(flags_ptr, strip, tile)
        if halves[0] | halves[1]:
            visits = _visits(weights_ptr, strip, tile, halves, SIZE)
            others = entries(other, facing * SIZE + tl.arange(0, SIZE)[:, None], depth)
            if RULES.subsequence:
                others = tl.where(tl.abs(others) == INF, 0, others)
            slopes = slopes_of(positions - others[None], RULES)
            total += tl.sum(slopes * (visits if OWNS_ROWS else visits.T)[:, :, None], 1, keep_dims=True)
    total = tl.where(frames < own.length, total if RULES.manhattan else 2 * total, 0)
    offsets = (pair.number.to(tl.int64) * padded + frames) * own.width + depth[None]
    tl.store(out_ptr + offsets, total, (frames < padded) & (depth[None] < own.width))


@triton.jit
def _visited_range(
    block: tl.tensor,
    length: tl.tensor,
    pair: Pair,
    swept: tl.tuple,
    OWNS_ROWS: tl.constexpr,
    SIZE: tl.constexpr,
) -> tl.tuple:
    """The other series' first block that the path can pair with this one, and the block after its last."""
    flags_ptr, _, strips, stored_chunks = swept
    behind, ahead = (pair.below, pair.above) if OWNS_ROWS else (pair.above, pair.below)
    end = tl.minimum(tl.cdiv(length, SIZE), block + 1 + tl.cdiv(ahead, SIZE))
    start, stop = end, 0
    for first in range(tl.maximum(block - tl.cdiv(behind, SIZE), 0), end, SIZE):
        facing = tl.minimum(first + tl.arange(0, SIZE), end - 1)
        index, tile = (block, facing) if OWNS_ROWS else (facing, block)
        halves = _visited_halves(flags_ptr, strip_of(pair, index, strips, stored_chunks, SIZE), tile)
        start = tl.minimum(start, tl.min(tl.where(halves[0] | halves[1], facing, end)))
        stop = tl.maximum(stop, tl.max(tl.where(halves[0] | halves[1], facing + 1, 0)))
    return start, stop


@triton.jit
def _visited_halves(flags_ptr: tl.tensor, strip: Strip, tile: tl.tensor) -> tl.tuple:
    """Whether the path can visit each of the two chunks that share a tile of SIZE columns."""
    halves: tl.tuple = ()
    for half in tl.static_range(2):
        was_swept = (strip.last_lane >= 0) & within(tile + half, strip.first_chunk, strip.last_chunk + 1)
        halves += (tl.load(flags_ptr + chunk_number(strip, tile + half), was_swept, 0) != 0,)
    return halves


@triton.jit
def _visits(
    weights_ptr: tl.tensor, strip: Strip, tile: tl.tensor, halves: tl.tuple, SIZE: tl.constexpr
) -> tl.tensor:
    """One tile of the alignment, as rows by columns."""
    lanes, steps = tl.arange(0, SIZE)[:, None], tl.arange(0, SIZE)[None, :]
    visits = tl.full((SIZE, SIZE), 0, weights_ptr.dtype.element_ty)
    for half in tl.static_range(2):
        cells = chunk_ptr(weights_ptr, strip, tile + half, SIZE) + steps * SIZE + lanes
        found = tl.load(cells, halves[half], 0)
        inside = within((tile + half) * SIZE + steps, strip.starts[:, None], strip.stops[:, None])
        visits = tl.where(inside & (steps < lanes if half else steps >= lanes), found, visits)
    return tl.gather(visits, (steps + lanes) & (SIZE - 1), 1)
