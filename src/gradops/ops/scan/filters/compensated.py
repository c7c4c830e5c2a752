"""How the reference carries a state over many steps at once, in twice the precision.

Where poles cluster, a state with a single 1 in it grows by orders of magnitude before it decays. A real state
is a sum of such states, in which that growth cancels. So they need more digits than the result does.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

Pair = tuple[Tensor, Tensor]
"""A rounded value, and what rounding took from it."""


def left_of_units(a: Tensor, steps: int) -> Pair:
    """Row k is what these steps without input leave of the state that is 1 at k. a[0] is 1."""
    feedback = -a[..., None, 1:]
    order = feedback.shape[-1]
    high = torch.eye(order, dtype=a.dtype, device=a.device).expand(*a.shape[:-1], order, order)
    low = torch.zeros_like(high)
    for _ in range(steps):
        product, product_error = _product(feedback, high[..., :1])
        total, sum_error = _sum(pad(high[..., 1:], (0, 1)), product)
        from_low = pad(low[..., 1:], (0, 1)) + feedback * low[..., :1]
        high, low = _sum(total, from_low + product_error + sum_error)
    return high, low


def combined(rows: Pair, weights: Tensor, total: Tensor) -> Tensor:
    """The total plus the weighted rows. A weight of 0 leaves its row out, even if that has overflowed."""
    weights = weights.unsqueeze(-1)
    high, low = (torch.where(weights == 0, 0, each) for each in rows)
    products, errors = _product(high, weights)
    error = (errors + low * weights).sum(-2)
    for product in products.unbind(-2):
        total, sum_error = _sum(total, product)
        error = error + sum_error
    return total + error


def _sum(first: Tensor, second: Tensor) -> Pair:
    total = first + second
    from_second = total - first
    return total, (first - (total - from_second)) + (second - from_second)


def _product(first: Tensor, second: Tensor) -> Pair:
    product = first * second
    (high, low), (other_high, other_low) = _halves(first), _halves(second)
    return product, high * other_high - product + high * other_low + low * other_high + low * other_low


def _halves(value: Tensor) -> Pair:
    """Each has so few digits that their products are exact (Dekker 1971)."""
    shifted = value * (2**27 + 1 if value.dtype == torch.float64 else 2**12 + 1)
    high = shifted - (shifted - value)
    return high, value - high
