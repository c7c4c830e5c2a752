"""Counts a tensor's slices in vectors: the runs of up to 16 bytes that one aligned access can move."""

import math
from typing import NamedTuple

from gradops._core.layout import Ints, Layout, broadcast_strides, merge_dimensions


class Vectors(NamedTuple):
    length: int
    """In elements. The other fields count vectors."""
    leading_strides: Ints
    sizes: Ints
    strides: Ints


def in_vectors(layout: Layout, trailing: int, itemsize: int, part: int = 0) -> Vectors:
    """For slices made of the last `trailing` dimensions. No vector spans two parts of this length."""
    shape, first = layout[0], len(layout[0]) - trailing
    all_strides = broadcast_strides(layout, len(shape))
    leading, (sizes, strides) = all_strides[:first], merge_dimensions(shape[first:], all_strides[first:])
    if strides[-1] != 1:
        return Vectors(1, leading, sizes, strides)
    length = math.gcd(16 // itemsize, part, sizes[-1], *leading, *strides[:-1])
    return Vectors(
        length,
        tuple(stride // length for stride in leading),
        (*sizes[:-1], sizes[-1] // length),
        (*[stride // length for stride in strides[:-1]], 1),
    )
