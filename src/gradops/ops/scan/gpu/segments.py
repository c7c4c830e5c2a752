"""Where rows are too few to fill the GPU, each is split into segments and swept twice.

The first sweep only summarises each segment as one map: a `wide` gate, a value and a link, in four float64s.
`join` turns each value into the state at the segment's end, from which the second sweep starts the next.
"""

import triton
import triton.language as tl

from gradops.ops.scan.gpu.maps import last, scan_wide
from gradops.ops.scan.gpu.wide import split, times

SUMMARY_SIZE = tl.constexpr(4)


@triton.jit
def empty_summary(ROWS: tl.constexpr) -> tl.tuple:
    zeros = tl.full((ROWS, 1), 0, tl.float64)
    return zeros + 1, zeros, zeros, zeros == 0


@triton.jit
def extend(summary: tl.tuple, tile_map: tl.tuple, WIDE: tl.constexpr) -> tl.tuple:
    """By one tile, whose value already holds the state carried into it."""
    mantissa, exponent, _, linked = summary
    tile_gate, tile_exponent, value, tile_linked = tile_map
    if not WIDE:  # an even power of a number, which must not turn infinity into NaN by underflowing
        tile_exponent = tl.where(tile_gate == 0, -3000, 0)
        tile_gate = tl.where(tile_gate == 0, 1, tile_gate)
    mantissa, shift = split(mantissa * tile_gate, False)
    return mantissa, exponent + (tile_exponent + shift), value.to(tl.float64), linked & tile_linked


@triton.jit
def store_summary(summaries_ptr: tl.tensor, places: tl.tensor, real: tl.tensor, summary: tl.tuple) -> None:
    for field in tl.static_range(SUMMARY_SIZE):
        own = summaries_ptr + places[:, None] * SUMMARY_SIZE + field
        tl.store(own, summary[field].to(tl.float64), real[:, None])


@triton.jit
def state_after(summaries_ptr: tl.tensor, places: tl.tensor, exists: tl.tensor) -> tl.tensor:
    return tl.load(summaries_ptr + places[:, None] * SUMMARY_SIZE + 2, exists[:, None], 0)


@triton.jit
def join(summaries_ptr: tl.tensor, segments: tl.int64, WIDTH: tl.constexpr) -> None:
    """One program for each row."""
    state = tl.full((1, 1), 0, tl.float64)
    columns = tl.arange(0, WIDTH)[None, :]
    for first in range(0, segments, WIDTH):
        own = summaries_ptr + (tl.program_id(0).to(tl.int64) * segments + first + columns) * SUMMARY_SIZE
        exists = first + columns < segments
        signs, logarithms = split(tl.load(own, exists, 1), True)
        logarithms += tl.load(own + 1, exists, 0)
        values, linked = tl.load(own + 2, exists, 0), tl.load(own + 3, exists, 0) != 0
        is_carried = (columns == 0) & (first > 0) & linked
        values = tl.where(is_carried, times(state, signs, logarithms) + values, values)
        states = scan_wide(signs, logarithms, values, linked)[2]
        tl.store(own + 2, states, exists)
        state = last(states)
