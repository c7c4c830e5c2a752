"""Works out a number for each cell ahead of a sweep, on the whole GPU, and stores it where the weights go."""

import triton
import triton.language as tl

from gradops.ops.dtw.gpu.costs import distance_moves, distances, given_costs, series_of
from gradops.ops.dtw.gpu.lanes import skewed
from gradops.ops.dtw.gpu.strips import SIZES, SLICED, Batch, chunk_ptr, is_left_out, pair_of, strip_of, within


@triton.jit(do_not_specialize=[*SIZES, "tiles"], do_not_specialize_on_alignment=SLICED)
def lay_out(
    cells_ptr: tl.tensor,
    x_ptr: tl.tensor,
    y_ptr: tl.tensor,
    x_move_ptr: tl.tensor,
    y_move_ptr: tl.tensor,
    extents_ptr: tl.tensor,
    chosen_ptr: tl.tensor,
    pairs: tl.int32,
    rows: tl.int32,
    columns: tl.int32,
    below: tl.int32,
    above: tl.int32,
    strips: tl.int32,
    stored_chunks: tl.int32,
    tiles: tl.int32,
    features: int,
    batch: Batch,
    moved: Batch,
    RULES: tl.constexpr,
    SIZE: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """The distances, or given moves how they change, or with no y the matrix x. A program takes a tile."""
    real: tl.constexpr = cells_ptr.dtype.element_ty
    owner, places = tl.program_id(0) // tiles, tl.arange(0, SIZE)
    index, pair = owner % strips, pair_of(owner // strips, extents_ptr, (rows, columns, below, above), batch)
    strip = strip_of(pair, index, strips, stored_chunks, SIZE)
    tile = tl.maximum(index * SIZE - pair.below, 0) // SIZE + tl.program_id(0) % tiles
    is_outside = tile * SIZE >= tl.minimum(pair.columns, (index + 1) * SIZE + pair.above)
    if (strip.last_lane < 0) | is_outside | is_left_out(chosen_ptr, pair.number):
        return
    x, y = series_of(x_ptr, y_ptr, pair, batch, features)
    own_rows, own_columns = index * SIZE + places, tile * SIZE + places
    if y_ptr is None:
        found = given_costs(x, own_rows, own_columns, real)
    elif x_move_ptr is None:
        found = distances(x, y, own_rows, own_columns, real, RULES, DEPTH)
    else:
        moves = series_of(x_move_ptr, y_move_ptr, pair, moved, features)
        found = distance_moves((x, y), moves, own_rows, own_columns, real, RULES, DEPTH)

    found, lanes, steps = skewed(found), places[:, None], places[None, :]
    for half in tl.static_range(2):
        inside = within((tile + half) * SIZE + steps, strip.starts[:, None], strip.stops[:, None])
        cells = chunk_ptr(cells_ptr, strip, tile + half, SIZE) + steps * SIZE + lanes
        tl.store(cells, found, inside & (steps < lanes if half else steps >= lanes))
