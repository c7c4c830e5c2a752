"""A joint histogram whose ends follow its variables, with a backward pass that holds one gradient's memory.

Both primitives are defined by others, so all their further derivatives run on kernels too.
"""

from typing import Any

import torch
from torch import Tensor

from gradops._core.arguments import widest_float
from gradops._core.definition import like_first
from gradops._core.saved import Saved
from gradops.ops.histogram.information.operator import own_ends, ties_of
from gradops.ops.histogram.operator import in_float32, pull_on_ends, pull_on_x, refuse_invalid, spread
from gradops.ops.histogram.values import Values
from gradops.ops.primitive import primitive


def fitted_histogram(
    x: Tensor,
    y: Tensor,
    mask: Tensor | None,
    ends: Tensor,
    y_ends: Tensor,
    moving: int,
    y_moving: int,
    bins: int,
    y_bins: int,
    window: str,
) -> Tensor:
    """The ends are as `own_ends` gave them. Here they are found anew, for derivatives to see them move."""
    return spread(_following(x, y, mask, ends, y_ends, moving, y_moving, window), (bins, y_bins))


def fitted_pull(
    x: Tensor,
    y: Tensor,
    mask: Tensor | None,
    ends: Tensor,
    y_ends: Tensor,
    moving: int,
    y_moving: int,
    table: Tensor,
    window: str,
) -> tuple[Tensor, Tensor]:
    """The gradients by x and by its ends. The first includes the second, for the ends that move."""
    values = in_float32(_following(x, y, mask, ends, y_ends, moving, y_moving, window))
    by_x = pull_on_x(values, table)
    by_ends = pull_on_ends(values, by_x)
    if moving:
        by_x = by_x + ties_of(x, mask, ends, moving).shares(by_ends)[0]
    return by_x.to(x.dtype), by_ends


def _following(
    x: Tensor,
    y: Tensor,
    mask: Tensor | None,
    ends: Tensor,
    y_ends: Tensor,
    moving: int,
    y_moving: int,
    window: str,
) -> Values:
    ends = own_ends(x, mask, ends, moving) if moving else ends
    y_ends = own_ends(y, mask, y_ends, y_moving) if y_moving else y_ends
    return Values(x, mask=mask, window=window, ends=ends, y=y, y_ends=y_ends)


def _counts_output(x: Tensor, *others: Any) -> Tensor:
    *_, bins, y_bins, _ = others
    return x.new_empty(*x.shape[:-1], bins, y_bins, dtype=widest_float(x.device))


def _pull_output(x: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    return like_first(x), x.new_empty(*x.shape[:-1], 2, dtype=widest_float(x.device))


def _derivative(saved: Saved, grad: Tensor) -> dict[str, Tensor]:
    # A gradient that will be differentiated would have to be worked out again in its parts.
    pull, found = fitted_pull if torch.is_grad_enabled() else _pull_at_once, {}
    x, y, mask, ends, y_ends, window = saved.x, saved.y, saved.mask, saved.ends, saved.y_ends, saved.window
    if "x" in saved.wanted or "ends" in saved.wanted:
        found["x"], found["ends"] = pull(x, y, mask, ends, y_ends, saved.moving, saved.y_moving, grad, window)
    if "y" in saved.wanted or "y_ends" in saved.wanted:
        found["y"], found["y_ends"] = pull(
            y, x, mask, y_ends, ends, saved.y_moving, saved.moving, grad.mT, window
        )
    return {name: found[name] for name in saved.wanted}


count_fitted = primitive(
    fitted_histogram,
    output=_counts_output,
    derivative=_derivative,
    saves=lambda call: {"out": False},
    check_values=lambda x, y, mask, ends, y_ends, *others: refuse_invalid(ends, y_ends),
)

_pull_at_once = primitive(fitted_pull, output=_pull_output)
