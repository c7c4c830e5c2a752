"""Collectives after which every rank of a process group computes the same loss.

Each rank then holds the whole gradient of what was shared, so the backward pass needs no communication. It
keeps its own part, times the number of ranks, by which DistributedDataParallel will divide.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import torch
import torch.distributed as dist
from torch import Tensor

from gradops._core.arguments import widest_float
from gradops._core.distributed.adjoints import moved

if TYPE_CHECKING or dist.is_available():
    Group: TypeAlias = dist.ProcessGroup
else:

    class Group:
        """A torch built without `distributed` has no groups."""


def as_group(value: Any) -> Group:
    if isinstance(value, Group):
        return value
    if dist.is_available() and type(value) is int and value == dist.GroupMember.NON_GROUP_MEMBER:
        raise ValueError("group must include this rank; only its members may call")
    raise TypeError(f"group must be a torch.distributed.ProcessGroup or None, got {type(value).__name__}")


def numbers_of_ranks(numbers: Sequence[float], device: torch.device, group: Group) -> Tensor:
    """A table with each rank's numbers as a row. Nothing waits for the device."""
    # Filled in place, since a copy from the host would wait.
    row = torch.stack([torch.full((), each, dtype=widest_float(device), device=device) for each in numbers])
    return torch.stack(_all_gather(row, group))


def require_same(what: str, values: Sequence[Any]) -> None:
    if any(each != values[0] for each in values):
        raise ValueError(f"{what} must be the same on every rank of the group, got {list(values)}")


def sum_of_ranks(tensor: Tensor, group: Group) -> Tensor:
    def add(own: Tensor) -> Tensor:
        total = own.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total, group=group)
        return total

    return moved(tensor, add, lambda grad: grad * group.size())


def most_of_ranks(tensor: Tensor, group: Group) -> Tensor:
    """The maximum, with no gradient."""

    def compare(own: Tensor) -> Tensor:
        most = own.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(most, dist.ReduceOp.MAX, group=group)
        return most

    return moved(tensor.detach(), compare, torch.zeros_like)


def rows_of_ranks(tensor: Tensor, counts: Sequence[int], group: Group) -> Tensor:
    """All ranks' rows, in order. `counts` says how many each has."""
    start, count = sum(counts[: group.rank()]), counts[group.rank()]

    def join(own: Tensor) -> Tensor:
        padded = own.new_zeros(max(counts), *own.shape[1:])  # gloo gathers equal sizes only
        padded[:count] = own
        return torch.cat([rows[:kept] for rows, kept in zip(_all_gather(padded, group), counts, strict=True)])

    return moved(tensor, join, lambda grad: grad[start : start + count] * group.size())


def _all_gather(tensor: Tensor, group: Group) -> list[Tensor]:
    tensors = [torch.empty_like(tensor) for _ in range(group.size())]
    dist.all_gather(tensors, tensor, group=group)
    return tensors
