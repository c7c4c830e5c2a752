"""For CPU kernels. Importing it imports Numba."""

from gradops._core.cpu import Kernel

__all__ = ["Kernel"]
