"""Gather and its adjoint in Numba."""

from gradops.ops.gather.cpu.backward import segment_sum
from gradops.ops.gather.cpu.forward import take

__all__ = ["segment_sum", "take"]
