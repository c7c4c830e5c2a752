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
def running_totals(terms: tl.tensor, keys: tl.tensor, REDUCE: tl.constexpr) -> tl.tensor:
    """Down the rows of a tile. They restart wherever the key changes."""
    keys = tl.broadcast_to(keys, terms.shape)
    if REDUCE == "sum" or REDUCE == "mean":
        totals = run_sums(terms, keys, 0)
    elif REDUCE == "min":
        totals = tl.associative_scan((terms, keys), 0, _least_in_run)[0]
    else:
        totals = tl.associative_scan((terms, keys), 0, _most_in_run)[0]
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
