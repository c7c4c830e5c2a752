"""For CPU kernels. Importing it imports Numba."""

from gradops._core.arrays import Array, as_rows, filling_rows, for_each_row, shared_rows
from gradops._core.cpu import Kernel, TaskKernel, inlined, summing

__all__ = ["Kernel", "TaskKernel", "inlined", "summing"]
__all__ += ["Array", "as_rows", "filling_rows", "for_each_row", "shared_rows"]
