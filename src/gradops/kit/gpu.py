"""For GPU kernels. Importing it imports Triton."""

from gradops._core.gpu import Launch, block_range, widened

__all__ = ["Launch", "block_range", "widened"]
