"""Gather and its adjoint in Triton. Both number their work in vectors, so no width wastes threads."""

from gradops.ops.gather.gpu.backward import segment_sum
from gradops.ops.gather.gpu.forward import take

__all__ = ["segment_sum", "take"]
