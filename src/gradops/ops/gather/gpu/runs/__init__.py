"""Reduces each run of equal keys, for the segments and for gather's backward pass.

The entries are cut into chunks of one length, so skewed keys cost nothing extra, and there are no atomics.
A run within one chunk goes straight to the output. The parts of the runs that cross a chunk's two ends are
*carried*: they become the entries of the next level, which is many times shorter.
"""

import math

from torch import Tensor

from gradops._core.layout import layout_of
from gradops.ops.gather.gpu.runs.plans import Problem, Source, plan_levels
from gradops.ops.gather.terms import Reduction, Terms


def reduce_runs(
    terms: Terms,
    keys: Tensor,
    order: Tensor | None,
    lengths: Tensor | None,
    reduce: Reduction,
    trailing: int,
    out: Tensor,
) -> None:
    """All but the terms' values must be contiguous. Without `lengths`, empty segments are left unwritten."""
    table, gate, axis = terms.table, terms.gate, out.ndim - trailing - 1
    items = math.prod(keys.shape[:-1])
    groups, width = math.prod(out.shape[:axis]), math.prod(out.shape[axis + 1 :])
    problem = Problem(groups, groups // items, keys.shape[-1], out.shape[axis], width, reduce, out.dtype)
    kinds = terms.heads(keys.numel()), gate.kind, terms.is_transposed, terms.rows is not None
    source = Source(layout_of(table), table.itemsize, axis, trailing, *kinds)
    operands = [keys, order, terms.values, terms.rows, terms.factors, gate.x, gate.weight, gate.peaks]
    for launch, count, key_type in plan_levels(problem, source, lengths is not None):
        totals = out.new_empty(count, width, dtype=problem.total_type) if count else None
        carried_keys = out.new_empty(count, dtype=key_type) if count else None
        launch(out, totals, carried_keys, lengths, *operands)
        operands, lengths = [carried_keys, None, totals, *[None] * 5], lengths if reduce == "mean" else None
