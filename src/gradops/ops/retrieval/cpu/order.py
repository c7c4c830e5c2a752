"""Moves each list's relevant entries to its front, and works out their gains."""

import math

import numpy as np
import torch
from torch import Tensor

from gradops.kit.cpu import Array, TaskKernel, as_rows, shared_rows

_LN2 = math.log(2)


def relevant_first(
    scores: Tensor, relevance: Tensor, mask: Tensor | None, graded: bool, k: int, *outs: Tensor
) -> None:
    ordered, gains, *counts, places = map(as_rows, outs)
    inputs = as_rows(scores), *shared_rows(relevance, scores, dtype=torch.float64), *shared_rows(mask, scores)
    _reorder(*inputs, graded, ordered, gains, *counts, places, tasks=len(gains), work=scores.numel())
    if graded:
        best = np.sort(gains)[:, : -k - 1 : -1]
        gains /= np.maximum((best / np.log(np.arange(best.shape[1]) + 2)).sum(1, keepdims=True), 1)


@TaskKernel
def _reorder(
    row: int,
    scores: Array,
    relevance: Array,
    relevance_rows: Array,
    mask: Array | None,
    mask_rows: Array,
    graded: bool,
    ordered: Array,
    gains: Array,
    relevant_counts: Array,
    kept_counts: Array,
    places: Array,
) -> None:
    grades, length = relevance[relevance_rows[row]], scores.shape[1]
    relevant_count = kept_count = 0
    peak, is_spoiled = 0.0, False
    for column in range(length):
        score, grade = scores[row, column], grades[column]
        kept = score != -math.inf
        if mask is not None:
            kept &= mask[mask_rows[row], min(column, mask.shape[1] - 1)]
        relevant = kept & (grade > 0)
        places[row, column] = np.int32(kept) + np.int32(relevant)  # its group, until the counts are known
        kept_count += kept
        relevant_count += relevant
        peak = max(peak, grade if relevant else 0.0)
        is_spoiled |= kept & ((score != score) | (grade != grade))
    relevant_counts[row, 0], kept_counts[row, 0] = relevant_count, kept_count

    next_places = np.array([kept_count, relevant_count, 0])
    largest, largest_gain = np.finfo(scores.dtype).max, math.expm1(-_LN2 * peak)
    for column in range(length):
        group, score, grade = places[row, column], scores[row, column], grades[column]
        places[row, column] = place = next_places[group]
        next_places[group] += 1
        ordered[row, place] = -math.inf if group == 0 else largest if score > largest else score
        if is_spoiled or group < 2:
            gains[row, place] = math.nan if is_spoiled else 0.0
        elif graded:
            gains[row, place] = math.exp(_LN2 * (grade - peak)) * math.expm1(-_LN2 * grade) / largest_gain
        else:
            gains[row, place] = 1 / relevant_count
