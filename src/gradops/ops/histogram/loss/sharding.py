"""How the histogram loss takes DTensors. Counts add up, so every dimension may stay sharded."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from gradops._core.distributed.labels import Call, Labels
from gradops._core.distributed.sharding import Function, is_dtensor, on_shards
from gradops.ops.histogram.arguments import as_range
from gradops.ops.histogram.loss.arguments import as_similarities
from gradops.ops.histogram.loss.shards import Tallies, reach_of
from gradops.ops.histogram.sharding import refuse_group


def all_dims(call: Call, first: Tensor, tensor: Tensor | None) -> Labels:
    return range((first if tensor is None else tensor).ndim)


def counts_to_loss(function: Function, call: Call, labels: Mapping[str, Labels], out: Labels) -> Any:
    """Only histograms travel, and the extreme values if the range is to be fitted."""
    refuse_group(call)
    span = as_range(call["positive"], call["low"], call["high"], may_be_open=True)
    positive, negative, dtype = as_similarities({name: call[name] for name in ("positive", "negative")}, span)
    comparisons = positive.numel() * negative.numel()
    tallies = Tallies(
        int(call["bins"]),
        span,
        comparisons > 0,
        lambda: _whole_reach(positive).maximum(_whole_reach(negative)),
    )

    def tally(side: Tensor) -> Tensor:
        if not is_dtensor(side):
            return tallies.of(side)
        ends = {} if tallies.ends is None else {"ends": tallies.ends}
        return on_shards(
            tallies.of, {"values": side, **ends}, {"values": range(side.ndim)} | dict.fromkeys(ends, ""), ""
        )

    def compare(p: Tensor, q: Tensor, **unused: Tensor) -> Tensor:
        return tallies.loss(p, q, max(comparisons, 1), dtype)

    # An end may be the only DTensor, and then it supplies the mesh.
    given = {"p": tally(positive), "q": tally(negative)}
    given |= {name: call[name].detach() for name in ("low", "high") if is_dtensor(call[name])}
    return on_shards(compare, given, dict.fromkeys(given, ""), out)


def _whole_reach(side: Any) -> Tensor:
    if not is_dtensor(side):
        return reach_of(side)
    from torch.distributed.tensor import DTensor, Partial, Replicate

    # A term of a sum says nothing about the extremes of the sum.
    placements = [Replicate() if each.is_partial() else each for each in side.placements]
    own = reach_of(side.detach().redistribute(placements=placements).to_local())
    partial = [Replicate() if each.is_replicate() else Partial("max") for each in placements]
    return DTensor.from_local(own, side.device_mesh, partial).full_tensor()
