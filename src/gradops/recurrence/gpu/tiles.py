"""How the generated kernels read and write. A thread walks one lane, with a tile of steps in registers.

An operand's `rows` are where each lane starts. Its `stride` in time is None where steps are neighbours:
then threads read along time, and exchange what they have read. The eviction hints were chosen by timing.
"""

import triton
import triton.language as tl

from gradops._core.gpu import offset_of, round_down, stacked


@triton.jit
def rows_of(strides: tl.tuple, lane: tl.tensor, sizes: tl.tuple, VECTOR: tl.constexpr) -> tl.tensor:
    offsets = offset_of(lane, sizes, strides)
    return round_down(offsets, VECTOR) if strides[-1] is None else offsets


@triton.jit
def load_tile(
    pointer: tl.tensor,
    rows: tl.tensor,
    strides: tl.tuple,
    tile: tl.tensor,
    length: tl.tensor,
    STEPS: tl.constexpr,
) -> tl.tensor:
    """Steps from `length` on hold anything."""
    offsets, exists = _cells(rows, strides[-1], tile, length, STEPS)
    return tl.load(pointer + offsets, mask=exists, eviction_policy="evict_last")


@triton.jit
def steps_of(cells: tl.tensor, STEPS: tl.constexpr, DTYPE: tl.constexpr) -> tl.tuple:
    """A tensor of lanes for each step of a loaded tile."""
    if len(cells.shape) == 1:
        cells = tl.trans(tl.reshape(cells, [STEPS, cells.numel // STEPS]))
    return _unstacked(cells, STEPS, DTYPE)


@triton.jit
def store_tile(
    pointer: tl.tensor,
    rows: tl.tensor,
    strides: tl.tuple,
    tile: tl.tensor,
    length: tl.tensor,
    steps: tl.tuple,
) -> None:
    offsets, exists = _cells(rows, strides[-1], tile, length, len(steps))
    parts: tl.tuple = ()
    for step in tl.static_range(len(steps)):
        parts += (tl.broadcast_to(steps[step], rows.shape).to(pointer.dtype.element_ty),)
    cells = tl.reshape(stacked(parts), [rows.shape[0], len(steps)])
    if strides[-1] is not None:
        cells = tl.reshape(tl.trans(cells), [cells.numel])
    tl.store(pointer + offsets, cells, mask=exists, eviction_policy="evict_first")


@triton.jit
def steps_in(tile: tl.tensor, length: tl.tensor, STEPS: tl.constexpr) -> tl.tensor:
    return tl.minimum(length - tile * STEPS, STEPS).to(tl.int32)


@triton.jit
def _cells(
    rows: tl.tensor, stride: tl.tensor, tile: tl.tensor, length: tl.tensor, STEPS: tl.constexpr
) -> tl.tuple:
    """Across lanes they are flat, since that alone makes every Triton deal one lane to each thread."""
    step = tl.arange(0, STEPS)
    exists = step < steps_in(tile, length, STEPS)
    if stride is None:
        return rows[:, None] + (tile * STEPS + step)[None, :], exists[None, :]
    else:
        offsets = (rows + tile * STEPS * stride)[None, :] + (step.to(tl.int64) * stride)[:, None]
        exists = tl.broadcast_to(exists[:, None], offsets.shape)
        return tl.reshape(offsets, [offsets.numel]), tl.reshape(exists, [offsets.numel])


@triton.jit
def _unstacked(cells: tl.tensor, STEPS: tl.constexpr, DTYPE: tl.constexpr) -> tl.tuple:
    if STEPS == 1:
        return (tl.reshape(cells, [cells.shape[0]]).to(DTYPE),)
    else:
        earlier, later = tl.split(tl.permute(tl.reshape(cells, [cells.shape[0], 2, STEPS // 2]), (0, 2, 1)))
        return _unstacked(earlier, STEPS // 2, DTYPE) + _unstacked(later, STEPS // 2, DTYPE)
