"""The advantage estimators in plain PyTorch. Each of gamma and lam is its tensor, or else its number."""

from torch import Tensor

from gradops.ops.scan.advantages.estimators import gae_by, vtrace_by
from gradops.ops.scan.reference import scan


def gae(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    terminated: Tensor,
    truncated: Tensor | None,
    gammas: Tensor | None,
    lams: Tensor | None,
    gamma: float,
    lam: float,
    dim: int,
) -> tuple[Tensor, Tensor]:
    """Advantages and returns."""
    steps = rewards, values, next_values, terminated, truncated, gammas, lams
    return masked_gae(*steps, None, None, gamma, lam, 0.0, dim)


def masked_gae(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor | None,
    terminated: Tensor | None,
    truncated: Tensor | None,
    gammas: Tensor | None,
    lams: Tensor | None,
    mask: Tensor | None,
    last_values: Tensor | None,
    gamma: float,
    lam: float,
    last_value: float,
    dim: int,
) -> tuple[Tensor, Tensor]:
    """As if only the steps that the mask keeps existed. The others get 0.

    Without `next_values`, each is the next kept value, and the last is `last_values` or else `last_value`.
    """
    steps = rewards, values, next_values, terminated, truncated, gammas, lams
    return gae_by(scan, *steps, mask, last_values, gamma, lam, last_value, dim)


def vtrace(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    log_ratios: Tensor,
    terminated: Tensor,
    truncated: Tensor | None,
    gammas: Tensor | None,
    lams: Tensor | None,
    gamma: float,
    lam: float,
    rho_max: float,
    c_max: float,
    dim: int,
) -> tuple[Tensor, Tensor]:
    """Advantages and returns, corrected by the clipped ratios of two policies."""
    steps = rewards, values, next_values, log_ratios, terminated, truncated, gammas, lams
    return vtrace_by(scan, *steps, gamma, lam, rho_max, c_max, dim)
