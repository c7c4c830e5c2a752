"""The weights of a quantile in Triton, a lane for each cell. `quantile_weights` explains them."""

import math

import triton
import triton.language as tl
from torch import Tensor

from gradops._core.gpu import Launch, any_lane, own_tile
from gradops._core.layout import cdiv, plan
from gradops.ops.sort import quantile_weights

ROWS = tl.constexpr(4)
COLUMN_BITS = tl.constexpr(5)
COLUMNS = tl.constexpr(2**COLUMN_BITS.value)
SEARCH_ROUNDS = tl.constexpr(cdiv(quantile_weights.HALVINGS, COLUMN_BITS.value))
SERIES_TERMS = tl.constexpr(quantile_weights.SERIES_TERMS)
NODES = tl.constexpr(quantile_weights.NODES)
NODE_WEIGHTS = tl.constexpr(quantile_weights.NODE_WEIGHTS)
NODE_COUNT = tl.constexpr(len(quantile_weights.NODES))
SLIVER = tl.constexpr(quantile_weights.SLIVER)


def quantile_window(levels: Tensor, counts: Tensor, width: int, weights: Tensor, places: Tensor) -> None:
    _plan(levels.numel(), width)(levels.contiguous(), counts.contiguous(), weights, places)


@plan
def _plan(row_count: int, width: int) -> Launch:
    programs = cdiv(row_count, ROWS.value) * cdiv(width, COLUMNS.value)
    return Launch(_windows, programs, row_count=row_count, width=width)


@triton.jit(do_not_specialize=["row_count", "width"])
def _windows(
    levels_ptr: tl.tensor,
    counts_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    places_ptr: tl.tensor,
    row_count: tl.int64,
    width: tl.int32,
) -> None:
    rows, columns, inside = own_tile(row_count, width, ROWS, COLUMNS)
    q = tl.load(levels_ptr + rows, rows < row_count, 0)[:, None]
    n = tl.load(counts_ptr + rows, rows < row_count, 0).to(tl.float64)[:, None]
    a, span = (n + 1) * tl.minimum(q, 1 - q), tl.sqrt(n)
    start = _densest_start(a, n, span)
    cell = tl.floor(start) + columns[None, :]
    low, high = tl.maximum(cell, start), tl.minimum(cell + 1, start + span)
    is_valid = (q >= 0) & (q <= 1) & (n > 0)
    overlaps = is_valid & (high - low > n * SLIVER)

    weight = tl.zeros_like(cell)
    for node in tl.static_range(NODE_COUNT):
        t = low + tl.full((), NODES[node], tl.float64) * (high - low)
        weight += tl.full((), NODE_WEIGHTS[node], tl.float64) * _density(t, a, n)
    weight *= a * (high - low)
    if any_lane(overlaps & (cell == 0)):
        first = _mass_below(tl.minimum(high, n / 2), a, n) - _mass_below(low, a, n)
        weight = tl.where(cell == 0, first, weight)

    offsets, place = rows[:, None] * width + columns[None, :], tl.where(q > 0.5, n - 1 - cell, cell)
    tl.store(weights_ptr + offsets, tl.where(is_valid, tl.where(overlaps, weight, 0), math.nan), inside)
    tl.store(places_ptr + offsets, tl.where(overlaps & (weight > 0), place, -1).to(tl.int64), inside)


@triton.jit
def _densest_start(a: tl.tensor, n: tl.tensor, span: tl.tensor) -> tl.tensor:
    """A row's lanes each try one point, so a round does the work of several halvings."""
    start, step, lane = tl.zeros_like(n), n - span, tl.arange(0, COLUMNS)[None, :]
    for _ in range(SEARCH_ROUNDS):
        step /= COLUMNS
        t = start + lane * step
        rises = (a - 1) * tl.log((t + span) / t) > (n - a) * tl.log((n - t) / (n - t - span))
        start += tl.max(tl.where(rises, lane, 0), 1, keep_dims=True) * step
    return start


@triton.jit
def _density(t: tl.tensor, a: tl.tensor, n: tl.tensor) -> tl.tensor:
    middle = tl.maximum(a * n / (n + 1), 0.5)
    return tl.exp((a - 1) * tl.log(t / middle) + (n - a) * tl.log((n - t) / (n - middle)))


@triton.jit
def _mass_below(t: tl.tensor, a: tl.tensor, n: tl.tensor) -> tl.tensor:
    series = tl.zeros_like(t) + 1
    for term in range(SERIES_TERMS - 1, -1, -1):
        series = 1 + series * (n + 1 + term) / (a + 1 + term) * (t / n)
    return tl.where(t > 0, t * (1 - t / n) * _density(t, a, n) * series, 0)
