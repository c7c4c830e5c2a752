"""Soft-DTW in Triton: a sweep for the value, a sweep back for the alignment, and a kernel for the result.

A direction adds a sweep in between, for the changes of the weights.
"""

from typing import Any

import torch
from torch import Tensor

from gradops._core.arguments import at_least_float32
from gradops._core.layout import layout_of
from gradops.ops.dtw.blocks import blocks, part
from gradops.ops.dtw.gpu.launch import Sweep, Task, Wanted, plan_changes, plan_sweep
from gradops.ops.dtw.gpu.units import unit_frames, unit_frames_jacobian
from gradops.ops.dtw.kernels import Kernels
from gradops.ops.dtw.precision import negligible
from gradops.ops.dtw.problem import Direction, Problem, Results

__all__ = ["KERNELS", "unit_frames", "unit_frames_jacobian"]

# Each step of a path can move a total by about gamma or the penalty, and a path has up to 2^30 steps.
LARGEST_FLOAT32_SETTING = 1e29
# A pair of more cells takes milliseconds, so it is worth a wait to learn how few of them its band holds.
MOST_CELLS_UNREAD = 1 << 24


def _sweep(problem: Problem, direction: Direction | None, results: Results, chosen: Tensor | None) -> None:
    """If pairs are `chosen`, whose series are float64, the programs of the others return at once."""
    if (
        max(problem.gamma, abs(problem.penalty)) > LARGEST_FLOAT32_SETTING
        and problem.x.dtype != torch.float64
    ):
        wide = results.widened()
        _sweep(problem.widened(), direction and direction.widened(), wide, chosen)
        for out, found in zip(results, wide, strict=True):
            if out is not None and found is not None:
                out.copy_(found)
        return
    wanted = _wanted(results)
    if problem.extents is not None:
        problem = problem._replace(extents=problem.extents.contiguous())
        if wanted not in (Wanted.NOTHING, Wanted.PATH):
            problem = _narrowed(problem)
    if problem.y is not None and (problem.x.data_ptr() | problem.y.data_ptr()) % 16:
        # Series are small beside their matrix, and a slice would compile another kernel.
        problem = problem._replace(x=problem.x.clone(), y=problem.y.clone())
    task = _task(problem, results, wanted)
    sweep = plan_sweep(task)
    most_pairs = sweep.most_pairs if chosen is None else sweep.most_pairs // 2  # in the room of float32's
    if most_pairs >= results.value.numel():
        _launch(task, sweep, problem, direction, results, chosen)
        return
    for block in blocks(results.value.shape, most_pairs):
        own, move, outs, own_chosen = (part(block, each) for each in (problem, direction, results, chosen))
        task = _task(own, outs, wanted)
        _launch(task, plan_sweep(task), own, move, outs, own_chosen)


def _wanted(results: Results) -> Wanted:
    if results.by_x is not None:
        return Wanted.GRADIENTS
    if results.by_costs is not None:
        return Wanted.ALIGNMENT
    if results.path is not None:
        return Wanted.PATH
    return Wanted.NOTHING if results.by_settings is None else Wanted.SWEEP_BACK


def _narrowed(problem: Problem) -> Problem:
    """Lengths on the GPU could widen a band to the whole matrix. A CUDA graph has to be ready for that."""
    rows, columns = problem.matrix_shape()
    is_unread = (problem.below, problem.above) == (rows - 1, columns - 1) and "monotonic" not in problem.form
    if problem.extents is None or not is_unread or rows * columns <= MOST_CELLS_UNREAD:
        return problem
    if not problem.x.is_cuda or torch.cuda.is_current_stream_capturing():
        return problem
    below, above = problem.extents.view(-1, 4)[:, 2:].amax(0).clamp(min=0).tolist()
    return problem._replace(below=min(below, problem.below), above=min(above, problem.above))


def _task(problem: Problem, results: Results, wanted: Wanted) -> Task:
    return Task(
        results.value.shape,
        layout_of(problem.x),
        layout_of(problem.y),
        layout_of(problem.extents),
        problem.below,
        problem.above,
        problem.form,
        problem.manhattan,
        problem.settings is not None or problem.penalty != 0,
        wanted,
        results.by_settings is not None,
        at_least_float32(problem.x.dtype),
    )


def _launch(
    task: Task, sweep: Sweep, problem: Problem, direction: Direction | None, results: Results, chosen: Any
) -> None:
    x, y, extents, value = problem.x, problem.y, problem.extents, results.value
    settings, chosen = (
        _for_each_pair(problem.settings, value),
        chosen if chosen is None else chosen.contiguous(),
    )
    state, cells = x.new_zeros(sweep.state_size, dtype=torch.int64), None
    if sweep.cells_size:
        cells = x.new_empty(sweep.cells_size, dtype=torch.int64 if task.wanted == Wanted.PATH else task.dtype)
    kept = (
        (None, cells)
        if task.wanted == Wanted.PATH
        else (None if task.wanted == Wanted.NOTHING else cells, None)
    )
    numbers = float(problem.gamma), float(problem.penalty)

    if sweep.ahead:
        sweep.ahead(cells, x, y, None, None, extents, chosen)
    sweep.forward(
        value, x, y, extents, settings, chosen, state, cells if sweep.ahead else None, *kept, *numbers
    )
    if task.wanted == Wanted.NOTHING:
        return
    if task.dtype != torch.float64:
        sweep.again(value, x, y, extents, settings, None, state[sweep.second_state :], None, *kept, *numbers)
    if task.wanted == Wanted.PATH:
        sweep.finish(results.path, value, extents, cells)
        return

    backward, changes, pull_moves = sweep.backward, None, None
    if direction is not None:
        moves = (direction.x, direction.y) if direction.costs is None else (direction.costs, None)
        further = plan_changes(task, *map(layout_of, moves))
        backward, changes = further.backward, x.new_empty(sweep.cells_size, dtype=task.dtype)
        further.ahead(
            changes, *((x, y, *moves) if direction.costs is None else (*moves, None, None)), extents, chosen
        )
        settings_move = _for_each_pair(direction.settings, value)
        further.forward(changes, cells, extents, settings, settings_move, chosen, state, numbers[0])
        pull_moves = further.pull if direction.costs is None and not problem.manhattan else None
    tallies = x.new_zeros(*value.shape, sweep.strips, 2, dtype=torch.float64) if task.tallies else None
    backward(value, extents, chosen, state, cells, changes, tallies, negligible(task.dtype))

    if tallies is not None:
        torch.sum(tallies, -2, out=results.by_settings)
    visits = cells if changes is None else changes
    if results.by_costs is not None:
        sweep.finish(results.by_costs, extents, state, visits)
    elif results.by_x is not None and results.by_y is not None:
        sweep.finish(results.by_x, results.by_y, x, y, extents, chosen, state, visits)
        if pull_moves:
            more = torch.empty_like(results.by_x), torch.empty_like(results.by_y)
            pull_moves(*more, *moves, extents, chosen, state, cells)
            results.by_x.add_(more[0])
            results.by_y.add_(more[1])


def _for_each_pair(settings: Tensor | None, value: Tensor) -> Tensor | None:
    return None if settings is None else settings.double().expand(*value.shape, 2).contiguous()


KERNELS = Kernels(_sweep)
