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


@triton.jit
def rotated(steps: tl.tuple, FIRST: tl.constexpr) -> tl.tuple:
    """Only a constant can index a list, so a loop over runs of steps moves the list instead."""
    return steps[FIRST:] + steps[:FIRST]


@triton.jit
def pass_down(totals: tl.tuple, belt: tl.tuple, last_lane: tl.tensor) -> tl.tuple:
    """Each lane gets the total of the lane above. The first gets one off the belt, which then moves on.

    The last lane's total takes that place, so the belt brings the row above in and the bottom row out.
    """
    lanes = tl.arange(0, totals[0].shape[0])
    ups: tl.tuple = ()
    moved: tl.tuple = ()
    for part in tl.static_range(2):
        handed = from_lane(totals[part], tl.where(lanes == 0, last_lane, lanes - 1))
        ups += (tl.where(lanes == 0, belt[part], handed),)
        moved += (from_lane(tl.where(lanes == 0, handed, belt[part]), lanes + 1),)
    return ups, moved


@triton.jit
def skewed(tile: tl.tensor) -> tl.tensor:
    """From rows by columns to lanes by steps. Lane i meets column k at step k + i, which wraps around."""
    places = tl.arange(0, tile.shape[0])
    return tl.gather(tile, (places[None, :] - places[:, None]) & (tile.shape[0] - 1), 1)
