"""The log-probability and the entropy in Numba. A row is read from memory once, and again from the cache."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from gradops.kit.cpu import TaskKernel, as_rows, filling_rows, for_each_row
from gradops.ops.softmax.cpu.scores import as_scores
from gradops.ops.softmax.log_prob.cpu import derivatives, forward
from gradops.ops.softmax.log_prob.operator import Call
from gradops.ops.softmax.log_prob.reference import ENTROPY, LOG_PROB, LOG_TOTAL

# Strided or half-precision x is converted in blocks of about so many entries, and never whole.
BLOCK = 1 << 21


def log_prob(*arguments: Any) -> None:
    *inputs, chosen, entropy, log_total, summary = arguments
    _run(forward.summarise_rows, Call._make([*inputs, summary]), [], [])
    for place, out in (LOG_PROB, chosen), (ENTROPY, entropy), (LOG_TOTAL, log_total):
        out.copy_(summary[..., place])


def log_prob_tangent(*arguments: Any) -> None:
    *inputs, direction, first, second, third = arguments
    call, moved = Call(*inputs), first.new_empty((*first.shape, 3))
    _run(derivatives.move_rows, call, [direction], [], moved.movedim(-1, call.dim))
    for out, values in zip((first, second, third), moved.unbind(-1), strict=True):
        out.copy_(values)


def log_prob_backward(*arguments: Any) -> None:
    *inputs, first, second, third, out = arguments
    _run(derivatives.spread_rows, Call(*inputs), [], [first, second, third], out)


def log_prob_hessian(*arguments: Any) -> None:
    *inputs, first, second, third, direction, moved_entropy, moved_log_total, out = arguments
    numbers = first, second, third, moved_entropy, moved_log_total
    _run(derivatives.bend_rows, Call(*inputs), [direction], numbers, out)


def _run(
    kernel: TaskKernel,
    call: Call,
    cells: Sequence[Tensor | None],
    numbers: Sequence[Tensor | None],
    out: Tensor | None = None,
) -> None:
    """The kernel takes the scores, index, summary and `scale`, then these. `out` defaults to the summary."""
    scored, dim = (call.x, call.mask, call.lengths, call.scales), call.dim
    summary = call.summary.movedim(-1, dim)
    per_row = [None if each is None else each.unsqueeze(dim) for each in (call.index, *numbers)]
    given = *scored, summary, summary if out is None else out, *cells, *per_row
    for block in _blocks([None if each is None else each.movedim(dim, -1) for each in given]):
        x, mask, lengths, scales, known, target, *others = block
        index, *factors = others[len(cells) :]
        scores = as_scores(x, mask, lengths, scales, call.scale, -1)
        chosen = for_each_row(forward.NO_INDEX if index is None else index, x, -1, torch.int64)
        if index is not None:
            is_ignored = chosen == call.ignore_index
            chosen[is_ignored], scores.ends[is_ignored] = forward.NO_INDEX, 0
        arrays = [None if each is None else as_rows(each) for each in others[: len(cells)]]
        arrays += [for_each_row(0 if each is None else each, x) for each in factors]
        with filling_rows(target) as result:
            leading = *scores, chosen, as_rows(known), call.scale
            kernel(*leading, *arrays, result, tasks=len(result), work=x.numel())


def _blocks(tensors: list[Any], dim: int = 0) -> Iterator[list[Any]]:
    """Cuts x, which is the first, and those that broadcast against it, along all but the last dimension."""
    x = tensors[0]
    if x.numel() <= BLOCK or dim == x.ndim - 1 or (x.is_contiguous() and x.itemsize > 2):
        yield tensors
        return
    step = max(BLOCK * x.shape[dim] // x.numel(), 1)
    for start in range(0, x.shape[dim], step):
        cut = (*[slice(None)] * dim, slice(start, start + step))
        parts = [each if each is None or each.shape[dim] == 1 else each[cut] for each in tensors]
        yield from _blocks(parts, dim + 1)
