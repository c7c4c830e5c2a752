"""IIR and FIR filters, as in SciPy."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradops._core.arguments import as_flag, as_float, from_end, widest_float
from gradops._core.arrays import Array
from gradops._core.backends import active_backend
from gradops._core.dispatch import is_inspectable
from gradops._core.distributed.labels import Call, EachResult, Labels, per_row, rows
from gradops._core.distributed.sharding import shardable
from gradops.ops.scan.filters.arguments import as_real_data, as_taps, for_each_row
from gradops.ops.scan.filters.operator import (
    check_denominator,
    filter_sections,
    filter_sections_at_once,
    linear_filter,
)

Data = Tensor | Array | Sequence[float] | Sequence[Any]
# One fewer than elsewhere, since the sections have one more dimension than x.
MOST_DIMENSIONS = 63


def _batch_first(call: Call, x: Tensor, tensor: Tensor | None) -> Labels:
    """For coefficients and states, which have x's batch or nothing in front of their own dimensions."""
    own_rank = 2 if "sections" in call else 1
    return per_row(call, x, None) if tensor is None or tensor.ndim > own_rank else ""


@shardable(x=rows, b=_batch_first, a=_batch_first, initial=_batch_first, out=EachResult(rows, _batch_first))
def lfilter(
    b: Data | float,
    a: Data | float,
    x: Tensor,
    dim: int = -1,
    *,
    initial: Data | None = None,
    return_state: bool = False,
) -> Any:
    """An IIR or FIR filter along `dim`, like `scipy.signal.lfilter`, with gradients for every tensor.

    It solves `a[0] y[t] + a[1] y[t-1] + ... = b[0] x[t] + b[1] x[t-1] + ...` for y. The arithmetic is
    float64, and nothing is clamped. `b`, `a` and `initial` may be tensors, NumPy arrays or lists.

    Args:
        b: The numerator, of shape (taps,). For a filter for each row, put x's shape without `dim` in front,
            where any size may be 1. A number is a single tap.
        a: The denominator, shaped in the same way. `a[0]` must not be 0, and `a=1` makes an FIR filter.
        x: The signal.
        dim: The time dimension.
        initial: The starting state, which is SciPy's `zi` with the batch first. Its shape is (order,) or
            (..., order), where the order is one less than the length of the longer of b and a. Without it the
            filter starts at rest.
        return_state: Whether to return the last state too, to pass as the next chunk's `initial`.

    Returns:
        The output, of x's shape and type. With `return_state`, a pair of that and the float64 last state.

    Examples:
        >>> gradops.lfilter([1, 1], [1, -0.5], torch.tensor([1.0, 0.0, 0.0, 0.0]))
        tensor([1.0000, 1.5000, 0.7500, 0.3750])
    """
    x = as_float("x", x)
    dim, return_state = from_end(dim, x, MOST_DIMENSIONS), as_flag("return_state", return_state)
    b = for_each_row(x, dim, "b", as_taps("b", b), ("taps",))
    a = for_each_row(x, dim, "a", given := as_taps("a", a), ("taps",))
    if not x.is_cpu and is_inspectable(given):
        check_denominator(given)
    scale = a[..., :1]  # the primitives' states are SciPy's times this
    if initial is not None:
        order = max(b.shape[-1], a.shape[-1]) - 1
        initial = _as_state(x, dim, initial, (order,)) * scale
    y, state = linear_filter(_moved(x, dim, -1), b, a, initial, False, x.dtype)
    return (_moved(y, -1, dim), state / scale) if return_state else _moved(y, -1, dim)


@shardable(x=rows, sections=_batch_first, initial=_batch_first, out=EachResult(rows, _batch_first))
def sosfilt(
    sections: Data,
    x: Tensor,
    dim: int = -1,
    *,
    initial: Data | None = None,
    return_state: bool = False,
) -> Any:
    """A cascade of second-order filters, like `scipy.signal.sosfilt`, with gradients for every tensor.

    It stays accurate at orders where the coefficients of `lfilter` cannot. `sections` and `initial` may be
    tensors, NumPy arrays or lists.

    Args:
        sections: Rows of b0, b1, b2, a0, a1 and a2, of shape (sections, 6). For a filter for each row of x,
            put x's shape without `dim` in front, where any size may be 1. No a0 may be 0.
        x: The signal.
        dim: The time dimension.
        initial: The starting state, which is SciPy's `zi` with the batch first. Its shape is (sections, 2) or
            (..., sections, 2). Without it the filter starts at rest.
        return_state: Whether to return the last state too, to pass as the next chunk's `initial`.

    Returns:
        The output, of x's shape and type. With `return_state`, a pair of that and the float64 last state.

    Examples:
        >>> sections = [[1, 1, 0, 1, 0, 0], [1, 0, 0, 1, -0.5, 0]]
        >>> gradops.sosfilt(sections, torch.tensor([1.0, 0.0, 0.0, 0.0]))
        tensor([1.0000, 1.5000, 0.7500, 0.3750])
    """
    x = as_float("x", x)
    dim, return_state = from_end(dim, x, MOST_DIMENSIONS), as_flag("return_state", return_state)
    sections = for_each_row(x, dim, "sections", given := as_real_data("sections", sections), ("sections", 6))
    if not x.is_cpu and is_inspectable(given):
        check_denominator(given[..., 3:])
    scale = sections[..., 3:4]
    if initial is not None:
        initial = _as_state(x, dim, initial, (sections.shape[-2], 2)) * scale
    run = filter_sections_at_once if _is_inference_on_the_cpu(x, sections, initial) else filter_sections
    y, state = run(_moved(x, dim, -1), sections, initial)
    return (_moved(y, -1, dim), state / scale) if return_state else _moved(y, -1, dim)


def _as_state(x: Tensor, dim: int, initial: Any, shape: tuple[int, ...]) -> Tensor:
    return for_each_row(x, dim, "initial", as_real_data("initial", initial), shape).to(widest_float(x.device))


def _moved(tensor: Tensor, source: int, target: int) -> Tensor:
    return tensor if source == target else tensor.movedim(source, target)


def _is_inference_on_the_cpu(*tensors: Tensor | None) -> bool:
    given = [each for each in tensors if each is not None]
    wants_gradient = torch.is_grad_enabled() and any(each.requires_grad for each in given)
    return not wants_gradient and all(map(is_inspectable, given)) and active_backend("cpu") == "numba"
