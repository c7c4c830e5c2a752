"""For CPU kernels. Importing it imports Numba."""

from gradops._core.cpu import (
    Array,
    Kernel,
    as_rows,
    filling_rows,
    for_each_row,
    inlined,
    shared_rows,
    signed,
    summing,
)

__all__ = ["Kernel", "inlined", "signed", "summing"]
__all__ += ["Array", "as_rows", "filling_rows", "for_each_row", "shared_rows"]
