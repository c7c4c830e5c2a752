"""Spearman's rank correlation, from soft ranks and their correlation with hard ones."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from gradops._core.arguments import (
    as_data,
    as_float,
    at_least_float32,
    broadcasting,
    from_host,
    number_on,
    widest_float,
)
from gradops._core.definition import like_first
from gradops._core.distributed.labels import per_row, rows
from gradops._core.distributed.sharding import shardable
from gradops._core.late_numbers import Real, is_late
from gradops._core.saved import Saved
from gradops.ops.primitive import primitive
from gradops.ops.sort import correlation as reference
from gradops.ops.sort.arguments import Regularization, as_rows, is_kl, to_last, unrounded
from gradops.ops.sort.operator import rank, rank_in_gaps
from gradops.ops.sort.spreading import dot, masked, over

# Above this strength, ranks crowd so closely round their mean that float32 would blur them.
_FLOAT32_STRENGTH = 30.0


@shardable(prediction=rows, target=rows, strength=rows, mask=rows, out=per_row)
def spearman(
    prediction: Tensor,
    target: Tensor | Sequence[float],
    dim: int = -1,
    *,
    strength: float | Tensor = 1.0,
    regularization: Regularization = "l2",
    mask: Tensor | None = None,
) -> Tensor:
    """Differentiable Spearman rank correlation along `dim`.

    It is the Pearson correlation of the prediction's soft ranks with the target's exact ranks. A constant
    prediction gives 0, with a gradient towards the target's order. A constant target gives 0, with no
    gradient.

    Args:
        prediction: The scores, which get a gradient. A last dimension of size 1 is refused at `dim=-1` if
            there are several rows, so squeeze a model's output first.
        target: The true values, as a tensor, array or list. Only their order counts, and they get no
            gradient. It has the shape of `prediction`, but may have size 1 in any dimension other than `dim`.
        dim: The dimension to correlate along.
        strength: How soft the ranks are, as a multiple of `soft_rank`'s default, so that one value suits any
            scale and length. 0 gives the exact coefficient, with no gradient. Large values approach the
            Pearson correlation of the prediction itself with the target's ranks. A tensor must be positive,
            and gets a gradient. It is 0-d, or has the shape of `prediction` with size 1 along `dim`.
        regularization: `"l2"` or `"kl"`, as in `soft_rank`.
        mask: True or 1 keeps an entry. Only the kept entries are ranked and correlated. The mask has as many
            dimensions as `prediction`, each of the same size or 1, or is 1-D along `dim`.

    Returns:
        The correlation of each row, in the shape of `prediction` without `dim`. Half precision gives float32.

    Examples:
        >>> gradops.spearman(torch.tensor([0.1, 0.9, 0.5]), torch.tensor([1, 2, 3]), strength=0)
        tensor(0.5000)
    """
    return _correlation(prediction, target, dim, strength, regularization, mask)[0]


@shardable(prediction=rows, target=rows, strength=rows, mask=rows, out=per_row)
def spearman_losses(
    prediction: Tensor,
    target: Tensor | Sequence[float],
    dim: int,
    strength: float | Tensor,
    regularization: Regularization,
    mask: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """1 - `spearman`, or 0 for a row whose target has no order, and which rows have one."""
    correlation, is_ordered = _correlation(prediction, target, dim, strength, regularization, mask)
    return (1 - correlation) * is_ordered, is_ordered  # a NaN stays, as it does in the gradient


def _correlation(
    prediction: Any, target: Any, dim: Any, strength: Any, regularization: Any, mask: Any
) -> tuple[Tensor, Tensor]:
    x, mask, strengths, constant, dim, dtype = as_rows("prediction", prediction, dim, strength, mask)
    truth, kl = _as_target(prediction, target, dim), is_kl(regularization, constant)
    if isinstance(target, Tensor) and target.is_floating_point():
        dtype = torch.promote_types(dtype, target.dtype)
    if strengths is not None or is_late(constant) or constant > _FLOAT32_STRENGTH or dtype == torch.float64:
        x = x.to(widest_float(x.device))

    _, correlation, is_ordered = correlate(_soft_ranks(x, mask, strengths, constant, kl), truth, mask)
    return correlation.to(at_least_float32(dtype)), is_ordered


def _as_target(prediction: Tensor, target: Any, dim: int) -> Tensor:
    """As floats in the same order, with `dim` last."""
    shape = tuple(prediction.shape)
    if dim == -1 and shape[-1] == 1 and prediction.numel() > 1:
        raise ValueError(
            f"prediction must have several entries along dim -1, got shape {shape}; to rank a column of "
            "scores, squeeze its last dimension from both prediction and target"
        )
    target = from_host(prediction, "target", as_data("target", target))
    given = tuple(target.shape)
    target = broadcasting(prediction, "target", target, dim=dim).detach()
    if target.shape[dim] != shape[dim]:
        raise ValueError(
            f"target must have the prediction's {shape[dim]} entries along dim {dim}, got shape {given}; "
            f"for one order that all rows share, give it size {shape[dim]} there and 1 elsewhere"
        )
    return to_last(unrounded(target, as_float("target", target)), dim)


def _soft_ranks(x: Tensor, mask: Tensor | None, strengths: Tensor | None, strength: Real, kl: Any) -> Tensor:
    """`rank_in_gaps` cannot take a strength of 0, which a late one may turn out to be."""
    if not isinstance(strength, Tensor):
        return (
            _hard_ranks(x, mask)
            if strength == 0
            else rank_in_gaps(x, mask, strengths, strength, kl, False)[0]
        )
    soft = rank_in_gaps(x, mask, None, strength + (strength == 0), kl, False)[0]
    return torch.where(number_on(x.device, strength) == 0, _hard_ranks(x.detach(), mask), soft)


def _hard_ranks(x: Tensor, mask: Tensor | None) -> Tensor:
    return rank(x, mask, None, None, 0.0, False, False)[0]


def _curvature(saved: Saved, change: Tensor) -> Tensor:
    """The correlation's Hessian times a change of the ranks."""
    soft, slopes = reference.centred_ranks(saved.ranks, saved.mask), saved.slopes
    change, square = reference.without_mean(change, saved.mask), dot(soft, soft)
    correlation, stretch = saved.correlation.unsqueeze(-1), over(dot(soft, change), square)
    along = over(dot(slopes, change) - correlation * stretch, square)
    bent = torch.addcmul(torch.addcmul(soft * -along, slopes, -stretch), change, -over(correlation, square))
    return masked(bent, saved.mask)


def _correlate_derivative(
    saved: Saved, of_slopes: Tensor | None, grad: Tensor | None, _: None
) -> dict[str, Tensor]:
    found: Any = None if grad is None else saved.slopes * grad.unsqueeze(-1)
    if of_slopes is not None:
        found = _curvature(saved, of_slopes) + (0 if found is None else found)
    return {"ranks": found}


def _correlate_tangent(saved: Saved, tangents: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
    return _curvature(saved, tangents["ranks"]), (saved.slopes * tangents["ranks"]).sum(-1)


# Its gradient is a result too, which makes the backward pass one product.
correlate = primitive(
    reference.correlate,
    output={
        "slopes": like_first,
        "correlation": lambda ranks, *others: ranks.new_empty(ranks.shape[:-1]),
        "is_ordered": lambda ranks, *others: ranks.new_empty(ranks.shape[:-1], dtype=torch.bool),
    },
    derivative=_correlate_derivative,
    tangent=_correlate_tangent,
    saves=lambda call: {"target": False, "is_ordered": False},
    cpu="gradops.ops.sort.cpu.correlation:correlate",
    gpu="gradops.ops.sort.gpu.correlation:correlate",
)
