"""The primitives that make a `Grouping`. Each is given a `rule`, with which it starts an error."""

from typing import Any

import torch
from torch import Tensor

from gradops.ops.gather.segments import reference
from gradops.ops.gather.terms import Grouping
from gradops.ops.primitive import primitive


def grouped(ids: Tensor, size: int, rule: str = "ids must be from 0 to size - 1") -> Grouping:
    return Grouping(*sort_ids(ids, size, rule))


def grouped_in_order(offsets: Tensor, entries: int, rule: str) -> Grouping:
    ids, lengths = expand_offsets(offsets, entries, rule)
    return Grouping(ids, ids, None, lengths)


def check_range(ids: Tensor, size: int, rule: str) -> None:
    least, most = map(int, ids.aminmax()) if ids.numel() else (0, -1)
    if least < 0:
        raise IndexError(f"{rule}, got {least}. If it marks padding, leave those entries out")
    if most >= size:
        raise IndexError(f"{rule} = {size - 1}, got {most}")


def _check_offsets(offsets: Tensor, entries: int, rule: str) -> None:
    starts, ends, firsts, lasts = offsets[..., :-1], offsets[..., 1:], offsets[..., 0], offsets[..., -1]
    if firsts.any():
        raise ValueError(f"{rule}, got a start at {int(firsts[firsts != 0][0])}")
    if (ends < starts).any():
        raise ValueError(f"{rule}, got a length of {int((ends - starts)[ends < starts][0])}")
    if (lasts != entries).any():
        raise ValueError(f"{rule}, got an end at {int(lasts[lasts != entries][0])} for {entries} entries")


def _int32_rows(like: Tensor, *lengths: int) -> tuple[Tensor, ...]:
    return tuple(like.new_empty((*like.shape[:-1], each), dtype=torch.int32) for each in lengths)


def _fill_from_offsets(*args: Any) -> None:
    """Torch's binary search is the kernel, on every device."""
    for out, result in zip(args[3:], reference.expand_offsets(*args[:3]), strict=True):
        out.copy_(result)


sort_ids = primitive(
    reference.sort_ids,
    output=lambda ids, size, rule: _int32_rows(ids, *[ids.shape[-1]] * 3, size),
    check_values=check_range,
)

expand_offsets = primitive(
    reference.expand_offsets,
    output=lambda offsets, entries, rule: _int32_rows(offsets, entries, offsets.shape[-1] - 1),
    cpu=_fill_from_offsets,
    gpu=_fill_from_offsets,
    check_values=_check_offsets,
)
