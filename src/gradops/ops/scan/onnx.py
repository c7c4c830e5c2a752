"""The scans for ONNX: the reference's rounds in a loop of the graph, so that one model takes any length."""

import math
from typing import Any

import torch
from torch import Tensor

from gradops._core.late_numbers import Real
from gradops.ops.scan import reference
from gradops.ops.scan.links import Links


def scan(
    x: Tensor,
    gates: Tensor | None,
    dones: Tensor | None,
    initial: Tensor | None,
    discount: Real,
    dim: int,
    reverse: bool,
    starts: bool = False,
    log_gates: bool = False,
) -> Tensor:
    def has_links(before: Tensor, *spans: Tensor) -> Tensor:
        return reference.Spans(*spans).linked.sum() > 0

    def double(before: Tensor, *spans: Tensor) -> tuple[Tensor, ...]:
        """`before` says where the span ends that comes before each step's own."""
        doubled = reference.doubled(reference.Spans(*spans), lambda each: each.index_select(dim, before))
        return before.index_select(0, before), *doubled

    if x.is_complex():
        raise NotImplementedError("a complex scan has no ONNX form, since ONNX has no complex arithmetic")
    length, links = x.shape[dim], Links(dones, dim, reverse, starts)
    gate = reference.gate_of(x, gates, discount, links, initial is not None, log_gates)
    before = (torch.arange(length, device=x.device) + (1 if reverse else -1)).clamp(min=0, max=length - 1)
    state, sign, logarithm, linked = reference.single_steps(x, gate, initial, links)
    # The exporter's log2 has only float32's digits.
    logarithm = torch.where(logarithm == 0, 1, gate.abs()).log() / reference.factor(None, math.log(2), x)
    # What a loop carries must keep its shape and strides.
    carried = [
        each.detach().expand(x.shape).clone(memory_format=torch.contiguous_format)
        for each in (state, sign, logarithm, linked)
    ]
    _, state, *_ = torch.ops.higher_order.while_loop(has_links, double, (before, *carried), ())
    return state.to(x.dtype)


def scan_with_state(
    x: Tensor,
    gates: Tensor | None,
    dones: Tensor | None,
    initial: Tensor | None,
    discount: Real,
    dim: int,
    reverse: bool,
    *options: Any,
) -> tuple[Tensor, Tensor]:
    states = scan(x.to(reference.state_type(x)), gates, dones, initial, discount, dim, reverse, *options)
    return states.to(x.dtype), reference.last_state(states, initial, Links(None, dim, reverse))
