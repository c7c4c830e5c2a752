"""Copying and prefetching by address, which Numba lacks."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gradops._core.cpu import inlined

# How many picks ahead a slice is asked for, since the processor cannot guess it.
LOOK_AHEAD = 16
CACHE_LINE = 64
_POINTER, _INT32 = ir.IntType(8).as_pointer(), ir.IntType(32)


@intrinsic
def copy_bytes(typing: Any, target: Any, source: Any, count: Any) -> Any:
    """memcpy between two addresses. Numba's own loop is slower on short slices."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target, source = (builder.inttoptr(address, _POINTER) for address in args[:2])
        memcpy = builder.module.declare_intrinsic("llvm.memcpy", [_POINTER, _POINTER, args[2].type])
        is_volatile = ir.IntType(1)(0)
        builder.call(memcpy, [target, source, args[2], is_volatile])

    return types.void(types.intp, types.intp, types.intp), generate


@intrinsic
def _prefetch(typing: Any, address: Any) -> Any:
    """A hint, which is harmless at any address."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [_POINTER, *[_INT32] * 3])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [_POINTER], kind)
        for_reading, keep_close, data = map(_INT32, (0, 3, 1))
        builder.call(hint, [builder.inttoptr(args[0], _POINTER), for_reading, keep_close, data])

    return types.void(types.intp), generate


@inlined
def prefetch_slice(address: int, size: int) -> None:
    """Asks for a slice's first bytes. The processor then follows by itself."""
    _prefetch(address)
    if size > CACHE_LINE:
        _prefetch(address + CACHE_LINE)
