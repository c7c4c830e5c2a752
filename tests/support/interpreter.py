"""Triton's interpreter runs no PTX, so the few instructions that the histograms use are acted out here."""

from types import SimpleNamespace

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import TensorHandle, interpreter_builder


def emulate_shared_memory():
    state = SimpleNamespace(words=None)

    def run(assembly, constraints, operands, *options):
        first, *others = (operand.data for operand in operands)
        result = np.zeros_like(first, np.int32)
        if ".shared .align" in assembly:
            state.words = np.full(first.item(), 12345, np.int32)
        else:
            assert (first >= 0).all(), "an access lies before the shared array"  # NumPy checks the other end
            if "st.shared.v4" in assembly:
                state.words[first[..., None] // 4 + np.arange(4)] = 0
            elif "red.shared.add" in assembly:
                np.add.at(state.words, first // 4, *others)
            elif "@p st.shared" in assembly:
                state.words[first[others[0] != 0] // 4] = 1
            elif "st.shared.f" in assembly:
                assert len(np.unique(first)) == first.size, "two threads add to one float"
                state.words.view(others[0].dtype)[first // others[0].itemsize] += others[0]
            else:
                assert assembly.startswith("ld.shared")
                words = state.words.view(np.int64) if "b64" in assembly else state.words
                result = words[first // words.itemsize]
        dtype = tl.int64 if result.dtype == np.int64 else tl.int32
        return SimpleNamespace(get_result=lambda number: TensorHandle(result, dtype))

    interpreter_builder.create_inline_asm = run
