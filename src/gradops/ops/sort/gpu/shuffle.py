"""Moving values within the rows of a tile, without leaving the multiprocessor."""

import triton
import triton.language as tl

from gradops._core.gpu import any_lane
from gradops.ops.sort.gpu.tiles import in_fours

# Three positions have to fit one 32-bit key.
POSITION_BITS = tl.constexpr(10)
POSITION_MASK = tl.constexpr(2**POSITION_BITS.value - 1)


@triton.jit
def positions(like: tl.tensor) -> tl.tensor:
    return tl.broadcast_to(tl.arange(0, like.shape[1])[None, :], like.shape)


@triton.jit
def gather(values: tl.tensor, position: tl.tensor) -> tl.tensor:
    """Each row's values at the given positions. Flattened, it takes shared memory, not shuffles."""
    row_start = tl.arange(0, values.shape[0])[:, None] * values.shape[1]
    return tl.gather(tl.ravel(values), tl.ravel(row_start + position), 0).reshape(values.shape)


@triton.jit
def before(values: tl.tensor) -> tl.tensor:
    """Each value's left neighbour. The first is its own."""
    return gather(values, tl.maximum(positions(values) - 1, 0))


@triton.jit
def _maximum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b)


@triton.jit
def cummax(values: tl.tensor) -> tl.tensor:
    return tl.associative_scan(values, 1, _maximum)


@triton.jit
def suffix_max(values: tl.tensor, position: tl.tensor) -> tl.tensor:
    """The maximum from the given position to the row's end. Triton's own reversed scan is slower."""
    last = values.shape[1] - 1
    return gather(cummax(gather(values, last - positions(values))), last - position)


@triton.jit
def _bitonic_merge(keys: tl.tensor, run: tl.tensor) -> tl.tensor:
    """One phase of a bitonic sort, which leaves runs of this length rising and falling by turns."""
    ROWS: tl.constexpr = keys.shape[0]
    COLUMNS: tl.constexpr = keys.shape[1]
    is_upper = tl.arange(0, 2)[None, :, None] == 1
    # Complementing the runs that must fall lets every exchange put the smaller key first.
    falling = tl.where(positions(keys) & run != 0, -1, 0)
    keys ^= falling
    for bit in tl.static_range(POSITION_BITS - 1, -1, -1):
        if 1 << bit < COLUMNS:  # noqa: SIM102 - this test is made when compiling, the next maybe when running
            if 1 << bit < run:
                pairs = keys.reshape(ROWS * COLUMNS >> bit + 1, 2, 1 << bit)
                partner = tl.sum(pairs, 1, keep_dims=True) - pairs
                ordered = tl.where(is_upper, tl.maximum(pairs, partner), tl.minimum(pairs, partner))
                keys = ordered.reshape(ROWS, COLUMNS)
    return keys ^ falling


@triton.jit
def _bitonic_sort(keys: tl.tensor, UNROLLED: tl.constexpr) -> tl.tensor:
    """Unrolls the phases up to runs of the given length, which is faster, and loops over the rest, which
    compiles sooner. `tl.sort` takes twice the instructions.
    """
    for phase in tl.static_range(1, POSITION_BITS + 1):
        if 1 << phase <= min(UNROLLED, keys.shape[1]):
            keys = _bitonic_merge(keys, 1 << phase)
    if keys.shape[1] > UNROLLED:
        run = 2 * UNROLLED
        while run <= keys.shape[1]:
            keys = _bitonic_merge(keys, run)
            run *= 2
    return keys


@triton.jit
def _odd_even_step(key: tl.tensor, order: tl.tensor, parity: tl.tensor) -> tl.tuple:
    position = positions(key)
    partner = tl.minimum(tl.maximum((position + parity ^ 1) - parity, 0), key.shape[1] - 1)
    other = gather(key, partner)
    swaps = tl.where(partner > position, other < key, other > key)
    return tl.where(swaps, other, key), tl.where(swaps, gather(order, partner), order)


@triton.jit
def stable_sort(keys: tl.tensor, QUICK_TO_COMPILE: tl.constexpr = False) -> tl.tuple:
    """Sorted int32 keys, each one's left neighbour, and the order.

    32-bit numbers sort several times faster than 64-bit ones, so the position replaces the key's last
    bits. Keys that differ only there mostly form short runs, which a few exchanges of neighbours settle.
    Longer runs take a second sort.
    """
    LOW: tl.constexpr = keys.shape[1] - 1
    position = positions(keys)
    order = _bitonic_sort(keys & ~LOW | position, UNROLLED=1 if QUICK_TO_COMPILE else keys.shape[1]) & LOW
    key = gather(keys, order)
    previous = before(key)
    if any_lane(previous > key):
        for turn in range(4):
            key, order = _odd_even_step(key, order, turn & 1)
        previous = before(key)
        if any_lane(previous > key):
            run = cummax(tl.where(previous ^ key | LOW != LOW, position, 0))
            finer_keys = (run << POSITION_BITS | key & LOW) << POSITION_BITS | order
            order = _bitonic_sort(finer_keys, UNROLLED=1) & LOW
            key = gather(keys, order)
            previous = before(key)
    return key, previous, order


@triton.jit
def scatter(
    ptr: tl.tensor, starts: tl.tensor, values: tl.tensor, order: tl.tensor, inside: tl.tensor
) -> None:
    """Stores each value at its `order`, which must leave the positions that are not inside alone."""
    position = positions(values)
    if values.shape[1] <= 128:
        tl.store(ptr + starts + order, values, inside)
    else:
        # Stores scattered over many cache lines cost more than sorting the order does.
        inverse = _bitonic_sort(order << POSITION_BITS | position, UNROLLED=128) & POSITION_MASK
        tl.store(ptr + in_fours(starts, position), gather(values, inverse), inside)
