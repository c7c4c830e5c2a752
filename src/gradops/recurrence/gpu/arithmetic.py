"""The operations for which Triton's default is not what torch computes."""

import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def divide(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Triton's float32 quotient may be two ulp off, so that x / x is not 1. `div_rn` has a slow branch."""
    quotient = a / b
    if a.dtype == tl.float32:
        error = tl.fma(-quotient, b, a) / b
        quotient = tl.where((error != 0) & (tl.abs(error) < float("inf")), quotient + error, quotient)
    return quotient


@triton.jit
def sqrt(x: tl.tensor) -> tl.tensor:
    if x.dtype == tl.float32:
        return tl.sqrt_rn(x)
    else:
        return tl.sqrt(x)


@triton.jit
def fmod(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    if a.dtype.is_floating():
        return libdevice.fmod(a, b)
    else:
        return a % b


@triton.jit
def maximum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def minimum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def tanh(x: tl.tensor) -> tl.tensor:
    """Mapped, it is one operation to Triton's layout passes, whose time grows faster than their input."""
    if x.dtype == tl.float32 and len(x.shape) > 0:
        return tl.map_elementwise(_tanh_without_branches, x)
    else:
        return libdevice.tanh(x)


@triton.jit
def _tanh_without_branches(x: tl.tensor) -> tl.tensor:
    """With libdevice's, each step waits half as long again for the one before."""
    square = x * x  # below, a least-squares fit of tanh(x) / x for |x| < 5/8
    series = tl.fma(tl.fma(square, -0.0056919856, 0.0206262916), square, -0.0537353195)
    series = tl.fma(tl.fma(series, square, 0.13331382), square, -0.333332807)
    growth = tl.exp2(tl.abs(x) * 2.8853900817779268)  # exp(2|x|)
    far = libdevice.copysign(1 - libdevice.fast_dividef(2.0, growth + 1), x)
    return tl.where(tl.abs(x) < 0.625, tl.fma(series, square, 1.0) * x, far)
