"""The scans for ONNX: the reference's rounds in a loop of the graph, so that one model takes any length."""

import math

import torch
from torch import Tensor

from gradops._core.late_numbers import Real
from gradops.ops.scan import reference


def scan(
    x: Tensor,
    gates: Tensor | None,
    dones: Tensor | None,
    initial: Tensor | None,
    discount: Real,
    dim: int,
    reverse: bool,
) -> Tensor:
    def has_links(before: Tensor, *spans: Tensor) -> Tensor:
        return reference.Spans(*spans).linked.sum() > 0

    def double(before: Tensor, *spans: Tensor) -> tuple[Tensor, ...]:
        """`before` says where the span ends that comes before each step's own."""
        doubled = reference.doubled(reference.Spans(*spans), lambda each: each.index_select(dim, before))
        return before.index_select(0, before), *doubled

    length, gate = x.shape[dim], reference.factor(gates, discount, x)
    before = (torch.arange(length, device=x.device) + (1 if reverse else -1)).clamp(min=0, max=length - 1)
    state, sign, logarithm, linked = reference.single_steps(x, gate, None, initial, dim, reverse)
    # The exporter's log2 has only float32's digits, and its roll fails on a length of 0.
    logarithm = torch.where(logarithm == 0, 1, gate.abs()).log() / reference.factor(None, math.log(2), x)
    if dones is not None:
        linked = linked & ~(dones if reverse else dones.expand(x.shape).index_select(dim, before))
    # What a loop carries must keep its shape and strides.
    carried = [
        each.detach().expand(x.shape).clone(memory_format=torch.contiguous_format)
        for each in (state, sign, logarithm, linked)
    ]
    _, state, *_ = torch.ops.higher_order.while_loop(has_links, double, (before, *carried), ())
    return state.to(x.dtype)


def gae(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    terminated: Tensor,
    truncated: Tensor | None,
    gammas: Tensor | None,
    lams: Tensor | None,
    gamma: Real,
    lam: Real,
    dim: int,
) -> tuple[Tensor, Tensor]:
    factors = reference.factor(gammas, gamma, rewards), reference.factor(lams, lam, rewards)
    return reference.gae_by(scan, rewards, values, next_values, terminated, truncated, *factors, dim)
