"""How the histograms take DTensors. Counts add up, so a dimension that is counted may stay sharded too."""

from typing import Any

import torch
from torch import Tensor

from gradops._core.distributed.sharding import Function, Labels, is_dtensor, on_shards, wholes_to_number
from gradops.ops.histogram.arguments import as_ends, as_similarities
from gradops.ops.histogram.fit import fit_range, is_open
from gradops.ops.histogram.loss import share_inverted, wide_counts
from gradops.ops.histogram.shards import counts_of, reach_of, tally_of


def values_to_counts(function: Function, arguments: dict[str, Any]) -> Any:
    x, weight, dim = arguments["x"], arguments["weight"], arguments["dim"]
    labels: dict[str, Labels] = {"x": [*range(x.ndim)]}
    if weight is not None:
        labels["weight"] = [*range(weight.ndim)]
    batch = [] if dim is None else [each for each in range(x.ndim) if each != dim % x.ndim]
    return on_shards(function, arguments, labels, [*batch, None])


def counts_to_loss(function: Function, arguments: dict[str, Any]) -> Any:
    """Only histograms travel, and the extreme values if the range is to be fitted."""
    _refuse_group(arguments)
    bins, (low, high) = int(arguments["bins"]), as_ends(arguments["low"], arguments["high"])
    *sides, dtype = as_similarities({name: arguments[name] for name in ("positive", "negative")}, low, high)
    comparisons = sides[0].numel() * sides[1].numel()
    is_fitted = is_open(low, high) and comparisons > 0
    if is_fitted:
        below, above = _whole_reach(sides[0]).maximum(_whole_reach(sides[1]))
        fit = fit_range(-below, above, low, high)
    elif is_open(low, high):
        low, high = -1.0, 1.0  # nothing is counted

    def count(values: Tensor) -> Tensor:
        if is_fitted:
            return tally_of(values, fit, bins)
        return wide_counts(values, bins, low, high, comparisons > 0)

    def compare(p: Tensor, q: Tensor) -> Tensor:
        if is_fitted:
            p, q = counts_of(torch.stack([p, q]))
        return share_inverted(p, q, max(comparisons, 1), dtype)

    result = [None, None] if is_fitted else [None]
    p, q = (
        on_shards(count, {"values": side}, {"values": [*range(side.ndim)]}, result)
        if is_dtensor(side)
        else count(side)
        for side in sides
    )
    return wholes_to_number(compare, {"p": p, "q": q})


def whole_batch(function: Function, arguments: dict[str, Any]) -> Any:
    """Every embedding is paired with every other."""
    _refuse_group(arguments)
    return wholes_to_number(function, arguments)


def _whole_reach(side: Any) -> Tensor:
    if not is_dtensor(side):
        return reach_of(side)
    from torch.distributed.tensor import DTensor, Partial, Replicate

    # A term of a sum says nothing about the extremes of the sum.
    placements = [Replicate() if each.is_partial() else each for each in side.placements]
    own = reach_of(side.detach().redistribute(placements=placements).to_local())
    partial = [Replicate() if each.is_replicate() else Partial("max") for each in placements]
    return DTensor.from_local(own, side.device_mesh, partial).full_tensor()


def _refuse_group(arguments: dict[str, Any]) -> None:
    if arguments["group"] is not None:
        raise ValueError("group must be None with DTensors, which already stand for the whole batch")
