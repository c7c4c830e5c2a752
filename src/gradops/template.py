"""swish(x) = x * sigmoid(beta * x), as a gradops operator. Replace the maths, one part at a time.

gradops check swish.py    compares every backend with the reference
gradops bench swish.py    times it
"""

import math
from importlib.util import find_spec

import numpy as np
import torch
from numba import prange
from torch import Tensor

from gradops import kit


# 1. The definition, and inputs to check and time it on. It works already.
@kit.Operator
def swish(x: Tensor, beta: float = 1.0) -> Tensor:
    return x * torch.sigmoid(beta * x)


@swish.sample
def inputs(draw: kit.Draw, rows: int = 3, length: int = 5) -> tuple[Tensor, float]:
    return draw.normal(rows, length), 1.7


swish.benchmark(inputs, "cpu", rows=1024, length=1024)
swish.benchmark(inputs, "cuda", rows=16384, length=4096)


# 2. The backward pass is a second operator. Higher derivatives come from its reference.
@kit.Operator
def swish_backward(grad: Tensor, x: Tensor, beta: float) -> Tensor:
    gate = torch.sigmoid(beta * x)
    return grad * gate * (1 + beta * x * (1 - gate))


@swish.output
def output(x: Tensor, beta: float) -> Tensor:
    return torch.empty_like(x)


@swish_backward.output
def backward_output(grad: Tensor, x: Tensor, beta: float) -> Tensor:
    return torch.empty_like(x)


@swish.derivative
def derivative(saved: kit.Saved, grad: Tensor) -> dict[str, Tensor]:
    return {"x": swish_backward(grad, saved.x, saved.beta)}


# 3. CPU kernels take the arguments, then the outputs to fill. Tensors arrive as contiguous arrays.
@swish.numba
def forward_on_cpu(x: np.ndarray, beta: float, out: np.ndarray) -> None:
    values, results = x.ravel(), out.reshape(-1)
    for i in prange(values.size):
        results[i] = values[i] / (1 + math.exp(-beta * values[i]))


@swish_backward.numba
def backward_on_cpu(grad: np.ndarray, x: np.ndarray, beta: float, out: np.ndarray) -> None:
    grads, values, results = grad.ravel(), x.ravel(), out.reshape(-1)
    for i in prange(values.size):
        gate = 1 / (1 + math.exp(-beta * values[i]))
        results[i] = grads[i] * gate * (1 + beta * values[i] * (1 - gate))


# 4. GPU kernels. Without a GPU, `gradops check` interprets and compiles them.
if find_spec("triton"):
    import triton
    import triton.language as tl

    from gradops.kit.gpu import block_range, widened

    BLOCK = tl.constexpr(1024)

    @triton.jit
    def forward_kernel(x_ptr: tl.tensor, out_ptr: tl.tensor, beta: tl.float64, size: tl.int64) -> None:
        i = block_range(tl.program_id(0), BLOCK)
        x = widened(tl.load(x_ptr + i, mask=i < size))
        tl.store(out_ptr + i, x * tl.sigmoid(beta.to(x.dtype) * x), mask=i < size)

    @triton.jit
    def backward_kernel(
        grad_ptr: tl.tensor, x_ptr: tl.tensor, out_ptr: tl.tensor, beta: tl.float64, size: tl.int64
    ) -> None:
        i = block_range(tl.program_id(0), BLOCK)
        grad = widened(tl.load(grad_ptr + i, mask=i < size))
        x = widened(tl.load(x_ptr + i, mask=i < size))
        scaled = beta.to(x.dtype) * x
        gate = tl.sigmoid(scaled)
        tl.store(out_ptr + i, grad * gate * (1 + scaled * (1 - gate)), mask=i < size)

    # Inputs may have any strides. Outputs are contiguous.
    @swish.gpu
    def forward_on_gpu(x: Tensor, beta: float, out: Tensor) -> None:
        grid = (triton.cdiv(x.numel(), BLOCK.value),)
        forward_kernel[grid](x.contiguous(), out, beta, x.numel())

    @swish_backward.gpu
    def backward_on_gpu(grad: Tensor, x: Tensor, beta: float, out: Tensor) -> None:
        grid = (triton.cdiv(x.numel(), BLOCK.value),)
        backward_kernel[grid](grad.contiguous(), x.contiguous(), out, beta, x.numel())
