"""Sorts the ids, and finds each segment's length from the two ends of its run."""

import triton
import triton.language as tl
from torch import Tensor

from gradops._core.gpu import Launch, index_type
from gradops._core.layout import cdiv, plan
from gradops._core.variants import unhinted
from gradops.ops.gather.gpu.keys import load_keys, sorted_keys

TILE = 1024


def sort_ids(
    given: Tensor, size: int, rule: str, ids: Tensor, keys: Tensor, order: Tensor, lengths: Tensor
) -> None:
    entries = given.shape[-1]
    narrow_keys, wide_order = sorted_keys(given, given.numel() // entries, size, ids)
    _plan(given.numel(), entries, size)(keys, order, lengths.zero_(), narrow_keys, wide_order)


@plan
def _plan(count: int, entries: int, size: int) -> Launch:
    extent = unhinted((count, entries, size))
    return Launch(_measure_runs, cdiv(count, TILE), extent=extent, TILE=TILE, NUMBER=index_type(count + TILE))


@triton.jit
def _measure_runs(
    keys_ptr: tl.tensor,
    order_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    narrow_keys_ptr: tl.tensor,
    wide_order_ptr: tl.tensor,
    extent: tl.tuple,
    TILE: tl.constexpr,
    NUMBER: tl.constexpr,
) -> None:
    count, entries, size = extent
    number, none = tl.program_id(0).to(NUMBER) * TILE + tl.arange(0, TILE), tl.cast(size, tl.int32)
    real, place = number < count, (number % entries).to(tl.int32)
    key = load_keys(narrow_keys_ptr + number, real, none)
    starts = key != load_keys(narrow_keys_ptr + number - 1, real & (place > 0), none)
    ends = key != load_keys(narrow_keys_ptr + number + 1, real & (place + 1 < entries), none)
    entry = place if wide_order_ptr is None else tl.load(wide_order_ptr + number, real)
    tl.store(keys_ptr + number, key, real)
    tl.store(order_ptr + number, entry, real)
    lengths_ptr += (number // entries).to(tl.int64) * size + key
    share = tl.where(ends, place + 1, 0) - tl.where(starts, place, 0)
    tl.atomic_add(lengths_ptr, share, (starts | ends) & (key < none), sem="relaxed")
