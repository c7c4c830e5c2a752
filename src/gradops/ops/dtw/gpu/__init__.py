"""Soft-DTW in Triton: a sweep for the value, a sweep back for the alignment, and a kernel for the result."""

import math
from collections.abc import Sequence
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
from gradops.ops.dtw.shapes import blocks, matrix_shape, negligible, parts, summing_gradients

SIZE = 32
RUN = 8
COST_DEPTH = 8
PULL_DEPTH = 16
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
    wanted = (by_x, by_y) if prepare and by_x is not None and by_x.numel() else ()
    _sweep_blocks(x, y, extents, (below, above, manhattan), gamma, value, wanted[: 1 if y is None else 2])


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
    _sweep_blocks(x, y, extents, (below, above, manhattan), gamma, out.new_empty(out.shape[:-2]), (out,))


dtw_gradient = summing_gradients(dtw)


def _sweep_blocks(
    x: Tensor,
    y: Tensor | None,
    extents: Tensor | None,
    options: tuple[int, int, bool],
    gamma: float,
    value: Tensor,
    results: Sequence[Any],
) -> None:
    """`results` is empty, or holds the alignment, or the gradients by x and by y."""
    rows, columns = matrix_shape(x, y)
    scratch = edge = 4 * columns
    allowance = LEAST_SCRATCH
    if results:
        scratch += blocks_of(SIZE, rows) * _stored_chunks(columns, *options[:2]) * 2 * SIZE**2
        # Padding to whole chunks must not take a call past three matrices, a returned alignment included.
        matrices = 2 if len(results) == 1 else 3
        allowance = max(allowance, value.numel() * (matrices * rows * columns + edge))
    most = min(allowance, MOST_SCRATCH) // scratch
    extents = extents if extents is None else extents.contiguous()
    for block in blocks(value.shape, most):
        _sweep(options, gamma, *parts(block, x, y, extents, value, *results))


def _sweep(
    options: tuple[int, int, bool],
    gamma: float,
    x: Tensor,
    y: Tensor | None,
    extents: Tensor | None,
    value: Tensor,
    *results: Tensor,
) -> None:
    layouts = layout_of(x), layout_of(y), layout_of(extents)
    launches = _plan(value.shape, *layouts, *options, len(results), value.dtype)
    state = value.new_zeros(launches.state, dtype=torch.int64)
    weights = value.new_empty(launches.weights) if results else None
    softness = gamma * math.log(2)
    sharpness = min(1 / softness if softness else math.inf, launches.largest)
    launches.forward(value, x, y, extents, state, weights, softness, sharpness)
    if results:
        flags = value.new_empty(launches.flags, dtype=torch.int8)
        launches.backward(value, extents, state, weights, flags, negligible(value.dtype))
        launches.finish(*results, *(x, y) if len(results) == 2 else (), extents, weights, flags)


class _Launches(NamedTuple):
    forward: Launch
    backward: Launch
    finish: Launch
    state: int
    weights: int
    flags: int
    largest: float


def _stored_chunks(columns: int, below: int, above: int) -> int:
    return blocks_of(SIZE, min(columns, below + 1 + above))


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
) -> _Launches:
    rows, features = x[0][-2:]
    columns = features if y is None else y[0][-2]
    pairs, strips, across = math.prod(batch), blocks_of(SIZE, rows), blocks_of(SIZE, columns)
    stored = _stored_chunks(columns, below, above)
    strides = [broadcast_strides(each, len(batch) + 2) for each in (x, y, extents)]
    sizes, of_x, of_y, of_extents = merge_dimensions(batch, *[each[: len(batch)] for each in strides])
    # The outermost size is never needed, and would only make Triton compile again.
    addressing = (0, *sizes[1:]), of_x + strides[0][-2:], of_y + strides[1][-2:], of_extents
    shared = {"rows": rows, "columns": columns, "below": below, "above": above, "stored_chunks": stored}
    shared |= {"batch": addressing, "SIZE": SIZE}
    metric = {"features": 0 if y is None else features, "MANHATTAN": manhattan}

    forward = Launch(
        accumulate,
        pairs * strips,
        pairs=pairs,
        DEPTH=min(power_of_two(features), COST_DEPTH),
        RUN=RUN,
        FAST_LOG=CAN_RUN_PTX and dtype == torch.float32,
        num_warps=1,
        **metric,
        **shared,
    )
    backward = Launch(distribute, pairs * strips, pairs=pairs, num_warps=1, **shared)
    if results == 2:
        depth = min(power_of_two(features), PULL_DEPTH)
        programs = pairs * (strips + across) * blocks_of(depth, features)
        finish = Launch(pull_frames, programs, DEPTH=depth, num_warps=max(depth // 4, 1), **metric, **shared)
    else:
        finish = Launch(write_alignment, pairs * strips * across, **shared)
    state = COUNTERS.value + pairs * columns * dtype.itemsize // 2
    weights, flags = pairs * strips * stored * 2 * SIZE**2, pairs * strips * (stored + SPARE_CHUNKS.value)
    return _Launches(forward, backward, finish, state, weights, flags, torch.finfo(dtype).max)
