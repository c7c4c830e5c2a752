"""A counting sort of the ids."""

import numpy as np
from torch import Tensor

from gradops._core.arrays import Array, as_rows
from gradops._core.cpu import TaskKernel


def sort_ids(
    given: Tensor, size: int, rule: str, ids: Tensor, keys: Tensor, order: Tensor, lengths: Tensor
) -> None:
    rows = [as_rows(each) for each in (ids.copy_(given), keys, order, lengths.zero_())]
    _sort(*rows, tasks=len(rows[0]), work=ids.numel())


@TaskKernel
def _sort(item: int, ids: Array, keys: Array, order: Array, lengths: Array) -> None:
    ids, keys, order, lengths = ids[item], keys[item], order[item], lengths[item]
    for segment in ids:
        lengths[segment] += 1
    places, start = np.empty_like(lengths), 0
    for segment, length in enumerate(lengths):
        places[segment] = start
        for place in range(start, start + length):
            keys[place] = segment
        start += length
    for entry, segment in enumerate(ids):
        order[places[segment]] = entry
        places[segment] += 1
