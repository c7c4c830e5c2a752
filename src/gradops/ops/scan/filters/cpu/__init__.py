"""The filters in Numba: how a call is shared out among the threads."""

import numpy as np
import torch
from torch import Tensor

from gradops._core.arrays import as_array, as_rows, filling_rows, item_numbers
from gradops._core.cpu import thread_count
from gradops.ops.scan.filters.cpu.kernels import Coefficients, correlate_row, filter_segment, mend_segments

# The start of a segment is walked twice, so a shorter one would save little.
SHORTEST_SEGMENT = 1 << 16


def linear_filter(
    x: Tensor,
    b: Tensor,
    a: Tensor,
    initial: Tensor | None,
    reverse: bool,
    dtype: torch.dtype,
    out: Tensor,
    state: Tensor,
) -> None:
    b, a, state = b.unsqueeze(-2), a.unsqueeze(-2), state.unsqueeze(-2)
    _filter_in_stages(x, b, a, None if initial is None else initial.unsqueeze(-2), reverse, out, state)


def filter_sections(x: Tensor, sections: Tensor, initial: Tensor | None, out: Tensor, state: Tensor) -> None:
    _filter_in_stages(x, sections[..., :3], sections[..., 3:], initial, False, out, state)


def lagged_products(
    grad: Tensor, x: Tensor, y: Tensor | None, a: Tensor, lags: int, reverse: bool, out: Tensor
) -> None:
    signals = as_rows(grad), as_rows(x), None if y is None else as_rows(y)
    sums = out.zero_().numpy().reshape(-1, *out.shape[-2:])
    correlate_row(*signals, _for_rows(a, x), not reverse, sums, tasks=len(sums), work=x.numel() * lags)


def _filter_in_stages(
    x: Tensor, b: Tensor, a: Tensor, initial: Tensor | None, reverse: bool, out: Tensor, state: Tensor
) -> None:
    """The coefficients and the states have a row for each stage."""
    signal, work = as_rows(x), x.numel() * b.shape[-2] * (b.shape[-1] + a.shape[-1]) // 2
    (rows, length), own = signal.shape, state.shape[-2:]
    segments = max(min(thread_count(work) // rows, length // SHORTEST_SEGMENT), 1)
    states, last = np.zeros((rows, segments, *own)), state.numpy().reshape(rows, *own)
    if initial is not None:
        state.copy_(initial)
        states[:, 0] = last
    with filling_rows(out) as outputs:
        operands = signal, _for_rows(b, x), _for_rows(a, x), reverse, outputs, states
        filter_segment(*operands, tasks=rows * segments, work=work)
        if segments > 1:
            mend_segments(*operands, tasks=rows, work=work)
    last[:] = states[:, -1]


def _for_rows(coefficients: Tensor, x: Tensor) -> Coefficients:
    batch, own = coefficients.shape[: x.ndim - 1], coefficients.shape[x.ndim - 1 :]
    distinct = as_array(coefficients, torch.float64).reshape(-1, *own)
    return Coefficients(distinct, item_numbers(batch, x.shape[:-1]))
