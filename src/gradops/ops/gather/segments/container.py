"""`Segments`, and the checks that turn an argument into a `Grouping`."""

from typing import Any

import torch
from torch import Tensor

from gradops._core.arguments import INTEGERS, as_int, as_integers, exceeds, from_host, is_sequence
from gradops._core.private.torch import assume_while_compiling, register_container
from gradops.ops.gather.segments.groupings import grouped, grouped_in_order
from gradops.ops.gather.terms import Grouping

# Entries and segments are numbered in int32, and one number is kept for an id out of range.
MOST = 2**31 - 1


class Segments:
    """Segment ids that are sorted once, to serve many calls and their backward passes.

    Pass it as the `segments` of `segment_reduce`, `segment_softmax`, `segment_log_softmax` or
    `gather_reduce`, or as the `index` of `gather` or `gather_reduce`. If the entries of each segment already
    lie together and in order, `from_offsets` and `from_lengths` make one with no sort.

    Args:
        ids: For each entry, its segment, from 0 to `size - 1`. They may come in any order, as a 1-D integer
            tensor, array or list. The segments live on the same device.
        size: The number of segments. The default is the largest id + 1, and finding that waits for the GPU.

    Examples:
        >>> segments = gradops.Segments([2, 0, 2], size=4)
        >>> segments.lengths
        tensor([1, 0, 2, 0], dtype=torch.int32)
    """

    def __init__(self, ids: Any, size: int | Tensor | None = None) -> None:
        ids = as_vector("ids", ids)
        self._hold(*grouped(ids, size_for(ids, size)))

    @classmethod
    def from_offsets(cls, offsets: Any, entries: int | Tensor | None = None) -> "Segments":
        """Makes segments that lie one after another, from the offsets at which they start.

        Args:
            offsets: One more integer than there are segments, as in a CSR matrix. They start at 0 and never
                fall. Segment i holds the entries from `offsets[i]` up to, but not including,
                `offsets[i + 1]`.
            entries: The number of entries, which is the last offset. Giving it saves waiting for the GPU.
        """
        offsets = as_vector("offsets", offsets)
        if offsets.shape[0] == 0:
            raise ValueError("offsets must start at 0, got none")
        rule = "offsets must start at 0, never fall, and end with the number of entries"
        return _in_order(offsets, entries, rule)

    @classmethod
    def from_lengths(cls, lengths: Any, entries: int | Tensor | None = None) -> "Segments":
        """Makes segments that lie one after another, from their lengths.

        Args:
            lengths: How many entries each segment has, as a 1-D integer tensor, array or list.
            entries: The number of entries, which is the sum of the lengths. Giving it saves waiting for the
                GPU.
        """
        offsets = torch.nn.functional.pad(as_vector("lengths", lengths).cumsum(0), (1, 0))
        return _in_order(offsets, entries, "lengths must be at least 0, and add up to the number of entries")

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
        """The number of segments, including the empty ones."""
        return self._lengths.shape[0]

    @property
    def device(self) -> torch.device:
        """The device that holds the ids."""
        return self.ids.device

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> "Segments":
        """Returns the same segments on another device, without sorting them again.

        Args:
            device: The device to copy them to.
            non_blocking: Whether the copy may be asynchronous, as in `torch.Tensor.to`.
        """
        if not isinstance(device, torch.device | str | int):
            raise TypeError(f"device must be a torch.device, a string or an int, got {type(device).__name__}")
        fields = self._grouping()
        return from_fields(
            *[each if each is None else each.to(device, None, non_blocking) for each in fields]
        )

    def cpu(self) -> "Segments":
        """Returns the same segments on the CPU."""
        return self.to("cpu")

    def cuda(self, device: torch.device | str | int | None = None, non_blocking: bool = False) -> "Segments":
        """Returns the same segments on a GPU.

        Args:
            device: The GPU, which by default is the current one.
            non_blocking: Whether the copy may be asynchronous, as in `torch.Tensor.to`.
        """
        return self.to("cuda" if device is None else device, non_blocking)

    def __repr__(self) -> str:
        return f"Segments(entries={self.ids.shape[0]}, size={self.size}, device='{self.device}')"

    def __getstate__(self) -> dict[str, Any]:
        """The arguments that make it, so that loading checks them: the kernels trust a `Segments`."""
        return {"lengths": self._lengths} if self._order is None else {"ids": self._ids, "size": self.size}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._hold(*(Segments.from_lengths if "lengths" in state else Segments)(**state)._grouping())

    def _hold(self, *fields: Any) -> None:
        self._ids, self._keys, self._order, self._lengths = fields

    def _grouping(self) -> Grouping:
        return Grouping(self._ids, self._keys, self._order, self._lengths)


def from_fields(*fields: Any) -> Segments:
    segments = object.__new__(Segments)
    segments._hold(*fields)
    return segments


def _in_order(offsets: Tensor, entries: Any, rule: str) -> Segments:
    count = _as_count("entries", offsets[-1].clamp(min=0) if entries is None else entries)
    return from_fields(*grouped_in_order(offsets, count, rule))


def _as_count(name: str, count: Any) -> int:
    """From an int, or from a 0-d integer tensor, which waits for a GPU."""
    if isinstance(count, Tensor) and count.ndim == 0 and count.dtype in INTEGERS:
        if count.is_meta:
            raise ValueError(
                f"{name} must be given where values cannot be read, as beside a DTensor or on meta"
            )
        count = count.item()
    count = as_int(name, count)
    if exceeds(count, MOST) or exceeds(0, count):
        raise ValueError(f"{name} must be from 0 to {MOST}, got {count}")
    return count


def as_vector(name: str, value: Any) -> Tensor:
    if not (isinstance(value, Tensor) or is_sequence(value)):
        raise TypeError(f"{name} must be a tensor, array or list of integers, got {type(value).__name__}")
    vector = as_integers(name, value)
    if vector.ndim != 1:
        raise ValueError(f"{name} must be 1-D, got shape {tuple(vector.shape)}")
    _as_count(f"the length of {name}", vector.shape[0])
    return vector


def size_for(ids: Tensor, size: Any, name: str = "size") -> int:
    """The size, or by default the largest id + 1, within the limits."""
    if size is None:
        size = ids.max().clamp(-1, MOST - 1) + 1 if ids.numel() else 0
    return _as_count(name, size)


def as_grouping(x: Tensor, segments: Any, size: Any, entries: int, of_what: str) -> Grouping:
    """Sorted, and on x's device. `of_what` says what must have an id each."""
    ids = segments.ids if isinstance(segments, Segments) else as_vector("segments", segments)
    assume_while_compiling(ids.shape[0] == entries)
    if ids.shape[0] != entries:
        raise ValueError(f"segments must have an id for each of the {entries} {of_what}, got {ids.shape[0]}")
    if not isinstance(segments, Segments):
        rule = "segments must be from 0 to size - 1"
        return grouped(from_host(x, "segments", ids), size_for(ids, size), rule)
    if size is not None and _as_count("size", size) != segments.size:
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
    rows = x.shape[axis]
    assume_while_compiling(index.size <= rows)
    if index.size > rows:
        raise IndexError(f"index must have a size of at most {rows}, the rows of x, got {index.size}")
    if torch.compiler.is_compiling() or index.size < rows:
        x = x.narrow(axis, 0, index.size)
    return x, grouping_on(x, "index", index)


Segments.__module__ = "gradops"  # the name that pickles hold
register_container(Segments, "gradops.Segments", ("_ids", "_keys", "_order", "_lengths"), from_fields)
torch.serialization.add_safe_globals([Segments])
