"""Makes Triton's interpreter quicker and stricter. Import it only with TRITON_INTERPRET=1."""

import dataclasses
from types import SimpleNamespace

import numpy as np
import torch
import triton.language as tl
from triton.runtime.interpreter import InterpretedFunction, TensorHandle, interpreter_builder


def adjust():
    # It works out whether each integer operation overflows, and then discards the answer.
    interpreter_builder.options = dataclasses.replace(interpreter_builder.options, sanitize_overflow=False)
    _patch_once_a_launch()
    _check_addresses()
    _emulate_shared_memory()


def _patch_once_a_launch():
    """It would patch `tl` anew at every call of a helper."""
    patch_and_call = InterpretedFunction.__call__

    def call(helper, *args, **options):
        if helper.fn.__module__.startswith("gradops."):
            return helper.rewrite()(*args, **options)
        return patch_and_call(helper, *args, **options)

    InterpretedFunction.__call__ = call


def _check_addresses():
    """A stray read rarely changes a result, and a GPU notices only if it leaves the allocator's block."""
    storages = []
    run, load = InterpretedFunction.run, interpreter_builder.create_masked_load
    store, atomic = interpreter_builder.create_masked_store, interpreter_builder.create_atomic_rmw

    def remember_storages(kernel, *args, **options):
        storages[:] = [arg.untyped_storage() for arg in args if isinstance(arg, torch.Tensor)]
        return run(kernel, *args, **options)

    def check(pointers, mask):
        stray = pointers.data[np.broadcast_to(mask.data, pointers.data.shape).astype(bool)]
        for storage in storages:
            stray = stray[(stray < storage.data_ptr()) | (stray >= storage.data_ptr() + storage.nbytes())]
        assert not stray.size, "an access lies outside every argument"

    def checked_load(pointers, mask, *options):
        check(pointers, mask)
        return load(pointers, mask, *options)

    def checked_store(pointers, values, mask, *options):
        check(pointers, mask)
        return store(pointers, values, mask, *options)

    def checked_atomic(kind, pointers, values, mask, *options):
        check(pointers, mask)
        return atomic(kind, pointers, values, mask, *options)

    InterpretedFunction.run = remember_storages
    interpreter_builder.create_atomic_rmw = checked_atomic
    interpreter_builder.create_masked_load = checked_load
    interpreter_builder.create_masked_store = checked_store


def _emulate_shared_memory():
    """It runs no PTX, so the four instructions that the histograms use are acted out here."""
    state = SimpleNamespace(words=None)

    def run(assembly, constraints, operands, *options):
        first, *others = (operand.data for operand in operands)
        result = np.zeros_like(first, np.int32)
        if ".shared .align" in assembly:
            state.words = np.full(first.item(), 12345, np.int32)
        else:
            assert (first >= 0).all(), "an access lies before the shared array"  # NumPy checks the other end
            if assembly.startswith("st.shared.v4"):
                state.words[first[..., None] // 4 + np.arange(4)] = 0
            elif assembly.startswith("red.shared.add"):
                np.add.at(state.words, first // 4, *others)
            else:
                assert assembly.startswith("ld.shared")
                result = state.words[first // 4]
        return SimpleNamespace(get_result=lambda number: TensorHandle(result, tl.int32))

    interpreter_builder.create_inline_asm = run
