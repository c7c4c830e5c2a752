"""The log-probability and the entropy in Triton. Each kernel reads x once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradops.kit import at_least_float32, resized
from gradops.kit.gpu import Layout, contiguous, layout_of, plan
from gradops.ops.softmax.gpu.launch import Run, row_launch
from gradops.ops.softmax.gpu.rows import per_row, rows_of
from gradops.ops.softmax.gpu.scores import is_positive
from gradops.ops.softmax.gpu.tile_sizes import Work
from gradops.ops.softmax.log_prob.gpu import derivatives, forward
from gradops.ops.softmax.log_prob.operator import Call


def log_prob(*arguments: Any) -> None:
    *inputs, chosen, entropy, log_total, summary = arguments
    _run(_plan, Call._make([*inputs, summary]), (chosen, entropy, log_total))


def log_prob_tangent(*arguments: Any) -> None:
    *inputs, direction, first, second, third = arguments
    _run(_plan_tangent, Call(*inputs), (first, second, third), direction)


def log_prob_backward(*arguments: Any) -> None:
    *inputs, first, second, third, out = arguments
    _run(_plan_backward, Call(*inputs), (out,), None, first, second, third, None, None)


def log_prob_hessian(*arguments: Any) -> None:
    *inputs, first, second, third, direction, moved_entropy, moved_log_total, out = arguments
    numbers = first, second, third, moved_entropy, moved_log_total
    _run(_plan_backward, Call(*inputs), (out,), direction, *numbers)


class _Setting(NamedTuple):
    """What every plan depends on."""

    dtype: torch.dtype
    dim: int
    ignore_index: int
    is_positive: bool
    layouts: tuple[Layout, ...]


def _run(planner: Callable[..., Run], call: Call, outs: tuple[Tensor, ...], *others: Tensor | None) -> None:
    x, mask, lengths, scales, scale, index, ignore_index, dim, summary = call
    inputs = x, mask, lengths, scales, index
    setting = _Setting(x.dtype, dim, ignore_index, is_positive(scales, scale), tuple(map(layout_of, inputs)))
    planner(setting, *map(layout_of, others))(*outs, *inputs, summary.contiguous(), *others, scale)


@plan
def _plan(setting: _Setting) -> Run:
    work = Work(forward.summarise_rows, _form(setting), sums=3, writes=False)
    return _launch(work, setting, {}, debug=True, sanitize_overflow=False)  # which keeps the assertion


@plan
def _plan_tangent(setting: _Setting, direction: Layout) -> Run:
    work = Work(derivatives.move_rows, _form(setting), sums=2, held=2, writes=False)
    return _launch(work, setting, {"direction": direction})


@plan
def _plan_backward(setting: _Setting, direction: Layout, *numbers: Layout) -> Run:
    names = "by_log_prob", "by_entropy", "by_log_total", "moved_entropy", "moved_log_total"
    others = {name: per_row(each, setting.dim) for name, each in zip(names, numbers, strict=True)}
    work = Work(derivatives.spread_rows, _form(setting), sums=0, held=2 if direction else 1)
    return _launch(work, setting, {"direction": direction} | others)


def _form(setting: _Setting) -> forward.Form:
    return forward.Form(setting.is_positive, torch.finfo(at_least_float32(setting.dtype)).min)


def _launch(work: Work, setting: _Setting, others: dict[str, Layout | None], **options: Any) -> Run:
    (x, mask, lengths, scales, index), dim = setting.layouts, setting.dim
    first = {"out": contiguous(x[0])} if work.writes else {}
    layouts = {"x": x, "mask": mask, "lengths": lengths, "scales": scales, "index": per_row(index, dim)}
    numbers = contiguous(tuple(resized(x[0], dim, 1)))
    rows = rows_of(first | layouts | {"numbers": numbers} | others, dim)
    return row_launch(work, rows, setting.dtype, ignore_index=setting.ignore_index, **options)
