"""Launching Triton kernels cheaply, and the addressing that they share."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import triton
import triton.language as tl

from gradops._core.private.triton import Run, launcher
from gradops._core.variants import stand_in

MOST_WARPS = 16 if torch.version.hip else 32
"""The most warps that a program may have. It has at most 1,024 threads, and AMD's warps have 64."""
THREADS_A_WARP = 64 if torch.version.hip else 32
MOST_PROGRAMS = 2**31 - 1
# Fetching tiles ahead takes more shared memory than AMD has.
CAN_FETCH_AHEAD = not torch.version.hip
INTERPRETED = triton.knobs.runtime.interpret
CAN_RUN_PTX = not torch.version.hip and not INTERPRETED
_SEVERAL_GPUS = torch.cuda.device_count() > 1


class Launch:
    """A Triton kernel with its grid, its integers and its constants fixed.

    Keep one and call it again, as `plan` does, and it takes less host time than `kernel[grid](...)`. All that
    is left to look up is the device, and the tensors' types and alignment.

    Args:
        kernel: A function under `triton.jit`, with its tensors and floats before its other parameters.
        programs: The size of the grid, which has one dimension.
        **fixed: The kernel's trailing integers and constants by name, and Triton's options such as
            `num_warps`. Products are fused into sums unless these include `enable_fp_fusion=False`.
    """

    def __init__(self, kernel: Any, programs: int, **fixed: Any) -> None:
        self.kernel = kernel
        self.programs = programs
        self.fixed = {"enable_fp_fusion": True, **fixed}  # Triton's own default varies with its version
        self._compiled: dict[tuple[Any, ...], Run] = {}

    def __call__(self, *args: Any) -> None:
        """Launch the kernel on the current stream.

        Args:
            *args: The kernel's leading arguments, which are tensors, floats or None. The first is a tensor,
                and sets the device.
        """
        device = args[0].get_device()
        if device < 0 or INTERPRETED:  # CPU tensors are for the checker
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
        if run is None:
            run = self._load(device, args)
            if aligned:
                self._compiled[tuple(key)] = run
        run(values)

    def compile(self, *args: Any) -> Any:
        """Triton's compiled kernel for these arguments, from its cache if it has one."""
        stand_ins = {name: stand_in(each) for name, each in self.fixed.items()}
        return self.kernel.warmup(*args, grid=(self.programs,), **stand_ins)

    def _load(self, device: int, args: Sequence[Any]) -> Run:
        if self.programs > MOST_PROGRAMS:
            raise ValueError(
                f"the input must fit in {MOST_PROGRAMS} GPU programs, but needs {self.programs}; split it"
            )
        parameters = [*self.kernel.signature.parameters.values()][len(args) :]
        trailing = [self.fixed.get(each.name, each.default) for each in parameters]
        with torch.cuda.device(device):
            run = launcher(self.compile(*args), device, self.programs, trailing)
        return partial(_run_on, device, run) if _SEVERAL_GPUS else run


def _run_on(device: int, run: Run, operands: Sequence[Any]) -> None:
    if device == torch.cuda.current_device():
        run(operands)
    else:
        with torch.cuda.device(device):
            run(operands)


def at_most_registers(count: int) -> dict[str, int]:
    """The options for a `Launch` that cap a thread's registers at `count`, so that more programs run at once.

    Only NVIDIA has such an option, so elsewhere the dict is empty.
    """
    return {"maxnreg": count} if CAN_RUN_PTX else {}


def arithmetic_type(dtype: torch.dtype) -> tl.dtype:
    """Triton's type to compute in: `tl.float64` for torch's float64, and `tl.float32` for any other."""
    return tl.float64 if dtype == torch.float64 else tl.float32


def index_type(count: int) -> tl.dtype:
    """`tl.int32` if that holds `count`, since it divides several times faster, and otherwise `tl.int64`."""
    return tl.int32 if count < 2**31 else tl.int64


