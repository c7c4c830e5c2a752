"""Discounted sums."""

from torch import Tensor

from gradops.kit.arguments import (
    as_flag,
    as_float,
    as_tensor,
    broadcasting,
    from_end,
    nonzero,
    number_or_tensor,
)
from gradops.ops.scan.operator import scan


def discounted_cumsum(
    x: Tensor, discount: float | Tensor, dim: int = -1, *, reverse: bool = False, dones: Tensor | None = None
) -> Tensor:
    """The running sum h[t] = discount[t] * h[t-1] + x[t] along `dim`.

    Args:
        x: The values.
        discount: A number, or a tensor that is 0-d or has x's rank with sizes equal or 1. It gets a gradient.
        dim: The time dimension.
        reverse: Run from the end, h[t] = discount[t] * h[t+1] + x[t]: the returns-to-go of RL.
        dones: Non-zero at step t ends an episode there: nothing, not even NaN, passes between t and t+1.
            Of any type; broadcasts as `discount` does.

    >>> gradops.discounted_cumsum(torch.tensor([1.0, 2.0, 3.0, 4.0]), 0.5)
    tensor([1.0000, 2.5000, 4.2500, 6.1250])
    """
    x = as_float("x", x)
    dim = from_end(dim, x)
    x, constant, gates = number_or_tensor(x, "discount", discount)
    if dones is not None:
        dones = nonzero(broadcasting(x, "dones", as_tensor("dones", dones)))
    return scan(x, gates, dones, constant, dim, as_flag("reverse", reverse), False)
