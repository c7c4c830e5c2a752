"""Alignment by listing every path."""

from itertools import pairwise

import torch

STEPS = {"dtw": [(1, 1), (1, 0), (0, 1)], "monotonic": [(1, 1), (1, 0)]}


def costs_of(x, y, metric="sqeuclidean"):
    if metric == "cosine":
        return 1 - torch.cosine_similarity(x[:, :, None], y[:, None], -1)
    gaps = x[:, :, None] - y[:, None]
    return (gaps.abs() if metric == "manhattan" else gaps.square()).sum(-1)


def all_paths(n, m, band=None, steps="dtw", subsequence=False):
    """Those that win ties come first."""
    band = n + m if band is None else band

    def paths_to(i, j):
        if min(i, j) >= 0 and -band - max(0, n - m) <= j - i <= band + max(0, m - n):
            if i == 0 and (j == 0 or subsequence):
                yield [(i, j)]
            for down, across in STEPS[steps]:
                yield from ([*path, (i, j)] for path in paths_to(i - down, j - across))

    return [path for end in (range(m) if subsequence else [m - 1]) for path in paths_to(n - 1, end)]


def totals_of(costs, paths, warp_penalty=0.0):
    """Items by paths."""
    visits = costs.new_zeros(len(paths), *costs.shape[1:], requires_grad=False)
    for number, path in enumerate(paths):
        visits[(number, *zip(*path, strict=True))] = 1
    warps = [sum(a[0] == b[0] or a[1] == b[1] for a, b in pairwise(path)) for path in paths]
    return torch.where(visits > 0, costs[:, None], 0).sum((2, 3)) + warp_penalty * costs.new_tensor(warps)


def over_all_paths(costs, gamma=1.0, band=None, warp_penalty=0.0, **rules):
    totals = totals_of(costs, all_paths(*costs.shape[1:], band, **rules), warp_penalty)
    return -gamma * (totals / -gamma).logsumexp(1) if torch.is_tensor(gamma) or gamma else totals.amin(1)
