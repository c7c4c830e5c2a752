"""Copying and prefetching by address, which Numba lacks."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gradops._core.cpu import inlined

# How many picks ahead a slice is asked for, since the processor cannot guess it.
LOOK_AHEAD = 16
CACHE_LINE = 64


@intrinsic
def copy_bytes(typing: Any, target: Any, source: Any, count: Any) -> Any:
    """memcpy between two addresses. Numba's own loop is slower on short slices."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target, source = (builder.inttoptr(address, ir.IntType(8).as_pointer()) for address in args[:2])
        memcpy = builder.module.declare_intrinsic("llvm.memcpy", [target.type, source.type, args[2].type])
        is_volatile = ir.IntType(1)(0)
        builder.call(memcpy, [target, source, args[2], is_volatile])

    return types.void(types.intp, types.intp, types.intp), generate


@intrinsic
def _prefetch(typing: Any, address: Any) -> Any:
    """A hint, which is harmless at any address."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer, int32 = builder.inttoptr(args[0], ir.IntType(8).as_pointer()), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, *[int32] * 3])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [pointer.type], kind)
        for_reading, keep_close, data = map(int32, (0, 3, 1))
        builder.call(hint, [pointer, for_reading, keep_close, data])

    return types.void(types.intp), generate


@inlined
def prefetch_slice(address: int, size: int) -> None:
    """Asks for a slice's first bytes. The processor then follows by itself."""
    _prefetch(address)
    if size > CACHE_LINE:
        _prefetch(address + CACHE_LINE)