@triton.jit
def block_range(block: tl.tensor, SIZE: tl.constexpr) -> tl.tensor:
    """In a kernel: the `SIZE` indices of the block with this number, as int64."""
    return tl.cast(block, tl.int64) * SIZE + tl.arange(0, SIZE)


@triton.jit
def widened(values: tl.tensor) -> tl.tensor:
    """In a kernel: float64 values as they are, and any others as float32. A store rounds them back."""
    return values.to(tl.float64 if values.dtype == tl.float64 else tl.float32)


@triton.jit
def offset_of(index: tl.tensor, sizes: tl.tuple, strides: tl.tuple) -> tl.tensor:
    """In a kernel: where each of these rows starts in a tensor, as an int64 offset.

    Args:
        index: The rows' numbers, counted in row-major order over `sizes`.
        sizes: The first result of `split_rows`.
        strides: The tensor's strides, from `split_rows`.
    """
    offset = tl.zeros_like(index).to(tl.int64)
    for dim in tl.static_range(len(sizes) - 1, 0, -1):
        offset += (index % sizes[dim]).to(tl.int64) * strides[dim]
        index //= sizes[dim]
    return offset + index.to(tl.int64) * strides[0]


@triton.jit
def round_down(number: tl.tensor, MULTIPLE: tl.constexpr) -> tl.tensor:
    """In a kernel: the number, rounded down to a multiple of `MULTIPLE`.

    Where it is a multiple already, this is how the compiler comes to know that, and so can load in vectors.
    """
    return number // MULTIPLE * MULTIPLE


@triton.jit
def tile_offsets(rows: tl.tensor, columns: tl.tensor, sizes: tl.tuple, strides: tl.tuple) -> tl.tensor:
    """In a kernel: where the cells of a tile lie in a tensor, as offsets of shape (rows, columns).

    Args:
        rows: The numbers of the tile's rows.
        columns: Its places along each row.
        sizes: The first result of `split_rows`.
        strides: The tensor's strides, from `split_rows`.
    """
    return offset_of(rows, sizes, strides)[:, None] + columns[None, :] * strides[len(sizes)]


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
def anchored(indices: tl.tensor) -> tl.tensor:
    """Through a load that reads nothing, since Triton keeps a loaded tensor's layout. None may be negative.

    Without one, values that are joined into a tile are exchanged between threads at every join.
    """
    nowhere = tl.full((), 0, tl.int64).to(tl.pointer_type(tl.int32))
    return indices + tl.load(nowhere + indices, indices < 0, 0)


@triton.jit
def any_lane(flags: tl.tensor) -> tl.tensor:
    """Whether any flag is set. Keep it in a variable: as a `while` condition it can crash Triton."""
    return tl.max(flags.to(tl.int32)) > 0


@triton.jit
def own_rows(row_count: tl.int64, length: tl.int64, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tl.tuple:
    """In a kernel: this program's rows, its columns, and a mask of the cells that exist.

    It is for tiles that hold whole rows, launched as `cdiv(row_count, ROWS)` programs.

    Args:
        row_count: How many rows there are in all.
        length: The length of a row.
        ROWS: The rows in a tile, which is a power of two.
        COLUMNS: The columns in a tile, which is a power of two and at least `length`.
    """
    rows, columns = block_range(tl.program_id(0), ROWS), block_range(0, COLUMNS)
    return rows, columns, (rows < row_count)[:, None] & (columns < length)[None, :]


@triton.jit
def stacked(parts: tl.tuple) -> tl.tensor:
    """With a dimension for each bit of a part's number. Reshaping sooner converts each part's layout."""
    if len(parts) == 1:
        return parts[0]
    else:
        joined: tl.tuple = ()
        for part in tl.static_range(len(parts) // 2):
            joined += (tl.join(parts[part], parts[len(parts) // 2 + part]),)
        return stacked(joined)
