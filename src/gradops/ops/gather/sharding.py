"""How `gather` and `gather_reduce` take DTensors: every dimension but the indexed one may stay sharded."""

from torch import Tensor

from gradops._core.distributed.labels import Call, Labels
from gradops.ops.gather.segments.container import Segments


def table_dims(call: Call, x: Tensor, _: Tensor | None) -> Labels:
    return [None if dim == _axis(call) else dim for dim in range(x.ndim)]


def index_dims(call: Call, x: Tensor, _: Tensor | None) -> Labels:
    batch = _batch_dims(call)
    return [*range(batch), *range(x.ndim, x.ndim + _index_rank(call) - batch)]


def gathered_dims(call: Call, x: Tensor, _: Tensor | None) -> Labels:
    axis = _axis(call)
    return [*range(axis), *index_dims(call, x, None)[_batch_dims(call) :], *range(axis + 1, x.ndim)]


def columns(call: Call, x: Tensor, _: Tensor | None) -> Labels:
    return [None, *range(1, x.ndim)]


def _index_rank(call: Call) -> int:
    if isinstance(call["index"], Segments):
        return 1
    return call["index"].ndim if isinstance(call["index"], Tensor) else 0


def _batch_dims(call: Call) -> int:
    return call["batch_dims"] + (_index_rank(call) if call["batch_dims"] < 0 else 0)


def _axis(call: Call) -> int:
    return _batch_dims(call) if call["dim"] is None else call["dim"] % call["x"].ndim
