"""How the softmaxes take DTensors."""

from typing import Any

import torch
from torch import Tensor

from gradops._core.arguments import as_integers
from gradops._core.distributed.sharding import Function, on_shards
from gradops.ops.rows import row_labels


def softmax_rows(function: Function, arguments: dict[str, Any]) -> Any:
    if arguments["lengths"] is not None:
        arguments["lengths"] = as_integers("lengths", arguments["lengths"])
    labels, full, batch = row_labels(arguments)
    if not arguments["causal"]:
        return on_shards(function, arguments, labels, full)

    # A shard cannot tell which of the queries it holds, so their causal prefixes are sharded with them.
    def with_prefixes(prefixes: Tensor, lengths: Tensor | None, causal: bool, **others: Any) -> Tensor:
        if lengths is not None:
            lengths = lengths.reshape([*lengths.shape] + [1] * (prefixes.ndim - lengths.ndim))
            prefixes = torch.minimum(prefixes, lengths.to(prefixes.device))
        return function(lengths=prefixes, **others)

    x = arguments["x"]
    *outer, queries, keys = x.shape
    prefixes = torch.arange(keys - queries + 1, keys + 1, device=x.device).view([1] * len(outer) + [queries])
    return on_shards(with_prefixes, {**arguments, "prefixes": prefixes}, {**labels, "prefixes": batch}, full)
