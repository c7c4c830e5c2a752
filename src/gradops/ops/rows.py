"""How the functions that work along one `dim` take DTensors: every other dimension may stay sharded."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from gradops._core.distributed.sharding import Function, Labels, on_shards


def rows_to_rows(function: Function, arguments: dict[str, Any]) -> Any:
    labels, full, _ = row_labels(arguments)
    return on_shards(function, arguments, labels, full)


def rows_to_numbers(function: Function, arguments: dict[str, Any]) -> Any:
    labels, _, batch = row_labels(arguments)
    return on_shards(function, arguments, labels, batch)


def row_labels(arguments: Mapping[str, Any]) -> tuple[dict[str, Labels], Labels, Labels]:
    """The labels of each tensor in a valid call, then those of the input, with and without `dim`."""
    tensors = {name: each for name, each in arguments.items() if isinstance(each, Tensor)}
    first = "x" if "x" in tensors else next(iter(tensors))  # `linear_scan` takes its gates before x
    rank = tensors[first].ndim
    full = [None if dim == arguments["dim"] % rank else dim for dim in range(rank)]
    batch = [dim for dim in full if dim is not None]
    labels: dict[str, Labels] = {first: full}
    for name, tensor in tensors.items():
        if name in ("mask", "q") and tensor.ndim == 1:
            labels[name] = [None]
        else:  # a lower rank is none of the batch dimensions, the first of them (lengths), or all
            labels[name] = full if tensor.ndim == rank else batch[: tensor.ndim]
    return labels, full, batch
