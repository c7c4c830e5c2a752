"""Sorting by keys in Triton. One set of kernels serves rows of any length, which stay in global memory.

After the hard sort come each row's `notes`, and then its `windows`. A lane moves the values of one place
(`mix`) or the gradients of one key (`backward`). It walks a short range itself, and a long one by a `tree`.
"""

import math

import torch
from torch import Tensor

from gradops.ops.sort.gpu import sort
from gradops.ops.sort.permutation.gpu.backward import find_terms, sum_terms
from gradops.ops.sort.permutation.gpu.cells import Shape, cell_launch, feature_blocks
from gradops.ops.sort.permutation.gpu.mix import mix_values, sum_ranges
from gradops.ops.sort.permutation.gpu.notes import note_rows
from gradops.ops.sort.permutation.gpu.tree import tree_of_keys, tree_of_terms, tree_of_values
from gradops.ops.sort.permutation.gpu.windows import bound_windows, find_spans


def arrange_keys(
    keys: Tensor,
    mask: Tensor | None,
    strengths: Tensor | None,
    strength: float,
    in_gaps: bool,
    descending: bool,
    ordered: Tensor,
    windows: Tensor,
    spans: Tensor,
    centres: Tensor,
    notes: Tensor,
) -> None:
    sort(keys, mask, None, 0.0, False, descending, ordered, windows)  # its blocks end with the order too
    counts = None if mask is None else mask.expand_as(keys).sum(-1, dtype=torch.int32).contiguous()
    strengths = None if strengths is None else strengths.expand(*keys.shape[:-1], 1).contiguous()
    note_rows(ordered, counts, strengths, strength, in_gaps, descending, notes)
    shape = math.prod(keys.shape[:-1]), keys.shape[-1], 1
    nodes = tree_of_keys(shape, ordered, notes)
    cell_launch(find_spans, shape)(ordered, notes, nodes, spans)
    cell_launch(bound_windows, shape)(ordered, notes, nodes, spans, windows, centres)


def sort_by(
    values: Tensor,
    keys: Tensor,
    strengths: Tensor | None,
    ordered: Tensor,
    windows: Tensor,
    spans: Tensor,
    centres: Tensor,
    notes: Tensor,
    out: Tensor,
) -> None:
    values, ordered, windows, centres, notes = map(
        Tensor.contiguous, (values, ordered, windows, centres, notes)
    )
    shape = _shape_of(values)
    leaves, nodes = tree_of_values(shape, values, ordered, windows, notes)
    cell_launch(mix_values, shape)(leaves, nodes, ordered, windows, centres, notes, out)


def sort_by_backward(
    grad: Tensor, values: Tensor, keys: Tensor, strengths: Tensor | None, *found_and_outs: Tensor
) -> None:
    *found, by_values, by_keys, by_strength = found_and_outs
    grad, (ordered, windows, spans, centres, notes) = grad.contiguous(), map(Tensor.contiguous, found)
    row_count, n, features = shape = _shape_of(values)
    leaves, nodes = tree_of_values(shape, values.contiguous(), ordered, windows, notes)
    doubled, blocks = (2 * row_count, n, features), feature_blocks(features)
    terms, stretches = notes.new_empty(doubled), notes.new_empty((row_count, n * blocks))
    cell_launch(find_terms, shape)(grad, leaves, nodes, ordered, windows, centres, notes, terms, stretches)
    torch.sum(stretches, -1, out=by_strength.view(-1))
    by_blocks = by_keys if blocks == 1 else by_keys.new_empty((*by_keys.shape, blocks))
    inputs = grad, leaves, terms, tree_of_terms(doubled, terms), ordered, windows, spans, centres, notes
    cell_launch(sum_terms, shape)(*inputs, by_strength, by_values, by_blocks)
    if blocks > 1:
        torch.sum(by_blocks, -1, out=by_keys)


def range_sums(values: Tensor, ranges: Tensor, transposed: Tensor, out: Tensor) -> None:
    values, shape = values.contiguous(), _shape_of(values)
    cell_launch(sum_ranges, shape)(values, tree_of_terms(shape, values), ranges.contiguous(), out)


def _shape_of(values: Tensor) -> Shape:
    return math.prod(values.shape[:-2]), values.shape[-2], values.shape[-1]
