"""How the histograms take DTensors. Counts add up, so a dimension that is counted may stay sharded too."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from gradops._core.distributed.labels import Call, Labels
from gradops._core.distributed.sharding import Function, is_dtensor, on_shards
from gradops.ops.histogram.arguments import as_ends, as_similarities
from gradops.ops.histogram.fit import fit_range, is_open
from gradops.ops.histogram.loss import share_inverted, wide_counts
from gradops.ops.histogram.shards import counts_of, reach_of, tally_of


def every_dim(call: Call, first: Tensor, tensor: Tensor | None) -> Labels:
    return range((first if tensor is None else tensor).ndim)


def uncounted_dims(call: Call, x: Tensor, _: Tensor | None) -> Labels:
    return [] if call["dim"] is None else [dim for dim in range(x.ndim) if dim != call["dim"] % x.ndim]


def counts_to_loss(function: Function, call: Call, labels: Mapping[str, Labels], out: Labels) -> Any:
    """Only histograms travel, and the extreme values if the range is to be fitted."""
    _refuse_group(call)
    bins, (low, high) = int(call["bins"]), as_ends(call["low"], call["high"])
    *sides, dtype = as_similarities({name: call[name] for name in ("positive", "negative")}, low, high)
    comparisons = sides[0].numel() * sides[1].numel()
    fit = None
    if is_open(low, high) and comparisons > 0:
        below, above = _whole_reach(sides[0]).maximum(_whole_reach(sides[1]))
        fit = fit_range(-below, above, low, high)
    elif is_open(low, high):
        low, high = -1.0, 1.0  # nothing is counted

    def count(values: Tensor) -> Tensor:
        if fit is not None:
            return tally_of(values, fit, bins)
        return wide_counts(values, bins, low, high, comparisons > 0)

    def compare(p: Tensor, q: Tensor) -> Tensor:
        if fit is not None:
            p, q = counts_of(torch.stack([p, q]))
        return share_inverted(p, q, max(comparisons, 1), dtype)

    p, q = (
        on_shards(count, {"values": side}, {"values": dims}, "") if is_dtensor(side) else count(side)
        for side, dims in zip(sides, labels.values(), strict=True)
    )
    return on_shards(compare, {"p": p, "q": q}, {"p": "", "q": ""}, out)


def without_group(function: Function, call: Call, labels: Mapping[str, Labels], out: Labels) -> Any:
    _refuse_group(call)
    return on_shards(function, call, labels, out)


def _whole_reach(side: Any) -> Tensor:
    if not is_dtensor(side):
        return reach_of(side)
    from torch.distributed.tensor import DTensor, Partial, Replicate

    # A term of a sum says nothing about the extremes of the sum.
    placements = [Replicate() if each.is_partial() else each for each in side.placements]
    own = reach_of(side.detach().redistribute(placements=placements).to_local())
    partial = [Replicate() if each.is_replicate() else Partial("max") for each in placements]
    return DTensor.from_local(own, side.device_mesh, partial).full_tensor()


def _refuse_group(call: Call) -> None:
    if call["group"] is not None:
        raise ValueError("group must be None with DTensors, which already stand for the whole batch")
