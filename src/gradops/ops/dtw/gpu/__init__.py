"""Soft-DTW in Triton: a sweep for the value, a sweep back for the alignment, and a kernel for the result."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradops.kit.gpu import CAN_RUN_PTX, Launch, blocks_of, power_of_two
from gradops.kit.layout import Layout, broadcast_strides, layout_of, merge_dimensions, plan
from gradops.ops.dtw.gpu.backward import distribute
from gradops.ops.dtw.gpu.edges import COUNTERS
from gradops.ops.dtw.gpu.forward import accumulate
from gradops.ops.dtw.gpu.results import pull_frames, write_alignment
from gradops.ops.dtw.gpu.strips import SPARE_CHUNKS
from gradops.ops.dtw.precision import negligible, temperature
from gradops.ops.dtw.shapes import blocks, parts, summing_gradients

SIZE = 32
# Steps in one pass of the forward loop.
RUN = 8
# Features that a program takes at a time. Unless its loads are wide vectors, more than a few spill registers.
COST_DEPTH, PULL_DEPTH, NARROW_DEPTH = 8, 16, 4
# Pairs run in blocks, whose scratch is allowed between these many elements. A lone pair takes what it needs.
LEAST_SCRATCH = 1 << 23
MOST_SCRATCH = 1 << 29


def dtw(
    x: Tensor,
    y: Tensor | None,
    extents: Tensor | None,
    below: int,
    above: int,
    gamma: float,
    manhattan: bool,
    prepare: bool,
    value: Tensor,
    by_x: Tensor | None,
    by_y: Tensor | None,
) -> None:
    results = () if by_x is None or not by_x.numel() else (by_x,) if y is None else (by_x, by_y)
    _sweep(x, y, extents, (below, above, manhattan), gamma, value, *results)


def dtw_alignment(
    x: Tensor,
    y: Tensor,
    extents: Tensor | None,
    below: int,
    above: int,
    gamma: float,
    manhattan: bool,
    out: Tensor,
) -> None:
    _sweep(x, y, extents, (below, above, manhattan), gamma, out.new_empty(out.shape[:-2]), out)


dtw_gradient = summing_gradients(dtw)


def _sweep(
    x: Tensor,
    y: Tensor | None,
    extents: Tensor | None,
    options: tuple[int, int, bool],
    gamma: float,
    value: Tensor,
    *results: Any,
    is_block: bool = False,
) -> None:
    """`results` is empty, or holds the alignment, or the gradients by x and by y."""
    extents = extents if extents is None else extents.contiguous()
    sweep = _plan(
        value.shape, layout_of(x), layout_of(y), layout_of(extents), *options, len(results), value.dtype
    )
    if sweep.most_pairs < value.numel() and not is_block:
        for block in blocks(value.shape, sweep.most_pairs):
            _sweep(
                *parts(block, x, y, extents), options, gamma, *parts(block, value, *results), is_block=True
            )
        return
    state = value.new_zeros(sweep.state, dtype=torch.int64)
    weights = value.new_empty(sweep.weights) if results else None
    sweep.forward(value, x, y, extents, state, weights, *temperature(gamma, value.dtype))
    if results:
        sweep.backward(value, extents, state, weights, negligible(value.dtype))
        sweep.finish(*results, *(x, y) if len(results) == 2 else (), extents, state, weights)


class _Sweep(NamedTuple):
    forward: Launch
    backward: Launch
    finish: Launch
    state: int
    weights: int
    most_pairs: int


@plan
def _plan(
    batch: tuple[int, ...],
    x: Layout,
    y: Layout | None,
    extents: Layout | None,
    below: int,
    above: int,
    manhattan: bool,
    results: int,
    dtype: torch.dtype,
) -> _Sweep:
    rows, features = x[0][-2:]
    columns = features if y is None else y[0][-2]
    pairs, strips, across = math.prod(batch), blocks_of(SIZE, rows), blocks_of(SIZE, columns)
    stored = blocks_of(SIZE, min(columns, below + 1 + above))
    strides = [broadcast_strides(each, len(batch) + 2) for each in (x, y, extents)]
    sizes, of_x, of_y, of_extents = merge_dimensions(batch, *[each[: len(batch)] for each in strides])
    # The outermost size is never needed, and would only make Triton compile again.
    addressing = (0, *sizes[1:]), of_x + strides[0][-2:], of_y + strides[1][-2:], of_extents
    shared: dict[str, Any] = {
        "pairs": pairs,
        "rows": rows,
        "columns": columns,
        "below": below,
        "above": above,
        "stored_chunks": stored,
    }
    shared |= {"batch": addressing, "SIZE": SIZE}
    metric = {"features": 0 if y is None else features, "MANHATTAN": manhattan}
    is_wide = dtype == torch.float32 and all(
        each[-1] == 1 and math.gcd(features, *each[:-1]) % 16 == 0 for each in strides[:2]
    )
    depth = min(power_of_two(features), PULL_DEPTH if is_wide else NARROW_DEPTH)

    forward = Launch(
        accumulate,
        pairs * strips,
        DEPTH=min(depth, COST_DEPTH),
        RUN=RUN,
        FAST_LOG=CAN_RUN_PTX and dtype == torch.float32,
        num_warps=1,
        **metric,
        **shared,
    )
    backward = Launch(distribute, pairs * strips, num_warps=1, **shared)
    if results == 2:
        programs = pairs * (strips + across) * blocks_of(depth, features)
        finish = Launch(pull_frames, programs, DEPTH=depth, num_warps=2, **metric, **shared)
    else:
        finish = Launch(write_alignment, pairs * strips * across, **shared)
    edge, weights = columns * dtype.itemsize // 2, strips * stored * 2 * SIZE**2
    flags = strips * (stored + SPARE_CHUNKS.value)
    # Padding to whole chunks must not take a call past three matrices, a returned alignment included.
    allowance = pairs * ((0, 2, 3)[results] * rows * columns + 2 * edge)
    most_pairs = min(max(allowance if results else 0, LEAST_SCRATCH), MOST_SCRATCH) // (
        2 * edge + weights * bool(results)
    )
    state = COUNTERS.value + pairs * (edge + flags * bool(results))
    return _Sweep(forward, backward, finish, state, pairs * weights, most_pairs)
