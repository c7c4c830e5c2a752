"""Write an operator of your own: start from a PyTorch reference, then add Numba and Triton kernels.

The names below are public, as are those in `__all__` of `gradops._core.cpu` and `gradops._core.gpu`.
"""

from gradops._core.cases import Draw
from gradops._core.saved import Saved
from gradops._core.signature import Index, Mask
from gradops.kit.operator import Operator

__all__ = ["Draw", "Index", "Mask", "Operator", "Saved"]
