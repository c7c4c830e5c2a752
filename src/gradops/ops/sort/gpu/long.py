"""Launches the stages that fit rows of any length."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradops._core.gpu import Launch
from gradops._core.layout import Layout, cdiv, layout_of, plan
from gradops._core.rows import rows_along
from gradops._core.variants import hinted_if, unhinted
from gradops.ops.sort.gpu import long_gaps, tiles
from gradops.ops.sort.gpu.joins import join_halves
from gradops.ops.sort.gpu.leaves import fit_tiles
from gradops.ops.sort.gpu.ordering import sort_rows
from gradops.ops.sort.gpu.problem import FIT, HARD_SORT, KL_RANK, KL_SORT, WEIGHTED_FIT, Mode
from gradops.ops.sort.gpu.results import write_results
from gradops.ops.sort.gpu.rows import NOTES, note_rows
from gradops.ops.sort.gpu.table import FIELDS, place_tiles

TILE = 1024
ROWS_A_NOTE = 32
# How many tiles' notes a join reads at once.
LANES = 128
JOIN_WARPS = 4
# How many one program places at once, for a row with few and with many.
FEW_TILES, MANY_TILES = 32, 1024
RESULT_TILE = 512


class _Stages(NamedTuple):
    note: Launch
    fit: Launch | None
    joins: list[Launch]
    results: Launch
    notes_size: int
    table_size: int


def project(
    mode: Mode,
    sign: int,
    x: Tensor,
    mask: Tensor | None,
    k: Tensor | None,
    strengths: Tensor | None,
    strength: float,
    out: Tensor,
    blocks: Tensor | None,
    in_gaps: bool = False,
    gaps: Tensor | None = None,
) -> None:
    values, order, counts, sorted_sign = sort_rows(x, mask, sign)
    stages = _plan(mode.value, sorted_sign, sign, x.shape, layout_of(k), layout_of(strengths))
    notes = _note(stages, values, counts, k, strengths, strength)
    if in_gaps:
        long_gaps.measure(mode, sorted_sign, values, notes, gaps)
    _run(stages, values, None, notes, order, out, blocks)


def fit(
    sign: int, y: Tensor, weight: Tensor | None, counts: Tensor | None, out: Tensor, blocks: Tensor | None
) -> None:
    """Fits the first `counts` entries of contiguous rows."""
    stages = _plan((FIT if weight is None else WEIGHTED_FIT).value, sign, sign, y.shape, None, None)
    _run(stages, y, weight, _note(stages, y, counts, None, None, 1.0), None, out, blocks)


def _note(stages: _Stages, values: Tensor, *parameters: Any) -> Tensor:
    """The parameters are the rows' counts, k and strengths, and then the constant strength."""
    notes = values.new_empty(stages.notes_size, dtype=torch.float64)
    stages.note(values, notes, *parameters)
    return notes


def _run(
    stages: _Stages,
    values: Tensor,
    weights: Tensor | None,
    notes: Tensor,
    order: Tensor | None,
    out: Tensor,
    blocks: Tensor | None,
) -> None:
    heights = fits = bounds = table = None
    if stages.fit:
        fits, bounds = notes.new_empty(values.shape), notes.new_empty(values.shape, dtype=torch.int32)
        heights = None if order is None and not stages.joins else torch.empty_like(fits)
        table = notes.new_empty(stages.table_size) if stages.joins else None
        stages.fit(values, weights, notes, heights, fits, bounds, table)
    if table is not None:
        place, *joins = stages.joins
        place(notes, heights, fits, bounds, table)
        for join in joins:
            join(notes, heights, weights, fits, table)
    stages.results(values, order, notes, heights, fits, bounds, table, out, blocks)


@plan
def _plan(
    mode: int, sign: int, out_sign: int, shape: torch.Size, k: Layout | None, strengths: Layout | None
) -> _Stages:
    row_count, n, sizes, (k_strides, strength_strides) = unhinted(rows_along(shape, -1, k, strengths))
    rows = {"row_count": row_count, "n": n, "MODE": mode, "SIGN": sign}
    strides = {"sizes": sizes, "k_strides": k_strides, "strength_strides": strength_strides}
    note = Launch(note_rows, cdiv(row_count, ROWS_A_NOTE), **rows, **strides, LANES=ROWS_A_NOTE, num_warps=1)

    tiling = tiles.fit_tiling(shape, TILE, long_runs=mode not in (WEIGHTED_FIT, KL_RANK, KL_SORT))
    rows["n"] = hinted_if(tiling.tiles > 1, int(n))
    fit = Launch(
        fit_tiles, tiling.programs(row_count), **rows, **tiling.constants(), **tiles.fit_options(tiling)
    )
    writing = tiles.choose_tiling(shape, RESULT_TILE, min(RESULT_TILE, TILE))
    written = {"OUT_SIGN": out_sign, "TILE": tiling.columns, **writing.constants()}
    results = Launch(write_results, writing.programs(row_count), **rows, **written)
    joins = _joins(mode, row_count, n) if tiling.tiles > 1 else []
    sizes_of_scratch = row_count * NOTES.value, row_count * tiling.tiles * FIELDS.value
    return _Stages(note, None if mode == HARD_SORT else fit, joins, results, *sizes_of_scratch)


def _joins(mode: int, row_count: int, n: int) -> list[Launch]:
    """The launch that places the tiles, and then one for each level."""
    count, shared = cdiv(n, TILE), {"n": n, "MODE": mode, "TILE": TILE}
    lanes = FEW_TILES if count <= FEW_TILES else MANY_TILES
    launches = [Launch(place_tiles, row_count, LANES=lanes, num_warps=cdiv(lanes, 64), **shared)]
    for level in range((count - 1).bit_length()):
        programs = row_count * cdiv(count - 2**level, 2 * 2**level)
        launches.append(
            Launch(join_halves, programs, tiles_a_half=2**level, LANES=LANES, num_warps=JOIN_WARPS, **shared)
        )
    return launches
