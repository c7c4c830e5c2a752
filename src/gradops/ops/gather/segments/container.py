"""`Segments`, and the checks that turn an argument into a `Grouping`."""

from typing import Any

import torch
from torch import Tensor

from gradops._core.arguments import as_int, as_integers, exceeds, from_host
from gradops._core.dispatch import is_inspectable
from gradops._core.private.torch import assert_on_device, assume_while_compiling, register_container
from gradops.ops.gather.segments.operator import grouped, sort_ids
from gradops.ops.gather.terms import Grouping

# Entries and segments are numbered in int32, and one number is kept for an id out of range.
MOST = 2**31 - 1


class Segments:
    """Ids that have been sorted once, for every call and both passes.

    Args:
        ids: For each entry, its segment, from 0 to `size` - 1. They may come in any order.
        size: How many segments there are. By default the largest id + 1, which waits for a GPU.

    >>> segments = gradops.Segments([2, 0, 2], size=4)
    >>> segments.lengths
    tensor([1, 0, 2, 0], dtype=torch.int32)
    """

    def __init__(self, ids: Any, size: int | None = None) -> None:
        ids = as_vector("ids", ids)
        self._ids, self._keys, self._order, self._lengths = sort_ids(
            ids, size_for(ids, size), "ids must be from 0 to size - 1"
        )

    @classmethod
    def from_offsets(cls, offsets: Any, entries: int | None = None) -> "Segments":
        """Segment i holds the entries from `offsets[i]` up to `offsets[i + 1]`. The first offset is 0.

        `entries` is the last offset. Giving it saves waiting for a GPU.
        """
        offsets = as_vector("offsets", offsets)
        if offsets.shape[0] == 0:
            raise ValueError("offsets must start at 0, got none")
        require(offsets[0] == 0, "offsets must start at 0")
        lengths = offsets.diff()
        require((offsets >= 0).all() & (lengths >= 0).all(), "offsets must not decrease")
        return _in_order(offsets[1:], lengths, offsets[-1], entries, "the last offset")

    @classmethod
    def from_lengths(cls, lengths: Any, entries: int | None = None) -> "Segments":
        """Segment i holds the next `lengths[i]` entries.

        `entries` is the sum of the lengths. Giving it saves waiting for a GPU.
        """
        lengths = as_vector("lengths", lengths)
        require(((lengths >= 0) & (lengths <= MOST)).all(), f"lengths must be from 0 to {MOST}")
        return _in_order(lengths.cumsum(0), lengths, lengths.sum(), entries, "the sum of the lengths")

    @property
    def ids(self) -> Tensor:
        """Each entry's segment, in int32. Do not change them in place."""
        return self._ids

    @property
    def lengths(self) -> Tensor:
        """How many entries each segment has, in int32. Do not change them in place."""
        return self._lengths

    @property
    def size(self) -> int:
        return self._lengths.shape[0]

    @property
    def device(self) -> torch.device:
        return self.ids.device

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> "Segments":
        """The same segments on that device, with no new sort."""
        if not isinstance(device, torch.device | str | int):
            raise TypeError(f"device must be a torch.device, a string or an int, got {type(device).__name__}")
        return from_fields(
            *[
                None if each is None else each.to(device, non_blocking=non_blocking)
                for each in self._grouping()
            ]
        )

    def __repr__(self) -> str:
        return f"Segments(entries={self.ids.shape[0]}, size={self.size}, device='{self.device}')"

    def _grouping(self) -> Grouping:
        return Grouping(self._ids, self._keys, self._order, self._lengths)


def from_fields(*fields: Any) -> Segments:
    segments = object.__new__(Segments)
    segments._ids, segments._keys, segments._order, segments._lengths = fields
    return segments


def _in_order(ends: Tensor, lengths: Tensor, total: Tensor, entries: int | None, meaning: str) -> Segments:
    if entries is None:
        entries = _read("entries", total)
    else:
        require(total == as_int("entries", entries), f"entries must be {meaning}")
    _check_count("entries", entries)
    places = torch.arange(entries, device=ends.device)
    ids = torch.searchsorted(ends.contiguous(), places, right=True, out_int32=True)
    return from_fields(ids, ids, None, lengths.to(torch.int32, copy=True))


def require(condition: Tensor, rule: str) -> None:
    if not is_inspectable(condition):
        assert_on_device(condition, rule)
    elif not condition:
        raise ValueError(rule)


def _read(name: str, count: Tensor) -> int:
    if count.is_meta:
        raise ValueError(f"{name} must be given where values cannot be read, as beside a DTensor or on meta")
    return count.item()  # type: ignore[return-value]


def _check_count(name: str, count: int) -> None:
    if exceeds(count, MOST) or exceeds(0, count):
        raise ValueError(f"{name} must be from 0 to {MOST}, got {count}")


def as_vector(name: str, value: Any) -> Tensor:
    vector = as_integers(name, value)
    if vector.ndim != 1:
        raise ValueError(f"{name} must be 1-D, got shape {tuple(vector.shape)}")
    _check_count(f"the length of {name}", vector.shape[0])
    return vector


def size_for(ids: Tensor, size: Any, name: str = "size") -> int:
    """The size, or by default the largest id + 1."""
    if size is None:
        size = _read(name, ids.max().long().clamp(-1, MOST) + 1) if ids.numel() else 0
    _check_count(name, size := as_int(name, size))
    return size


def as_grouping(x: Tensor, segments: Any, size: Any, entries: int, of_what: str) -> Grouping:
    """Sorted, and on x's device. `of_what` says what must have an id each."""
    ids = segments.ids if isinstance(segments, Segments) else as_vector("segments", segments)
    assume_while_compiling(ids.shape[0] == entries)
    if ids.shape[0] != entries:
        raise ValueError(f"segments must have an id for each of the {entries} {of_what}, got {ids.shape[0]}")
    if not isinstance(segments, Segments):
        return grouped(
            from_host(x, "segments", ids), size_for(ids, size), "segments must be from 0 to size - 1"
        )
    if size is not None and as_int("size", size) != segments.size:
        raise ValueError(f"size must be None or that of the segments, {segments.size}, got {size}")
    return grouping_on(x, "segments", segments)


def grouping_on(x: Tensor, name: str, segments: Segments) -> Grouping:
    if segments.device == x.device:
        return segments._grouping()
    if not (x.is_meta or segments.ids.is_cpu):
        raise ValueError(
            f"{name} must be on the CPU or on the input's device {x.device}, got {segments.device}"
        )
    return segments.to(x.device)._grouping()


def as_sources(x: Tensor, index: Segments, axis: int) -> tuple[Tensor, Grouping]:
    """For a `Segments` that serves as an index: the rows of x that it can reach, and its grouping."""
    assume_while_compiling(index.size <= x.shape[axis])
    if index.size > x.shape[axis]:
        raise IndexError(
            f"index must have a size of at most {x.shape[axis]}, the rows of x, got {index.size}"
        )
    reached = (
        x
        if not torch.compiler.is_compiling() and index.size == x.shape[axis]
        else x.narrow(axis, 0, index.size)
    )
    return reached, grouping_on(x, "index", index)


Segments.__module__ = "gradops"  # the name that pickles hold
register_container(Segments, "gradops.Segments", ("_ids", "_keys", "_order", "_lengths"), from_fields)
torch.serialization.add_safe_globals([Segments])
