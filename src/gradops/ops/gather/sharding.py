"""How `gather` takes DTensors: every dimension but the indexed one may stay sharded."""

from typing import Any

from gradops._core.arguments import as_integers
from gradops._core.distributed.sharding import Function, on_shards


def slices(function: Function, arguments: dict[str, Any]) -> Any:
    x, index = arguments["x"], as_integers("index", arguments["index"])
    batch = arguments["batch_dims"] + (index.ndim if arguments["batch_dims"] < 0 else 0)
    axis = batch if arguments["dim"] is None else arguments["dim"] % x.ndim
    before, after = [*range(axis)], [*range(axis + 1, x.ndim)]
    picks = [*range(x.ndim, x.ndim + index.ndim - batch)]
    return on_shards(
        function,
        {**arguments, "index": index},
        {"x": [*before, None, *after], "index": before[:batch] + picks},
        before + picks + after,
    )
