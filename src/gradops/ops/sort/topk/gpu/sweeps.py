"""The search in a long row, as a sequence of sweeps. Each gives a few totals, which decide the next.

The first sweeps find the pivot four bits at a time, and the others are Newton's steps.
"""

import math
from typing import NamedTuple

import triton
import triton.language as tl

from gradops.ops.sort.topk.gpu import search, tiles, weights
from gradops.ops.sort.topk.gpu.tiles import Part, Source, lane_sums
from gradops.ops.threshold_gpu import Bracket, narrowed

DIGIT_BITS = tl.constexpr(4)
PROBES = tl.constexpr(1 << DIGIT_BITS.value)


class State(NamedTuple):
    """Each is a float64, so that it can pass from launch to launch in one array."""

    size: tl.tensor
    pivot: tl.tensor
    """Until it is found, the least that it can be."""
    shift: tl.tensor
    """Where the pivot's next digit lies in its key. Once it is found, minus the number of Newton's step."""
    above: tl.tensor
    """How many scores exceed the most that the pivot can be."""
    share: tl.tensor
    """The weight at the pivot for strength 0."""
    guess: tl.tensor
    lower: tl.tensor
    upper: tl.tensor
    is_open: tl.tensor


@triton.jit
def first_state(size: tl.tensor, TILING: tl.constexpr) -> State:
    zero = tl.zeros_like(size)
    shift = zero + (TILING.FLOAT.primitive_bitwidth - DIGIT_BITS)
    return State(size, zero - math.inf, shift, zero, zero, zero, zero, zero, zero + 1)


@triton.jit
def sweep(state: State, source: Source, strength: tl.tensor, part: Part, TILING: tl.constexpr) -> tl.tensor:
    """The part's `PROBES` totals."""
    if state.shift >= 0:
        totals = _count_probes(state, source, part, TILING)
    else:
        totals = _sum_terms(state, source, strength, part, TILING)
    return totals


@triton.jit
def _probe(state: State, digit: tl.tensor, TILING: tl.constexpr) -> tl.tensor:
    key = search.key_of(state.pivot.to(TILING.FLOAT))
    return search.value_of(key + (tl.cast(digit, key.dtype) << state.shift.to(key.dtype)))


@triton.jit
def _count_probes(state: State, source: Source, part: Part, TILING: tl.constexpr) -> tl.tensor:
    probes, counts = (), ()  # type: tl.tuple, tl.tuple
    for digit in tl.static_range(PROBES):
        probes += (_probe(state, digit, TILING),)
        counts += (tiles.lane_zeros(tl.float32, TILING),)
    for first in range(part.start, part.end, TILING.COLUMNS):
        scores, kept = tiles.load_scores(source, part, first, TILING)
        # The lowest count is the row's own in the first sweep, and is the one that a NaN spoils.
        lowest = tl.where(kept & ~(scores < probes[0]), weights.one_or_nan(scores), 0.0)
        added = (counts[0] + lane_sums(lowest, TILING),)  # type: tl.tuple
        for digit in tl.static_range(1, PROBES):
            added += (counts[digit] + lane_sums(search.ones_at(scores >= probes[digit]), TILING),)
        counts = added
    exact = (counts[0].to(tl.float64),)  # type: tl.tuple
    for digit in tl.static_range(1, PROBES):
        exact += (counts[digit].to(tl.int32),)  # which a warp sums in one instruction
    return _as_totals(exact)


