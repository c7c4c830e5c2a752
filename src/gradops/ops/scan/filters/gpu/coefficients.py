"""Reading coefficients and states, which are divided by a[0] on the way."""

import triton
import triton.language as tl


@triton.jit
def leading(a: tl.tensor) -> tl.tensor:
    """a[0], or NaN where that is 0."""
    first = tl.load(a).to(tl.float64)
    return tl.where(first == 0, float("nan"), first)


@triton.jit
def divided(pointer: tl.tensor, scale: tl.tensor, COUNT: tl.constexpr) -> tl.tuple:
    """A tensor of lanes for each of the first entries."""
    entries: tl.tuple = ()
    for place in tl.static_range(COUNT):
        entries += (tl.load(pointer + place).to(tl.float64) / scale,)
    return entries
