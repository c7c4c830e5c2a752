"""Hands a compiled loop to torch's `parallel_for` as a C function, so that no thread needs the GIL."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import callconv, cgutils
from numba.core.base import BaseContext
from numba.extending import intrinsic

# Reading these now is the guard, since they are first used in the midst of compiling.
_NEEDED = BaseContext.call_internal_no_propagate, callconv.CPUCallConv._get_return_status


def launcher(loop: Any) -> Callable[..., None]:
    """A function to compile, which calls `loop(first, end, args)` on ranges that together reach `count`.

    It takes the address of `parallel_for`, or 0 to stay on this thread. It raises what any thread raises.
    """

    @intrinsic
    def share_out(typing: Any, parallel_for: Any, count: Any, args: Any) -> Any:
        loop.compile(argument_types := (types.int64, types.int64, args))

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            _run(context, builder, loop.overloads[argument_types], *values)

        return types.none(types.intp, types.int64, args), generate

    def launch(parallel_for: int, count: int, *args: Any) -> None:
        share_out(parallel_for, count, args)

    return launch


def _run(context: Any, builder: Any, loop: Any, parallel_for: Any, count: Any, args: Any) -> None:
    no_error = callconv.RETCODE_OK, callconv.excinfo_ptr_t(None)
    job = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, [args, *no_error]))
    callback, first, grain = _callback(context, builder.module, loop, job.type), count.type(0), count.type(1)
    with builder.if_else(cgutils.is_null(builder, parallel_for)) as (alone, shared):
        with alone:
            builder.call(callback, [first, count, job])
        with shared:
            operands = [first, count, grain, callback, job]
            kind = ir.FunctionType(ir.IntType(32), [each.type for each in operands])
            builder.call(builder.inttoptr(parallel_for, kind.as_pointer()), operands)
    _, code, exception = _fields(builder, job)
    status = context.call_conv._get_return_status(builder, builder.load(code), builder.load(exception))
    with cgutils.if_unlikely(builder, status.is_error):
        context.call_conv.return_status_propagate(builder, status)


def _callback(context: Any, module: Any, loop: Any, job_type: Any) -> Any:
    """The C function of `(first, end, job)` that each thread calls."""
    kind = ir.FunctionType(ir.VoidType(), [ir.IntType(64), ir.IntType(64), job_type])
    callback = ir.Function(module, kind, "callback")
    callback.linkage = "internal"
    callback.attributes.add("noinline")  # one copy of the loop, so the same bits on any number of threads
    builder, (first, end, job) = ir.IRBuilder(callback.append_basic_block()), callback.args
    args, code, exception = _fields(builder, job)
    context.add_linking_libs([loop.library])
    operands = [first, end, builder.load(args)]
    status, _ = context.call_internal_no_propagate(builder, loop.fndesc, loop.signature, operands)
    with cgutils.if_unlikely(builder, status.is_error):
        swap = builder.cmpxchg(code, callconv.RETCODE_OK, status.code, "monotonic")
        with builder.if_then(builder.extract_value(swap, 1)):  # no other thread has failed yet
            builder.store(status.excinfoptr, exception)
    builder.ret_void()
    return callback


def _fields(builder: Any, job: Any) -> list[Any]:
    """What the threads share: the loop's arguments, then the first error's code and its exception."""
    return [cgutils.gep_inbounds(builder, job, 0, place) for place in range(3)]
