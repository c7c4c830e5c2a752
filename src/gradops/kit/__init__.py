"""Write an operator of your own: start from a PyTorch reference, then add Numba and Triton kernels.

The names below are public, as are those in `__all__` of `gradops.kit.cpu` and `gradops.kit.gpu`.
"""

from gradops.kit.autograd import Saved
from gradops.kit.cases import Draw
from gradops.kit.operator import Operator
from gradops.kit.signature import Index, Mask

__all__ = ["Draw", "Index", "Mask", "Operator", "Saved"]
