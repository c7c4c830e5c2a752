"""Products of gates that cannot overflow or underflow, held as float64 mantissa * 2**exponent.

For float32 and narrower data the exponents are integers. The mantissas then lie within a factor of √2 of ±1,
so that 1,024 of them multiply within range. float64 data has no digits to spare for a million roundings.
There the exponent is the gate's whole logarithm, whose sums stay precise, and the mantissa is only its sign.
"""

import triton
import triton.language as tl


@triton.jit
def frexp(gates: tl.tensor, LOGARITHMS: tl.constexpr) -> tl.tuple:
    """The mantissas and exponents. A gate that is 0, infinite or NaN has such a mantissa."""
    sizes = tl.abs(gates)
    if LOGARITHMS:
        is_regular = (sizes > 0) & (sizes < float("inf"))
        signs = tl.where(gates < 0, -1.0, 1.0)
        return tl.where(is_regular, signs, gates), tl.log2(tl.where(is_regular, sizes, 1.0))
    else:
        biased = ((sizes * 2**0.5).to(tl.int64, bitcast=True) >> 52).to(tl.int32)
        exponents = _clamp(biased - 1023, 1022)
        return gates * _exp2(-exponents), exponents


@triton.jit
def times(values: tl.tensor, mantissas: tl.tensor, exponents: tl.tensor) -> tl.tensor:
    """Applies the power in parts that float64 can hold. None is 0 or infinite, so none makes a NaN."""
    if exponents.dtype == tl.int32:
        whole = _clamp(exponents, 2044)
        half = whole >> 1
        return values * mantissas * _exp2(half) * _exp2(whole - half)
    else:
        exponents = _clamp(exponents, 3000)
        whole = exponents.to(tl.int32)
        third = whole // 3
        first = mantissas * tl.exp2(exponents - whole) * _exp2(whole - 2 * third)
        return values * first * _exp2(third) * _exp2(third)


@triton.jit
def _exp2(exponents: tl.tensor) -> tl.tensor:
    return ((exponents + 1023).to(tl.int64) << 52).to(tl.float64, bitcast=True)


@triton.jit
def _clamp(values: tl.tensor, BOUND: tl.constexpr) -> tl.tensor:
    return tl.minimum(tl.maximum(values, -BOUND), BOUND)
