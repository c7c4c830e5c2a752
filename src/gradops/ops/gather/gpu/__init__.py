"""Gather and its adjoint in Triton."""

from gradops.ops.gather.gpu.backward import segment_sum
from gradops.ops.gather.gpu.forward import take

__all__ = ["segment_sum", "take"]
