"""Sparsemax (Martins and Astudillo, 2016), written with the kit: `gradops check examples/sparsemax.py`.

It projects each row onto the probability simplex. The result is max(x - threshold, 0), which sums to 1.
The reference sorts to find the threshold. The kernels start below it, and raise it to the value at which the
entries above it would sum to 1, until no more drop out. On the GPU a row must fit one block, which suits
rows of up to some thousands.
"""

from importlib.util import find_spec

import numpy as np
import torch
from numba import njit, prange
from torch import Tensor

from gradops import kit


def sparsemax(x: Tensor, dim: int = -1) -> Tensor:
    """Like softmax, but with exact zeros. An entry of -inf is left out."""
    rows = x.movedim(dim, -1)
    return project(rows.unsqueeze(0).flatten(0, -2)).view(rows.shape).movedim(-1, dim)


@kit.Operator
def project(x: Tensor) -> Tensor:
    ordered = x.sort(descending=True).values
    counts = torch.arange(1, x.shape[1] + 1, device=x.device)
    threshold = ((ordered.cumsum(1) - 1) / counts).amax(1, keepdim=True)
    return (x - threshold).clamp(min=0)


@kit.Operator
def project_backward(grad: Tensor, p: Tensor) -> Tensor:
    support = p > 0
    mean = torch.where(support, grad, 0).sum(1, keepdim=True) / support.sum(1, keepdim=True)
    return torch.where(support, grad - mean, 0)


@project.sample
def scores(draw: kit.Draw, rows: int = 3, length: int = 7) -> Tensor:
    return draw.normal(rows, length)


project.benchmark(scores, "cpu", rows=2048, length=512)
project.benchmark(scores, "cuda", rows=65536, length=512)


@project.output
def probabilities(x: Tensor) -> Tensor:
    if x.ndim != 2 or x.shape[1] == 0:
        raise ValueError(f"x must be a matrix with at least one column, got shape {tuple(x.shape)}")
    return torch.empty_like(x)


@project_backward.output
def gradient(grad: Tensor, p: Tensor) -> Tensor:
    return torch.empty_like(p)


@project.derivative
def derivative(saved: kit.Saved, grad: Tensor) -> dict[str, Tensor]:
    return {"x": project_backward(grad, saved.out)}


@njit
def threshold_of(shifted: np.ndarray) -> float:
    """For a row whose largest entry is 0."""
    threshold, previous = -1.0, len(shifted) + 1
    while True:
        total, count = 0.0, 0
        for value in shifted:
            if value > threshold:
                total, count = total + value, count + 1
        if count == 0 or count >= previous:
            return threshold
        threshold, previous = (total - 1) / count, count


@project.numba
def forward_on_cpu(x: np.ndarray, p: np.ndarray) -> None:
    for row in prange(len(x)):
        shifted = x[row] - x[row].max()
        p[row] = np.maximum(shifted - threshold_of(shifted), 0)


@project_backward.numba
def backward_on_cpu(grad: np.ndarray, p: np.ndarray, by_x: np.ndarray) -> None:
    for row in prange(len(p)):
        support = p[row] > 0
        by_x[row] = np.where(support, grad[row] - grad[row][support].sum() / support.sum(), 0)


if find_spec("triton"):
    import triton
    import triton.language as tl

    from gradops.kit.gpu import widened

    @triton.jit
    def own_row(length: tl.int64, BLOCK: tl.constexpr) -> tl.tuple:
        """A program holds one whole row: its offsets, and which of them exist."""
        columns = tl.arange(0, BLOCK)
        return tl.program_id(0).to(tl.int64) * length + columns, columns < length

    @triton.jit
    def forward_kernel(x_ptr: tl.tensor, p_ptr: tl.tensor, length: tl.int64, BLOCK: tl.constexpr) -> None:
        at, inside = own_row(length, BLOCK)
        x = widened(tl.load(x_ptr + at, mask=inside, other=-float("inf")))
        shifted = x - tl.max(x)
        above = shifted > -1
        threshold, count, previous = tl.zeros((), x.dtype), tl.sum(above.to(tl.int32)), BLOCK + 1
        while count < previous:
            threshold = (tl.sum(tl.where(above, shifted, 0)) - 1) / count
            above &= shifted > threshold
            count, previous = tl.sum(above.to(tl.int32)), count
        tl.store(p_ptr + at, tl.where(shifted <= threshold, 0, shifted - threshold), mask=inside)

    @triton.jit
    def backward_kernel(
        grad_ptr: tl.tensor, p_ptr: tl.tensor, by_x_ptr: tl.tensor, length: tl.int64, BLOCK: tl.constexpr
    ) -> None:
        at, inside = own_row(length, BLOCK)
        support = tl.load(p_ptr + at, mask=inside, other=0) > 0
        grad = tl.where(support, widened(tl.load(grad_ptr + at, mask=inside)), 0)
        mean = grad.sum() / support.to(tl.int32).sum()
        tl.store(by_x_ptr + at, tl.where(support, grad - mean, 0), mask=inside)

    @project.gpu
    def forward_on_gpu(x: Tensor, p: Tensor) -> None:
        rows, length = x.shape
        forward_kernel[(rows,)](x.contiguous(), p, length, triton.next_power_of_2(length))

    @project_backward.gpu
    def backward_on_gpu(grad: Tensor, p: Tensor, by_x: Tensor) -> None:
        rows, length = p.shape
        backward_kernel[(rows,)](
            grad.contiguous(), p.contiguous(), by_x, length, triton.next_power_of_2(length)
        )
