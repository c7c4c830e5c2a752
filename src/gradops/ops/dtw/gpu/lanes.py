"""Moving values between a warp's lanes, and between tiles and lists of registers."""

import triton
import triton.language as tl


@triton.jit
def from_lane(values: tl.tensor, lane: tl.tensor) -> tl.tensor:
    """Each lane takes the value of the lane that it names, counted around the warp."""
    return tl.gather(values, (lane + tl.full(values.shape, 0, tl.int32)) & (values.shape[0] - 1), 0)


@triton.constexpr_function
def _halvings(count: int) -> int:
    return int(count).bit_length() - 1


@triton.jit
def unstack(tile: tl.tensor) -> tl.tuple:
    """The columns of a tile."""
    parts = (tl.reshape(tile, [tile.shape[0]] + [2] * _halvings(tile.shape[1])),)
    for _ in tl.static_range(_halvings(tile.shape[1])):
        evens: tl.tuple = ()
        odds: tl.tuple = ()
        for place in tl.static_range(len(parts)):
            even, odd = tl.split(parts[place])
            evens += (even,)
            odds += (odd,)
        parts = evens + odds
    return parts
