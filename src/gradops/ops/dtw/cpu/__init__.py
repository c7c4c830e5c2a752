"""Soft-DTW on the CPU: lays the series out for the Numba kernels, a block of pairs at a time."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gradops._core.arguments import at_least_float32, unexpanded
from gradops._core.arrays import Array, item_numbers
from gradops.ops.dtw.blocks import blocks, part
from gradops.ops.dtw.cpu.sweeps import sweep_pair, trace_pair
from gradops.ops.dtw.kernels import Kernels
from gradops.ops.dtw.precision import OUTLYING, SWAMPING, negligible
from gradops.ops.dtw.problem import Direction, Problem, Results, with_zeros_apart

# Each pair of a block has a few integers that say which series it uses.
PAIRS_A_BLOCK = 1 << 18
# Chosen pairs are copied out, about this many entries at a time.
ENTRIES_A_COPY = 1 << 20
SAMPLED_COSTS = 32


def _sweep_blocks(
    problem: Problem, direction: Direction | None, results: Results, chosen: Tensor | None
) -> None:
    """If pairs are `chosen`, only those are swept, in float64."""
    batch, threads = results.value.shape, torch.get_num_threads()
    if chosen is None:
        # Numba has no half precision, so such costs are copied, a matrix for each thread.
        for block in blocks(batch, threads if problem.x.itemsize == 2 else PAIRS_A_BLOCK):
            _sweep(part(block, problem), part(block, direction), part(block, results))
        return
    tensors = [each for each in (*problem, *(direction or ()), *results) if isinstance(each, Tensor)]
    entries = sum(math.prod(each.shape[len(batch) :]) for each in tensors)
    for places in chosen.nonzero().split(max(ENTRIES_A_COPY // entries, threads)) if chosen.any() else ():
        pairs = places.unbind(-1)
        found = _picked(results, batch, pairs).empty_like(torch.float64)
        move = direction and _picked(direction, batch, pairs).widened()
        _sweep(_picked(problem, batch, pairs).widened(), move, found)
        for out, each in zip(results, found, strict=True):
            if out is not None:
                out[pairs] = each.to(out.dtype)


def _picked(whole: Any, batch: torch.Size, pairs: tuple[Tensor, ...]) -> Any:
    """What these pairs use of each tensor in a named tuple."""
    return whole._make(
        each.expand(*batch, *each.shape[len(batch) :])[pairs] if isinstance(each, Tensor) else each
        for each in whole
    )


KERNELS = Kernels(_sweep_blocks)


def _sweep(problem: Problem, direction: Direction | None, results: Results) -> None:
    try:
        if results.path is None:
            _weigh(problem, direction, results)
        else:
            costs, paths = _items(problem.x, results.value), results.path.fill_(-1).flatten(0, -3).numpy()
            stays = "stays" in problem.form
            trace_pair(*costs, *_rules(problem, results), stays, paths, **_load(problem, results))
    except MemoryError:
        purpose = "a soft-DTW of up to {} x {} cells".format(*problem.matrix_shape())
        raise MemoryError(f"found no room for {purpose}; pass a band") from None


def _weigh(given: Problem, given_direction: Direction | None, results: Results) -> None:
    problem, direction = with_zeros_apart(given, given_direction)
    x, y, value, dtype = problem.x, problem.y, results.value, at_least_float32(problem.x.dtype)
    inputs, rules = _laid_out(x, y, value), _rules(problem, results)
    moves: tuple[Any, ...] = (None,) * 5
    if direction is not None:
        first = direction.x if direction.costs is None else direction.costs.to(dtype)
        moves = *_laid_out(first, direction.y, value), _for_each_pair(direction.settings, (0.0, 0.0), value)

    alignment = by_x = by_y = x.new_empty(0, 0, 0, dtype=dtype)
    if results.by_costs is not None:
        alignment = results.by_costs.zero_()
    elif results.by_x is not None and y is not None:
        by_x, by_y = (each.new_zeros(*value.shape, *each.mT.shape[-2:]) for each in (x, y))
    totals = np.empty(value.numel())
    tallies = None if results.by_settings is None else np.zeros((value.numel(), 2))
    outs = totals, tuple(each.flatten(0, -3).numpy() for each in (alignment, by_x, by_y)), tallies
    constants = problem.manhattan, negligible(dtype), dtype == torch.float64 or None
    sweep_pair(*inputs, *rules, *constants, *moves, *outs, **_load(problem, results))

    value.copy_(torch.from_numpy(totals).view(value.shape))
    if results.by_x is not None and results.by_y is not None:
        features = given.x.shape[-1]
        results.by_x.copy_(by_x.mT[..., :features])
        results.by_y.copy_(by_y.mT[..., :features].flip(-2))
    if results.by_settings is not None:
        results.by_settings.copy_(torch.from_numpy(tallies).view(*value.shape, 2))
    if dtype != torch.float64 and any(each is not None for each in results.by_inputs()):
        limits, settings, *_ = rules
        swamped = _are_swamped(totals, inputs, limits, settings[:, 0], problem)
        if swamped.any():
            others = results._replace(value=torch.empty_like(value))
            _sweep_blocks(given, given_direction, others, torch.from_numpy(swamped).view(value.shape))


def _rules(problem: Problem, results: Results) -> tuple[Array, Array, bool, bool]:
    """Each pair's extents and settings, whether steps are monotonic, and whether x is a subsequence."""
    shared = *problem.matrix_shape(), problem.below, problem.above
    return (
        np.minimum(_for_each_pair(problem.extents, shared, results.value).clip(0), shared),
        _for_each_pair(problem.settings, (float(problem.gamma), float(problem.penalty)), results.value),
        "monotonic" in problem.form,
        "subsequence" in problem.form,
    )


