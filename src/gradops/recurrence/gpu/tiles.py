"""How the generated kernels read and write. A thread walks one lane, with a chunk of steps in registers.

An operand's `rows` are each lane's first address, and the stride in time. That is None where steps are
neighbours: then threads read along time, and exchange what they have read.
"""

import triton
import triton.language as tl

from gradops._core.gpu import offset_of


@triton.jit
def rows_of(pointer: tl.tensor, strides: tl.tuple, lane: tl.tensor, sizes: tl.tuple) -> tl.tensor:
    return pointer + offset_of(lane, sizes, strides)


@triton.jit
def load_steps(
    rows: tl.tensor, stride: tl.tensor, start: tl.tensor, count: tl.tensor, CHUNK: tl.constexpr, DTYPE: tl.constexpr
) -> tl.tuple:
    """A tensor of lanes for each step of a chunk. Those from `count` on hold anything."""
    pointers, exists = _cells(rows, stride, start, count, CHUNK)
    tile = tl.load(pointers, mask=exists)
    if stride is not None:
        tile = tl.trans(tl.reshape(tile, [CHUNK, rows.shape[0]]))
    return _unstacked(tile.to(DTYPE), CHUNK)


@triton.jit
def store_steps(rows: tl.tensor, stride: tl.tensor, start: tl.tensor, count: tl.tensor, steps: tl.tuple) -> None:
    pointers, exists = _cells(rows, stride, start, count, len(steps))
    tile = tl.reshape(_stacked(steps, rows, 0, 1), [rows.shape[0], len(steps)]).to(rows.dtype.element_ty)
    if stride is not None:
        tile = tl.reshape(tl.trans(tile), [tile.numel])
    tl.store(pointers, tile, mask=exists)


@triton.jit
def _cells(rows: tl.tensor, stride: tl.tensor, start: tl.tensor, count: tl.tensor, CHUNK: tl.constexpr) -> tl.tuple:
    """Across lanes they are flat, since that alone makes every Triton deal one lane to each thread."""
    step = tl.arange(0, CHUNK)
    if stride is None:
        return rows[:, None] + (start + step)[None, :], (step < count)[None, :]
    else:
        pointers = (rows + start * stride)[None, :] + (step.to(tl.int64) * stride)[:, None]
        exists = tl.broadcast_to((step < count)[:, None], pointers.shape)
        return tl.reshape(pointers, [pointers.numel]), tl.reshape(exists, [pointers.numel])


@triton.jit
def _unstacked(tile: tl.tensor, COUNT: tl.constexpr) -> tl.tuple:
    if COUNT == 1:
        return (tl.reshape(tile, [tile.shape[0]]),)
    else:
        earlier, later = tl.split(tl.permute(tl.reshape(tile, [tile.shape[0], 2, COUNT // 2]), (0, 2, 1)))
        return _unstacked(earlier, COUNT // 2) + _unstacked(later, COUNT // 2)


@triton.jit
def _stacked(steps: tl.tuple, rows: tl.tensor, FIRST: tl.constexpr, EVERY: tl.constexpr) -> tl.tensor:
    """With a dimension for each bit of a step's number."""
    if EVERY == len(steps):
        return tl.broadcast_to(steps[FIRST], rows.shape)
    else:
        return tl.join(_stacked(steps, rows, FIRST, 2 * EVERY), _stacked(steps, rows, FIRST + EVERY, 2 * EVERY))
