"""One step of the forward sweeps: a cell's total, from those of its three predecessors.

A weight depends on the difference of two totals over gamma, which float32 loses once the totals are large.
So a total is a pair of floats, high + low. That keeps the digits without float64, slow on most cards.
"""

import triton
import triton.language as tl

from gradops.ops.dtw.gpu.rules import INF


@triton.jit
def options_of(totals: tl.tuple, tolls: tl.tuple, RULES: tl.constexpr) -> tl.tuple:
    """A base, and by how much each predecessor's total and toll exceed it."""
    up, left, between = totals[0][0], totals[1][0], totals[2][0]
    by_up = up + tolls[0] if RULES.subsequence or RULES.penalised else up
    by_left = left + tolls[1] if RULES.monotonic or RULES.penalised else left
    by_between = between + tolls[2] if RULES.subsequence else between
    base = tl.minimum(tl.minimum(tl.minimum(by_left, by_between), _cap(up)), by_up)
    by_up = _exactly(up, tolls[0], base) if RULES.penalised else by_up - base
    by_left = _exactly(left, tolls[1], base) if RULES.penalised else by_left - base
    return base, (by_up + totals[0][1], by_left + totals[1][1], by_between - base + totals[2][1])


@triton.jit
def relax(
    cost: tl.tensor,
    base: tl.tensor,
    options: tl.tuple,
    temperature: tl.tuple,
    EXACT: tl.constexpr,
    FAST_LOG: tl.constexpr,
) -> tl.tuple:
    """The total under the soft minimum, and the packed weights."""
    softness, sharpness = temperature
    by_up, by_left, by_between = options
    least = tl.minimum(tl.minimum(by_up, by_left), tl.minimum(by_between, _cap(cost)))
    for_up, for_left = tl.exp2((least - by_up) * sharpness), tl.exp2((least - by_left) * sharpness)
    for_between = tl.exp2((least - by_between) * sharpness)
    odds = tl.maximum(for_up + for_left + for_between, 1, tl.PropagateNan.ALL)

    if EXACT:
        high, low = _sum(base, cost, least)
        low -= softness * _log2(odds, FAST_LOG)
    else:
        rise = cost + least - softness * _log2(odds, FAST_LOG)
        high = base + rise
        low = tl.where(high == INF, 0, rise - (high - base))

    share, up_is_best = 1 / odds, by_up == least
    first = tl.where(up_is_best, for_between * -1, for_up) * share
    second = tl.where((by_left == least) & ~up_is_best, for_between * -1, for_left) * share
    return (high, low), (first, second)


@triton.jit
def choose(
    cost: tl.tensor, base: tl.tensor, options: tl.tuple, is_spare: tl.tensor, RULES: tl.constexpr
) -> tl.tuple:
    """The total under the hard minimum, and whether the best step leaves its row and its column."""
    by_up, by_left, by_between = options
    least = tl.minimum(tl.minimum(by_left, by_between, tl.PropagateNan.ALL), by_up, tl.PropagateNan.ALL)
    is_between = (by_between == least) & (by_between < by_up) if RULES.stays else by_between == least
    is_left = ~is_between & (by_up != least)
    if RULES.subsequence:  # the first of tied ends wins
        is_left |= is_spare & (by_left == least)
    return _sum(base, cost, least), (~is_left, is_left | is_between)


@triton.jit
def _sum(base: tl.tensor, cost: tl.tensor, least: tl.tensor) -> tl.tuple:
    """What each addition rounds away goes to low, which is never added to the cost."""
    rough = base + cost
    high = rough + least
    return high, tl.where(high == INF, 0, rough - high + least + _exactly(base, cost, rough))


@triton.jit
def _exactly(first: tl.tensor, second: tl.tensor, near: tl.tensor) -> tl.tensor:
    """first + second - near, which is not rounded if it is small."""
    second_is_larger = tl.abs(second) > tl.abs(first)
    return tl.where(second_is_larger, second, first) - near + tl.where(second_is_larger, first, second)


@triton.jit
def _cap(like: tl.tensor) -> tl.tensor:
    """It keeps inf - inf away from a cell that no path reaches. That cell's total still overflows to inf."""
    return tl.full((), 1.7976931348623157e308 if like.dtype.is_fp64() else 3.4028234663852886e38, like.dtype)


@triton.jit
def _log2(values: tl.tensor, FAST_LOG: tl.constexpr) -> tl.tensor:
    if FAST_LOG:  # from 1 to 3, one instruction is as exact as the library's thirty
        return tl.inline_asm_elementwise("lg2.approx.ftz.f32 $0, $1;", "=f,f", [values], tl.float32, True, 1)
    else:
        return tl.log2(values)
