"""Triton's interpreter runs no PTX, so the four instructions that the histograms use are acted out here."""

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
            if assembly.startswith("st.shared.v4"):
                state.words[first[..., None] // 4 + np.arange(4)] = 0
            elif assembly.startswith("red.shared.add"):
                np.add.at(state.words, first // 4, *others)
            else:
                assert assembly.startswith("ld.shared")
                result = state.words[first // 4]
        return SimpleNamespace(get_result=lambda number: TensorHandle(result, tl.int32))

    interpreter_builder.create_inline_asm = run
