"""Runs Triton kernels on CPU tensors, more strictly than Triton's own interpreter, and in any process.

Triton chooses between interpreting and compiling when a kernel is defined, and its interpreter leaves the
language patched. Here the choice lasts for one `with` block, after which the same kernels compile again.
"""

import contextlib
import dataclasses
import inspect
import math
import types
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import torch
import triton.language as tl
from torch import Tensor
from triton.language.extra import libdevice
from triton.runtime import interpreter
from triton.runtime.errors import InterpreterError
from triton.runtime.interpreter import GridExecutor, InterpretedFunction, TensorHandle
from triton.runtime.jit import JITFunction, _normalize_ty

from gradops._core.faults import Mismatch, Skip
from gradops._core.private.triton_compiler import untuned

_builder = interpreter.interpreter_builder
_patch_language = interpreter._patch_lang
_NAMED_AS_IN_TORCH = """exp exp2 expm1 log log2 log10 log1p pow sqrt rsqrt erf erfc sin cos tan asin acos atan
atan2 sinh cosh tanh asinh acosh atanh floor ceil trunc fmod copysign"""
_LIBDEVICE = {name: name for name in _NAMED_AS_IN_TORCH.split()} | {"rint": "round", "nearbyint": "round"}
_LIBDEVICE["fast_dividef"] = "div"
_IN_NUMPY = ("fmod", "sinh", "cosh", "log1p")  # torch's vectorised ones fail at the ends of the range


@contextlib.contextmanager
def interpreting(most_accesses: float = math.inf) -> Iterator[None]:
    """A launch with more loads and stores than the outermost block's `most_accesses` raises `Skip`."""
    if "create_masked_load" in vars(_builder):
        yield
        return
    memory = _Memory(most_accesses)

    def launch(kernel: Any, *args: Any, grid: Any, warmup: bool, **keywords: Any) -> None:
        given = dict(zip(kernel.arg_names, args, strict=False)) | keywords
        memory.admit(given)
        arguments = {name: _as_compiled(kernel, name, value) for name, value in given.items()}
        try:
            with np.errstate(all="ignore"):  # NumPy warns of lanes that are masked out
                GridExecutor(_rewritten(kernel), kernel.arg_names, grid)(**arguments)
        except InterpreterError as error:
            if isinstance(error.__cause__, NotImplementedError):
                raise Skip(f"the interpreter cannot run this kernel: {error.__cause__}") from None
            raise error.__cause__ or error from None

    def call_helper(helper: Any, *args: Any, **keywords: Any) -> Any:
        return _rewritten(helper)(*args, **keywords)

    def as_method(helper: Any, instance: Any, owner: Any = None) -> Any:
        return helper if instance is None else partial(helper, instance)

    patches: list[Any] = [
        mock.patch.multiple(JITFunction, create=True, run=launch, __call__=call_helper, __get__=as_method),
        mock.patch.multiple(InterpretedFunction, run=launch, __call__=call_helper),
        mock.patch.object(interpreter, "_patch_lang", _patch_all_of_the_language),
        mock.patch.multiple(
            _builder,
            # It would work out whether each integer operation overflows, and then discard the answer.
            options=dataclasses.replace(_builder.options, sanitize_overflow=False),
            binary_op=_binary_op,
            create_broadcast=_broadcast,
            create_fma=_fused,
            get_all_ones_value=_all_ones,
            create_masked_load=memory.guarding("load", "create_masked_load", pointers=0, mask=1),
            create_masked_store=memory.guarding("store", "create_masked_store", pointers=0, mask=2),
            create_atomic_rmw=memory.guarding("atomic", "create_atomic_rmw", pointers=1, mask=3),
        ),
        mock.patch.dict(
            vars(libdevice), {name: partial(_act_out, name) for name in _functions_of(libdevice)}
        ),
        mock.patch.object(tl, "map_elementwise", lambda function, *operands: function(*operands)),
        untuned(),
    ]
    with contextlib.ExitStack() as stack:
        for patch in patches:
            stack.enter_context(patch)
        yield


def _rewritten(kernel: Any) -> Callable[..., Any]:
    return InterpretedFunction.rewritten_fn.get(kernel.fn) or InterpretedFunction(kernel.fn).rewrite()


