"""Where rows are too few to fill the GPU, each is split into segments and swept twice.

The first sweep only summarises each segment as one `Map` with a `wide` gate, in four float64s.
`join` turns each value into the state at the segment's end, from which the second sweep starts the next.
"""

import triton
import triton.language as tl

from gradops.ops.scan.gpu.maps import Map, last, scan_wide
from gradops.ops.scan.gpu.wide import frexp, times

GATE, EXPONENT, VALUE, LINKED, SUMMARY_SIZE = map(tl.constexpr, range(5))


@triton.jit
def empty_summary(ROWS: tl.constexpr) -> Map:
    zeros = tl.full((ROWS, 1), 0, tl.float64)
    return Map(zeros + 1, zeros, zeros, zeros == 0)


@triton.jit
def extend(summary: Map, tile: Map, WIDE: tl.constexpr) -> Map:
    """By one tile, whose value already holds the state carried into it."""
    gate, exponent = tile.gate, tile.extra
    if not WIDE:  # an even power of a number, which must not turn infinity into NaN by underflowing
        exponent, gate = tl.where(gate == 0, -3000, 0), tl.where(gate == 0, 1, gate)
    mantissa, shift = frexp(summary.gate * gate, False)
    exponent = summary.extra + (exponent + shift)
    return Map(mantissa, exponent, tile.value.to(tl.float64), summary.linked & tile.linked)


@triton.jit
def store_summary(summaries_ptr: tl.tensor, places: tl.tensor, real: tl.tensor, summary: Map) -> None:
    for field in tl.static_range(SUMMARY_SIZE):
        own = summaries_ptr + places[:, None] * SUMMARY_SIZE + field
        tl.store(own, summary[field].to(tl.float64), real[:, None])


@triton.jit
def state_after(summaries_ptr: tl.tensor, places: tl.tensor, exists: tl.tensor) -> tl.tensor:
    return tl.load(summaries_ptr + places[:, None] * SUMMARY_SIZE + VALUE, exists[:, None], 0)


@triton.jit
def join(summaries_ptr: tl.tensor, segments: tl.int64, WIDTH: tl.constexpr) -> None:
    """One program for each row."""
    state = tl.full((1, 1), 0, tl.float64)
    columns = tl.arange(0, WIDTH)[None, :]
    for first in range(0, segments, WIDTH):
        own = summaries_ptr + (tl.program_id(0).to(tl.int64) * segments + first + columns) * SUMMARY_SIZE
        exists = first + columns < segments
        signs, logarithms = frexp(tl.load(own + GATE, exists, 1), True)
        logarithms += tl.load(own + EXPONENT, exists, 0)
        values, linked = tl.load(own + VALUE, exists, 0), tl.load(own + LINKED, exists, 0) != 0
        is_carried = (columns == 0) & (first > 0) & linked
        values = tl.where(is_carried, times(state, signs, logarithms) + values, values)
        states = scan_wide(Map(signs, logarithms, values, linked)).value
        tl.store(own + VALUE, states, exists)
        state = last(states)
