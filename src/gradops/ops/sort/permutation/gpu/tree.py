"""Sums over ranges of sorted rows, which never subtract and take O(log n) steps.

A node holds the mean value of its leaves, and the mean of value * the distance from its first key. Each
level has only full nodes, and follows the one below it. Without leaves every value is 1, and without keys
every distance is 0.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradops._core.gpu import Launch, any_lane
from gradops._core.layout import cdiv, plan
from gradops._core.variants import unhinted
from gradops.ops.sort.permutation import arrangement
from gradops.ops.sort.permutation.gpu.cells import (
    ORDER,
    Cells,
    Keys,
    Shape,
    at,
    distance,
    feature_tile,
    gain,
    load_at,
    open_keys,
    own_cells,
    plane,
    tiles_over,
    times,
)

BRANCH_BITS = tl.constexpr(arrangement.BRANCH_BITS)
BRANCHES = tl.constexpr(1 << arrangement.BRANCH_BITS)
NODES_A_TILE = 8
CHILDREN_A_WARP = 128


def tree_of_keys(shape: Shape, ordered: Tensor, notes: Tensor) -> Tensor:
    return _grown(shape, ordered.device, None, ordered, notes, None, None)


def tree_of_terms(shape: Shape, terms: Tensor) -> Tensor:
    return _grown(shape, terms.device, terms, None, None, None, None)


def tree_of_values(
    shape: Shape, values: Tensor, ordered: Tensor, windows: Tensor, notes: Tensor
) -> tuple[Tensor, Tensor]:
    """The leaves, which are the values in their keys' order, and the nodes."""
    leaves = values.new_empty(shape)
    return leaves, _grown(shape, values.device, leaves, ordered, notes, values, windows)


def _grown(shape: Shape, device: torch.device, *operands: Tensor | None) -> Tensor:
    row_count, n, features = shape
    nodes = torch.empty(
        row_count, n // (BRANCHES.value - 1) + 1, 2, features, dtype=torch.float64, device=device
    )
    for launch in _plan(*shape):
        launch(nodes, *operands)
    return nodes


