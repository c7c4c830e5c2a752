"""How the work is cut up. It follows from the shape alone, so the bits never depend on earlier calls."""

import math
from typing import Any, NamedTuple

from gradops._core.gpu import THREADS_A_WARP, Launch, index_type
from gradops._core.layout import cdiv, next_power_of_two, plan
from gradops._core.variants import unhinted
from gradops.ops.scan.filters.gpu import joins, long, walks

# A thread holds the state and the coefficients of a filter up to this order.
HIGHEST_ORDER = 8
LANES = 64
# Rows are walked whole if that is as quick as joining their chunks, or if they fill the GPU.
LONGEST_WHOLE, ENOUGH_ROWS = 1024, 8192
# The matrix for a chunk takes a serial step for each of its samples, so chunks stay short.
SHORTEST_CHUNK, LONGEST_CHUNK, ENOUGH_LANES = 64, 256, 1 << 16
# Memory is slow unless a visit to a row moves 256 bytes, and only vectors leave the registers for that.
VISIT_BYTES, MOST_BYTES_A_THREAD, VECTOR = 256, 384, 4
# Smaller problems all share the kernels with the shortest tile, which also compile soonest.
SHORTEST_TILE, FEWEST_LARGE_CELLS = 16, 1 << 20
# The time to compile grows with the square of a tile's steps times the order + 2.
MOST_UNROLLED = 320
GROUP = 32
# A power whose entries reach g has an error of about g^3 / 2^106, and a serial walk one of g / 2^53.
MOST_GROWTH = 1e9
CONVOLVED_BLOCK = 512
LAGS, LAGGED_BLOCK, LAGGED_SPAN = 16, 128, 64


class Problem(NamedTuple):
    rows: int
    length: int
    b_count: int
    a_count: int
    order: int
    """The size of the state."""
    strides: tuple[int, int, int]
    """Of the rows of b, a and `initial`."""
    reverse: bool

    @property
    def chunk(self) -> int:
        """The length of a chunk. If it is the row's, there is nothing to join."""
        if self.length <= LONGEST_WHOLE or self.rows >= ENOUGH_ROWS:
            return self.length
        filling = next_power_of_two(self.rows * self.length // ENOUGH_LANES)
        return min(max(filling, SHORTEST_CHUNK), LONGEST_CHUNK)

    @property
    def chunks(self) -> int:
        return cdiv(self.length, self.chunk)

    @property
    def filters(self) -> int:
        return self.rows if self.strides[1] else 1


def _tile(problem: Problem, widest: int, held: int) -> tuple[int, int]:
    """The steps in a tile and in a vector. An element has `widest` bytes, and a step `held` in registers."""
    if problem.rows * problem.length < FEWEST_LARGE_CELLS:
        return SHORTEST_TILE, 1
    vector = math.gcd(problem.length, VECTOR)
    most = min(SHORTEST_TILE * vector, VISIT_BYTES // widest, MOST_BYTES_A_THREAD // held, problem.chunk)
    most = min(most, MOST_UNROLLED // (problem.order + 2))
    return max(next_power_of_two(most + 1) // 2, SHORTEST_TILE), vector


def _walk_launch(kernel: Any, problem: Problem, widest: int, held: int, **fixed: Any) -> Launch:
    steps, vector = _tile(problem, widest, held)
    lanes = problem.rows * problem.chunks
    return Launch(
        kernel,
        cdiv(lanes, LANES),
        lanes=unhinted(lanes),
        chunks=unhinted(problem.chunks),
        length=unhinted(problem.length),
        tiles=unhinted(cdiv(problem.chunk, steps)),
        ORDER=problem.order,
        REVERSE=problem.reverse,
        LANES=LANES,
        STEPS=steps,
        VECTOR=vector,
        INDEX=index_type(problem.rows * problem.length + LANES + steps),
        num_warps=cdiv(LANES, THREADS_A_WARP),
        **fixed,
    )


@plan
def walking(problem: Problem, itemsize: int) -> Launch:
    counts = {"B_COUNT": problem.b_count, "A_COUNT": problem.a_count}
    return _walk_launch(
        walks.walk_chunks, problem, itemsize, itemsize, strides=unhinted(problem.strides), **counts
    )


@plan
def correlating(problem: Problem, lags: int, *itemsizes: int) -> Launch:
    held = sum(max(each, 4) for each in itemsizes)
    stride = unhinted(problem.strides[1])
    return _walk_launch(walks.correlate_chunks, problem, max(itemsizes), held, stride=stride, LAGS=lags)


def _join_launch(kernel: Any, problem: Problem, states: int, **fixed: Any) -> Launch:
    width = next_power_of_two(problem.order)
    lanes = THREADS_A_WARP // width
    constants = {"ORDER": problem.order, "WIDTH": width, "LANES": lanes, "num_warps": 1}
    filters = unhinted(problem.filters)
    return Launch(kernel, cdiv(states, lanes), filters=filters, enable_fp_fusion=False, **constants, **fixed)


@plan
def raising(problem: Problem, exponent: int) -> Launch:
    fixed = {"stride": unhinted(problem.strides[1]), "exponent": exponent, "A_COUNT": problem.a_count}
    return _join_launch(joins.raise_power, problem, problem.filters * problem.order, **fixed)


@plan
def joining(problem: Problem, count: int, group_size: int) -> Launch:
    sizes = {"rows": unhinted(problem.rows), "count": unhinted(count), "group_size": unhinted(group_size)}
    states = problem.rows * cdiv(count, group_size)
    return _join_launch(joins.join_ends, problem, states, MOST_GROWTH=MOST_GROWTH, **sizes)


@plan
def convolving(problem: Problem) -> Launch:
    return Launch(
        long.convolve_taps,
        problem.rows * cdiv(problem.length + problem.order, CONVOLVED_BLOCK),
        strides=unhinted(problem.strides),
        length=unhinted(problem.length),
        taps=unhinted(problem.b_count),
        order=unhinted(problem.order),
        REVERSE=problem.reverse,
        BLOCK=CONVOLVED_BLOCK,
    )


@plan
def feeding_back(problem: Problem) -> Launch:
    block = max(next_power_of_two(problem.order), THREADS_A_WARP)
    return Launch(
        long.feed_back,
        problem.rows,
        stride=unhinted(problem.strides[1]),
        length=unhinted(problem.length),
        order=unhinted(problem.order),
        REVERSE=problem.reverse,
        BLOCK=block,
        num_warps=1 if block <= 128 else 4,
    )


@plan
def summing(rows: int, length: int, lags: int, reverse: bool) -> tuple[Launch, int]:
    """With the number of segments in a row."""
    segments = cdiv(length, LAGGED_BLOCK * LAGGED_SPAN)
    sizes = {"length": unhinted(length), "lags": unhinted(lags), "segments": unhinted(segments)}
    constants = {"REVERSE": reverse, "LAGS": LAGS, "BLOCK": LAGGED_BLOCK}
    programs = rows * segments * cdiv(lags, LAGS)
    return Launch(long.sum_lagged, programs, span=LAGGED_SPAN, **sizes, **constants), segments
