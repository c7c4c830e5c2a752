"""The loop that all scans share: a tile is one parallel scan, and a row carries its state between tiles.

The quick pass multiplies gates as plain floats. Where that may not do, it watches the data, and a program
that has doubts goes over its rows again in the careful pass. `arithmetic` decides which passes a kernel has.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from gradops._core.gpu import block_rows
from gradops._core.masks.gpu import assert_flags
from gradops.ops.scan.gpu.maps import as_runs, scan_tile
from gradops.ops.scan.gpu.segments import empty_summary, extend, state_after, store_summary
from gradops.ops.scan.gpu.tiles import Tile


class Extent(NamedTuple):
    row_count: int
    length: int
    span: int
    """A segment's length."""
    segments: int
    sizes: tuple[int, ...]


@triton.jit
def sweep(
    read: tl.constexpr,
    write: tl.constexpr,
    operands: tl.tuple,
    strides: tl.tuple,
    totals_ptr: tl.tensor,
    summaries_ptr: tl.tensor,
    gate_limit: tl.tensor,
    extent: Extent,
    TILING: tl.constexpr,
    RETRY: tl.constexpr,
) -> None:
    """`read` gives a tile's gates, values and links, a fourth tile for `write`, and which flags are valid.

    Given `totals_ptr`, what `write` returns is summed there, by row and segment.
    """
    doubts = _pass(read, write, operands, strides, totals_ptr, summaries_ptr, gate_limit, extent, TILING)
    if RETRY is not None:  # noqa: SIM102, since only this one is decided when compiling
        if tl.max(tl.max(doubts.to(tl.int32), 1), 0) > 0:
            tl.debug_barrier()  # other threads wrote these cells the first time
            _pass(read, write, operands, strides, totals_ptr, summaries_ptr, None, extent, RETRY)


@triton.jit
def _pass(
    read: tl.constexpr,
    write: tl.constexpr,
    operands: tl.tuple,
    strides: tl.tuple,
    totals_ptr: tl.tensor,
    summaries_ptr: tl.tensor,
    gate_limit: tl.tensor,
    extent: Extent,
    TILING: tl.constexpr,
) -> tl.tensor:
    """Returns whether each window was in doubt in any tile."""
    row_count, length, span, segments, sizes = extent
    block = tl.program_id(0).to(tl.int64)
    segment = tl.full((), 0, tl.int64)
    if summaries_ptr is not None:
        block, segment = block // segments, block % segments
    rows = block_rows(block, sizes, TILING.ROWS, TILING.ROW_VECTOR)
    real = rows < row_count
    start, places = segment * span, rows * segments + segment

    state = tl.full((TILING.ROWS, 1), 0, TILING.FLOAT)
    if summaries_ptr is not None and not TILING.SUMMARISE:
        state = state_after(summaries_ptr, places - 1, real & (segment > 0)).to(TILING.FLOAT)
    summary = empty_summary(TILING.ROWS)
    totals = tl.full((TILING.ROWS,), 0, tl.float64)
    doubts = tl.full((TILING.ROWS, TILING.STEPS // TILING.WINDOW), False, tl.int1)
    are_valid = tl.full((TILING.ROWS, TILING.STEPS), True, tl.int1)

    tiles = 1 if TILING.ONE_TILE else tl.cdiv(tl.minimum(span, length - start), TILING.STEPS)
    for done in tl.range(tiles, num_stages=TILING.STAGES):
        first = start + tl.cast(done, tl.int64) * TILING.STEPS
        tile = Tile(rows, real, first, length, sizes)
        gates, values, linked, kept, valid_flags = read(operands, strides, tile, TILING)
        are_valid &= valid_flags
        if not TILING.ONE_TILE:
            values = _carry_in(state, done > 0 if TILING.SUMMARISE else first > 0, gates, values, linked)
        if gate_limit is not None:
            doubts |= _doubts(gates, values, linked, gate_limit, TILING)
        states, tile_map = scan_tile(gates, values, linked, TILING)
        state = tile_map.value
        if TILING.SUMMARISE:
            summary = extend(summary, tile_map, TILING.CAREFUL)
        elif totals_ptr is not None:
            totals += tl.sum(write(operands, strides, states, kept, tile, TILING), 1)
        else:
            write(operands, strides, states, kept, tile, TILING)

    if TILING.SUMMARISE:
        store_summary(summaries_ptr, places, real, summary)
    elif totals_ptr is not None:
        tl.store(totals_ptr + places, totals, real)
    assert_flags(are_valid)
    return doubts


@triton.jit
def _carry_in(
    state: tl.tensor, has_state: tl.tensor, gates: tl.tensor, values: tl.tensor, linked: tl.tensor
) -> tl.tensor:
    """The values, with the state before the tile folded into the first."""
    is_first = tl.arange(0, values.shape[1])[None, :] == 0
    return tl.where(is_first & has_state & linked, gates * state + values, values)


@triton.jit
def _doubts(
    gates: tl.tensor, values: tl.tensor, linked: tl.tensor, gate_limit: tl.tensor, TILING: tl.constexpr
) -> tl.tensor:
    """For each window of steps, whether its gates' mean size is over the limit, which bounds their product.

    A value that is not finite counts too, since infinity times a product that underflows would be NaN.
    """
    sizes = tl.where(linked, tl.abs(gates), 0) + 0 * values
    if TILING.RUN > 1:
        sums = tl.sum(as_runs(sizes, TILING), 1)
    else:
        sums = tl.sum(tl.reshape(sizes, (TILING.ROWS, TILING.STEPS // TILING.WINDOW, TILING.WINDOW)), 2)
    return ~(sums <= gate_limit * TILING.WINDOW)
