"""How the gradient moves with the vectors, from a backend's sums over pairs."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gradops.ops.histogram.overlap import moves_of_loss_and_slopes
from gradops.ops.histogram.pairs.batches import Pairs


@torch.no_grad()
def fill_curvature(
    pairs: Pairs, slopes: Tensor, grad: Tensor, moves: Sequence[Tensor], outputs: Sequence[Tensor]
) -> None:
    """There is a move and an output for each side, and then an output for the loss's move.

    A unit vector's gradient is the sum of its partners times their pairs' slopes. Both of those move, and so
    does the projection that takes the gradient through the vector's length.
    """
    if not all(each.numel() for each in moves):
        for each in outputs:
            each.zero_()
        return
    units, inverse_lengths = zip(*pairs.directions(), strict=True)
    scaled = [move * each for move, each in zip(moves, inverse_lengths, strict=True)]
    stretches = [_dot(unit, each) for unit, each in zip(units, scaled, strict=True)]
    turns = [
        each.addcmul_(unit, along, value=-1)
        for each, unit, along in zip(scaled, units, stretches, strict=True)
    ]
    longest = _longest(turns)
    joined = [torch.cat([unit, turn / longest], -1) for unit, turn in zip(units, turns, strict=True)]

    flows = pairs.flows(joined[0].roll(units[0].shape[-1], -1), joined[-1]) * longest
    comparisons = pairs.counts().sum(-1, keepdim=True).prod(-2, keepdim=True).clamp(min=1)
    loss_move, slopes_move = moves_of_loss_and_slopes(flows, slopes, comparisons)
    outputs[-1].copy_(loss_move)
    pulls = pairs.pulls((slopes, joined), (slopes_move.to(slopes.dtype), [*units]))
    del joined

    sides = zip(units, turns, *pulls, strict=True)
    for side, (unit, turn, both, moved) in enumerate(sides):
        pull, pull_of_turns = both.chunk(2, -1)
        moved.addcmul_(pull_of_turns, longest).addcmul_(pull, stretches[side], value=-1)
        moved.addcmul_(unit, _dot(unit, moved) + _dot(turn, pull), value=-1)
        moved.addcmul_(turn, _dot(unit, pull), value=-1)
        torch.mul(moved, inverse_lengths[side] * grad[..., None, None], out=outputs[side])


def _dot(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(-1, keepdim=True)


def _longest(sides: Sequence[Tensor]) -> Tensor:
    """The greatest length of a row, but not 0. Squares are summed in float64, where they have room."""
    lengths = [torch.linalg.vector_norm(each, dim=-1, keepdim=True, dtype=torch.float64) for each in sides]
    longest = torch.cat(lengths, -2).amax(-2, keepdim=True).to(sides[0].dtype)
    return longest.masked_fill_(longest == 0, 1)
