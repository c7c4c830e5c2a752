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
    """Taylor's series near 0. Libdevice's own has a branch, which makes each step wait longer."""
    if x.dtype == tl.float32:
        square = x * x
        series = tl.fma(square, -1382 / 155925, 62 / 2835)
        series = tl.fma(tl.fma(tl.fma(series, square, -17 / 315), square, 2 / 15), square, -1 / 3)
        growth = tl.exp2(x * 2.8853900817779268)  # exp(2x)
        return tl.where(
            square < 0.125,
            tl.fma(series, square, 1.0) * x,
            1 - libdevice.fast_dividef(tl.full([], 2.0, tl.float32), growth + 1),
        )
    else:
        return libdevice.tanh(x)
