"""Products of gates that cannot overflow or underflow, held as a float64 mantissa * 2**exponent.

The exponents are integers, and the mantissas lie within a factor of 2 of size 1, so that hundreds of them
multiply within range. Long float64 rows have no digits to spare for a million roundings. There the exponent
is the gate's whole logarithm, whose sums stay precise, and the mantissa is only its sign.
"""

import triton
import triton.language as tl

from gradops.ops.scan.gpu.numbers import product

# A larger exponent takes every number out of range just as well, and their sums would overflow.
LARGEST_EXPONENT = tl.constexpr(1 << 16)


@triton.jit
def frexp(gates: tl.tuple, LOGARITHMS: tl.constexpr) -> tl.tuple:
    """The mantissas and exponents. A gate that is 0, infinite or NaN has such a mantissa."""
    sizes = tl.abs(gates[0])
    if LOGARITHMS:
        is_regular = (sizes > 0) & (sizes < float("inf"))
        signs = tl.where(gates[0] < 0, -1.0, 1.0)
        return (tl.where(is_regular, signs, gates[0]),), tl.log2(tl.where(is_regular, sizes, 1.0))
    else:
        if len(gates) == 2:
            sizes = tl.maximum(sizes, tl.abs(gates[1]))
        biased = ((sizes * 2**0.5).to(tl.int64, bitcast=True) >> 52).to(tl.int32)
        exponents = clamp(biased - 1023, 1022)
        return [part * _exp2(-exponents) for part in gates], exponents


@triton.jit
def exp(logarithms: tl.tensor, LOGARITHMS: tl.constexpr) -> tl.tuple:
    """The same of gates that are given as natural logarithms."""
    powers = logarithms.to(tl.float64) * tl.full((), 1.4426950408889634, tl.float64)
    exponents = tl.where(tl.abs(powers) < LARGEST_EXPONENT, powers, 0)
    if not LOGARITHMS:
        exponents = exponents.to(tl.int32)
    return (tl.exp2(powers - exponents),), exponents


@triton.jit
def times(values: tl.tuple, mantissas: tl.tuple, exponents: tl.tensor) -> tl.tuple:
    """Applies the power in parts that float64 can hold. None is 0 or infinite, so none makes a NaN."""
    if exponents.dtype == tl.int32:
        whole = clamp(exponents, 2044)
        half = whole >> 1
        return [part * _exp2(half) * _exp2(whole - half) for part in product(values, mantissas)]
    else:
        exponents = clamp(exponents, 3000)
        whole = exponents.to(tl.int32)
        third = whole // 3
        first = mantissas[0] * tl.exp2(exponents - whole) * _exp2(whole - 2 * third)
        return (values[0] * first * _exp2(third) * _exp2(third),)


@triton.jit
def clamp(values: tl.tensor, BOUND: tl.constexpr) -> tl.tensor:
    return tl.minimum(tl.maximum(values, -BOUND), BOUND)


@triton.jit
def _exp2(exponents: tl.tensor) -> tl.tensor:
    return ((exponents + 1023).to(tl.int64) << 52).to(tl.float64, bitcast=True)
