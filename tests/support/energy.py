"""A right operator, for test_checker.py to plant faults in: scale times each row's sum of squares."""

import numba
import torch
import triton
import triton.language as tl
from torch import Tensor

from gradops import kit
from gradops._core.gpu import block_range, widened


@kit.Operator
def energy(x: Tensor, scale: float) -> Tensor:
    return scale * x.square().sum(1)


@kit.Operator
def energy_backward(grad: Tensor, x: Tensor, scale: float) -> Tensor:
    return 2 * scale * grad[:, None] * x


@energy.sample
def inputs(draw, rows=3, length=5):
    return draw.normal(rows, length), 0.3


energy.benchmark(inputs, rows=64)
energy.output(lambda x, scale: x.new_empty(x.shape[0]))
energy_backward.output(lambda grad, x, scale: torch.empty_like(x))
energy.derivative(lambda saved, grad: {"x": energy_backward(grad, saved.x, saved.scale)})


@energy.numba
def forward_on_cpu(x, scale, out):
    for row in numba.prange(len(x)):
        total = 0.0
        for column in range(x.shape[1]):
            total += x[row, column] ** 2
        out[row] = scale * total


@energy_backward.numba
def backward_on_cpu(grad, x, scale, out):
    for row in range(len(x)):
        for column in range(x.shape[1]):
            out[row, column] = 2 * scale * grad[row] * x[row, column]


@triton.jit
def forward_kernel(x_ptr, out_ptr, scale: tl.float64, rows, length, BLOCK: tl.constexpr):
    row = block_range(tl.program_id(0), BLOCK)
    total = widened(tl.zeros([BLOCK], x_ptr.dtype.element_ty))
    for column in range(length):
        x = widened(tl.load(x_ptr + row * length + column, mask=row < rows))
        total += (x * x).to(total.dtype)
    tl.store(out_ptr + row, scale.to(total.dtype) * total, mask=row < rows)


@triton.jit
def backward_kernel(grad_ptr, x_ptr, out_ptr, factor: tl.float64, size, length, BLOCK: tl.constexpr):
    i = block_range(tl.program_id(0), BLOCK)
    grad = widened(tl.load(grad_ptr + i // length, mask=i < size))
    x = widened(tl.load(x_ptr + i, mask=i < size))
    tl.store(out_ptr + i, 2 * factor.to(x.dtype) * grad * x, mask=i < size)


@energy.gpu
def forward_on_gpu(x, scale, out):
    forward_kernel[(triton.cdiv(len(x), 128),)](x.contiguous(), out, scale, *x.shape, BLOCK=128)


@energy_backward.gpu
def backward_on_gpu(grad, x, scale, out):
    grid = (triton.cdiv(x.numel(), 1024),)
    backward_kernel[grid](grad.contiguous(), x.contiguous(), out, scale, x.numel(), x.shape[1], BLOCK=1024)
