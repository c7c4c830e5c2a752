"""Scans one tile, by composing the maps of its steps."""

from typing import NamedTuple

import triton
import triton.language as tl

from gradops.ops.scan.gpu.wide import frexp, times


class Map(NamedTuple):
    """A stretch of steps takes the state h to gate * h + value, or just to value if it is not `linked`."""

    gate: tl.tensor
    extra: tl.tensor
    """What a plain product would lose: a `wide` exponent in a careful pass, or else the distance from ±1."""
    value: tl.tensor
    linked: tl.tensor


@triton.jit
def scan_tile(gates: tl.tensor, values: tl.tensor, linked: tl.tensor, TILING: tl.constexpr) -> tl.tuple:
    """Every state, and the one map that the whole tile comes to."""
    if TILING.CAREFUL:
        gates, extras = frexp(gates, TILING.LOGARITHMS)
    else:
        extras = 1 - tl.abs(gates)
    maps = Map(gates, extras, values, linked)
    if TILING.RUN > 1:
        states, maps = _scan_in_runs(maps, TILING)
    else:
        maps = _scan(maps, TILING)
        states = maps.value
    whole = Map(last(maps.gate), last(maps.extra), last(maps.value), last(maps.linked.to(tl.int32)) != 0)
    return states, whole


@triton.jit
def last(values: tl.tensor) -> tl.tensor:
    is_last = tl.arange(0, values.shape[1])[None, :] == values.shape[1] - 1
    return tl.sum(tl.where(is_last, values, 0), 1, keep_dims=True)


@triton.jit
def as_runs(values: tl.tensor, TILING: tl.constexpr) -> tl.tensor:
    return tl.reshape(values, (TILING.ROWS, TILING.RUN, TILING.STEPS // TILING.RUN))


@triton.jit
def _scan_in_runs(maps: Map, TILING: tl.constexpr) -> tl.tuple:
    """Each thread scans a run of steps alone, and only the runs' ends are scanned across threads.

    Returns every state, and the maps up to each run's end.
    """
    RUNS: tl.constexpr = TILING.STEPS // TILING.RUN
    runs = _scan(Map(*[as_runs(field, TILING) for field in maps]), TILING)
    ends = Map(_end(runs.gate), _end(runs.extra), _end(runs.value), _end(runs.linked.to(tl.int32)) != 0)
    ends = _scan(ends, TILING)
    run = tl.broadcast_to(tl.arange(0, RUNS)[None, :], (TILING.ROWS, RUNS))
    before = tl.gather(ends.value, tl.maximum(run - 1, 0), 1)[:, None, :]
    carried = times(before, runs.gate, runs.extra) if TILING.CAREFUL else runs.gate * before
    states = tl.where((run > 0)[:, None, :] & runs.linked, carried + runs.value, runs.value)
    return tl.reshape(states, (TILING.ROWS, TILING.STEPS)), ends


@triton.jit
def _end(runs: tl.tensor) -> tl.tensor:
    return tl.sum(tl.where(tl.arange(0, runs.shape[1])[None, :, None] == runs.shape[1] - 1, runs, 0), 1)


@triton.jit
def _scan(maps: Map, TILING: tl.constexpr) -> Map:
    gates, extras, values, linked = maps
    if TILING.CAREFUL:
        gates, extras, values, linked = scan_wide(maps)
    elif TILING.DISTANCES and TILING.CUTS:
        gates, extras, values, linked = tl.associative_scan(maps, 1, _compose_near_one_linked)
    elif TILING.DISTANCES:
        gates, extras, values = tl.associative_scan((gates, extras, values), 1, _compose_near_one)
    elif TILING.CUTS:
        gates, values, linked = tl.associative_scan((gates, values, linked), 1, _compose_linked)
    else:
        gates, values = tl.associative_scan((gates, values), 1, _compose)
    return Map(gates, extras, values, linked)


@triton.jit
def scan_wide(maps: Map) -> Map:
    return Map(*tl.associative_scan(maps, 1, _compose_wide))


@triton.jit
def _compose(gate: tl.tensor, value: tl.tensor, next_gate: tl.tensor, next_value: tl.tensor) -> tl.tuple:
    return gate * next_gate, value * next_gate + next_value


@triton.jit
def _compose_linked(
    gate: tl.tensor,
    value: tl.tensor,
    linked: tl.tensor,
    next_gate: tl.tensor,
    next_value: tl.tensor,
    next_linked: tl.tensor,
) -> tl.tuple:
    # Selecting, where a zero gate would multiply, is what stops a NaN.
    value = tl.where(next_linked, value * next_gate + next_value, next_value)
    return gate * next_gate, value, linked & next_linked


@triton.jit
def _compose_near_one(
    gate: tl.tensor,
    distance: tl.tensor,
    value: tl.tensor,
    next_gate: tl.tensor,
    next_distance: tl.tensor,
    next_value: tl.tensor,
) -> tl.tuple:
    """Near ±1 a product is rounded afresh from 1 - |product|, so that its errors do not build up."""
    product = gate * next_gate
    joint_distance = distance * tl.abs(next_gate) + next_distance
    is_near = tl.abs(distance) + tl.abs(next_distance) < 0.5
    sign = product.to(tl.int32, bitcast=True) & -(2**31)
    afresh = ((1 - joint_distance).to(tl.int32, bitcast=True) | sign).to(tl.float32, bitcast=True)
    return tl.where(is_near, afresh, product), joint_distance, value * next_gate + next_value


@triton.jit
def _compose_near_one_linked(
    gate: tl.tensor,
    distance: tl.tensor,
    value: tl.tensor,
    linked: tl.tensor,
    next_gate: tl.tensor,
    next_distance: tl.tensor,
    next_value: tl.tensor,
    next_linked: tl.tensor,
) -> tl.tuple:
    gate, distance, value = _compose_near_one(gate, distance, value, next_gate, next_distance, next_value)
    return gate, distance, tl.where(next_linked, value, next_value), linked & next_linked


@triton.jit
def _compose_wide(
    mantissa: tl.tensor,
    exponent: tl.tensor,
    value: tl.tensor,
    linked: tl.tensor,
    next_mantissa: tl.tensor,
    next_exponent: tl.tensor,
    next_value: tl.tensor,
    next_linked: tl.tensor,
) -> tl.tuple:
    value = tl.where(next_linked, times(value, next_mantissa, next_exponent) + next_value, next_value)
    return mantissa * next_mantissa, exponent + next_exponent, value, linked & next_linked