def _patch_all_of_the_language(function: Any) -> Any:
    """Once a launch, for the kernel and all its helpers. The launch undoes it."""
    scope = _patch_language(types.SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    # Triton 3.6 calls int() on an array, which NumPy 2.4 refuses.
    scope.set_attr(tl.tensor, "__index__", lambda scalar: int(scalar.handle.data.item()))
    return scope


def _as_compiled(kernel: Any, name: str, value: Any) -> Any:
    """A compiled kernel takes a Python float as float32 unless its annotation says otherwise."""
    annotation = _normalize_ty(kernel.fn.__annotations__.get(name, ""))
    if not isinstance(value, float) or annotation == "constexpr":
        return value
    dtype, in_numpy = (tl.float64, np.float64) if annotation == "fp64" else (tl.float32, np.float32)
    with np.errstate(over="ignore"):
        return tl.tensor(TensorHandle(np.array([value], in_numpy), dtype), dtype)


def _binary_op(a: Any, b: Any, operation: Any) -> Any:
    """Triton gives a comparison its operands' type, so one of scalars is no valid mask or bool."""
    result = type(_builder).binary_op(_builder, a, b, operation)
    return TensorHandle(result.data, tl.int1) if result.data.dtype == bool else result


def _broadcast(values: Any, shape: Any) -> Any:
    """Triton's own is a view, which its atomics read as if it were contiguous."""
    return TensorHandle(np.broadcast_to(values.data, shape).copy(), values.dtype.scalar)


def _fused(x: Any, y: Any, z: Any) -> Any:
    """A float32 product is exact in float64. Triton would round it."""
    return TensorHandle((x.data.astype(np.float64) * y.data + z.data).astype(z.data.dtype), z.dtype.scalar)


def _all_ones(dtype: Any) -> Any:
    """Triton's own is -1, which NumPy refuses for an unsigned type."""
    return TensorHandle(~np.zeros(1, interpreter._get_np_dtype(dtype)), dtype.scalar)


def _tensors_in(values: Iterable[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, (tuple, list)):
            yield from _tensors_in(value)


def _functions_of(module: types.ModuleType) -> list[str]:
    return [name for name, member in vars(module).items() if inspect.isfunction(member)]


def _act_out(name: str, *operands: Any) -> Any:
    """A function of libdevice, by torch's of the same meaning."""
    if name not in _LIBDEVICE:
        raise NotImplementedError(f"it calls libdevice.{name}")
    if len(operands) == 2:
        operands = tl.broadcast(*map(tl.core.to_tensor, operands))
    arrays = [each.handle.data for each in operands]
    if name in _IN_NUMPY:
        result = getattr(np, name)(*arrays)
    else:
        result = getattr(torch, _LIBDEVICE[name])(*map(torch.tensor, arrays)).numpy()
    return tl.tensor(TensorHandle(result, operands[0].dtype), operands[0].type)


class _Memory:
    """A stray read rarely changes a result, and a GPU notices only if it leaves the allocator's block."""

    def __init__(self, most_accesses: float) -> None:
        self._most_accesses, self._accesses = most_accesses, 0
        self._spans: list[tuple[int, int]] = []

    def admit(self, arguments: Any) -> None:
        storages = [each.untyped_storage() for each in _tensors_in(arguments.values())]
        self._spans = [(each.data_ptr(), each.data_ptr() + each.nbytes()) for each in storages]
        self._accesses = 0

    def guarding(self, kind: str, method: str, *, pointers: int, mask: int) -> Callable[..., Any]:
        """The builder's method, refusing addresses outside the arguments. The numbers say which operands."""
        access = getattr(type(_builder), method)

        def guarded(*operands: Any) -> Any:
            self._accesses += 1
            if self._accesses > self._most_accesses:
                raise Skip("too slow for the interpreter")
            addresses = operands[pointers].data
            stray = addresses[np.broadcast_to(operands[mask].data, addresses.shape)]
            for start, end in self._spans:
                stray = stray[(stray < start) | (stray >= end)]
            if stray.size:
                raise Mismatch(f"a {kind} reaches outside every tensor that the kernel was given")
            return access(_builder, *operands)

        return guarded
