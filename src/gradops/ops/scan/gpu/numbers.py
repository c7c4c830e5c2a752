"""Real and complex numbers alike, as tuples of their one or two parts."""

import triton
import triton.language as tl


@triton.jit
def product(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    if len(a) == 1:
        return (a[0] * b[0],)
    else:
        return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


@triton.jit
def plus(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    if len(a) == 1:
        return (a[0] + b[0],)
    else:
        return a[0] + b[0], a[1] + b[1]


@triton.jit
def select(condition: tl.tensor, a: tl.tuple, b: tl.tuple) -> tl.tuple:
    if len(a) == 1:
        return (tl.where(condition, a[0], b[0]),)
    else:
        return tl.where(condition, a[0], b[0]), tl.where(condition, a[1], b[1])


@triton.jit
def zero_unless(condition: tl.tensor, a: tl.tuple) -> tl.tuple:
    return [tl.where(condition, part, 0) for part in a]


@triton.jit
def conjugate(a: tl.tuple) -> tl.tuple:
    if len(a) == 1:
        return a
    else:
        return a[0], -a[1]


@triton.jit
def is_nonzero(a: tl.tuple) -> tl.tensor:
    return (a[0] != 0) | (a[len(a) - 1] != 0)


@triton.jit
def cast(a: tl.tuple, DTYPE: tl.constexpr) -> tl.tuple:
    return [part.to(DTYPE) for part in a]
