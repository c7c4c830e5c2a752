"""The scan in Numba: one pass over each row, with the state in float64."""

from numba import prange
from torch import Tensor

from gradops.kit.cpu import Array, Kernel, as_rows, filling_rows, helper, shared_rows


def scan(
    x: Tensor,
    gates: Tensor | None,
    dones: Tensor | None,
    discount: float,
    dim: int,
    reverse: bool,
    lagged: bool,
    out: Tensor,
) -> None:
    gate_rows = shared_rows(gates, x, dim, x.dtype)
    with filling_rows(out, dim) as result:
        _scan_rows(
            as_rows(x, dim),
            *gate_rows,
            *shared_rows(dones, x, dim),
            discount,
            reverse,
            lagged,
            result,
            work=x.numel(),
        )


@Kernel
def _scan_rows(
    x: Array,
    gates: Array | None,
    gates_row: Array,
    dones: Array | None,
    dones_row: Array,
    discount: float,
    reverse: bool,
    lagged: bool,
    out: Array,
) -> None:
    for row in prange(x.shape[0]):
        _scan_row(x[row], gates, gates_row[row], dones, dones_row[row], discount, reverse, lagged, out[row])


@helper
def _scan_row(
    x: Array,
    gates: Array | None,
    gates_row: int,
    dones: Array | None,
    dones_row: int,
    discount: float,
    reverse: bool,
    lagged: bool,
    out: Array,
) -> None:
    step, direction = (len(x) - 1, -1) if reverse else (0, 1)
    state = 1.0 * x[step]
    out[step] = state
    for _ in range(1, len(x)):
        before, step = step, step + direction
        gate = discount
        if gates is not None:
            gate = gates[gates_row, min(before if lagged else step, gates.shape[1] - 1)]
        state = gate * state + x[step]
        if dones is not None and dones[dones_row, min(before, step, dones.shape[1] - 1)]:
            state = x[step]
        out[step] = state
