"""How the softmaxes take DTensors."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from gradops import kit


def _with_causal_prefixes(
    function: Callable[..., Tensor], call: dict[str, Any], labels: Mapping[str, Any], out: Any
) -> Tensor:
    """A shard cannot tell which of the queries it holds, so their causal prefixes are sharded with them."""
    if not call["causal"]:
        return kit.on_shards(function, call, labels, out)

    def on_prefixes(prefixes: Tensor, lengths: Tensor | None, causal: bool, **others: Any) -> Tensor:
        if lengths is not None:
            lengths = lengths.reshape([*lengths.shape] + [1] * (prefixes.ndim - lengths.ndim))
            prefixes = torch.minimum(prefixes, lengths.to(prefixes.device))
        return function(lengths=prefixes, **others)

    x = call["x"]
    *outer, queries, keys = x.shape
    prefixes = torch.arange(keys - queries + 1, keys + 1, device=x.device).view([1] * len(outer) + [queries])
    return kit.on_shards(on_prefixes, {**call, "prefixes": prefixes}, {**labels, "prefixes": out}, out)


shardable_rows = kit.shardable(
    _with_causal_prefixes, x=kit.rows, mask=kit.rows, lengths=kit.per_row, scale=kit.rows, out=kit.rows
)
