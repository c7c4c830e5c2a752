"""Gather and its adjoint in Triton.

The forward pass copies many slices a program. The backward pass sorts the picks by destination and sums
each run of equal destinations with a scan, so it needs no atomics and skewed indices cost nothing extra.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.types import Number

from gradops.kit.arguments import at_least_float32
from gradops.kit.gpu import Launch, block_range, blocks_of, offset_of, own_tile, plan, power_of_two, run_sums
from gradops.kit.layout import Layout, as_bits, layout_of, merge_dimensions
from gradops.ops.gather.shapes import Shapes

TILE = 2048
# How many sorted picks one program sums. It leaves two partial sums, so this must exceed 2.
RUN_TILE = 32

_TRITON_TYPES = (torch.float32, torch.bfloat16, torch.float16, torch.float64, torch.int64, torch.int32)


def take(x: Tensor, index: Tensor, middle: int, trailing: int, fill: Number | None, out: Tensor) -> None:
    filler = None if fill is None else x.new_full((1,), fill)
    if x.dtype not in _TRITON_TYPES:
        x, out, filler = as_bits(x), as_bits(out), None if filler is None else as_bits(filler)
    _plan_take(middle, trailing, fill is None, layout_of(x), layout_of(index))(x, index, filler, out)


def segment_sum(
    values: Tensor, index: Tensor, middle: int, trailing: int, picks: int, choices: int, out: Tensor
) -> None:
    p, m, z, s = Shapes.of_result(values.shape, index.shape, middle, trailing, picks, choices).flat()
    out.zero_()
    if z == 0:
        return
    index = index.reshape(p, z).long()
    first_of_item = torch.arange(0, p * choices, choices, device=index.device)[:, None]
    keys = torch.where((index >= 0) & (index < choices), index + first_of_item, -1).flatten()
    keys, order = keys.to(torch.int32 if p * choices < 2**31 else torch.int64), None
    if z > 1:
        keys, order = keys.sort(stable=True)
    values = values.reshape(p, m, z, s)
    # Runs that may cross a tile's edge become the next, much shorter, input.
    while True:
        launch, tiles = _plan_runs(choices, layout_of(values))
        edge_keys = keys.new_empty(2 * tiles)
        edge_sums = values.new_empty((1, m, 2 * tiles, s), dtype=at_least_float32(values.dtype))
        launch(values, keys, order, edge_sums, edge_keys, out)
        if tiles == 1:
            return
        values, keys, order = edge_sums, edge_keys, None


@plan
def _plan_take(middle: int, trailing: int, strict: bool, x: Layout, index: Layout) -> Launch:
    shapes = Shapes.of_source(x[0], index[0], middle, trailing)
    batch, axis = len(shapes.batch), len(x[0]) - trailing - 1
    row_sizes, x_strides, index_strides = merge_dimensions(
        (*shapes.batch, *shapes.middle, *shapes.picks),
        (*x[1][:axis], *[0] * len(shapes.picks)),
        (*index[1][:batch], *[0] * middle, *index[1][batch:]),
    )
    column_sizes, column_strides = merge_dimensions(shapes.trailing, x[1][axis + 1 :])
    row_count, width = math.prod(row_sizes), math.prod(column_sizes)
    columns = min(power_of_two(width), TILE // 4)
    rows = min(TILE // columns, 512)
    return Launch(
        _take,
        blocks_of(rows, row_count) * blocks_of(columns, width),
        row_count=row_count,
        width=width,
        choices=shapes.choices,
        choice_stride=x[1][axis],
        row_sizes=row_sizes,
        x_strides=x_strides,
        index_strides=index_strides,
        column_sizes=column_sizes,
        column_strides=column_strides,
        ROWS=rows,
        COLUMNS=columns,
        debug=strict,  # which keeps the assertion
        sanitize_overflow=False,
    )


@plan
def _plan_runs(choices: int, values: Layout) -> tuple[Launch, int]:
    p, m, z, s = values[0]
    columns = min(power_of_two(s), 128)
    tiles = blocks_of(RUN_TILE, p * z)
    launch = Launch(
        _sum_runs,
        tiles * m * blocks_of(columns, s),
        choices=choices,
        sizes=tuple(values[0]),
        strides=values[1],
        PICKS=RUN_TILE,
        COLUMNS=columns,
        num_warps=max(columns // 32, 1),
    )
    return launch, tiles


@triton.jit
def _take(
    x_ptr: tl.tensor,
    index_ptr: tl.tensor,
    fill_ptr: tl.tensor,
    out_ptr: tl.tensor,
    row_count: tl.int64,
    width: tl.int64,
    choices: tl.int64,
    choice_stride: tl.int64,
    row_sizes: tl.tuple,
    x_strides: tl.tuple,
    index_strides: tl.tuple,
    column_sizes: tl.tuple,
    column_strides: tl.tuple,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    rows, columns, inside = own_tile(row_count, width, ROWS, COLUMNS)
    real = rows < row_count
    choice = tl.load(index_ptr + offset_of(rows, row_sizes, index_strides), real, 0).to(tl.int64)
    valid = (choice >= 0) & (choice < choices)
    starts = offset_of(rows, row_sizes, x_strides) + choice * choice_stride
    offsets = starts[:, None] + offset_of(columns, column_sizes, column_strides)[None, :]
    slices = tl.load(x_ptr + offsets, inside & valid[:, None])
    if fill_ptr is not None:
        slices = tl.where(valid[:, None], slices, tl.load(fill_ptr))
    tl.store(out_ptr + rows[:, None] * width + columns[None, :], slices, inside)
    if fill_ptr is None:
        tl.device_assert(valid[:, None] | ~inside, "gradops.gather: index out of range")


@triton.jit
def _sum_runs(
    values_ptr: tl.tensor,
    keys_ptr: tl.tensor,
    order_ptr: tl.tensor,
    edge_sums_ptr: tl.tensor,
    edge_keys_ptr: tl.tensor,
    out_ptr: tl.tensor,
    choices: tl.int64,
    sizes: tl.tuple,
    strides: tl.tuple,
    PICKS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Sums runs of equal keys, where a key is item * choices + choice, or -1 for no destination."""
    p, m, z, s = sizes
    count = tl.cast(p, tl.int64) * z
    tiles, column_tiles = tl.cdiv(count, PICKS), tl.cdiv(s, COLUMNS)
    task = tl.program_id(0).to(tl.int64) // column_tiles
    inner, tile = task // tiles, task % tiles
    places = block_range(tile, PICKS)
    columns = block_range(tl.program_id(0) % column_tiles, COLUMNS)[None, :]
    real, in_width = places < count, columns < s

    last_place = tl.minimum(tile * PICKS + PICKS, count) - 1
    key = tl.load(keys_ptr + tl.minimum(places, last_place))
    ends_run = (places == last_place) | (key != tl.load(keys_ptr + tl.minimum(places + 1, last_place)))
    pick = places if order_ptr is None else tl.load(order_ptr + places, real, 0)
    starts = pick // z * strides[0] + inner * strides[1] + pick % z * strides[2]
    addends = tl.load(values_ptr + starts[:, None] + columns * strides[3], real[:, None] & in_width, 0)
    sums = run_sums(
        addends.to(edge_sums_ptr.dtype.element_ty), tl.broadcast_to(key[:, None], (PICKS, COLUMNS)), 0
    )

    first_key, last_key = tl.load(keys_ptr + tile * PICKS), tl.load(keys_ptr + last_place)
    at_edge = ((key == first_key) | (key == last_key)) & (tiles > 1)
    wide_key = key.to(tl.int64)
    destination = (wide_key // choices * m + inner) * choices + wide_key % choices
    tl.store(
        out_ptr + destination[:, None] * s + columns,
        sums,
        (ends_run & ~at_edge & (key >= 0))[:, None] & in_width,
    )

    edge_sums_ptr += task * 2 * s + columns
    is_second = (key != first_key).to(tl.int64)
    tl.store(edge_sums_ptr + is_second[:, None] * s, sums, (ends_run & at_edge)[:, None] & in_width)
    tl.store(edge_sums_ptr + s, 0, (first_key == last_key) & in_width)
    tl.store(edge_keys_ptr + 2 * tile, first_key)
    tl.store(edge_keys_ptr + 2 * tile + 1, last_key)
