"""How the histograms take DTensors. Counts add up, so a dimension that is counted may stay sharded too."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from gradops._core.arguments import is_sequence
from gradops._core.distributed.labels import Call, Labels
from gradops._core.distributed.sharding import Function, on_shards


def every_dim(call: Call, first: Tensor, tensor: Tensor | None) -> Labels:
    """A tensor of lower rank than the input is 0-d, or a mask along `dim`."""
    if tensor is not None and tensor.ndim < first.ndim:
        return _counted(call, first)
    return range(first.ndim)


def uncounted_dims(call: Call, x: Tensor, _: Tensor | None) -> Labels:
    return [dim for dim in range(x.ndim) if dim not in _counted(call, x)]


def whole_histograms(call: Call, x: Tensor, tensor: Tensor | None) -> Labels:
    """For what does not add up: only the dimensions that are not counted stay sharded."""
    return [None if dim in _counted(call, x) else dim for dim in every_dim(call, x, tensor)]


def with_pairs_of_ends(function: Function, call: Call, labels: Mapping[str, Labels], out: Labels) -> Any:
    """A tensor inside a pair is an argument like any other, whose gradient is summed over the ranks."""
    pairs = [name for name in ("low", "high") if isinstance(call[name], (tuple, list))]
    ends = {f"{name}[{place}]": each for name in pairs for place, each in enumerate(call[name])}

    def with_pairs(**given: Any) -> Any:
        joined = {name: (given.pop(f"{name}[0]"), given.pop(f"{name}[1]")) for name in pairs}
        return function(**{**given, **joined})

    whole = {name: "" for name, each in ends.items() if isinstance(each, Tensor)}
    return on_shards(with_pairs, {**call, **ends}, {**labels, **whole}, out)


def refuse_group(call: Call) -> None:
    if call["group"] is not None:
        raise ValueError("group must be None with DTensors, which already stand for the whole batch")


def _counted(call: Call, x: Tensor) -> list[int]:
    dim = call["dim"]
    if dim is None:
        return [*range(x.ndim)]
    return [int(each) % x.ndim for each in (dim if is_sequence(dim) else [dim])]
