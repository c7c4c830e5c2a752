"""What the GPU's forward pass keeps, so that the backward pass beside a memory bank needs no cosines.

Every backend gives by-products of these shapes, and the others fill them with zeros.
"""

from typing import cast

import torch
from torch import Tensor

from gradops._core.arguments import widest_float

# The GPU's kernels take vectors and features in whole tiles of so many, so that products need no masks.
VECTORS, FEATURES = 64, 32
# Each pair's interval is numbered across both sides, and one more number stands for no pair.
MOST_BINS_IN_A_BYTE = 128


def padded(count: int, width: int) -> tuple[int, int]:
    return (count + VECTORS - 1) // VECTORS * VECTORS, (width + FEATURES - 1) // FEATURES * FEATURES


def interval_type(bins: int, dtype: torch.dtype) -> torch.dtype:
    """Triton cannot compile a float64 product whose operand is looked up by bytes."""
    return torch.uint8 if bins <= MOST_BINS_IN_A_BYTE and dtype != torch.float64 else torch.int32


def empty_intervals(x: Tensor, references: Tensor, bins: int) -> Tensor:
    """For as many of x's rows as take the memory of float32 references, which is all of a usual batch."""
    dtype = interval_type(bins, x.dtype)
    rows, _ = padded(cast(int, torch.sym_min(x.shape[-2], 4 * x.shape[-1] // dtype.itemsize)), 0)
    columns, _ = padded(references.shape[-2], 0)
    return x.new_empty(*x.shape[:-2], rows * columns, dtype=dtype)


def empty_units(x: Tensor) -> Tensor:
    """(..., vectors, pieces, features). float64 has one piece, which is the unit vector itself."""
    vectors, features = padded(*x.shape[-2:])
    pieces, dtype = (1, torch.float64) if x.dtype == torch.float64 else (3, torch.float16)
    return x.new_empty(*x.shape[:-2], vectors, pieces, features, dtype=dtype)


def empty_inverse_lengths(x: Tensor) -> Tensor:
    return x.new_empty(*x.shape[:-2], padded(*x.shape[-2:])[0], dtype=widest_float(x.device))
