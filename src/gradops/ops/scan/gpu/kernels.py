"""The recurrence and its backward pass. Each names its operands, and their strides, in a class."""

from typing import NamedTuple

import triton
import triton.language as tl

from gradops.ops.scan.gpu.numbers import cast, conjugate, is_nonzero, plus, product, select, zero_unless
from gradops.ops.scan.gpu.runs import gates_of, scan_tile, starting_state
from gradops.ops.scan.gpu.sweep import first_tile, sweep
from gradops.ops.scan.gpu.tiles import (
    Extent,
    Tile,
    is_first,
    load,
    steps_left,
    store,
    store_rows,
    sum_of_steps,
)


class _Scan(NamedTuple):
    out: tl.tensor
    x: tl.tensor
    gates: tl.tensor
    dones: tl.tensor
    initial: tl.tensor
    last: tl.tensor = None
    discount: tl.tensor = None


@triton.jit
def scan(
    out_ptr: tl.tensor,
    x_ptr: tl.tensor,
    gates_ptr: tl.tensor,
    dones_ptr: tl.tensor,
    initial_ptr: tl.tensor,
    last_ptr: tl.tensor,
    discount: tl.float64,
    board_ptr: tl.tensor,
    extent: Extent,
    strides: tl.tuple,
    sources: tl.tuple,
    TILING: tl.constexpr,
) -> None:
    operands = _Scan(out_ptr, x_ptr, gates_ptr, dones_ptr, initial_ptr, last_ptr, discount)
    strides = _Scan(*[strides[each] for each in sources])
    tile = first_tile(board_ptr, extent, TILING)
    initial = _zeros(TILING) if initial_ptr is None else _load(initial_ptr, strides.initial, tile, TILING)
    sweep(_visit_scan, operands, strides, starting_state(initial, TILING), board_ptr, tile, TILING)


@triton.jit
def _visit_scan(
    operands: _Scan, strides: _Scan, state: tl.tuple, board_ptr: tl.tensor, tile: Tile, TILING: tl.constexpr
) -> tl.tuple:
    x = _load(operands.x, strides.x, tile, TILING)
    if operands.gates is None:
        gates = (tl.full((1, 1, 1, 1), operands.discount, tl.float64),)
    else:
        gates = _load(operands.gates, strides.gates, tile, TILING)
    linked = _continues(operands.dones, strides.dones, tile, TILING)
    CONTINUES: tl.constexpr = operands.gates is None or operands.initial is not None
    states, _, state = scan_tile(gates, x, linked, state, board_ptr, tile, TILING, CONTINUES)
    store(operands.out, strides.out, states, tile, TILING)
    if operands.last is not None:  # noqa: SIM102, since only this one is decided when compiling
        if tile.number == (tile.extent.length - 1) // TILING.STEPS:
            last = zero_unless(steps_left(tile, TILING) == 0, states)
            store_rows(operands.last, [sum_of_steps(part) for part in last], 0, 1, tile, TILING)
    return state


class _Grad(NamedTuple):
    by_x: tl.tensor
    grad: tl.tensor
    gates: tl.tensor
    dones: tl.tensor
    initial: tl.tensor
    states: tl.tensor
    by_gates: tl.tensor = None


@triton.jit
def scan_backward(
    by_x_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    gates_ptr: tl.tensor,
    dones_ptr: tl.tensor,
    initial_ptr: tl.tensor,
    states_ptr: tl.tensor,
    by_gates_ptr: tl.tensor,
    sums_ptr: tl.tensor,
    board_ptr: tl.tensor,
    extent: Extent,
    strides: tl.tuple,
    sources: tl.tuple,
    TILING: tl.constexpr,
) -> None:
    """Given the states, it also writes the gates' gradient: cell by cell, or summed by row and program."""
    operands = _Grad(by_x_ptr, grad_ptr, gates_ptr, dones_ptr, initial_ptr, states_ptr, by_gates_ptr)
    strides = _Grad(*[strides[each] for each in sources])
    tile, zeros = first_tile(board_ptr, extent, TILING), _zeros(TILING)
    totals = [tl.full((TILING.OUTER, TILING.INNER), 0, tl.float64) for _ in zeros]
    carried = starting_state(zeros, TILING), totals
    _, totals = sweep(_visit_grad, operands, strides, carried, board_ptr, tile, TILING)
    if sums_ptr is not None:
        columns = 1 if board_ptr is None else tl.cdiv(extent.length, TILING.STEPS)
        store_rows(sums_ptr, totals, tile.number, columns, tile, TILING)


