"""Launching Triton kernels cheaply, and the addressing that they share."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import triton
import triton.language as tl

from gradops._core.layout import Ints, Layout, next_power_of_two, split_rows
from gradops._core.private.triton import HAS_DIRECT_LAUNCH, Run, direct_launch

# A program has at most 1,024 threads, and AMD's warps have 64.
MOST_WARPS = 16 if torch.version.hip else 32
MOST_PROGRAMS = 2**31 - 1
# Fetching tiles ahead takes more shared memory than AMD has.
CAN_FETCH_AHEAD = not torch.version.hip
CAN_RUN_PTX = not torch.version.hip and not triton.knobs.runtime.interpret
_SEVERAL_GPUS = torch.cuda.device_count() > 1


class Launch:
    """A kernel with its grid, integers and constants fixed by name.

    Call it with the kernel's leading arguments: tensors (the first sets the device), None and floats.
    What is left of Triton's specialisation is then the device and the tensors' types and alignment,
    which is far quicker to look up than `kernel[grid](...)`.
    """

    def __init__(self, kernel: Any, programs: int, **fixed: Any) -> None:
        self.kernel = kernel
        self.programs = programs
        self.fixed = fixed
        self._trailing = tuple(fixed[name] for name in kernel.arg_names if name in fixed)
        self._compiled: dict[tuple[Any, ...], Run] = {}

    def __call__(self, *args: Any) -> None:
        device = args[0].get_device()
        if device < 0:  # CPU tensors, for the interpreter, which a subclass's `through_triton` cannot serve
            self.kernel[(self.programs,)](*args, **self.fixed)
            return
        # Only launches with every pointer aligned are remembered, which leaves the types to tell apart.
        key, values, address_bits = [device], [], 0
        for arg in args:
            if arg is None or type(arg) is float:
                key.append(arg is None)
                values.append(arg)
            else:
                key.append(arg.dtype)
                values.append(address := arg.data_ptr())
                address_bits |= address
        aligned = not address_bits & 15
        run = self._compiled.get(tuple(key)) if aligned else None
        if run:
            run(values)
            return
        if self.programs > MOST_PROGRAMS:
            raise ValueError(
                f"the input must fit in {MOST_PROGRAMS} GPU programs, but needs {self.programs}; split it"
            )
        with torch.cuda.device(device):
            compiled = self.through_triton(*args)
            if aligned and compiled is not None and HAS_DIRECT_LAUNCH:
                run = direct_launch(compiled, device, self.programs, self._trailing)
                self._compiled[tuple(key)] = partial(_run_on, device, run) if _SEVERAL_GPUS else run

    def through_triton(self, *args: Any) -> Any:
        """Compiles if need be, launches, and returns the compiled kernel."""
        return self.kernel[(self.programs,)](*args, **self.fixed)


def _run_on(device: int, run: Run, operands: Sequence[Any]) -> None:
    if device == torch.cuda.current_device():
        run(operands)
    else:
        with torch.cuda.device(device):
            run(operands)


def tile_shape(elements: int, row_count: int, length: int, strides: Ints) -> tuple[int, int]:
    """Rows and columns of a tile, for an operand with these strides from `split_rows`.

    A tile takes as much of a row as it can, unless it is neighbouring rows that lie side by side in memory.
    """
    side_by_side = min(32, next_power_of_two(row_count), max(elements // 2, 1)) if strides[-1] > 1 else 1
    columns = min(next_power_of_two(length), elements // side_by_side)
    return elements // columns, columns


def vector_rows(
    dtype: torch.dtype, dim: int, out: Layout, *inputs: Layout | None
) -> tuple[int, Ints, tuple[Ints, ...]]:
    """How many neighbours along a row one access can move, then `split_rows` of the output and the inputs.

    An input that is constant along `dim` loses its last stride. Triton itself sees only multiples of 16, so
    `tile_offsets` tells it that rows of, say, 1,500 floats start on whole vectors too.
    """
    length = out[0][dim]
    sizes, first, *others = split_rows(out[0], dim, out, *inputs)
    strides = first, *[each if each[-1] else each[:-1] for each in others]
    row_strides = [stride for each in strides if len(each) > len(sizes) for stride in each[:-1]]
    return math.gcd(16 // dtype.itemsize, length, *row_strides), sizes, strides


def rows_side_by_side(dim: int, layout: Layout) -> int:
    """How many rows along `dim` are neighbours in memory, in this input or in a contiguous output."""
    shape, _ = layout
    sizes, strides = split_rows(shape, dim, layout)
    in_input = sizes[-1] if 0 < strides[-2] < strides[-1] else 1
    return max(in_input, math.prod(shape[len(shape) + dim + 1 :]))


def arithmetic_type(dtype: torch.dtype) -> tl.dtype:
    return tl.float64 if dtype == torch.float64 else tl.float32


def index_type(count: int) -> tl.dtype:
    """Dividing in 32 bits is several times faster."""
    return tl.int32 if count < 2**31 else tl.int64


@triton.jit
def block_range(block: tl.tensor, SIZE: tl.constexpr) -> tl.tensor:
    """The indices of one block, in 64 bits."""
    return tl.cast(block, tl.int64) * SIZE + tl.arange(0, SIZE)


@triton.jit
def widened(values: tl.tensor) -> tl.tensor:
    """In the type to compute in: float64 stays, and the rest become float32. A store rounds them back."""
    return values.to(tl.float64 if values.dtype == tl.float64 else tl.float32)


@triton.jit
def offset_of(index: tl.tensor, sizes: tl.tuple, strides: tl.tuple) -> tl.tensor:
    """Where element `index`, counted in row-major order over `sizes`, lies in memory."""
    offset = tl.zeros_like(index).to(tl.int64)
    for dim in tl.static_range(len(sizes) - 1, 0, -1):
        offset += (index % sizes[dim]).to(tl.int64) * strides[dim]
        index //= sizes[dim]
    return offset + index.to(tl.int64) * strides[0]


@triton.jit
def round_down(number: tl.tensor, MULTIPLE: tl.constexpr) -> tl.tensor:
    """Where the number is a multiple already, this is how the compiler comes to know it."""
    return number // MULTIPLE * MULTIPLE


@triton.jit
def vector_range(SIZE: tl.constexpr, VECTOR: tl.constexpr) -> tl.tensor:
    """`arange`, contiguous only in vectors. Else a load of bytes would deal every thread 16 neighbours."""
    index = tl.arange(0, SIZE)
    return round_down(index, VECTOR) + index % VECTOR


@triton.jit
def block_rows(block: tl.tensor, sizes: tl.tuple, ROWS: tl.constexpr, VECTOR: tl.constexpr) -> tl.tensor:
    """The rows of one block. Across the divisions of `offset_of`, only a plain range stays contiguous."""
    return block * ROWS + vector_range(ROWS, VECTOR if len(sizes) == 1 else ROWS)


@triton.jit
def tile_offsets(
    rows: tl.tensor, columns: tl.tensor, sizes: tl.tuple, strides: tl.tuple, VECTOR: tl.constexpr = 1
) -> tl.tensor:
    """The offsets of rows by columns, for the results of `split_rows` or `vector_rows`."""
    starts = offset_of(rows, sizes, strides)
    if VECTOR > 1:
        starts = round_down(starts, VECTOR)
    return starts[:, None] + columns[None, :] * strides[len(sizes)]


@triton.jit
def own_tile(row_count: tl.int64, length: tl.int64, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tl.tuple:
    """This program's rows and columns, where tiles cover a matrix, and which of its cells exist."""
    tiles = (length - 1) // COLUMNS + 1
    rows = block_range(tl.program_id(0) // tiles, ROWS)
    columns = block_range(tl.program_id(0) % tiles, COLUMNS)
    return rows, columns, (rows < row_count)[:, None] & (columns < length)[None, :]


@triton.jit
def _add_in_run(total: tl.tensor, key: tl.tensor, next_total: tl.tensor, next_key: tl.tensor) -> tl.tuple:
    return tl.where(key == next_key, total + next_total, next_total), next_key


@triton.jit
def run_sums(values: tl.tensor, keys: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    """Running sums that restart wherever the key changes. Equal keys must be adjacent."""
    return tl.associative_scan((values, keys), AXIS, _add_in_run)[0]


@triton.jit
def any_lane(flags: tl.tensor) -> tl.tensor:
    """Whether any flag is set. Keep it in a variable: as a `while` condition it can crash Triton."""
    return tl.max(flags.to(tl.int32)) > 0


@triton.jit
def own_rows(row_count: tl.int64, length: tl.int64, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tl.tuple:
    """This program's rows and columns, where a tile holds whole rows, and which of its cells exist."""
    rows, columns = block_range(tl.program_id(0), ROWS), block_range(0, COLUMNS)
    return rows, columns, (rows < row_count)[:, None] & (columns < length)[None, :]
