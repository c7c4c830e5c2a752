"""Launches the stages that fit rows of any length."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradops._core.gpu import Launch
from gradops._core.layout import Layout, cdiv, layout_of, next_power_of_two, plan
from gradops._core.rows import rows_along
from gradops._core.variants import tile_length, unhinted
from gradops.ops.sort.gpu import blocks as table
from gradops.ops.sort.gpu import long_gaps
from gradops.ops.sort.gpu.bridges import join_halves
from gradops.ops.sort.gpu.leaves import fit_leaves
from gradops.ops.sort.gpu.problem import FIT, HARD_SORT, WEIGHTED_FIT, Mode
from gradops.ops.sort.gpu.results import write_results
from gradops.ops.sort.gpu.rows import NOTES, note_rows

# At most 32: a chunk's block starts are the bits of one integer.
CHUNK = 32
LANES = 32
# The subtree that one launch makes starts with half as many joins as it has leaves; they must fit LANES.
LEVELS_A_LAUNCH = 6
RESULT_TILE = 512
RESULTS_A_WARP = 128


class _Stages(NamedTuple):
    note: Launch
    fits: list[Launch]
    results: Launch
    notes_size: int
    table_size: int
    leaves_size: int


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
    x, counts, sorted_sign = x.detach(), None, sign
    if mask is None:
        values, order = x.contiguous().sort(stable=True, descending=sign > 0)
    else:
        # NaN sorts last, which is where the dropped entries belong. A kept NaN must not hide among them.
        keys = torch.where(mask, -sign * x, math.nan)
        counts, sorted_sign = mask.expand_as(x).sum(-1).contiguous(), -1
        values, order = torch.where(mask & x.isnan(), math.inf, keys).contiguous().sort(stable=True)
        values[..., 0].masked_fill_((mask & x.isnan()).any(-1), math.nan)
    stages = _plan(mode.value, sorted_sign, sign, x.shape, layout_of(k), layout_of(strengths))
    notes = _note(stages, values, counts, k, strengths, strength)
    if in_gaps:
        long_gaps.measure(mode, sorted_sign, values, notes, gaps)
    _run(stages, values, values, notes, order, out, blocks)


def fit(sign: int, y: Tensor, weight: Tensor | None, out: Tensor, blocks: Tensor | None) -> None:
    y = y.contiguous()
    stages = _plan((FIT if weight is None else WEIGHTED_FIT).value, sign, sign, y.shape, None, None)
    weights = y if weight is None else weight.expand_as(y).contiguous()
    _run(stages, y, weights, _note(stages, y, None, None, None, 1.0), None, out, blocks)


def _note(stages: _Stages, values: Tensor, *parameters: Any) -> Tensor:
    """The parameters are the rows' counts, k and strengths, and then the constant strength."""
    notes = values.new_empty(stages.notes_size, dtype=torch.float64)
    stages.note(values, notes, *parameters)
    return notes


def _run(
    stages: _Stages,
    values: Tensor,
    weights: Tensor,
    notes: Tensor,
    order: Tensor | None,
    out: Tensor,
    blocks: Tensor | None,
) -> None:
    leaves = notes.new_empty(stages.leaves_size, dtype=torch.int32)
    shared = values, weights, notes, notes.new_empty(stages.table_size), leaves
    for stage in stages.fits:
        stage(*shared)
    stages.results(*shared, order, out, blocks)


@plan
def _plan(
    mode: int, sign: int, out_sign: int, shape: torch.Size, k: Layout | None, strengths: Layout | None
) -> _Stages:
    problem = rows_along(shape, -1, k, strengths)
    n, (row_count, _, sizes, (k_strides, strength_strides)) = problem.length, unhinted(problem)
    chunks = cdiv(n, CHUNK)
    levels, all_chunks = (chunks - 1).bit_length(), row_count * chunks
    rows = {"n": n, "MODE": mode, "SIGN": sign}
    chunked = {**rows, "chunks": unhinted(chunks), "CHUNK": CHUNK}
    lanes = {"row_count": row_count, "LANES": LANES, "num_warps": max(LANES // 32, 1)}

    strides = {"sizes": sizes, "k_strides": k_strides, "strength_strides": strength_strides}
    note = Launch(note_rows, cdiv(row_count, LANES), **rows, **strides, **lanes)
    fits = [Launch(fit_leaves, cdiv(all_chunks, LANES), **chunked, **lanes)]
    for level in range(0, levels, LEVELS_A_LAUNCH):
        count = min(LEVELS_A_LAUNCH, levels - level)
        joins = cdiv(chunks, 1 << level + count) << count - 1
        programs = cdiv(row_count * joins, LANES)
        fits.append(
            Launch(join_halves, programs, first_level=level, levels=count, joins=joins, **chunked, **lanes)
        )
    padded_chunks = cdiv(tile_length(row_count, n), CHUNK)
    tile_chunks = min(RESULT_TILE // CHUNK, padded_chunks)
    results = Launch(
        write_results,
        row_count * cdiv(chunks, tile_chunks),
        OUT_SIGN=out_sign,
        LEVELS=next_power_of_two((padded_chunks - 1).bit_length()),
        TILE_CHUNKS=tile_chunks,
        num_warps=max(tile_chunks * CHUNK // RESULTS_A_WARP, 1),
        **chunked,
    )

    if mode == HARD_SORT.value:
        fits, all_chunks = [], 0
    records = cdiv(all_chunks, table.GROUP.value) * table.GROUP.value * (CHUNK + table.NODE_RECORDS.value)
    return _Stages(note, fits, results, row_count * NOTES.value, records * table.FIELDS.value, 2 * all_chunks)
