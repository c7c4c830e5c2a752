"""torch_scatter's index may differ along any dimension. Those along which it does are moved to the front."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradops._core.arguments import (
    as_integers,
    as_real_tensor,
    as_tensor,
    fits,
    from_end,
    from_host,
    on_device_of,
    unexpanded,
)
from gradops._core.layout import resized, without_dim
from gradops.ops.gather.segments.container import size_for
from gradops.ops.gather.segments.groupings import grouped, grouped_in_order
from gradops.ops.gather.terms import Grouping

INDEX_RULE = "index must be from 0 to dim_size - 1"


class Rows(NamedTuple):
    x: Tensor
    segments: Grouping
    trailing: int
    moved: list[int]
    """Where x's first dimensions were in src."""

    @property
    def axis(self) -> int:
        return -self.trailing - 1

    def like_x(self, tensor: Tensor) -> Tensor:
        return tensor.movedim(self.moved, list(range(len(self.moved))))

    def like_src(self, tensor: Tensor) -> Tensor:
        return tensor.movedim(list(range(len(self.moved))), self.moved).contiguous()


def by_index(src: Any, index: Any, dim: Any, out: Tensor | None, dim_size: Any) -> Rows:
    src, index, axis, size = checked(src, index, dim, out, dim_size)
    x, ids, trailing, moved = _arranged(src, index, axis)
    return Rows(x, grouped(ids.expand(*ids.shape[:-1], src.shape[axis]), size, INDEX_RULE), trailing, moved)


def checked(
    src: Any, index: Any, dim: Any, out: Tensor | None, dim_size: Any
) -> tuple[Tensor, Tensor, int, int]:
    """src, an index of its rank, the dimension from the start, and the result's size there."""
    src, index = as_real_tensor("src", src), as_index("index", index)
    axis, given = from_end(dim, src) + src.ndim, tuple(index.shape)
    index = _with_rank(index.reshape(*[1] * axis, *given) if index.ndim == 1 else index, src)
    if not fits(index.shape, src.shape):
        raise ValueError(
            f"index must have shape ({src.shape[axis]},) for dim={dim}, or broadcast to the first dimensions "
            f"of src, {tuple(src.shape)}; got shape {given}"
        )
    index = unexpanded(index)
    if out is not None and out.ndim == src.ndim:
        dim_size = out.shape[axis]
    size = size_for(index, dim_size, "dim_size")
    _check_out(out, src, axis, size)
    return src, from_host(src, "index", index), axis, size


def by_offsets(src: Any, indptr: Any, out: Tensor | None) -> Rows:
    """It has two more segments, for the entries before the first offset and for those from the last."""
    src, indptr = as_real_tensor("src", src), as_index("indptr", indptr)
    axis, offsets = indptr.ndim - 1, _with_rank(indptr, src)
    if not (
        indptr.ndim
        and indptr.shape[-1]
        and fits(without_dim(offsets.shape, axis), without_dim(src.shape, axis))
    ):
        raise ValueError(
            f"indptr must broadcast to the first dimensions of src, {tuple(src.shape)}, and then hold "
            f"at least one offset; got shape {tuple(indptr.shape)}"
        )
    _check_out(out, src, axis, indptr.shape[-1] - 1)
    x, offsets, trailing, moved = _arranged(src, from_host(src, "indptr", offsets), axis)
    entries, rule = src.shape[axis], "indptr must never fall, from 0 to the length of src"
    zeros = offsets.new_zeros(*offsets.shape[:-1], 1)
    return Rows(
        x, grouped_in_order(torch.cat([zeros, offsets, zeros + entries], -1), entries, rule), trailing, moved
    )


def as_index(name: str, value: Any) -> Tensor:
    return as_integers(name, as_tensor(name, value))


def _with_rank(index: Tensor, src: Tensor) -> Tensor:
    return index.reshape([*index.shape, *[1] * (src.ndim - index.ndim)])


def _arranged(src: Tensor, index: Tensor, axis: int) -> tuple[Tensor, Tensor, int, list[int]]:
    moved = [dim for dim in range(src.ndim) if dim != axis and index.shape[dim] != 1]
    front = list(range(len(moved)))
    trailing = len([dim for dim in range(axis + 1, src.ndim) if dim not in moved])
    ids = index.movedim(moved, front).reshape([*[index.shape[dim] for dim in moved], index.shape[axis]])
    return src.movedim(moved, front), ids, trailing, moved


def _check_out(out: Tensor | None, src: Tensor, axis: int, size: int) -> None:
    if out is None:
        return
    on_device_of(src, "out", out)
    if list(out.shape) != (shape := resized(src.shape, axis, size)):
        raise ValueError(f"out must have shape {tuple(shape)}, got {tuple(out.shape)}")
    if out.dtype != src.dtype:
        raise TypeError(f"out must have the type of src, {src.dtype}, got {out.dtype}")
