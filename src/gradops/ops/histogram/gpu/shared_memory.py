"""An array of 32-bit words in a program's shared memory. Triton has no such thing, so this is PTX.

Put `tl.debug_barrier()` between steps that touch the same words.
"""

from typing import Any

import triton
import triton.language as tl

from gradops._core.gpu import Launch
from gradops._core.private.triton import lift_shared_limit


class SharedLaunch(Launch):
    """For a kernel that calls `allocate`."""

    def compile(self, *args: Any) -> Any:
        lift_shared_limit(compiled := super().compile(*args))
        return compiled


@triton.jit
def allocate(WORDS: tl.constexpr) -> tl.tensor:
    """The array's address. Call it once, outside any loop or branch."""
    # Triton's own share comes after it, and its matrix products assume that it starts at a multiple of 1 KiB.
    PADDED: tl.constexpr = (WORDS + 255) // 256 * 256
    declare: tl.constexpr = "{ .shared .align 16 .b32 words[$1]; mov.u32 $0, words; }"
    return tl.inline_asm_elementwise(declare, "=r,n", [PADDED], tl.int32, is_pure=False, pack=1)


@triton.jit
def clear(array: tl.tensor, WORDS: tl.constexpr) -> None:
    store: tl.constexpr = "st.shared.v4.b32 [$1], {0, 0, 0, 0};"
    tl.inline_asm_elementwise(store, "=r,r", [array + 16 * tl.arange(0, WORDS // 4)], tl.int32, False, 1)


@triton.jit
def read(array: tl.tensor, index: tl.tensor, TYPE: tl.constexpr) -> tl.tensor:
    """The index counts in elements of that type."""
    if TYPE.primitive_bitwidth == 64:
        bits = tl.inline_asm_elementwise(
            "ld.shared.b64 $0, [$1];", "=l,r", [array + 8 * index], tl.int64, False, 1
        )
    else:
        bits = tl.inline_asm_elementwise(
            "ld.shared.b32 $0, [$1];", "=r,r", [array + 4 * index], tl.int32, False, 1
        )
    return bits.to(TYPE, bitcast=True)


@triton.jit
def add(array: tl.tensor, index: tl.tensor, amount: tl.tensor) -> None:
    """Atomically. A tile with fewer cells than the program has threads would be added more than once."""
    tl.inline_asm_elementwise(
        "red.shared.add.s32 [$1], $2;", "=r,r,r", [array + 4 * index, amount], tl.int32, False, 1
    )


@triton.jit
def mark(array: tl.tensor, index: tl.tensor, wanted: tl.tensor) -> None:
    """Sets those words to 1. A store can be skipped without a branch, which an atomic cannot."""
    store: tl.constexpr = "{ .reg .pred p; setp.ne.s32 p, $2, 0; @p st.shared.b32 [$1], 1; }"
    tl.inline_asm_elementwise(store, "=r,r,r", [array + 4 * index, wanted.to(tl.int32)], tl.int32, False, 1)


@triton.jit
def add_to_own(array: tl.tensor, index: tl.tensor, amount: tl.tensor) -> None:
    """To floats that no other thread touches. The index counts in floats."""
    if amount.dtype == tl.float64:
        wide: tl.constexpr = (
            "{ .reg .f64 t; ld.shared.f64 t, [$1]; add.f64 t, t, $2; st.shared.f64 [$1], t; }"
        )
        tl.inline_asm_elementwise(wide, "=r,r,d", [array + 8 * index, amount], tl.int32, False, 1)
    else:
        narrow: tl.constexpr = (
            "{ .reg .f32 t; ld.shared.f32 t, [$1]; add.f32 t, t, $2; st.shared.f32 [$1], t; }"
        )
        tl.inline_asm_elementwise(narrow, "=r,r,f", [array + 4 * index, amount], tl.int32, False, 1)
