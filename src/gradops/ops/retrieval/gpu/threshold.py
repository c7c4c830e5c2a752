"""The sigmoid weights that sum to k, by the search that the reference describes.

A program keeps the first tile of its lists in registers, and reads any others again in each round.
"""

import math

import triton
import triton.language as tl
from torch import Tensor

from gradops.ops.retrieval import reference
from gradops.ops.retrieval.gpu.lists import (
    LOG2_E,
    dense,
    flat_rows,
    inverse_temperature,
    list_launch,
    own_lists,
    tail_and_bulk,
)

_FIRST_STEP, _HALVINGS = tl.constexpr(reference.FIRST_STEP), tl.constexpr(reference.HALVINGS)
_ROUNDS = tl.constexpr(reference.HALVINGS + reference.NEWTON_STEPS)
_SATURATED, _LEAST_SLOPE = tl.constexpr(reference.SATURATED), tl.constexpr(reference.LEAST_SLOPE)


def top_weights(scores: Tensor, temperature: Tensor, k: int, weights: Tensor, rest: Tensor) -> None:
    (temperatures, stride), length = flat_rows(temperature, scores), scores.shape[-1]
    launch = list_launch(weigh, scores.numel() // length, length, k=min(k, length), temperature_stride=stride)
    launch(scores.contiguous(), temperatures, weights, rest)


def top_weights_backward(
    grad: Tensor, weights: Tensor, rest: Tensor, temperature: Tensor, out: Tensor
) -> None:
    (temperatures, stride), length = flat_rows(temperature, out), out.shape[-1]
    launch = list_launch(weigh_backward, out.numel() // length, length, temperature_stride=stride)
    launch(out, temperatures, *dense(grad, weights, rest))


@triton.jit
def _tile(lists: tl.tuple, done: tl.tensor) -> tl.tensor:
    pointers, exists, columns, length = lists
    return tl.load(pointers + done, exists & (done + columns < length), -math.inf)


@triton.jit
def _count_from(lists: tl.tuple, head: tl.tensor, least: tl.tensor) -> tl.tensor:
    counts = (head >= least).to(tl.int32)
    for done in range(head.shape[1], lists[3], head.shape[1]):
        counts += (_tile(lists, done) >= least).to(tl.int32)
    return tl.sum(counts, 1, keep_dims=True)


@triton.jit
def _float_at(place: tl.tensor, TYPE: tl.constexpr) -> tl.tensor:
    """The float that has this place among all floats, in ascending order."""
    sign = tl.full([], 1, place.dtype) << (TYPE.primitive_bitwidth - 1)
    return tl.where(place >= sign, place ^ sign, ~place).to(TYPE, bitcast=True)


@triton.jit
def _edge(lists: tl.tuple, head: tl.tensor, k: tl.tensor) -> tl.tuple:
    """The k-th highest score, which is found bit by bit, and the next."""
    BITS: tl.constexpr = head.dtype.primitive_bitwidth
    place = tl.zeros([head.shape[0], 1], tl.uint64 if BITS == 64 else tl.uint32)
    bit = tl.full([], 1, place.dtype) << (BITS - 1)
    for _ in range(BITS):
        place = tl.where(
            _count_from(lists, head, _float_at(place | bit, head.dtype)) >= k, place | bit, place
        )
        bit >>= 1
    last_in = _float_at(place, head.dtype)
    lower = tl.where(head < last_in, head, -math.inf)
    for done in range(head.shape[1], lists[3], head.shape[1]):
        score = _tile(lists, done)
        lower = tl.maximum(lower, tl.where(score < last_in, score, -math.inf))
    return last_in, tl.where(_count_from(lists, head, last_in) > k, last_in, tl.max(lower, 1, keep_dims=True))


@triton.jit
def _sigmoids(score: tl.tensor, last_in: tl.tensor, scale: tl.tensor, shift: tl.tensor) -> tl.tuple:
    logits = (score - last_in) * scale + shift
    tail, bulk = tail_and_bulk(logits * tl.full([], LOG2_E, score.dtype))
    return logits > 0, tail, bulk


@triton.jit
def weigh(
    scores: tl.tensor,
    temperatures: tl.tensor,
    weights: tl.tensor,
    rest: tl.tensor,
    row_count: tl.int64,
    length: tl.int32,
    k: tl.int32,
    temperature_stride: tl.int32,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    rows, exists, columns, cells = own_lists(row_count, length, ROWS, COLUMNS)
    lists = scores + cells, exists, columns, length
    head, scale = _tile(lists, 0), inverse_temperature(temperatures + rows * temperature_stride, exists)
    last_in, first_out = _edge(lists, head, k)

    shift = tl.minimum((last_in - first_out) * scale / 2, _SATURATED)
    step = tl.full([], _FIRST_STEP, head.dtype)
    for number in range(_ROUNDS):
        is_above, tail, bulk = _sigmoids(head, last_in, scale, shift)
        above, tails, slopes = is_above.to(tl.int32), tl.where(is_above, -tail, tail), tail * bulk
        for done in range(COLUMNS, length, COLUMNS):
            is_above, tail, bulk = _sigmoids(_tile(lists, done), last_in, scale, shift)
            above += is_above.to(tl.int32)
            tails += tl.where(is_above, -tail, tail)
            slopes += tail * bulk
        excess = (tl.sum(above, 1, keep_dims=True) - k) + tl.sum(tails, 1, keep_dims=True)
        if number < _HALVINGS:
            shift -= tl.where(excess > 0, step, tl.where(excess < 0, -step, 0))
            step /= 2
        else:
            shift -= excess / tl.maximum(tl.sum(slopes, 1, keep_dims=True), _LEAST_SLOPE)

    is_cut = first_out > -math.inf
    for done in range(0, length, COLUMNS):
        score, inside = _tile(lists, done), exists & (done + columns < length)
        is_above, tail, bulk = _sigmoids(score, last_in, scale, shift)
        is_above = tl.where(is_cut, is_above, score != -math.inf)
        tail, bulk = tl.where(is_cut, tail, 0), tl.where(is_cut, bulk, 1)
        tl.store(weights + cells + done, tl.where(is_above, bulk, tail), inside)
        tl.store(rest + cells + done, tl.where(is_above, tail, bulk), inside)


@triton.jit
def weigh_backward(
    out: tl.tensor,
    temperatures: tl.tensor,
    grad: tl.tensor,
    weights: tl.tensor,
    rest: tl.tensor,
    row_count: tl.int64,
    length: tl.int32,
    temperature_stride: tl.int32,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    rows, exists, columns, cells = own_lists(row_count, length, ROWS, COLUMNS)
    scale = inverse_temperature(temperatures + rows * temperature_stride, exists)
    moved, slopes = tl.zeros(cells.shape, scale.dtype), tl.zeros(cells.shape, scale.dtype)
    for done in range(0, length, COLUMNS):
        inside = exists & (done + columns < length)
        slope = tl.load(weights + cells + done, inside, 0) * tl.load(rest + cells + done, inside, 0)
        moved += slope * tl.load(grad + cells + done, inside, 0)
        slopes += slope
    mean = tl.sum(moved, 1, keep_dims=True) / tl.maximum(tl.sum(slopes, 1, keep_dims=True), _LEAST_SLOPE)
    for done in range(0, length, COLUMNS):
        inside = exists & (done + columns < length)
        slope = tl.load(weights + cells + done, inside) * tl.load(rest + cells + done, inside)
        tl.store(out + cells + done, slope * (tl.load(grad + cells + done, inside) - mean) * scale, inside)
