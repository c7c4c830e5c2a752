"""Soft-DTW in Triton: chooses the type, the band and the blocks of pairs in which `Run` sweeps a problem."""

import torch
from torch import Tensor

from gradops.ops.dtw.blocks import blocks, part
from gradops.ops.dtw.gpu.launch import Wanted
from gradops.ops.dtw.gpu.run import Run
from gradops.ops.dtw.kernels import Kernels
from gradops.ops.dtw.problem import Direction, Problem, Results

# Each step of a path can move a total by about gamma or the penalty, and a path has up to 2^30 steps.
LARGEST_FLOAT32_SETTING = 1e29
# A pair of more cells takes milliseconds, so it is worth a wait to learn how few of them its band holds.
MOST_CELLS_UNREAD = 1 << 24


def _sweep(problem: Problem, direction: Direction | None, results: Results, chosen: Tensor | None) -> None:
    """If pairs are `chosen`, whose series are float64, the programs of the others return at once."""
    is_huge = max(problem.gamma, abs(problem.penalty)) > LARGEST_FLOAT32_SETTING
    if is_huge and problem.x.dtype != torch.float64:
        wide = results.empty_like(torch.float64)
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
    whole = Run(problem, results, wanted, chosen)
    most_pairs = whole.sweep.most_pairs // (1 if chosen is None else 2)  # float64, in the room of float32
    if most_pairs >= results.value.numel():
        whole.fill(direction)
        return
    for block in blocks(results.value.shape, most_pairs):
        run = Run(part(block, problem), part(block, results), wanted, part(block, chosen))
        run.fill(part(block, direction))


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
    least, most = torch.stack(problem.extents.view(-1, 4).aminmax(dim=0)).tolist()
    if min(least) < 0 or 0 in least[:2] or most[0] > rows or most[1] > columns:
        return problem  # a pair with a bad length takes the shared band, which must hold a path
    return problem._replace(below=min(most[2], problem.below), above=min(most[3], problem.above))


KERNELS = Kernels(_sweep)
