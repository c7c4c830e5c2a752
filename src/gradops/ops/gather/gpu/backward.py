"""The backward pass: sort the picks by destination, then sum each run of equal destinations.

Every thread walks a chunk of the same length, so skewed indices cost nothing extra, and there are no atomics.
A run within one chunk goes straight to the output. The parts of the runs that cross a chunk's two edges
become the picks of the next level, which is many times shorter.
"""

from functools import partial
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradops._core.arguments import at_least_float32
from gradops._core.gpu import Launch, arithmetic_type, block_range, index_type, offset_of
from gradops._core.layout import Ints, Layout, cdiv, contiguous, layout_of, merge_dimensions, plan
from gradops._core.variants import are_few, hinted_if
from gradops.ops.gather.gpu.search import plan_search
from gradops.ops.gather.gpu.vectors import in_vectors
from gradops.ops.gather.shapes import Shapes

# A chunk leaves two picks, so it must have more. These are powers of two.
CHUNK = 32
LOADS_AT_ONCE = 8
# Where slices are narrow, neighbouring threads walk different chunks. Short ones keep their keys close.
NARROW_CHUNK = 8
NARROW_WIDTH = 4
FEW_PICKS = 1 << 18
THREADS = 128
KEY_TILE = 1024

# A radix sort takes a pass for each byte of its keys.
_KEY_TYPES = (torch.int8, torch.int16, torch.int32, torch.int64)


class Level(NamedTuple):
    launch: Launch
    edges: Ints
    """The shape (p, m, z, s) of the next level's values, or () if there is none."""


def segment_sum(
    values: Tensor, index: Tensor, middle: int, trailing: int, picks: int, choices: int, out: Tensor
) -> None:
    problem = middle, trailing, picks, choices, values.dtype, layout_of(values), layout_of(index)
    if search := plan_search(*problem):
        search(out, values, index)
        return
    out.zero_()
    if values.numel() == 0:
        return
    make_keys, key_shape, key_type, levels = _plan(*problem)
    keys, order = index.new_empty(key_shape, dtype=key_type), None
    make_keys(index, keys)
    if key_shape[1] > 1:
        keys, order = keys.sort(stable=True)
    for launch, edges in levels[:-1]:
        edge_sums = values.new_empty(*edges, dtype=at_least_float32(values.dtype))
        edge_keys = keys.new_empty(edges[0] * edges[2])
        launch(out, values, keys, order, edge_sums, edge_keys)
        values, keys, order = edge_sums, edge_keys, None
    levels[-1].launch(out, values, keys, order, None, None)


@plan
def _plan(
    middle: int, trailing: int, picks: int, choices: int, dtype: torch.dtype, values: Layout, index: Layout
) -> tuple[Launch, Ints, torch.dtype, list[Level]]:
    shapes = Shapes.of_result(values[0], index[0], middle, trailing, picks, choices)
    p, _, z, _ = shapes.flat()
    hinted = partial(hinted_if, not are_few(p * z))
    sizes, strides = hinted(merge_dimensions(*index))
    make_keys = Launch(
        _make_keys,
        cdiv(p * z, KEY_TILE),
        count=hinted(p * z),
        choices=hinted(choices),
        sizes=sizes,
        strides=strides,
        TILE=KEY_TILE,
    )
    levels = [_plan_level(shapes, dtype, values)]
    while edges := levels[-1].edges:
        shapes = Shapes(edges[:1], edges[1:2], choices, edges[2:3], edges[3:])
        levels.append(_plan_level(shapes, at_least_float32(dtype), contiguous(edges)))
    return make_keys, (p, z), next(each for each in _KEY_TYPES if choices < 256**each.itemsize), levels


