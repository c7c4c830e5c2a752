"""How the softmaxes and entmax take DTensors."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor

from gradops import kit
from gradops.ops.softmax.reference import places_of_queries

_Function = TypeVar("_Function", bound=Callable[..., Any])


def shardable_queries(parameter: str) -> Callable[[_Function], _Function]:
    """For a function that has this one tensor parameter of its own."""
    rules = {"x": kit.rows, "mask": kit.rows, "lengths": kit.per_row, "scale": kit.rows, parameter: kit.rows}
    return kit.shardable(_with_places, out=kit.rows, **rules)


def _with_places(
    function: Callable[..., Tensor], call: dict[str, Any], labels: Mapping[str, Any], out: Any
) -> Tensor:
    """A shard cannot tell which of the queries it holds, so their places are sharded with them."""
    if not call["causal"] and call.get("window") is None:
        return kit.on_shards(function, call, labels, out)

    def at_places(
        places: Tensor, x: Tensor, mask: Any, lengths: Any, causal: bool, window: Any = None, **others: Any
    ) -> Tensor:
        if causal and lengths is None:
            lengths = places + 1
        elif causal:
            lengths = torch.minimum(places + 1, kit.as_lengths(x, lengths, -1)[..., 0])
        if window is not None:
            is_near = (kit.positions_along(x, -1) - places[..., None]).abs() < window
            mask = is_near if (mask := kit.as_mask(x, mask, -1)) is None else mask & is_near
        return function(x, mask, lengths=lengths, **others)

    x = call["x"]
    places = places_of_queries(x).view([1] * (x.ndim - 2) + [x.shape[-2]])
    return kit.on_shards(at_places, {**call, "places": places}, {**labels, "places": out}, out)
