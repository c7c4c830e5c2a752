"""The scan in Triton: x is read once and the result written once, as in a copy.

A stretch of steps acts on the state before it as h -> gate * h + value. Such maps compose
associatively, so a tile is one parallel scan, and a longer row carries its state from tile to tile.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradops.kit.gpu import Launch, arithmetic_type, block_range, blocks_of, plan, tile_offsets, tile_shape
from gradops.kit.layout import Layout, contiguous, layout_of, split_rows

TILE = 1024
WARPS = 4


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
    launch = _plan(x.dtype, dim, reverse, lagged, layout_of(x), layout_of(gates), layout_of(dones))
    launch(x, gates, dones, out, discount)


@plan
def _plan(
    dtype: torch.dtype,
    dim: int,
    reverse: bool,
    lagged: bool,
    x: Layout,
    gates: Layout | None,
    dones: Layout | None,
) -> Launch:
    shape = x[0]
    sizes, x_strides, gate_strides, done_strides, out_strides = split_rows(
        shape, dim, x, gates, dones, contiguous(shape)
    )
    row_count, length = math.prod(sizes), shape[dim]
    rows, steps = tile_shape(TILE, row_count, length, out_strides)
    return Launch(
        _scan,
        blocks_of(rows, row_count),
        row_count=row_count,
        length=length,
        sizes=sizes,
        x_strides=x_strides,
        gate_strides=gate_strides,
        done_strides=done_strides,
        out_strides=out_strides,
        REVERSE=reverse,
        LAGGED=lagged,
        ROWS=rows,
        STEPS=steps,
        FLOAT=arithmetic_type(dtype),
        num_warps=WARPS,
    )


@triton.jit
def _compose(gate: tl.tensor, value: tl.tensor, next_gate: tl.tensor, next_value: tl.tensor) -> tl.tuple:
    return gate * next_gate, value * next_gate + next_value


@triton.jit
def _compose_linked(
    gate: tl.tensor,
    value: tl.tensor,
    linked: tl.tensor,
    next_gate: tl.tensor,
    next_value: tl.tensor,
    next_linked: tl.tensor,
) -> tl.tuple:
    # Selecting, where a zero gate would multiply, is what stops a NaN.
    value = tl.where(next_linked, value * next_gate + next_value, next_value)
    return gate * next_gate, value, linked & next_linked


@triton.jit
def _scan(
    x_ptr: tl.tensor,
    gates_ptr: tl.tensor,
    dones_ptr: tl.tensor,
    out_ptr: tl.tensor,
    discount: tl.float64,
    row_count: tl.int64,
    length: tl.int64,
    sizes: tl.tuple,
    x_strides: tl.tuple,
    gate_strides: tl.tuple,
    done_strides: tl.tuple,
    out_strides: tl.tuple,
    REVERSE: tl.constexpr,
    LAGGED: tl.constexpr,
    ROWS: tl.constexpr,
    STEPS: tl.constexpr,
    FLOAT: tl.constexpr,
) -> None:
    rows = block_range(tl.program_id(0), ROWS)
    BACK: tl.constexpr = 1 if REVERSE else -1
    first_step = length - 1 if REVERSE else 0
    is_last_of_tile = tl.arange(0, STEPS)[None, :] == (0 if REVERSE else STEPS - 1)
    tiles = (length - 1) // STEPS + 1
    carry = tl.zeros((ROWS, 1), FLOAT)
    for done in range(tiles):
        steps = block_range(tiles - 1 - done if REVERSE else done, STEPS)
        inside = (rows < row_count)[:, None] & (steps < length)[None, :]
        linked = inside & (steps != first_step)[None, :]
        value = tl.load(x_ptr + tile_offsets(rows, steps, sizes, x_strides), inside, 0).to(FLOAT)
        if gates_ptr is None:
            gate = tl.full((ROWS, STEPS), discount, FLOAT)
        else:
            gate_offsets = tile_offsets(rows, steps + BACK if LAGGED else steps, sizes, gate_strides)
            gate = tl.load(gates_ptr + gate_offsets, linked if LAGGED else inside, 0).to(FLOAT)
            gate = tl.where(linked, gate, 0)

        if dones_ptr is None:
            gate, value = tl.associative_scan((gate, value), 1, _compose, reverse=REVERSE)
            state = tl.where(done > 0, gate * carry + value, value)
        else:
            done_offsets = tile_offsets(rows, steps if REVERSE else steps - 1, sizes, done_strides)
            linked &= tl.load(dones_ptr + done_offsets, linked, 0) == 0
            gate, value, linked = tl.associative_scan(
                (gate, value, linked), 1, _compose_linked, reverse=REVERSE
            )
            state = tl.where(linked, gate * carry + value, value)

        tl.store(out_ptr + tile_offsets(rows, steps, sizes, out_strides), state, inside)
        if done + 1 < tiles:
            carry = tl.sum(tl.where(is_last_of_tile, state, 0), 1, keep_dims=True)