def _plan_level(shapes: Shapes, dtype: torch.dtype, values: Layout) -> Level:
    p, m, z, s = shapes.flat()
    vectors = in_vectors(values, len(shapes.trailing), dtype.itemsize)
    groups = len(shapes.batch) + len(shapes.middle)
    width = s // vectors.length
    chunk = NARROW_CHUNK if width < NARROW_WIDTH and p * m * z > FEW_PICKS else CHUNK
    chunks = cdiv(z, chunk)
    count = p * m * chunks * width
    hinted = partial(hinted_if, not are_few(count))
    launch = Launch(
        _sum_runs,
        cdiv(count, THREADS),
        count=hinted(count),
        extent=hinted((m, z, chunks, width, shapes.choices)),
        groups=hinted(merge_dimensions((*shapes.batch, *shapes.middle), vectors.leading_strides[:groups])),
        picks=hinted(merge_dimensions(shapes.picks, vectors.leading_strides[groups:])),
        columns=hinted((vectors.sizes, vectors.strides)),
        THREADS=THREADS,
        VECTOR=vectors.length,
        CHUNK=chunk,
        LOADS=min(LOADS_AT_ONCE, chunk, chunk if are_few(count) else 1 << z.bit_length() - 1),
        NUMBER=index_type(max(count + THREADS, z + CHUNK, shapes.choices)),
        FLOAT=arithmetic_type(dtype),
        num_warps=max(THREADS // 32, 1),
    )
    return Level(launch, (p, m, 2 * chunks, s) if chunks > 1 else ())


@triton.jit
def _store_keys(keys_ptr: tl.tensor, choice: tl.tensor, mask: tl.tensor) -> None:
    """A key is choice + 1 as an unsigned number, which leaves 0 for no destination."""
    tl.store(keys_ptr, choice + 1, mask)


@triton.jit
def _load_choices(keys_ptr: tl.tensor, mask: tl.tensor, NUMBER: tl.constexpr) -> tl.tensor:
    key = tl.load(keys_ptr, mask, 0)
    BITS: tl.constexpr = key.dtype.primitive_bitwidth
    return key.to(tl.core.get_int_dtype(BITS, signed=False), bitcast=True).to(NUMBER) - 1


@triton.jit
def _make_keys(
    index_ptr: tl.tensor,
    keys_ptr: tl.tensor,
    count: tl.int64,
    choices: tl.int64,
    sizes: tl.tuple,
    strides: tl.tuple,
    TILE: tl.constexpr,
) -> None:
    number = block_range(tl.program_id(0), TILE)
    choice = tl.load(index_ptr + offset_of(number, sizes, strides), number < count).to(tl.int64)
    _store_keys(keys_ptr + number, tl.where((choice >= 0) & (choice < choices), choice, -1), number < count)


@triton.jit
def _sum_runs(
    out_ptr: tl.tensor,
    values_ptr: tl.tensor,
    keys_ptr: tl.tensor,
    order_ptr: tl.tensor,
    edge_sums_ptr: tl.tensor,
    edge_keys_ptr: tl.tensor,
    count: tl.int64,
    extent: tl.tuple,
    groups: tl.tuple,
    picks: tl.tuple,
    columns: tl.tuple,
    THREADS: tl.constexpr,
    VECTOR: tl.constexpr,
    CHUNK: tl.constexpr,
    LOADS: tl.constexpr,
    NUMBER: tl.constexpr,
    FLOAT: tl.constexpr,
) -> None:
    """`groups` (p and m), `picks` and `columns` are the sizes and strides of the values, in vectors."""
    m, z, chunks, width, choices = extent
    number = tl.program_id(0).to(NUMBER) * THREADS + tl.arange(0, THREADS)[:, None]
    real, cells = number < count, tl.arange(0, VECTOR)[None, :]
    column, chunk, group = number % width, number // width % chunks, number // width // chunks
    item, first = (group // m).to(tl.int64), chunk * CHUNK
    source = offset_of(group, *groups) + offset_of(column, *columns)
    keys_ptr += item * z

    # `entering` and `leaving` are the destinations of the runs that cross the chunk's edges, or -1.
    # Their sums within the chunk end up in `entered` and `total`.
    choice = _load_choices(keys_ptr + first, real, NUMBER)
    entering = tl.where(choice == _load_choices(keys_ptr + first - 1, real & (first > 0), NUMBER), choice, -1)
    leaving = choice
    total = tl.zeros((THREADS, VECTOR), FLOAT)
    entered = tl.zeros_like(total)
    for step in range(0, tl.minimum(z, CHUNK), LOADS):
        # The loads come first, since the compiler will not move them past the stores.
        loaded: tl.tuple = ()
        for ahead in tl.static_range(LOADS):
            place = first + step + ahead
            pick = (
                place if order_ptr is None else tl.load(order_ptr + item * z + place, real & (place < z), 0)
            )
            addend = tl.load(values_ptr + (source + offset_of(pick, *picks)) * VECTOR + cells, choice >= 0, 0)
            following = _load_choices(keys_ptr + place + 1, real & (place + 1 < z), NUMBER)
            loaded += ((addend, choice, following != choice),)
            choice = following
        for ahead in tl.static_range(LOADS):
            addend, own, ends = loaded[ahead]
            total += addend.to(FLOAT)
            destination = (group.to(tl.int64) * choices + own) * width + column
            tl.store(out_ptr + destination * VECTOR + cells, total, ends & (own >= 0) & (own != entering))
            entered = tl.where(ends & (own == entering), total, entered)
            total, leaving = tl.where(ends, 0, total), tl.where(ends, -1, own)

    if edge_sums_ptr is not None:
        for side in tl.static_range(2):
            edge, crossing = 2 * chunk + side, leaving if side else entering
            destination = (group.to(tl.int64) * 2 * chunks + edge) * width + column
            tl.store(edge_sums_ptr + destination * VECTOR + cells, total if side else entered, crossing >= 0)
            _store_keys(
                edge_keys_ptr + item * 2 * chunks + edge, crossing, real & (column == 0) & (group % m == 0)
            )
