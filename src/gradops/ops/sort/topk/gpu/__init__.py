"""Top-k weights in Triton. `search.py` has the method, and `short.py` and `long.py` apply it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gradops._core.layout import Layout, layout_of, plan
from gradops.ops.sort.topk.gpu import jacobian, long, short, sweeps, tiles

# Split rows get the launches that an exact pivot takes, and one more for each doubling from this length.
# A longer row can need more of Newton's steps, and any that are left to one program cost it more.
SHORTEST_WITH_SPARES = 512
# As a float32, a half-precision number has no bit set below this one.
_LAST_BITS = {torch.bfloat16: 16, torch.float16: 12}


def topk_mask(
    x: Tensor,
    mask: Tensor | None,
    ks: Tensor | None,
    k: float,
    strengths: Tensor | None,
    strength: float,
    largest: bool,
    hard: bool,
    out: Tensor,
    threshold: Tensor | None,
) -> None:
    if hard and threshold is None and strengths is None:  # nothing needs the soft weights
        strength, hard = 0.0, False
    run = _plan(x.dtype, hard, layout_of(x), layout_of(mask), layout_of(ks), layout_of(strengths))
    run(out, threshold, x, mask, ks, float(k), strengths, float(strength), 1.0 if largest else -1.0)


def topk_mask_jacobian(
    values: Tensor,
    x: Tensor,
    mask: Tensor | None,
    threshold: Tensor,
    strengths: Tensor | None,
    strength: float,
    largest: bool,
    out: Tensor,
) -> None:
    tensors = values, x, mask, threshold, strengths
    _plan_jacobian(x.dtype, *map(layout_of, tensors))(
        out, *tensors, float(strength), 1.0 if largest else -1.0
    )


@plan
def _plan(
    dtype: torch.dtype, hard: bool, x: Layout, mask: Layout, ks: Layout, strengths: Layout
) -> Callable[..., None]:
    cover = tiles.cover_of(dtype, 1, {"x": x, "mask": mask}, {"ks": ks, "strengths": strengths})
    last_bit = _LAST_BITS.get(dtype, 0)
    if cover.in_one_tile:
        return cover.launch(short.weigh_rows, LAST_BIT=last_bit, HARD=hard)

    constants: dict[str, Any] = {"LAST_BIT": last_bit, "HARD": hard, "SEGMENTS": tiles.SEGMENT_PROGRAMS}
    sweep = cover.launch(long.search_rows, TO_THE_END=False, **constants)
    finish = cover.launch(long.search_rows, by_segment=False, TO_THE_END=True, **constants)
    weigh = cover.launch(long.weigh_segments, HARD=hard)
    row_count, segments = cover.extent.row_count, cover.extent.segments
    digits = (cover.tiling.FLOAT.primitive_bitwidth - last_bit) // sweeps.DIGIT_BITS.value
    spares = (cover.extent.length // SHORTEST_WITH_SPARES).bit_length()
    turns = digits + spares if segments > 1 else 0

    def run(out: Tensor, threshold: Tensor | None, *operands: Any) -> None:
        x, mask, _ks, _k, *measure = operands
        notes = out.new_empty((row_count, 2, 1 + segments, sweeps.PROBES.value), dtype=torch.float64)
        for turn in range(turns):
            sweep(notes, float(turn), *operands)
        finish(notes, float(turns), *operands)
        weigh(out, threshold, notes, float(turns), x, mask, *measure)

    return run


@plan
def _plan_jacobian(
    dtype: torch.dtype, values: Layout, x: Layout, mask: Layout, threshold: Layout, strengths: Layout
) -> Callable[..., None]:
    cells = {"x": x, "values": values, "mask": mask}
    cover = tiles.cover_of(dtype, 2, cells, {"threshold": threshold, "strengths": strengths})
    if cover.in_one_tile:
        whole = cover.launch(jacobian.centre_active)
        return lambda out, *operands: whole(out, None, *operands)

    summarise = cover.launch(jacobian.centre_active, SUMMARISE=True)
    finish = cover.launch(jacobian.centre_active, SEGMENTS=tiles.SEGMENT_PROGRAMS)

    def run(out: Tensor, *operands: Any) -> None:
        sums = out.new_empty((summarise.programs, 2), dtype=torch.float64)
        summarise(out, sums, *operands)
        finish(out, sums, *operands)

    return run
