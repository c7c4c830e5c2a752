"""The filters in plain PyTorch, along the last dimension.

With A and B for convolution by a and b, a filter solves A y = B x + initial. Its state is what remains of
B x + initial - A y past the end. That is SciPy's `zf` times a[0], and `initial` is `zi` times a[0].
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from gradops._core.arguments import widest_float
from gradops.ops.scan.filters import compensated

# A longer row is cut into chunks, which one loop walks side by side.
LONGEST_LOOP = 4096


def linear_filter(
    x: Tensor, b: Tensor, a: Tensor, initial: Tensor | None, reverse: bool, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """The output in `dtype`, and the last state. With `reverse`, neither state has a derivative."""
    wide, length, order = widest_float(x.device), x.shape[-1], max(b.shape[-1], a.shape[-1]) - 1
    x, b, a = (x.flip(-1) if reverse else x).to(wide), b.to(wide), a.to(wide)
    scale = a[..., :1]
    state = x.new_zeros(*x.shape[:-1], order) + (0 if initial is None else initial.to(wide) / scale)
    if a.shape[-1] == 1 or length == 0:
        y, state = _convolved(x, b / scale, state)
    else:
        b, a = (pad(each / scale, (0, order + 1 - each.shape[-1])) for each in (b, a))
        y, state = (_walked if length <= LONGEST_LOOP else _walked_in_chunks)(x, b, a, state)
    return (y.flip(-1) if reverse else y).to(dtype), state * scale


def lagged_products(grad: Tensor, x: Tensor, y: Tensor | None, a: Tensor, lags: int, reverse: bool) -> Tensor:
    """For x and for y, if given: the gradient of the `lags` taps b in the sum of grad · filter(b, a, x).

    With u = grad / A, run against the filter's direction, that is the sum of u[n] x[n - lag].
    """
    wide, length = widest_float(x.device), x.shape[-1]
    u = linear_filter(grad, torch.ones_like(a[..., :1]), a, None, not reverse, wide)[0].unsqueeze(-2)
    signals = torch.stack([each.to(wide) for each in (x, y) if each is not None], -2)
    if reverse:
        u, signals = u.flip(-1), signals.flip(-1)
    sums = [(u[..., lag:] * signals[..., : max(length - lag, 0)]).sum(-1) for lag in range(lags)]
    return torch.stack(sums, -1)


def _convolved(x: Tensor, b: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    length, order = x.shape[-1], state.shape[-1]
    terms = (pad(tap.unsqueeze(-1) * x, (lag, order - lag)) for lag, tap in enumerate(b.unbind(-1)))
    total = sum(terms, pad(state, (0, length)))
    return total[..., :length], total[..., length:]


def _walked(x: Tensor, b: Tensor, a: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    """The transposed direct form II."""
    outputs = []
    for sample in x.split(1, -1):
        pending = pad(state, (0, 1)) + b * sample
        outputs.append(pending[..., :1])
        state = pending[..., 1:] - a[..., 1:] * outputs[-1]
    return torch.cat(outputs, -1), state


def _walked_in_chunks(x: Tensor, b: Tensor, a: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    """A chunk ends in the state that it reaches from rest, plus what is left of the one it started in."""
    span = math.isqrt(x.shape[-1])
    count = (x.shape[-1] - 1) // span
    chunks, last = x[..., : count * span].unflatten(-1, (count, span)), x[..., count * span :]
    for_chunks = chunks, b.unsqueeze(-2), a.unsqueeze(-2)
    ends = _walked(*for_chunks, state.new_zeros(*chunks.shape[:-1], state.shape[-1]))[1]
    left_of_units, starts = compensated.left_of_units(a, span), []
    for end in ends.unbind(-2):
        starts.append(state)
        state = compensated.combined(left_of_units, state, end)
    early = _walked(*for_chunks, torch.stack(starts, -2))[0]
    late, state = _walked(last, b, a, state)
    return torch.cat([early.flatten(-2), late], -1), state
