"""Soft histograms and mutual information by their definitions, with a dense matrix of values by nodes."""

import torch


def _b_spline(distance, window):
    size = distance.abs()
    if window == "linear":
        return (1 - size).clamp(min=0)
    return ((2 - size).clamp(min=0) ** 3 - 4 * (1 - size).clamp(min=0) ** 3) / 6


def within_unit(position):
    """A value on an end keeps its gradient, which `clamp` drops in newer versions of torch."""
    return torch.where(position < 0, 0, torch.where(position > 1, 1, position))


def dense_shares(x, bins, low, high, window):
    """(..., values, bins). One more node past each end is then added to that end."""
    position = within_unit((x - low) / (high - low)) * (bins - 1)
    nodes = torch.arange(-1, bins + 1, device=x.device)
    folding = nodes.clamp(0, bins - 1)[:, None] == nodes[1:-1]
    return _b_spline(position[..., None] - nodes, window) @ folding.to(x.dtype)


def dense_histogram(x, bins, low, high, weight=1.0, window="linear"):
    return (dense_shares(x, bins, low, high, window) * (weight * torch.ones_like(x))[..., None]).sum(-2)


def dense_joint(x, y, bins, lows, highs, weight=1.0, window="linear"):
    left, right = (dense_shares(*each, window) for each in zip((x, y), bins, lows, highs, strict=True))
    return (left * (weight * torch.ones_like(x))[..., None]).mT @ right


def dense_information(
    x, y, bins=(32, 32), lows=(None, None), highs=(None, None), window="cubic", normalized=False
):
    """Along the last dimension. An end that is None is the variable's own, with autograd's gradient."""
    lows = [v.amin(-1, keepdim=True) if end is None else end for v, end in zip((x, y), lows, strict=True)]
    highs = [v.amax(-1, keepdim=True) if end is None else end for v, end in zip((x, y), highs, strict=True)]
    joint = dense_joint(x, y, bins, lows, highs, window=window) / x.shape[-1]
    of_x, of_y, of_both = (
        -(p * torch.where(p > 0, p, 1).log()).sum(-1)
        for p in (joint.sum(-1), joint.sum(-2), joint.flatten(-2))
    )
    return (of_x + of_y) / of_both if normalized else of_x + of_y - of_both
