"""How the histograms take DTensors. Counts add up, so a dimension that is counted may stay sharded too."""

from typing import Any

import torch
from torch import Tensor

from gradops.kit.arguments import as_float
from gradops.kit.sharding import Function, Labels, is_dtensor, on_shards, wholes_to_number
from gradops.ops.histogram.loss import share_inverted, wide_counts


def values_to_counts(function: Function, arguments: dict[str, Any]) -> Any:
    x, weight, dim = arguments["x"], arguments["weight"], arguments["dim"]
    labels: dict[str, Labels] = {"x": [*range(x.ndim)]}
    if weight is not None:
        labels["weight"] = [*range(weight.ndim)]
    batch = [] if dim is None else [each for each in range(x.ndim) if each != dim % x.ndim]
    return on_shards(function, arguments, labels, [*batch, None])


def counts_to_loss(function: Function, arguments: dict[str, Any]) -> Any:
    """Only the two histograms travel."""
    _refuse_group(arguments)
    positive, negative = (as_float(name, arguments[name]) for name in ("positive", "negative"))
    dtype, comparisons = (
        torch.promote_types(positive.dtype, negative.dtype),
        positive.numel() * negative.numel(),
    )
    nodes = int(arguments["bins"]), float(arguments["low"]), float(arguments["high"])

    def count(values: Tensor) -> Tensor:
        return wide_counts(values, dtype, *nodes, comparisons > 0)

    p, q = (
        on_shards(count, {"values": side}, {"values": [*range(side.ndim)]}, [None])
        if is_dtensor(side)
        else count(side)
        for side in (positive, negative)
    )
    return wholes_to_number(
        share_inverted, {"p": p, "q": q, "comparisons": max(comparisons, 1), "dtype": dtype}
    )


def whole_batch(function: Function, arguments: dict[str, Any]) -> Any:
    """Every embedding is paired with every other."""
    _refuse_group(arguments)
    return wholes_to_number(function, arguments)


def _refuse_group(arguments: dict[str, Any]) -> None:
    if arguments["group"] is not None:
        raise ValueError("group must be None with DTensors, which already stand for the whole batch")
