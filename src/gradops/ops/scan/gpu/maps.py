"""Scans one tile.

A stretch of steps acts on the state before it as h -> gate * h + value, unless an episode ends within it.
Such maps compose associatively. A tile of them is (gates, extras, values, links), where the extras
keep what a plain product of gates would lose: `wide` exponents in a careful pass, or else distances from ±1.
"""

import triton
import triton.language as tl

from gradops.ops.scan.gpu.wide import split, times


@triton.jit
def scan_tile(gates: tl.tensor, values: tl.tensor, linked: tl.tensor, TILING: tl.constexpr) -> tl.tuple:
    """Every state, and the one map that the whole tile comes to."""
    if TILING.CAREFUL:
        gates, extras = split(gates, TILING.LOGARITHMS)
    else:
        extras = 1 - tl.abs(gates)
    maps = gates, extras, values, linked
    if TILING.RUN > 1:
        states, prefixes = _scan_in_runs(maps, TILING)
    else:
        prefixes = _scan(maps, TILING)
        states = prefixes[2]
    gates, extras, values, linked = prefixes
    return states, (last(gates), last(extras), last(values), last(linked.to(tl.int32)) != 0)


@triton.jit
def last(values: tl.tensor) -> tl.tensor:
    is_last = tl.arange(0, values.shape[1])[None, :] == values.shape[1] - 1
    return tl.sum(tl.where(is_last, values, 0), 1, keep_dims=True)


@triton.jit
def as_runs(values: tl.tensor, TILING: tl.constexpr) -> tl.tensor:
    return tl.reshape(values, (TILING.ROWS, TILING.RUN, TILING.STEPS // TILING.RUN))


@triton.jit
def _scan_in_runs(maps: tl.tuple, TILING: tl.constexpr) -> tl.tuple:
    """Each thread scans a run of steps alone, and only the runs' ends are scanned across threads.

    Returns every state, and the maps up to each run's end.
    """
    RUNS: tl.constexpr = TILING.STEPS // TILING.RUN
    gates, extras, values, linked = maps
    gates, extras, values, linked = _scan(
        (
            as_runs(gates, TILING),
            as_runs(extras, TILING),
            as_runs(values, TILING),
            as_runs(linked, TILING),
        ),
        TILING,
    )
    ends = _scan((_end(gates), _end(extras), _end(values), _end(linked.to(tl.int32)) != 0), TILING)
    run = tl.broadcast_to(tl.arange(0, RUNS)[None, :], (TILING.ROWS, RUNS))
    before = tl.gather(ends[2], tl.maximum(run - 1, 0), 1)[:, None, :]
    carried = times(before, gates, extras) if TILING.CAREFUL else gates * before
    states = tl.where((run > 0)[:, None, :] & linked, carried + values, values)
    return tl.reshape(states, (TILING.ROWS, TILING.STEPS)), ends


@triton.jit
def _end(runs: tl.tensor) -> tl.tensor:
    return tl.sum(tl.where(tl.arange(0, runs.shape[1])[None, :, None] == runs.shape[1] - 1, runs, 0), 1)


@triton.jit
def _scan(maps: tl.tuple, TILING: tl.constexpr) -> tl.tuple:
    gates, extras, values, linked = maps
    if TILING.CAREFUL:
        gates, extras, values, linked = scan_wide(gates, extras, values, linked)
    elif TILING.DISTANCES and TILING.CUTS:
        gates, extras, values, linked = tl.associative_scan(maps, 1, _compose_near_one_linked)
    elif TILING.DISTANCES:
        gates, extras, values = tl.associative_scan((gates, extras, values), 1, _compose_near_one)
    elif TILING.CUTS:
        gates, values, linked = tl.associative_scan((gates, values, linked), 1, _compose_linked)
    else:
        gates, values = tl.associative_scan((gates, values), 1, _compose)
    return gates, extras, values, linked


@triton.jit
def scan_wide(mantissas: tl.tensor, exponents: tl.tensor, values: tl.tensor, linked: tl.tensor) -> tl.tuple:
    return tl.associative_scan((mantissas, exponents, values, linked), 1, _compose_wide)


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
