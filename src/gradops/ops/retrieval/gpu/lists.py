"""What the kernels share: how whole lists are dealt to programs, their temperatures, and the sigmoid."""

import math
from typing import Any

import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra import libdevice

from gradops._core.arguments import unexpanded
from gradops.kit.gpu import Launch, block_range, cdiv, plan, unhinted

# A tile has one of these widths, and walks along a longer list.
WIDTHS = (16, 64, 256, 1024)
CELLS_A_WARP = 128
# So few lists cannot fill the GPU, so they all take the widest tile, and changing lengths compile nothing.
FEW_LISTS = 128

LOG2_E = tl.constexpr(math.log2(math.e))


def tile_width(row_count: int, length: int) -> int:
    return next((each for each in WIDTHS if each >= length and row_count > FEW_LISTS), WIDTHS[-1])


@plan
def list_launch(kernel: Any, row_count: int, length: int, **fixed: Any) -> Launch:
    """For a kernel in which each program has whole lists. Constants have upper-case names."""
    columns = tile_width(row_count, length)
    rows, warps = max(CELLS_A_WARP // columns, 1), cdiv(columns, CELLS_A_WARP)
    fixed |= {"row_count": row_count, "length": length}
    fixed = {name: each if name.isupper() else unhinted(each) for name, each in fixed.items()}
    return Launch(kernel, cdiv(row_count, rows), ROWS=rows, COLUMNS=columns, num_warps=warps, **fixed)


def dense(*tensors: Tensor | None) -> list[Tensor | None]:
    return [None if each is None else each.contiguous() for each in tensors]


def flat_rows(values: Tensor, lists: Tensor) -> tuple[Tensor, int]:
    """For a tensor with a value for each list: those values, and the stride from one to the next."""
    if unexpanded(values).numel() == 1:
        return values, 0
    return values.expand(*lists.shape[:-1], 1).contiguous(), 1


@triton.jit
def own_lists(row_count: tl.int64, length: tl.int32, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tl.tuple:
    """This program's rows and which exist, then the columns and offsets of its first tile."""
    rows, columns = block_range(tl.program_id(0), ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    return rows, rows < row_count, columns, rows * length + columns


@triton.jit
def inverse_temperature(pointers: tl.tensor, exists: tl.tensor) -> tl.tensor:
    """NaN for an invalid one."""
    temperature = tl.load(pointers, exists, 1)
    return tl.where((temperature > 0) & (temperature < math.inf), 1 / temperature, math.nan)


@triton.jit
def reciprocal(x: tl.tensor) -> tl.tensor:
    """Of a number from 1 up. In float32 it is one instruction, which is exact to the last bit but one."""
    return 1 / x if x.dtype == tl.float64 else libdevice.fast_dividef(tl.full(x.shape, 1, x.dtype), x)


@triton.jit
def tail_and_bulk(bits: tl.tensor) -> tl.tuple:
    """sigmoid(-|x|) and sigmoid(|x|), each with all its digits, from x log2(e)."""
    ratio = tl.exp2(tl.abs(bits) * -1)
    bulk = reciprocal(1 + ratio)
    return ratio * bulk, bulk
