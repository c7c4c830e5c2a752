"""The gather primitives. Each is the other's adjoint, so derivatives of every order run on the kernels."""

import math
from typing import Any

import torch
from torch import Tensor

from gradops._core.arguments import exceeds
from gradops._core.saved import Saved
from gradops.ops.gather import reference
from gradops.ops.gather.shapes import Shapes
from gradops.ops.primitive import primitive

# The most that torch sorts along one dimension on a GPU.
MOST_SORTED_PICKS = 2**31 - 1


def _take_output(x: Tensor, index: Tensor, middle: int, trailing: int, fill: Any) -> Tensor:
    sizes, axis = list(x.shape), x.ndim - trailing - 1
    sizes[axis : axis + 1] = list(index.shape)[axis - middle :]
    return x.new_empty(*sizes) if sizes else x.new_empty(())  # torch is quicker to parse them unpacked


def _check_index(x: Tensor, index: Tensor, middle: int, trailing: int, fill: Any) -> None:
    if fill is None and index.numel():
        choices = x.shape[-trailing - 1]
        for extreme in map(int, index.aminmax()):
            if not 0 <= extreme < choices:
                raise IndexError(_out_of_range(extreme, choices))


def _out_of_range(index: int, choices: int) -> str:
    problem = f"index must be in [0, {choices}), got {index}. If it marks padding, pass `fill_value`"
    if -choices <= index < 0:
        return f"{problem}. If it counts from the end, add {choices} to the negative indices"
    return problem


def _take_derivative(saved: Saved, grad: Tensor) -> dict[str, Tensor]:
    shapes = Shapes.of_source(saved.shapes["x"], saved.index.shape, saved.middle, saved.trailing)
    if grad.is_cuda and exceeds(picks := math.prod(shapes.picks), MOST_SORTED_PICKS) and grad.numel():
        raise ValueError(
            f"for a gradient on the GPU, index must have at most {MOST_SORTED_PICKS} entries for each batch "
            f"item, got {picks}"
        )
    index, middle, trailing = saved.index, saved.middle, saved.trailing
    sizes = len(shapes.picks), shapes.choices
    if grad.is_complex():
        pairs = torch.view_as_real(grad.resolve_conj())
        return {"x": torch.view_as_complex(segment_sum(pairs, index, middle, trailing + 1, *sizes))}
    if grad.itemsize == 1:  # float8, which neither Numba nor every GPU has
        grad = grad.float()
    return {"x": segment_sum(grad, index, middle, trailing, *sizes)}


def _sum_output(values: Tensor, index: Tensor, *counts: int) -> Tensor:
    return values.new_empty(Shapes.of_result(values.shape, index.shape, *counts).source)


def _sum_derivative(saved: Saved, grad: Tensor) -> dict[str, Tensor]:
    return {"values": take(grad, saved.index, saved.middle, saved.trailing, 0)}


take = primitive(
    reference.take,
    output=_take_output,
    derivative=_take_derivative,
    saves=lambda call: {"x": False, "out": False},
    check_values=_check_index,
    onnx=reference.take,
)

segment_sum = primitive(
    reference.segment_sum,
    output=_sum_output,
    derivative=_sum_derivative,
    saves=lambda call: {"values": False, "out": False},
)
