"""Describes a scan's operands as items x steps x lanes: the dimensions before time, and those after it."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from gradops._core.layout import Ints, broadcast_strides, contiguous, merge_dimensions
from gradops._core.variants import is_small, unhinted
from gradops.ops.scan.gpu import tile_sizes
from gradops.ops.scan.gpu.tiles import Extent, Strides

VECTOR_BYTES, WIDEST_LANE_VECTOR = 16, 4

Operand = tuple[Ints, Ints, torch.dtype]


def operand_of(tensor: Tensor | None) -> Operand | None:
    return None if tensor is None else (tensor.shape, tensor.stride(), tensor.dtype)


def describe(
    dtype: torch.dtype, dim: int, inputs: Sequence[Operand | None]
) -> tuple[Extent, tuple[Strides, ...], tile_sizes.Problem]:
    """With the strides of a contiguous output first. The inputs broadcast to the first of them."""
    assert inputs[0]
    shape, length = inputs[0][0], inputs[0][0][dim]
    layouts = contiguous(shape), *[each and each[:2] for each in inputs]
    all_strides = [broadcast_strides(each, len(shape)) for each in layouts]
    dim %= len(shape)
    small = is_small(math.prod(shape) // length, length)
    batch = [each for each in range(len(shape)) if each != dim and shape[each] > 1]
    lane_dims = [] if small else _lane_dimensions(dim, batch, all_strides[1])
    item_sizes, *of_items = _merged([each for each in batch if each not in lane_dims], shape, all_strides)
    lane_sizes, *of_lanes = _merged(lane_dims, shape, all_strides)
    item_count, lane_count = math.prod(item_sizes), math.prod(lane_sizes)

    strides: list[Strides] = []
    for items, lanes, own in zip(of_items, of_lanes, all_strides, strict=True):
        if own[dim] == 1 or (length == 1 and not strides):  # the output is never constant
            strides.append(Strides(items, lanes, None))
        else:
            is_dense = bool(lane_dims) and lanes == _dense_strides(lane_sizes)
            strides.append(Strides(items, None if is_dense else lanes, (own[dim],) if own[dim] else ()))

    widest = 1 if small or dtype.is_complex else VECTOR_BYTES // dtype.itemsize
    along = [each for each in strides if each.steps is None]
    across = [each for each in strides if each.lanes is None]
    step_vector = math.gcd(widest, length, *_numbers(along)) if along else 1
    lane_vector = math.gcd(widest, WIDEST_LANE_VECTOR, lane_count, *_numbers(across)) if across else 1
    vector_bytes = (lane_vector if lane_dims else step_vector) * _bytes_held(dtype)
    varying = [each[2] for each, own in zip(inputs, strides[1:], strict=True) if each and own.steps != ()]
    problem = tile_sizes.Problem(
        items=item_count,
        lanes=lane_count,
        length=length,
        lane_vector=lane_vector,
        step_vector=step_vector,
        transposes=bool(lane_dims and along),
        is_aligned=vector_bytes >= VECTOR_BYTES or dtype.is_complex,
        cell_bytes=max(sum(map(_bytes_held, varying)), _bytes_held(dtype)),
    )
    # No kernel reads the outermost sizes. They learn alignments from the vectors, and so need no hints.
    extent = Extent(item_count, lane_count, length, (0, *item_sizes[1:]), (0, *lane_sizes[1:]))
    in_vectors = tuple(_in_vectors(each, step_vector, lane_vector) for each in strides)
    return unhinted(extent), unhinted(in_vectors), problem


def _bytes_held(dtype: torch.dtype) -> int:
    return 1 if dtype == torch.bool else max(dtype.itemsize, 4)


def _lane_dimensions(dim: int, batch: list[int], input_strides: Ints) -> list[int]:
    if after := [each for each in batch if each > dim]:
        return after
    return [each for each in batch[-1:] if 0 < input_strides[each] < input_strides[dim]]


def _merged(dims: list[int], shape: Ints, all_strides: list[Ints]) -> tuple[Ints, ...]:
    return merge_dimensions(*[[each[dim] for dim in dims] for each in (shape, *all_strides)])


def _dense_strides(sizes: Ints) -> Ints:
    return tuple(math.prod(sizes[place + 1 :]) for place in range(len(sizes)))


def _numbers(strides: list[Strides]) -> list[int]:
    return [number for each in strides for field in each for number in field or ()]


def _in_vectors(strides: Strides, step_vector: int, lane_vector: int) -> Strides:
    vector = step_vector if strides.steps is None else lane_vector if strides.lanes is None else 1
    return Strides._make(field and tuple(number // vector for number in field) for field in strides)
