"""Converts and checks in one pass, in Triton."""

import math

import triton
import triton.language as tl
from torch import Tensor

from gradops._core.gpu import Launch, index_type, offset_of, widened
from gradops._core.layout import Ints, Layout, cdiv, layout_of, merge_dimensions, plan
from gradops._core.masks import reference

TILE_BYTES = 8192
ASSERTING = {"debug": True, "sanitize_overflow": False}
"""The launch options that keep a kernel's own assertions, and add no others."""

_MASK_ASSERTION = tl.constexpr(reference.MASK_ASSERTION)
_FLAGS_ASSERTION = tl.constexpr(reference.FLAGS_ASSERTION)


def to_bool(values: Tensor, name: str, rate: str | None, out: Tensor) -> None:
    if values.is_cpu:  # Triton's interpreter skips assertions
        reference.check(values, name, rate)
    _plan(rate is None, values.itemsize, layout_of(values), out.stride())(values, out)


@plan
def _plan(is_mask: bool, itemsize: int, values: Layout, out_strides: Ints) -> Launch:
    in_memory_order = sorted(range(len(out_strides)), key=lambda dim: -out_strides[dim])
    sizes, strides = merge_dimensions(*[[each[dim] for dim in in_memory_order] for each in values])
    count, tile = math.prod(sizes), TILE_BYTES // max(itemsize, 4)
    return Launch(
        _to_bool,
        cdiv(count, tile),
        count=count,
        sizes=(0, *sizes[1:]),  # the first is never read, so it need not compile a variant
        strides=strides,
        IS_MASK=is_mask,
        TILE=tile,
        NUMBER=index_type(count + tile),
        **ASSERTING,
    )


@triton.jit(do_not_specialize=["count"])
def _to_bool(
    values_ptr: tl.tensor,
    out_ptr: tl.tensor,
    count: tl.int64,
    sizes: tl.tuple,
    strides: tl.tuple,
    IS_MASK: tl.constexpr,
    TILE: tl.constexpr,
    NUMBER: tl.constexpr,
) -> None:
    first = tl.program_id(0).to(NUMBER) * TILE
    index = first + tl.arange(0, TILE)
    source, target = values_ptr + offset_of(index, sizes, strides), out_ptr + index
    if first + TILE <= count:  # with no bound to test, it moves whole vectors
        _convert(source, target, None, IS_MASK)
    else:
        _convert(source, target, index < count, IS_MASK)


@triton.jit
def _convert(source: tl.tensor, target: tl.tensor, exists: tl.tensor, IS_MASK: tl.constexpr) -> None:
    values = tl.load(source) if exists is None else tl.load(source, exists, 0)
    tl.store(target, values != 0, exists)
    if IS_MASK:
        assert_mask(values)
    else:
        assert_flags(are_flags(values))


@triton.jit
def are_flags(flags: tl.tensor) -> tl.tensor:
    """Which are whole numbers >= 0. Load masked lanes as 0."""
    if flags.dtype.is_floating():
        wide = widened(flags)
        return (wide >= 0) & (wide - tl.floor(wide) == 0)
    elif flags.dtype.is_int_signed():
        return flags >= 0
    else:
        return tl.full(flags.shape, True, tl.int1)


@triton.jit
def assert_mask(mask: tl.tensor) -> None:
    """Launch with `ASSERTING`."""
    full: tl.constexpr = 255 if mask.dtype == tl.uint8 else 1
    tl.device_assert((mask == 0) | (mask == 1) | (mask == full), _MASK_ASSERTION)


@triton.jit
def assert_flags(are_valid: tl.tensor) -> None:
    """Launch with `ASSERTING`."""
    tl.device_assert(are_valid, _FLAGS_ASSERTION)
