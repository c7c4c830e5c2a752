"""The backward pass of a small gather, in one launch: each element of the output looks through all picks."""

import torch
import triton
import triton.language as tl

from gradops._core.gpu import Launch, arithmetic_type, offset_of
from gradops._core.layout import Layout, cdiv, merge_dimensions, plan
from gradops._core.variants import unhinted
from gradops.ops.gather.shapes import Shapes

# Within these, searching takes less time than the launches of a sort.
MOST_PICKS = 64
MOST_WORK = 1 << 22
TILE = 256


@plan
def plan_search(
    middle: int, trailing: int, picks: int, choices: int, dtype: torch.dtype, values: Layout, index: Layout
) -> Launch | None:
    """None if the problem is too large."""
    shapes = Shapes.of_result(values[0], index[0], middle, trailing, picks, choices)
    p, m, z, s = shapes.flat()
    count = p * m * choices * s
    if not 0 < z <= MOST_PICKS or count * z > MOST_WORK:
        return None
    batch = len(shapes.batch)
    groups = batch + middle
    columns = groups + picks
    index_by_group = *index[1][:batch], *[0] * middle
    integers = {
        "extent": (count, choices, z, s),
        "groups": merge_dimensions(values[0][:groups], values[1][:groups], index_by_group),
        "picks": merge_dimensions(shapes.picks, values[1][groups:columns], index[1][batch:]),
        "columns": merge_dimensions(shapes.trailing, values[1][columns:]),
    }
    fixed = {name: unhinted(each) for name, each in integers.items()}
    return Launch(_search, cdiv(count, TILE), **fixed, TILE=TILE, FLOAT=arithmetic_type(dtype))


@triton.jit
def _search(
    out_ptr: tl.tensor,
    values_ptr: tl.tensor,
    index_ptr: tl.tensor,
    extent: tl.tuple,
    groups: tl.tuple,
    picks: tl.tuple,
    columns: tl.tuple,
    TILE: tl.constexpr,
    FLOAT: tl.constexpr,
) -> None:
    """`groups`, `picks` and `columns` each hold sizes, then the values' strides, then the index's."""
    count, choices, pick_count, width = extent
    number = tl.program_id(0) * TILE + tl.arange(0, TILE)
    real, group, choice = number < count, number // width // choices, number // width % choices
    values_ptr += offset_of(group, groups[0], groups[1]) + offset_of(number % width, columns[0], columns[1])
    index_ptr += offset_of(group, groups[0], groups[2])
    total = tl.zeros((TILE,), FLOAT)
    for step in range(pick_count):
        pick = tl.cast(step, tl.int32)
        hit = real & (tl.load(index_ptr + offset_of(pick, picks[0], picks[2]), real) == choice)
        total += tl.load(values_ptr + offset_of(pick, picks[0], picks[1]), hit, 0).to(FLOAT)
    tl.store(out_ptr + number, total, real)