def _for_each_pair(own: Tensor | None, shared: tuple[float, ...], values: Tensor) -> Array:
    numbers = np.array(shared) if own is None else own.detach().numpy()
    return np.broadcast_to(numbers, (*values.shape, len(shared))).reshape(-1, len(shared)).copy()


def _load(problem: Problem, results: Results) -> dict[str, int]:
    pairs = results.value.numel()
    return {"tasks": pairs, "work": 8 * pairs * math.prod(problem.matrix_shape())}


def _laid_out(x: Any, y: Tensor | None, values: Tensor) -> tuple[Any, ...]:
    if y is None:
        return *_items(x, values), None, None
    return *_by_feature(x, values), *_by_feature(y, values, reverse=True)


@np.errstate(all="ignore")
def _are_swamped(
    values: Array, inputs: tuple[Any, ...], limits: Array, gammas: Array, problem: Problem
) -> Array:
    """For each pair, whether the size of its value shows a huge cost on the path."""
    (xs, x_of_pair, ys, y_of_pair), sizes = inputs, np.abs(values)
    if ys is None:  # a huge negative cost can hide a positive one from the value
        sizes = np.maximum(sizes, -np.fmin.reduce(xs, (1, 2))[x_of_pair])
    for_each_frame = sizes / (limits[:, 0] + limits[:, 0 if "subsequence" in problem.form else 1])
    swamped = (for_each_frame > OUTLYING * gammas) & (sizes < math.inf)
    if not swamped.any():
        return swamped
    pairs = np.flatnonzero(swamped)[:, None]
    i, j = (np.arange(SAMPLED_COSTS) * limits[pairs, side] // SAMPLED_COSTS for side in (0, 1))
    if ys is None:
        costs = xs[x_of_pair[pairs], i, j]
    else:
        gaps = xs[x_of_pair[pairs], :, i] - ys[y_of_pair[pairs], :, -1 - j]
        costs = (np.abs(gaps) if problem.manhattan else gaps * gaps).sum(-1)
    scales = np.maximum(np.abs(costs.astype(float)), gammas[pairs])
    is_outlying = (scales * OUTLYING < for_each_frame[pairs]).mean(-1) >= 0.5
    is_swamping = ((scales > 0) & (scales * SWAMPING < sizes[pairs])).any(-1)
    swamped[pairs[:, 0]] = is_swamping | (is_outlying & (ys is not None))
    return swamped


def _distinct(tensor: Tensor) -> Tensor:
    """Without the batch dimensions that are only expanded."""
    return tensor.detach()[tuple(map(slice, unexpanded(tensor).shape[:-2]))]


def _items(tensor: Tensor, values: Tensor) -> tuple[Array, Array]:
    """The distinct series or matrices, and which of them each pair uses."""
    items = _distinct(tensor).to(at_least_float32(tensor.dtype))
    return items.flatten(0, -3).numpy(), item_numbers(items.shape[:-2], values.shape)


def _by_feature(series: Tensor, values: Tensor, reverse: bool = False) -> tuple[Array, Array]:
    features = _distinct(series).mT
    return _items((features.flip(-1) if reverse else features).contiguous(), values)
