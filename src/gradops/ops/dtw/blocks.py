"""Cutting a batch of pairs into blocks that bound the memory."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor

Block = tuple[slice, ...]


def blocks(batch: Sequence[int], most: int) -> Iterator[Block]:
    """Runs of at most `most` pairs, but at least one, in row-major order."""
    most, inner = max(most, 1), math.prod(batch[1:])
    if math.prod(batch) <= most:
        yield ()
    elif inner <= most:
        count = math.ceil(batch[0] / (most // inner))
        for number in range(count):
            yield (slice(number * batch[0] // count, (number + 1) * batch[0] // count),)
    else:
        for row in range(batch[0]):
            yield from ((slice(row, row + 1), *rest) for rest in blocks(batch[1:], most))


def part(block: Block, whole: Any) -> Any:
    """What the block's pairs use of a tensor, which may broadcast, or of each one in a named tuple."""
    if block and isinstance(whole, Tensor):
        return whole[tuple(cut if whole.shape[dim] > 1 else slice(None) for dim, cut in enumerate(block))]
    if block and hasattr(whole, "_fields"):
        return whole._make(part(block, each) for each in whole)
    return whole
