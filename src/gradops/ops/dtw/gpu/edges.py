"""How a strip hands its outermost row to the next, which runs at the same time in another program.

All strips of a pair reuse one row of memory, the edge: each overwrites a column only after receiving it.
Each 32 bits of a value travel in one 64-bit word with the sender's stamp. So the receiver can wait for the
words themselves, and no memory fence stalls the sender.
"""

import triton
import triton.language as tl

from gradops._core.gpu import any_lane
from gradops._core.waiting import as_volatile, load_afresh

# The state starts as zeros: a ticket counter for each sweep, the edges, and then the flags of visited chunks.
COUNTERS = tl.constexpr(4)


@triton.constexpr_function
def words_a_column(bits: int) -> int:
    """An edge has room for two values a column."""
    return 2 * bits // 32


@triton.jit
def edge_of(state_ptr: tl.tensor, pair: tl.tensor, columns: tl.tensor, REAL: tl.constexpr) -> tl.tuple:
    """Where a pair's rows of words start, and their stride."""
    opaque_ptr, stride = as_volatile(state_ptr, columns), columns.to(tl.int64)
    return opaque_ptr + COUNTERS + pair * stride * words_a_column(REAL.primitive_bitwidth), stride


@triton.jit
def flags_of(state_ptr: tl.tensor, pairs: tl.tensor, columns: tl.tensor, REAL: tl.constexpr) -> tl.tensor:
    return edge_of(state_ptr, pairs, columns, REAL)[0]


@triton.jit
def send(edge: tl.tuple, columns: tl.tensor, values: tl.tuple, stamp: tl.tensor, wanted: tl.tensor) -> None:
    edge_ptr, stride = edge
    WORDS: tl.constexpr = values[0].dtype.primitive_bitwidth // 32
    for place in tl.static_range(len(values)):
        bits = values[place].to(tl.uint64 if WORDS == 2 else tl.uint32, bitcast=True).to(tl.int64)
        for word in tl.static_range(WORDS):
            stamped = stamp.to(tl.int64) << 32 | (bits >> 32 * word).to(tl.uint32).to(tl.int64)
            word_ptr = edge_ptr + (place * WORDS + word) * stride + columns
            tl.atomic_xchg(word_ptr, stamped, wanted, sem="relaxed")


@triton.jit
def receive(
    edge: tl.tuple, columns: tl.tensor, defaults: tl.tuple, stamp: tl.tensor, wanted: tl.tensor
) -> tl.tuple:
    """Waits for the values with this stamp in the wanted columns. The others keep their defaults."""
    edge_ptr, stride = edge
    WORDS: tl.constexpr = defaults[0].dtype.primitive_bitwidth // 32
    values, waiting = defaults, any_lane(wanted)
    while waiting:
        found: tl.tuple = ()
        missing = tl.zeros_like(wanted)
        for place in tl.static_range(len(defaults)):
            bits = tl.full(columns.shape, 0, tl.uint64 if WORDS == 2 else tl.uint32)
            for word in tl.static_range(WORDS):
                word_ptr = edge_ptr + (place * WORDS + word) * stride + columns
                stamped = load_afresh(word_ptr, wanted, 0)
                missing |= wanted & (stamped >> 32 != stamp)
                bits |= stamped.to(tl.uint32).to(bits.dtype) << 32 * word
            found += (tl.where(wanted, bits.to(defaults[place].dtype, bitcast=True), defaults[place]),)
        values, waiting = found, any_lane(missing)
    return values
