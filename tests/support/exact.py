"""Operators with integer and bool results, for test_exact_results.py."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradops import kit
from gradops.kit.gpu import block_range


@kit.Operator
def popcount(bits: kit.Index) -> Tensor:
    return ((bits[:, None] >> torch.arange(64, device=bits.device)) & 1).sum(1)


@popcount.sample
def words(draw, length=5):
    return draw.integers(length, high=2**62)


popcount.benchmark(words, length=64)
popcount.output(kit.like_first)


@popcount.numba
def count_on_cpu(bits, out):
    for i in range(len(bits)):
        out[i] = 0
        for place in range(64):
            out[i] += (bits[i] >> place) & 1


@triton.jit
def count_kernel(bits_ptr, out_ptr, size: tl.int64):
    i = block_range(tl.program_id(0), 256)
    bits = tl.load(bits_ptr + i, mask=i < size)
    tl.store(out_ptr + i, tl.sum((bits[:, None] >> tl.arange(0, 64)[None, :]) & 1, 1), mask=i < size)


@popcount.gpu
def count_on_gpu(bits, out):
    count_kernel[(triton.cdiv(len(bits), 256),)](bits.contiguous(), out, len(bits))


@kit.Operator
def above(x: Tensor, y: Tensor) -> Tensor:
    return x > y


@above.sample
def pairs(draw, length=5):
    return draw.normal(length), draw.normal(length)


above.benchmark(pairs, length=64)


@above.output
def flags(x, y):
    if x.shape != y.shape:
        raise ValueError("x and y must have one shape")
    return x.new_empty(x.shape, dtype=torch.bool)


@above.numba
def compare_on_cpu(x, y, out):
    for i in range(len(x)):
        out[i] = x[i] > y[i]


@triton.jit
def compare_kernel(x_ptr, y_ptr, out_ptr, size: tl.int64):
    i = block_range(tl.program_id(0), 256)
    x, y = tl.load(x_ptr + i, mask=i < size), tl.load(y_ptr + i, mask=i < size)
    tl.store(out_ptr + i, x > y, mask=i < size)


@above.gpu
def compare_on_gpu(x, y, out):
    compare_kernel[(triton.cdiv(len(x), 256),)](x.contiguous(), y.contiguous(), out, len(x))
