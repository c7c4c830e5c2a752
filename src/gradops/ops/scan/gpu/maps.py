"""A stretch of steps as one map, which takes the state h to gate * h + value."""

from typing import NamedTuple

import triton
import triton.language as tl

from gradops.ops.scan.gpu import wide
from gradops.ops.scan.gpu.numbers import cast, plus, product, select

# The exponent of a stretch in which an episode ends. No sum of true exponents comes half as far.
CUT = tl.constexpr(-(1 << 29))


class Map(NamedTuple):
    """The gate is `wide`. In a `PLAIN` tiling it is a float up to 1, 0 for a cut, and has no exponent."""

    gate: tl.tuple
    exponent: tl.tensor
    value: tl.tuple


@triton.jit
def map_of(gates: tl.tuple, value: tl.tuple, linked: tl.tensor, TILING: tl.constexpr) -> Map:
    """For a run with these gates, which takes a state of 0 to the value."""
    value = cast(value, TILING.CARRY)
    if TILING.PLAIN:
        gate = _plain_product(gates)[0].to(TILING.CARRY)
        gate = tl.where(linked, tl.maximum(gate, _least(gate)), 0)
        return Map((gate,), tl.full(gate.shape, 0, tl.int32), value)
    else:
        if TILING.LOG_GATES:
            total = gates[0][0].to(TILING.FLOAT)
            for place in tl.static_range(1, len(gates)):
                total += gates[place][0]
            gate, exponent = wide.exp(total, TILING.LOGARITHMS)
        else:
            gate, exponent = _wide_product(gates, TILING.LOGARITHMS)
        return normalised(Map(gate, tl.where(linked, exponent, CUT), value))


@triton.jit
def normalised(maps: Map) -> Map:
    """Fit to be composed with hundreds more."""
    gate, exponent = maps.gate, maps.exponent
    if exponent.dtype == tl.int32:
        gate, shift = wide.frexp(gate, False)
        exponent += shift
    return Map(
        gate, tl.where(exponent < CUT // 2, CUT, wide.clamp(exponent, wide.LARGEST_EXPONENT)), maps.value
    )


@triton.jit
def apply(maps: Map, state: tl.tuple, PLAIN: tl.constexpr) -> tl.tuple:
    """Selecting, where a zero gate would multiply, is what stops a NaN at a cut."""
    if PLAIN:
        return select(maps.gate[0] == 0, maps.value, plus(product(state, maps.gate), maps.value))
    else:
        carried = plus(wide.times(state, maps.gate, maps.exponent), maps.value)
        return select(maps.exponent < CUT // 2, maps.value, carried)


@triton.jit
def compose(first: Map, second: Map, PLAIN: tl.constexpr) -> Map:
    gate, value = product(first.gate, second.gate), apply(second, first.value, PLAIN)
    if PLAIN:
        floor = tl.minimum(tl.minimum(first.gate[0], second.gate[0]), _least(gate[0]))
        return Map((tl.maximum(gate[0], floor),), first.exponent, value)
    else:
        return Map(gate, tl.maximum(first.exponent + second.exponent, CUT), value)


@triton.jit
def accumulate(maps: Map, PLAIN: tl.constexpr) -> Map:
    """Each map along the middle axis, composed with all before it."""
    if maps.value[0].shape[1] == 1:
        return maps
    else:
        fields = [each.broadcast_to(maps.value[0].shape) for each in fields_of(maps)]
        if PLAIN:
            gate, value = tl.associative_scan((fields[0], fields[2]), 1, _compose_plain)
            return Map((gate,), maps.exponent, (value,))
        elif len(fields) == 3:
            return from_fields(tl.associative_scan((fields[0], fields[1], fields[2]), 1, _compose_real))
        else:
            return from_fields(
                tl.associative_scan(
                    (fields[0], fields[1], fields[2], fields[3], fields[4]), 1, _compose_complex
                )
            )


@triton.jit
def fields_of(maps: Map) -> tl.tuple:
    gate, exponent, value = maps
    if len(value) == 1:
        return gate[0], exponent, value[0]
    else:
        return gate[0], gate[1], exponent, value[0], value[1]


@triton.jit
def from_fields(fields: tl.tuple) -> Map:
    return Map(fields[: len(fields) // 2], fields[len(fields) // 2], fields[len(fields) // 2 + 1 :])


@triton.jit
def last_of(states: tl.tuple) -> tl.tuple:
    """Along the middle axis."""
    is_last = tl.arange(0, states[0].shape[1])[None, :, None] == states[0].shape[1] - 1
    return [tl.sum(tl.where(is_last, part, 0), 1, keep_dims=True) for part in states]


@triton.jit
def _plain_product(gates: tl.tuple) -> tl.tuple:
    """By halves, so that equal gates are only squared."""
    if len(gates) == 1:
        return cast(gates[0], tl.float64)
    else:
        return product(_plain_product(gates[: len(gates) // 2]), _plain_product(gates[len(gates) // 2 :]))


@triton.jit
def _wide_product(gates: tl.tuple, LOGARITHMS: tl.constexpr) -> tl.tuple:
    # Four float32s multiply within float64's range.
    if len(gates) <= (1 if gates[0][0].dtype == tl.float64 or LOGARITHMS else 4):
        return wide.frexp(_plain_product(gates), LOGARITHMS)
    else:
        mantissa, exponent = _wide_product(gates[: len(gates) // 2], LOGARITHMS)
        next_mantissa, next_exponent = _wide_product(gates[len(gates) // 2 :], LOGARITHMS)
        return product(mantissa, next_mantissa), exponent + next_exponent


@triton.jit
def _compose_plain(
    gate: tl.tensor, value: tl.tensor, next_gate: tl.tensor, next_value: tl.tensor
) -> tl.tuple:
    both = compose(Map((gate,), gate, (value,)), Map((next_gate,), next_gate, (next_value,)), True)
    return both.gate[0], both.value[0]


@triton.jit
def _least(like: tl.tensor) -> tl.tensor:
    """The least positive number. A product stops there, so that it is not taken for a cut."""
    return tl.full((), 1, tl.int64 if like.dtype == tl.float64 else tl.int32).to(like.dtype, bitcast=True)


@triton.jit
def _compose_real(
    gate: tl.tensor,
    exponent: tl.tensor,
    value: tl.tensor,
    next_gate: tl.tensor,
    next_exponent: tl.tensor,
    next_value: tl.tensor,
) -> tl.tuple:
    first, second = Map((gate,), exponent, (value,)), Map((next_gate,), next_exponent, (next_value,))
    return fields_of(compose(first, second, False))


@triton.jit
def _compose_complex(
    gate_real: tl.tensor,
    gate_imag: tl.tensor,
    exponent: tl.tensor,
    value_real: tl.tensor,
    value_imag: tl.tensor,
    next_gate_real: tl.tensor,
    next_gate_imag: tl.tensor,
    next_exponent: tl.tensor,
    next_value_real: tl.tensor,
    next_value_imag: tl.tensor,
) -> tl.tuple:
    first = Map((gate_real, gate_imag), exponent, (value_real, value_imag))
    second = Map((next_gate_real, next_gate_imag), next_exponent, (next_value_real, next_value_imag))
    return fields_of(compose(first, second, False))
