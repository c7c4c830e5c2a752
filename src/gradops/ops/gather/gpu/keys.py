"""Sorts an index as keys of as few bytes as will do, since a radix sort takes a pass for each byte.

A narrow key is stored less half its type's range, so that the whole range counts and the order stays.
The key `choices` stands for every index that is out of range.
"""

import math
from functools import partial

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradops._core.gpu import Launch, block_range, offset_of
from gradops._core.layout import Layout, cdiv, layout_of, merge_dimensions, plan
from gradops._core.variants import are_few, hinted_if, unhinted

TILE = 1024


def sorted_keys(
    index: Tensor, items: int, choices: int, ids: Tensor | None = None
) -> tuple[Tensor, Tensor | None]:
    """Each item's keys, and where they came from. Given `ids`, it copies the index there, and checks it."""
    keys = index.new_empty((items, index.numel() // items), dtype=_key_type(choices))
    _plan(layout_of(index), choices, ids is not None)(index, keys, ids)
    return keys.sort(stable=True) if keys.shape[1] > 1 else (keys, None)


def _key_type(choices: int) -> torch.dtype:
    if choices < 2**16:
        return torch.int8 if choices < 2**8 else torch.int16
    return torch.int32 if choices < 2**31 else torch.int64


@plan
def _plan(index: Layout, choices: int, strict: bool) -> Launch:
    count = math.prod(index[0])
    hinted = partial(hinted_if, not are_few(count))
    sizes, strides = hinted(merge_dimensions(*index))
    return Launch(
        _make_keys,
        cdiv(count, TILE),
        count=hinted(count),
        choices=unhinted(choices),
        sizes=sizes,
        strides=strides,
        TILE=TILE,
        debug=strict,  # which keeps the assertion
        sanitize_overflow=False,
    )


@triton.constexpr_function
def _bias(dtype: tl.dtype) -> int:
    return 1 << dtype.primitive_bitwidth - 1 if dtype.primitive_bitwidth < 32 else 0


@triton.jit
def store_keys(keys_ptr: tl.tensor, choice: tl.tensor, mask: tl.tensor) -> None:
    tl.store(keys_ptr, choice - _bias(keys_ptr.dtype.element_ty), mask)


@triton.jit
def load_keys(keys_ptr: tl.tensor, mask: tl.tensor, choices: tl.tensor) -> tl.tensor:
    """In the type of `choices`, which is also what a masked one is."""
    key = tl.load(keys_ptr, mask)
    return tl.where(mask, key.to(choices.dtype) + _bias(key.dtype), choices)


@triton.jit
def _make_keys(
    index_ptr: tl.tensor,
    keys_ptr: tl.tensor,
    ids_ptr: tl.tensor,
    count: tl.int64,
    choices: tl.int64,
    sizes: tl.tuple,
    strides: tl.tuple,
    TILE: tl.constexpr,
) -> None:
    number = block_range(tl.program_id(0), TILE)
    real = number < count
    choice = tl.load(index_ptr + offset_of(number, sizes, strides), real).to(tl.int64)
    valid = (choice >= 0) & (choice < choices)
    choice = tl.where(valid, choice, choices)
    store_keys(keys_ptr + number, choice, real)
    if ids_ptr is not None:
        tl.store(ids_ptr + number, choice, real)
        tl.device_assert(valid | ~real, "gradops: segment id out of range")