@triton.jit
def _visit_grad(
    operands: _Grad, strides: _Grad, carried: tl.tuple, board_ptr: tl.tensor, tile: Tile, TILING: tl.constexpr
) -> tl.tuple:
    """This runs against the scan: a gate lies one step back, and the state that it multiplied one ahead."""
    state, totals = carried
    grad = _load(operands.grad, strides.grad, tile, TILING)
    gates = conjugate(_load(operands.gates, strides.gates, tile, TILING, -1))
    if operands.states is not None:  # before the scan, so that all loads are under way together
        factors, is_used = _slopes(operands, strides, tile, TILING)
    linked = _continues(operands.dones, strides.dones, tile, TILING)
    by_x, _, state = scan_tile(gates, grad, linked, state, board_ptr, tile, TILING, False)
    store(operands.by_x, strides.by_x, by_x, tile, TILING)
    if operands.states is not None:
        by_gates = zero_unless(is_used, product(by_x, conjugate(factors)))
        if operands.by_gates is None:
            totals = plus(totals, [sum_of_steps(part) for part in by_gates])
        else:
            store(operands.by_gates, strides.by_x, by_gates, tile, TILING)
    return state, totals


@triton.jit
def _slopes(operands: _Grad, strides: _Grad, tile: Tile, TILING: tl.constexpr) -> tl.tuple:
    """Each state's derivative by its gate, and where it has one."""
    slopes = cast(_load(operands.states, strides.states, tile, TILING, 1), TILING.FLOAT)
    left = steps_left(tile, TILING)
    if operands.initial is not None:
        initial = cast(_load(operands.initial, strides.initial, tile, TILING), TILING.FLOAT)
        slopes = select(left == 0, initial, slopes)
    # A gate on a zero state has no effect, even if the next state's gradient overflows.
    is_used = is_nonzero(slopes) & _continues(operands.dones, strides.dones, tile, TILING, 1)
    is_used &= left >= (1 if operands.initial is None else 0)
    if TILING.LOG_GATES:
        logarithms = _load(operands.gates, strides.gates, tile, TILING)
        slopes = product(slopes, gates_of(logarithms, TILING.FLOAT, TILING))
    return slopes, is_used


@triton.jit
def _load(
    ptr: tl.tensor, strides: tl.tuple, tile: Tile, TILING: tl.constexpr, AHEAD: tl.constexpr = 0
) -> tl.tuple:
    return load(ptr, strides, tile, TILING, AHEAD, TILING.PARTS)


@triton.jit
def _zeros(TILING: tl.constexpr) -> tl.tuple:
    zero = tl.full((1, 1, 1, 1), 0, TILING.FLOAT)
    return (zero, zero)[: TILING.PARTS]


@triton.jit
def _continues(
    dones_ptr: tl.tensor, strides: tl.tuple, tile: Tile, TILING: tl.constexpr, AHEAD: tl.constexpr = 0
) -> tl.tensor:
    """Whether a step is linked to the one before it."""
    if dones_ptr is None:
        return tl.full((1, 1, 1, 1), True, tl.int1)
    else:
        SHIFT: tl.constexpr = AHEAD - TILING.FLAG_LAG
        linked = load(dones_ptr, strides, tile, TILING, SHIFT)[0] == 0
        if SHIFT != 0 and strides.steps is not None and len(strides.steps) == 0:  # no flag lies outside a row
            linked |= is_first(tile, TILING) if SHIFT < 0 else steps_left(tile, TILING) == 0
        return linked