@triton.jit
def _sum_terms(
    state: State, source: Source, strength: tl.tensor, part: Part, TILING: tl.constexpr
) -> tl.tensor:
    pivot, weight = state.pivot.to(TILING.FLOAT), state.guess.to(TILING.FLOAT)
    unit = search.unit_of(strength, TILING.FLOAT)
    full, active = tiles.lane_zeros(tl.float32, TILING), tiles.lane_zeros(tl.float32, TILING)
    offsets = tiles.lane_zeros(tl.float64, TILING)
    for first in range(part.start, part.end, TILING.COLUMNS):
        scores = tiles.load_scores(source, part, first, TILING)[0]
        is_full, is_active, offset = weights.terms(search.distances_of(scores, pivot, unit), weight)
        full += lane_sums(is_full, TILING)
        active += lane_sums(is_active, TILING)
        offsets += lane_sums(offset, TILING).to(tl.float64)
    return _as_totals((full.to(tl.int32), active.to(tl.int32), offsets))


@triton.jit
def _as_totals(by_lane: tl.tuple) -> tl.tensor:
    totals = tl.zeros((PROBES,), tl.float64)
    for place in tl.static_range(len(by_lane)):
        totals = tl.where(tl.arange(0, PROBES) == place, tl.sum(by_lane[place]).to(tl.float64), totals)
    return totals


@triton.jit
def _pick(totals: tl.tensor, place: tl.tensor) -> tl.tensor:
    return tl.sum(tl.where(tl.arange(0, PROBES) == place, totals, 0.0))


@triton.jit
def advanced(
    state: State,
    totals: tl.tensor,
    strength: tl.tensor,
    TILING: tl.constexpr,
    LAST_BIT: tl.constexpr,
    HARD: tl.constexpr,
) -> State:
    """After a sweep of the whole row gave these totals."""
    if state.shift >= 0:
        state = _with_next_digit(state, totals, strength, TILING, LAST_BIT, HARD)
    else:
        state = _with_next_guess(state, totals, TILING)
    return state


@triton.jit
def _with_next_digit(
    state: State,
    counts: tl.tensor,
    strength: tl.tensor,
    TILING: tl.constexpr,
    LAST_BIT: tl.constexpr,
    HARD: tl.constexpr,
) -> State:
    size, place = weights.capped(state.size, _pick(counts, 0))
    digit = tl.sum(((counts >= place) & (tl.arange(0, PROBES) > 0)).to(tl.int32))
    pivot, reached = _probe(state, digit, TILING).to(tl.float64), _pick(counts, digit)
    above = tl.where(digit == PROBES - 1, state.above, _pick(counts, digit + 1))
    share = (size - above) / (reached - above)

    # Soft weights need only a pivot so near that measuring from it rounds less than they do themselves. The
    # next score must be as near, or the choice could be hard, which only the exact pivot shows.
    width = _probe(state, digit + 1, TILING).to(tl.float64) - pivot
    is_near = (width > 0) & (width * reached < 0.5 * strength * size) & (reached > place) & (not HARD)
    is_found = is_near | (state.shift <= LAST_BIT)
    is_solved = is_found & (strength == 0)
    bracket = weights.first_bracket(size, tl.float64)
    guess, lower = tl.where(is_solved, share, bracket.guess), tl.where(is_near, -0.5, bracket.lower)
    is_open = (~is_found | (bracket.is_open & ~is_solved)).to(tl.float64)
    shift = tl.where(is_found, -1.0, state.shift - DIGIT_BITS)
    return State(size, pivot, shift, above, share, guess, lower, bracket.upper, is_open)


@triton.jit
def _with_next_guess(state: State, totals: tl.tensor, TILING: tl.constexpr) -> State:
    FLOAT: tl.constexpr = TILING.FLOAT
    solution = (state.size - _pick(totals, 0) - _pick(totals, 2)) / _pick(totals, 1)
    bracket = Bracket(state.guess.to(FLOAT), state.lower.to(FLOAT), state.upper.to(FLOAT), state.is_open > 0)
    guess, lower, upper, is_open = narrowed(bracket, solution.to(FLOAT), -state.shift)
    return State(
        state.size,
        state.pivot,
        state.shift - 1,
        state.above,
        state.share,
        guess.to(tl.float64),
        lower.to(tl.float64),
        upper.to(tl.float64),
        is_open.to(tl.float64),
    )
