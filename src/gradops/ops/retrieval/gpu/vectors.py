"""Scales vectors to length 1."""

import triton
import triton.language as tl
from torch import Tensor

from gradops.ops.retrieval.gpu.lists import list_launch, own_lists


def unit_vectors(x: Tensor, unit: Tensor, inverse_length: Tensor) -> None:
    list_launch(scale_to_unit, inverse_length.numel(), x.shape[-1])(x.contiguous(), unit, inverse_length)


@triton.jit
def scale_to_unit(
    x: tl.tensor,
    unit: tl.tensor,
    inverse_length: tl.tensor,
    row_count: tl.int64,
    length: tl.int32,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    rows, exists, columns, cells = own_lists(row_count, length, ROWS, COLUMNS)
    peaks, squares = tl.zeros(cells.shape, tl.float64), tl.zeros(cells.shape, tl.float64)
    for done in range(0, length, COLUMNS):
        values = tl.load(x + cells + done, exists & (done + columns < length), 0).to(tl.float64)
        peaks = tl.maximum(peaks, tl.abs(values))
    peak = tl.max(peaks, 1, keep_dims=True)
    peak = tl.where(peak == 0, 1, peak)  # dividing by it keeps the squares in range
    for done in range(0, length, COLUMNS):
        scaled = tl.load(x + cells + done, exists & (done + columns < length), 0).to(tl.float64) / peak
        squares += scaled * scaled
    total = tl.sum(squares, 1, keep_dims=True)
    shrink = tl.where(total == 0, 0, 1 / tl.sqrt(total))
    for done in range(0, length, COLUMNS):
        inside = exists & (done + columns < length)
        tl.store(
            unit + cells + done, tl.load(x + cells + done, inside).to(tl.float64) / peak * shrink, inside
        )
    tl.store(inverse_length + rows, shrink / peak, exists)
