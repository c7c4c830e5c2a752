"""Evidence that a sample lies at a kink, from how the reference behaves beside it."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from gradops._core.cases import Draw

REMEDY = "draw inputs away from the kink"
# The line through a sample reaches this many roundings to each side, in this many steps.
ROUNDINGS, STEPS = 2, 4
# A jump is one step that moves a gradient this many times as far as the typical step does.
SUDDEN = 8
# A hundred times the step of the finite differences.
CLEARANCE = 1e-4


def jumps_within_rounding(
    gradient_at: Callable[[Sequence[Tensor]], Tensor], inputs: Sequence[Tensor], dtype: torch.dtype
) -> Tensor:
    """How far each element of a gradient jumps as float64 inputs move by that type's rounding errors.

    It is 0 where the gradient changes smoothly, however steeply.
    """
    jumps = []
    for seed in range(2):  # on one line, the moves of two inputs may cancel
        draw = Draw("cpu", torch.float64, seed)
        errors = [_rounding_error(each, dtype, draw) if each.is_floating_point() else None for each in inputs]
        along = torch.stack(
            [gradient_at(_moved(inputs, errors, ROUNDINGS * n / STEPS)) for n in range(-STEPS, STEPS + 1)]
        )
        steps = along.diff(dim=0).abs()
        jumps.append(torch.where(steps.amax(0) > SUDDEN * steps.median(0).values, steps.sum(0), 0))
    return torch.maximum(*jumps)


def _rounding_error(tensor: Tensor, dtype: torch.dtype, draw: Draw) -> Tensor:
    """A value near 0 gets a typical one's, since it meets those in sums."""
    sizes = tensor.abs().nan_to_num(0, 0, 0)
    sizes = sizes.clamp(min=sizes.median().nan_to_num().item() or 1)
    shares = draw.uniform(*tensor.shape, low=0.5) * torch.where(draw.flags(*tensor.shape, true=0.5), 1, -1)
    return torch.finfo(dtype).eps * sizes * shares.to(tensor.device)


def points_nearby(inputs: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    """Inputs that are clear of a kink at these. They lie to both sides, since one may leave the domain."""
    counts = [each.numel() * each.is_floating_point() for each in inputs]
    draw = Draw("cpu", torch.float64)
    for sign in 1, -1:
        # Each element moves by its own distance, which parts every tie.
        distances = 1 + draw.uniform(sum(counts)).argsort() + draw.uniform(sum(counts), high=0.5)
        moves = [
            part.view(each.shape).to(each.device) if each.is_floating_point() else None
            for each, part in zip(inputs, distances.split(counts), strict=True)
        ]
        yield _moved(inputs, moves, sign * CLEARANCE)


def _moved(inputs: Sequence[Tensor], moves: Sequence[Tensor | None], share: float) -> list[Tensor]:
    return [each if move is None else each + share * move for each, move in zip(inputs, moves, strict=True)]
