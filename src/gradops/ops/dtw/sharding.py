"""How soft-DTW takes DTensors: the batch may stay sharded, and each series is needed whole."""

from typing import Any

from gradops._core.arguments import as_integers
from gradops._core.distributed.sharding import Function, Labels, on_shards


def pairs_to_numbers(function: Function, arguments: dict[str, Any]) -> Any:
    return _on_batches(function, arguments, "pair", "pair", ["pair"])


def pairs_to_matrices(function: Function, arguments: dict[str, Any]) -> Any:
    return _on_batches(function, arguments, "pair", "pair", ["pair", None, None])


def all_pairs(function: Function, arguments: dict[str, Any]) -> Any:
    return _on_batches(function, arguments, "row", "column", ["row", "column"])


def _on_batches(function: Function, arguments: dict[str, Any], of_x: str, of_y: str, result: Labels) -> Any:
    labels: dict[str, Labels] = {}
    for name, batch in ("x", of_x), ("y", of_y), ("cost", of_x):
        if name in arguments:
            labels[name] = [batch, None, None]
    for name, batch in ("x_lengths", of_x), ("y_lengths", of_y):
        if arguments.get(name) is not None:
            arguments[name] = as_integers(name, arguments[name])
            labels[name] = [batch] * arguments[name].ndim
    return on_shards(function, arguments, labels, result)
