"""How `soft_quantile` takes DTensors."""

from typing import Any

from gradops._core.distributed.sharding import Function, on_shards
from gradops.ops.rows import row_labels


def rows_to_quantiles(function: Function, arguments: dict[str, Any]) -> Any:
    labels, full, batch = row_labels(arguments)
    return on_shards(
        function, arguments, labels, [*labels.get("q", []), *(full if arguments["keepdim"] else batch)]
    )
