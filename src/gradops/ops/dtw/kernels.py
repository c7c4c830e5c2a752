"""What both backends build on their sweeps."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from gradops.ops.dtw.blocks import summing_gradients
from gradops.ops.dtw.divergence import subtracting_terms


def kernels_from(sweep: Callable[..., None]) -> tuple[Callable[..., None], ...]:
    """The kernels of `dtw` and its gradient, of the alignment, and of the divergence and its gradient."""

    def dtw(x: Tensor, y: Tensor | None, extents: Tensor | None, *others: Any) -> None:
        below, above, gamma, manhattan, _wide, _prepare, value, by_x, by_y = others
        results = () if by_x is None or not by_x.numel() else (by_x,) if y is None else (by_x, by_y)
        sweep(x, y, extents, (below, above, manhattan), gamma, None, value, *results)

    def alignment(x: Tensor, y: Tensor, extents: Tensor | None, *others: Any) -> None:
        below, above, gamma, manhattan, out = others
        sweep(x, y, extents, (below, above, manhattan), gamma, None, out.new_empty(out.shape[:-2]), out)

    gradient, divergence = summing_gradients(dtw, 3, False, True), subtracting_terms(sweep)
    return dtw, gradient, alignment, divergence, summing_gradients(divergence, 5, True)
