"""Sums the gradient's slices by destination: the picks are sorted, so that each sum is made in one go."""

import numpy as np
import torch
from torch import Tensor

from gradops._core.arrays import Array, as_rows, filling_rows
from gradops._core.cpu import TaskKernel, inlined, thread_count
from gradops.ops.gather.cpu.memory import LOOK_AHEAD, prefetch_slice
from gradops.ops.gather.shapes import Shapes


def segment_sum(
    values: Tensor, index: Tensor, middle: int, trailing: int, picks: int, choices: int, out: Tensor
) -> None:
    p, m, z, s = Shapes.of_result(values.shape, index.shape, middle, trailing, picks, choices).flat()
    # Each destination has one owner, so threads never change the order of its sum.
    threads = thread_count(values.numel())
    teams = min(threads, p * m)
    owners = threads // teams
    with filling_rows(out) as result:
        torch.from_numpy(result).zero_()
        _sum_slices(
            as_rows(values.reshape(p * m * z, s)).reshape(p * m, z, s),
            as_rows(index.reshape(p, z), dtype=torch.int64),
            teams,
            owners,
            result.reshape(p * m, choices, s),
            tasks=teams * owners,
            work=values.numel(),
        )


@TaskKernel
def _sum_slices(task: int, values: Array, index: Array, teams: int, owners: int, out: Array) -> None:
    """Each team takes some of the groups, and each of its owners some of their destinations.

    An owner has every `owners`-th destination, to share out the frequent ones. Slots number these.
    """
    (team, owner), (groups, choices, s), z = divmod(task, owners), out.shape, index.shape[1]
    tally, total = np.zeros(choices // owners + 1, np.int64), np.zeros(s)
    owned, ordered, used = np.empty((z, 2), np.int64), np.empty((z, 2), np.int64), np.empty(z, np.int64)
    for group in range(team * groups // teams, (team + 1) * groups // teams):
        count = _find_owned(index[group // (groups // len(index))], choices, owner, owners, owned)
        _order_by_slot(owned[:count], tally, used, ordered)
        _sum(values[group], ordered[:count], owner, owners, total, out[group])


@inlined
def _find_owned(index: Array, choices: int, owner: int, owners: int, owned: Array) -> int:
    """Lists each (pick, slot) and returns the count. A branch here would often be mispredicted."""
    count = 0
    for pick in range(len(index)):
        slot, its_owner = divmod(np.uint64(index[pick]), np.uint64(owners))
        owned[count, 0], owned[count, 1] = pick, slot
        count += (index[pick] >= 0) & (index[pick] < choices) & (its_owner == np.uint64(owner))
    return count


@inlined
def _order_by_slot(owned: Array, tally: Array, used: Array, ordered: Array) -> None:
    """A stable counting sort that visits only the used slots, and leaves `tally` at zero again."""
    count = start = 0
    for slot in owned[:, 1]:
        used[count] = slot
        count += tally[slot] == 0
        tally[slot] += 1
    for slot in used[:count]:
        tally[slot], start = start, start + tally[slot]
    for place in range(len(owned)):
        pick, slot = owned[place, 0], owned[place, 1]
        ordered[tally[slot], 0], ordered[tally[slot], 1] = pick, slot
        tally[slot] += 1
    for slot in used[:count]:
        tally[slot] = 0


@inlined
def _sum(values: Array, ordered: Array, owner: int, owners: int, total: Array, out: Array) -> None:
    """Sums each slot's picks in the float64 `total`, which it leaves at zero again."""
    source, size, last = np.intp(values.ctypes.data), values.strides[0], len(ordered) - 1
    for place in range(len(ordered)):
        prefetch_slice(source + ordered[min(place + LOOK_AHEAD, last), 0] * size, size)
        pick, slot = ordered[place, 0], ordered[place, 1]
        for column in range(len(total)):
            total[column] += values[pick, column]
        if place == last or ordered[place + 1, 1] != slot:
            for column in range(len(total)):
                out[slot * owners + owner, column], total[column] = total[column], 0
