"""Write an operator of your own: start from a PyTorch reference, then add Numba and Triton kernels.

The names below are public, as are those in `__all__` of `gradops.kit.cpu` and `gradops.kit.gpu`.
"""

from gradops._core.arguments import (
    as_flag,
    as_float,
    as_index,
    as_int,
    as_lengths,
    as_real,
    at_least_float32,
    bounded,
    from_end,
    number_on,
    number_or_tensor,
    widest_float,
)
from gradops._core.cases import Draw
from gradops._core.definition import like_first
from gradops._core.distributed.labels import per_row, rows
from gradops._core.distributed.sharding import on_shards, shardable
from gradops._core.layout import positions_along, resized, without_dim
from gradops._core.masks import as_mask
from gradops._core.saved import Saved
from gradops._core.signature import Index, Mask
from gradops.kit.operator import Operator

__all__ = ["Draw", "Index", "Mask", "Operator", "Saved", "like_first"]
__all__ += ["as_flag", "as_float", "as_lengths", "as_mask", "as_real", "from_end", "number_or_tensor"]
__all__ += ["as_index", "as_int", "bounded", "number_on"]
__all__ += ["at_least_float32", "positions_along", "resized", "widest_float", "without_dim"]
__all__ += ["on_shards", "per_row", "rows", "shardable"]
