"""The arithmetic of each reduction."""

import math

import triton
import triton.language as tl

from gradops._core.gpu import run_sums


@triton.constexpr_function
def identity(reduce: str, dtype: tl.dtype) -> float:
    if reduce in ("sum", "mean"):
        return 0
    if dtype.is_int():
        return dtype.get_int_max_value() if reduce == "min" else dtype.get_int_min_value()
    return math.inf if reduce == "min" else -math.inf


@triton.jit
def combined(total: tl.tensor, term: tl.tensor, REDUCE: tl.constexpr) -> tl.tensor:
    if REDUCE == "sum" or REDUCE == "mean":
        total += term
    elif REDUCE == "min":
        total = tl.minimum(total, term, tl.PropagateNan.ALL)
    else:
        total = tl.maximum(total, term, tl.PropagateNan.ALL)
    return total


@triton.jit
def _least_in_run(total: tl.tensor, key: tl.tensor, term: tl.tensor, next_key: tl.tensor) -> tl.tuple:
    return tl.where(key == next_key, tl.minimum(total, term, tl.PropagateNan.ALL), term), next_key


@triton.jit
def _most_in_run(total: tl.tensor, key: tl.tensor, term: tl.tensor, next_key: tl.tensor) -> tl.tuple:
    return tl.where(key == next_key, tl.maximum(total, term, tl.PropagateNan.ALL), term), next_key


@triton.jit
def _add_fours_in_run(
    a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor, key: tl.tensor,
    e: tl.tensor, f: tl.tensor, g: tl.tensor, h: tl.tensor, next_key: tl.tensor,
) -> tl.tuple:  # fmt: skip
    same = key == next_key
    lower = tl.where(same, a + e, e), tl.where(same, b + f, f)
    return lower[0], lower[1], tl.where(same, c + g, g), tl.where(same, d + h, h), next_key


@triton.jit
def _run_sums_of_fours(terms: tl.tensor, keys: tl.tensor) -> tl.tensor:
    """Threads exchange a key once for each vector, and not for each cell."""
    evens, odds = tl.split(tl.reshape(terms, (terms.shape[0], terms.shape[1] // 4, 2, 2)))
    a, c = tl.split(evens)
    b, d = tl.split(odds)
    a, b, c, d, _ = tl.associative_scan((a, b, c, d, tl.broadcast_to(keys, a.shape)), 0, _add_fours_in_run)
    return tl.reshape(tl.join(tl.join(a, c), tl.join(b, d)), terms.shape)


@triton.jit
def running_totals(
    terms: tl.tensor, keys: tl.tensor, REDUCE: tl.constexpr, VECTOR: tl.constexpr
) -> tl.tensor:
    """Down the rows of a tile. They restart wherever the key changes."""
    each_key = tl.broadcast_to(keys, terms.shape)
    if REDUCE == "sum" or REDUCE == "mean":
        totals = _run_sums_of_fours(terms, keys) if VECTOR >= 4 else run_sums(terms, each_key, 0)
    elif REDUCE == "min":
        totals = tl.associative_scan((terms, each_key), 0, _least_in_run)[0]
    else:
        totals = tl.associative_scan((terms, each_key), 0, _most_in_run)[0]
    return totals


@triton.jit
def store_finished(
    out_ptr: tl.tensor, total: tl.tensor, length: tl.tensor, mask: tl.tensor, REDUCE: tl.constexpr
) -> None:
    result = total
    if REDUCE == "mean":
        divisor = length.to(total.dtype)
        share = 1 / divisor
        result = total * share
        if out_ptr.dtype.element_ty == total.dtype:
            # Correcting by the remainder makes it exact where it can be, for less than a division.
            exact = tl.fma(tl.fma(-result, divisor, total), share, result)
            result = tl.where(tl.abs(result) < float("inf"), exact, result)
    tl.store(out_ptr, result, mask)