@plan
def _plan(row_count: int, n: int, features: int) -> list[Launch]:
    places, launches, children_at = max(NODES_A_TILE // feature_tile(features), 1), [], -n
    fixed = {"row_count": row_count, "n": n, "features": unhinted(features)}
    warps = cdiv(places * BRANCHES.value * feature_tile(features), CHILDREN_A_WARP)
    for bits in range(0, max(n.bit_length() - BRANCH_BITS.value, 1), BRANCH_BITS.value):
        programs, tile = tiles_over((row_count, cdiv(n >> bits, BRANCHES.value), features), places, places)
        level = {"bits": bits, "children_at": children_at}
        launches.append(Launch(_grow, programs, **fixed, **level, TILE=tile, num_warps=warps))
        children_at += n >> bits
    return launches


@triton.jit
def _mean_at(cells: Cells, node: tl.tensor) -> tl.tensor:
    """The offsets of a node's means. Its moments follow them."""
    return (cells.row * (cells.n // (BRANCHES - 1) + 1) + node) * 2 * cells.features + cells.feature


@triton.jit(do_not_specialize=["row_count", "n", "bits", "children_at"])
def _grow(
    nodes_ptr: tl.tensor,
    leaves_ptr: tl.tensor,
    ordered_ptr: tl.tensor,
    notes_ptr: tl.tensor,
    values_ptr: tl.tensor,
    windows_ptr: tl.tensor,
    row_count: tl.int64,
    n: tl.int32,
    features: tl.int64,
    bits: tl.int32,
    children_at: tl.int32,
    TILE: tl.constexpr,
) -> None:
    """One level, whose children have 2^bits leaves each. They lie along the tile's middle axis."""
    flat = own_cells(row_count, tl.cdiv(n >> bits, BRANCHES), features, TILE)
    row, place, real = flat.row[:, :, None], flat.place[:, :, None], flat.real[:, :, None]
    cells = Cells(row, place, real, flat.feature[:, None, :], flat.has_feature[:, None, :], n, flat.features)
    child = place * BRANCHES + tl.arange(0, BRANCHES)[None, :, None]
    exists = real & (child < n >> bits)
    inside = exists & cells.has_feature
    mean, moment = tl.full(inside.shape, 1, tl.float64), tl.zeros(inside.shape, tl.float64)
    if bits > 0:
        children_ptr = nodes_ptr + _mean_at(cells, children_at + child)
        mean = tl.load(children_ptr, inside, 0)
        if ordered_ptr is not None:
            moment = tl.load(children_ptr + cells.features, inside, 0)
    elif values_ptr is not None:
        mean = load_at(
            values_ptr, cells, tl.load(plane(windows_ptr, cells, ORDER, 3) + child, exists, 0), exists
        )
        tl.store(at(leaves_ptr, cells, child), mean, inside)
    elif leaves_ptr is not None:
        mean = load_at(leaves_ptr, cells, child, exists)

    nodes_ptr += _mean_at(cells, children_at + (n >> bits) + place)
    is_full = real & (place < n >> bits >> BRANCH_BITS) & cells.has_feature
    tl.store(nodes_ptr, tl.sum(mean / BRANCHES, 1, keep_dims=True), is_full)
    if ordered_ptr is not None:
        keys = open_keys(ordered_ptr, notes_ptr, cells)
        first = tl.load(keys.ptr + (place * BRANCHES << bits), real, 0)
        moment += times(distance(first, tl.load(keys.ptr + (child << bits), exists, 0), keys.rate), mean)
        tl.store(nodes_ptr + cells.features, tl.sum(moment / BRANCHES, 1, keep_dims=True), is_full)


@triton.jit
def level_sum(
    leaves_ptr: tl.tensor,
    nodes_ptr: tl.tensor,
    cells: Cells,
    start: tl.tensor,
    end: tl.tensor,
    weight: tl.tensor,
) -> tl.tensor:
    return range_sum(leaves_ptr, nodes_ptr, cells, start, end, weight, None, None)


@triton.jit
def range_sum(
    leaves_ptr: tl.tensor,
    nodes_ptr: tl.tensor,
    cells: Cells,
    start: tl.tensor,
    end: tl.tensor,
    weight: tl.tensor,
    slope: tl.tensor,
    keys: Keys,
) -> tl.tensor:
    """The sum over each range of value * (weight + slope * the distance from the range's first key)."""
    total = tl.zeros((start.shape[0], cells.feature.shape[1]), tl.float64)
    ramp = None if keys is None else _open_ramp(keys, start, start < end, slope)
    head, tail = _whole_parents(start, end)
    for step in range(tl.max(head - start + end - tail)):
        leaf = start + step + tl.where(start + step < head, 0, tail - head)
        at_leaf = _weight_at(leaf, leaf < end, weight, ramp)
        value = 1.0 if leaves_ptr is None else load_at(leaves_ptr, cells, leaf, leaf < end)
        total = tl.where((leaf < end) & (at_leaf != 0), total + at_leaf * value, total)

    bits = 0
    level_at = 0
    goes_up = any_lane(head < tail)
    while goes_up:
        bits, start, end = bits + BRANCH_BITS, head >> BRANCH_BITS, tail >> BRANCH_BITS
        size = tl.cast(1 << bits, tl.float64)
        head, tail = _whole_parents(start, end)
        for step in range(tl.max(head - start + end - tail)):
            node = start + step + tl.where(start + step < head, 0, tail - head)
            mean_ptr, inside = nodes_ptr + _mean_at(cells, level_at + node), (node < end) & cells.has_feature
            at_node = _weight_at(node << bits, node < end, weight, ramp)
            total += times(tl.where(node < end, size * at_node, 0), tl.load(mean_ptr, inside, 0))
            if keys is not None:
                total += size * slope * tl.load(mean_ptr + cells.features, inside, 0)
        level_at, goes_up = level_at + (cells.n >> bits), any_lane(head < tail)
    return total


@triton.jit
def _whole_parents(start: tl.tensor, end: tl.tensor) -> tl.tuple:
    """The part of a range that the next level can sum."""
    head = tl.minimum((start + BRANCHES - 1) & -BRANCHES, end)
    return head, tl.maximum(end & -BRANCHES, head)


@triton.jit
def _open_ramp(keys: Keys, start: tl.tensor, wanted: tl.tensor, slope: tl.tensor) -> tl.tuple:
    """Infinite keys share a range only with their equals, so they are all read as 0."""
    first = tl.load(keys.ptr + start, wanted, 0)
    is_finite = tl.abs(first) < math.inf
    return keys.ptr, is_finite, tl.where(is_finite, first, 0), slope * gain(keys)


@triton.jit
def _weight_at(place: tl.tensor, wanted: tl.tensor, weight: tl.tensor, ramp: tl.tuple) -> tl.tensor:
    if ramp is None:
        found = weight
    else:
        keys_ptr, is_finite, first, rise = ramp
        key = tl.load(keys_ptr + place, wanted & is_finite, first)
        found = weight + rise * (key.to(tl.float64) - first.to(tl.float64))
    return found
