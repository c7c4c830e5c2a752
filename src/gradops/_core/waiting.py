"""For kernels whose programs wait for each other.

Programs draw tickets as they start, and wait only for lower tickets, which are already running. So they
cannot hang, in whatever order the GPU starts them.
"""

import triton
import triton.language as tl

from gradops._core.gpu import CAN_RUN_PTX

IN_PTX = tl.constexpr(CAN_RUN_PTX)
# On AMD a volatile load needs this too, to skip the cache. PTX refuses the two together.
UNCACHED = tl.constexpr("" if CAN_RUN_PTX else ".cv")


@triton.jit
def draw_ticket(counter_ptr: tl.tensor) -> tl.tensor:
    return tl.atomic_add(counter_ptr, 1, sem="relaxed").to(tl.int32)


@triton.jit
def as_volatile(words_ptr: tl.tensor, size: tl.tensor) -> tl.tensor:
    """The pointer, fit for `load_afresh`. `size` is any argument of the kernel that is not negative."""
    # If AMD's compiler knows where a pointer comes from, it drops `volatile`, and a wait would never end.
    # It sees through a cast, but cannot know that the sign of the size is 0.
    address = words_ptr.to(tl.int64) + (0 if IN_PTX else tl.cast(size, tl.int64) >> 63)
    return address.to(tl.pointer_type(tl.int64))


@triton.jit
def load_afresh(words_ptr: tl.tensor, wanted: tl.tensor, other: tl.tensor) -> tl.tensor:
    """Past every cache that another program's store might miss."""
    return tl.load(words_ptr, wanted, other, cache_modifier=UNCACHED, volatile=True)
