"""Cutting a batch of pairs into blocks that bound the memory."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from gradops.ops.dtw.shapes import matrix_shape

Block = tuple[slice, ...]

# Gradients that the forward pass did not prepare are worked out for this many cells at a time.
CELLS_A_BLOCK = 1 << 25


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


def parts(block: Block, *tensors: Tensor | None) -> Sequence[Any]:
    """What the block's pairs use of each tensor, which may broadcast."""
    return [None if each is None else _part(block, each) for each in tensors] if block else tensors


def _part(block: Block, tensor: Tensor) -> Tensor:
    return tensor[tuple(cut if tensor.shape[dim] > 1 else slice(None) for dim, cut in enumerate(block))]


def summing_gradients(kernel: Callable[..., None], tensors: int, *flags: bool) -> Callable[..., None]:
    """The kernel of a primitive's gradient, from its own, whose last arguments are to be these flags.

    The primitive's arguments start with this many tensors, and go on with below and above.
    """

    def gradient(grad: Tensor, *arguments: Any) -> None:
        operands, (below, above, *options, by_x, by_y) = arguments[:tensors], arguments[tensors:]
        totals = [torch.zeros_like(each, dtype=grad.dtype) for each in (by_x, by_y)]
        rows, columns = matrix_shape(*operands[:2])
        cells = rows * min(columns, below + 1 + above) + sum(math.prod(each.shape[-2:]) for each in totals)
        for block in blocks(grad.shape, CELLS_A_BLOCK // cells) if grad.numel() else ():
            weights, *own = parts(block, grad, *operands)
            found = [grad.new_empty(*weights.shape, *each.shape[-2:]) for each in totals]
            kernel(*own, below, above, *options, *flags, weights.new_empty(weights.shape), *found)
            for total, each in zip(parts(block, *totals), found, strict=True):
                total += each.mul_(weights[..., None, None]).sum_to_size(total.shape)
        by_x.copy_(totals[0])
        by_y.copy_(totals[1])

    return gradient
