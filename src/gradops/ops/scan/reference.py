"""The scans in plain PyTorch. `Links` says what their `dones`, `initial`, `reverse` and `starts` mean."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from gradops._core.arguments import number_on, widest_float
from gradops._core.late_numbers import Real, filled_with, is_late
from gradops.ops.scan.links import Links


def scan(
    x: Tensor,
    gates: Tensor | None,
    dones: Tensor | None,
    initial: Tensor | None,
    discount: float,
    dim: int,
    reverse: bool,
    starts: bool = False,
    log_gates: bool = False,
) -> Tensor:
    """h = gate * (h one step earlier) + x, wherever the two steps are linked.

    The gate is `gates`, or with `log_gates` their exponential, or else `discount`.
    """
    links = Links(dones, dim, reverse, starts)
    gate = gate_of(x, gates, discount, links, initial is not None, log_gates)
    spans, reach = single_steps(x, gate, initial, links), 1
    while reach < x.shape[dim]:  # the first steps wrap around, but are not linked
        spans = doubled(spans, partial(torch.roll, shifts=-reach if reverse else reach, dims=dim))
        reach *= 2
    return spans.state.to(x.dtype, copy=True)


def scan_with_state(
    x: Tensor,
    gates: Tensor | None,
    dones: Tensor | None,
    initial: Tensor | None,
    discount: float,
    dim: int,
    reverse: bool,
    starts: bool = False,
    log_gates: bool = False,
) -> tuple[Tensor, Tensor]:
    """The states, and the last of them in at least float32. With no steps, that is `initial` or else 0."""
    states = scan(x.to(state_type(x)), gates, dones, initial, discount, dim, reverse, starts, log_gates)
    return states.to(x.dtype), last_state(states, initial, Links(None, dim, reverse))


def scan_backward(
    grad: Tensor,
    gates: Tensor,
    dones: Tensor | None,
    initial: Tensor | None,
    states: Tensor | None,
    dim: int,
    reverse: bool,
    starts: bool = False,
    log_gates: bool = False,
) -> tuple[Tensor, Tensor]:
    """The gradients of x and, given the `states` that the scan returned, of `gates` (else it is empty).

    The latter is summed along `dim` if the gates are constant there.
    """
    links = Links(dones, dim, reverse, starts)
    gate = gate_of(grad, gates, 1.0, links, initial is not None, log_gates)
    later_gate = gate.conj().roll(1 if reverse else -1, dim)
    by_x = scan(grad.to(gate.dtype), later_gate, dones, None, 1.0, dim, not reverse, starts)
    if states is None:
        return by_x.to(grad.dtype), by_x.narrow(dim, 0, 0).to(state_type(grad), copy=True)
    weights = by_x * gate if log_gates else by_x
    by_gates = links.times_earlier(weights, states.to(gate.dtype).conj(), conjugate(initial))
    if gates.shape[dim] == 1:
        by_gates = by_gates.sum(dim, keepdim=True)
    return by_x.to(grad.dtype), by_gates.to(grad.dtype if gates.shape == grad.shape else state_type(grad))


class Spans(NamedTuple):
    """Each step's sum of the latest few steps, the product of their gates, and whether more steps count."""

    state: Tensor
    sign: Tensor
    logarithm: Tensor
    linked: Tensor


def single_steps(x: Tensor, gate: Tensor, initial: Tensor | None, links: Links) -> Spans:
    state = x.to(gate.dtype)
    if initial is not None:
        resumes = links.is_first(x) & links.continues(x, has_initial=True)
        state = state + torch.where(resumes, gate, 0) * torch.where(resumes, initial, 0)
    return Spans(state, *_split(gate), links.continues(x))


def doubled(spans: Spans, preceding: Callable[[Tensor], Tensor]) -> Spans:
    """Each span joined to the one before it, whose entries `preceding` fetches."""
    state, sign, logarithm, linked = spans
    sign = torch.where(linked, sign, 0)
    return Spans(
        state + _times_power_of_two(torch.where(linked, preceding(state), 0), sign, logarithm),
        sign * torch.where(linked, preceding(sign), 0),
        logarithm + preceding(logarithm),
        linked & preceding(linked),
    )


def _split(gate: Tensor) -> tuple[Tensor, Tensor]:
    """The gate as sign * 2**logarithm, in which form products neither overflow nor lose their digits near 1.

    The sign carries the derivatives. It is the gate itself where that is tiny or not finite.
    """
    size = gate.detach().abs()
    tiny = number_on(size.device, torch.finfo(size.dtype).tiny)  # ONNX would round a float to 0
    size = torch.where((size >= tiny) & (size < math.inf), size, 1)
    return gate / size, size.log2()


def _times_power_of_two(values: Tensor, sign: Tensor, logarithm: Tensor) -> Tensor:
    """In three parts, which span the type's range. None is 0 or infinite, so none makes a NaN."""
    most = -math.log2(torch.finfo(values.dtype).tiny)
    first = logarithm.clamp(-most, most)
    half_of_rest = ((logarithm - first) / 2).clamp(-most, most).exp2()
    return values * (sign * first.exp2()) * half_of_rest * half_of_rest


def gate_of(
    x: Tensor, gates: Tensor | None, discount: Real, links: Links, has_initial: bool, log_gates: bool
) -> Tensor:
    gate = factor(gates, discount, x)
    return _exponential(gate, x, links, has_initial) if log_gates else gate


def _exponential(logarithms: Tensor, x: Tensor, links: Links, has_initial: bool) -> Tensor:
    """The gates. Those that are ignored become 1, or a NaN among them would turn up in its gradient."""
    if logarithms.shape[links.dim] > 1:
        logarithms = torch.where(links.continues(x, has_initial), logarithms, 0)
    return logarithms.exp()


def last_state(states: Tensor, initial: Tensor | None, links: Links) -> Tensor:
    return links.last_step(links.extended(states, initial)).clone(memory_format=torch.contiguous_format)


def factor(tensor: Tensor | None, number: Real, like: Tensor) -> Tensor:
    """The tensor, or else the number, with all the digits that the device has."""
    dtype = widest_float(like.device)
    if tensor is not None:
        return tensor.to(torch.promote_types(dtype, tensor.dtype))
    if not is_late(number) and abs(float(number)) > torch.finfo(dtype).max:
        number *= math.inf  # torch would raise, where the kernels overflow
    return filled_with(number, [1] * like.ndim, dtype, like.device)


def state_type(tensor: Tensor) -> torch.dtype:
    """Its own type, or float32 for half precision."""
    return torch.float32 if tensor.dtype in (torch.float16, torch.bfloat16) else tensor.dtype


def conjugate(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.conj()
