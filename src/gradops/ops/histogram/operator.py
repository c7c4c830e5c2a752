"""The two primitives. Spreading values over nodes is the adjoint of interpolating between them.

Every derivative of either is made of these two again, with one order more.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from torch import Tensor

from gradops._core.arguments import at_least_float32, number_on, widest_float
from gradops._core.definition import like_first
from gradops._core.saved import Saved
from gradops.ops.histogram import reference
from gradops.ops.histogram.nodes import DEGREES, bad_range
from gradops.ops.histogram.values import Values, to_count
from gradops.ops.primitive import primitive

# The names of each variable, and of its range.
VARIABLES = (("x", "ends"), ("y", "y_ends"))


def spread(values: Values, bins: Sequence[int]) -> Tensor:
    x, low, high, weight, *others = values
    return histogram(x, weight, bins[0], low, high, True, 1 if values.y is None else bins[1], *others)


def read(values: Values, table: Tensor) -> Tensor:
    x, low, high, *others = values
    return interpolate(x, table, low, high, False, *others)


def pull_on_x(values: Values, table: Tensor) -> Tensor:
    """The gradient by x of the histogram's product with the table."""
    if values.order == DEGREES[values.window]:
        return values.x.new_zeros(()).expand_as(values.x)
    return read(values._replace(order=values.order + 1), _per_unit(table, values))


def pull_on_ends(values: Values, by_x: Tensor) -> Tensor:
    """The gradient by the halved ends. Moving one is like moving each value the other way."""
    return -2 * spread(values.between_ends()._replace(weight=by_x), [2])


def relative_move(values: Values, move: Tensor | None, ends_move: Tensor | None) -> Tensor | None:
    """How far each x moves against the nodes, as it and the halved ends move."""
    if ends_move is None:
        return move
    drift = read(values.between_ends(), -2 * ends_move.expand(*values.x.shape[:-1], 2))
    return drift if move is None else drift + move


def in_float32(values: Values) -> Values:
    """Or wider. Results that are summed again must not be rounded to half precision."""
    if (dtype := at_least_float32(values.x.dtype)) == values.x.dtype:
        return values
    return values._replace(x=values.x.to(dtype), y=None if values.y is None else values.y.to(dtype))


def refuse_invalid(*ranges: Tensor | None) -> None:
    """A NaN is let through, as one among the values is."""
    for ends in ranges:
        if ends is not None and (invalid := reference.is_invalid(ends) & ~ends.isnan().any(-1)).any():
            raise bad_range(*(2 * ends[invalid][0]).tolist())


def _per_unit(table: Tensor, values: Values) -> Tensor:
    """Turns a derivative by the rescaled x into one by x."""
    if values.ends is None:
        return table
    inverse_width = 0.5 / values.ends.diff()
    return table * (inverse_width if values.y is None else inverse_width[..., None])


def _values_of(saved: Saved) -> Values:
    return Values(*[getattr(saved, name) for name in Values._fields])


def _times(weight: Tensor | None, factor: Tensor) -> Tensor:
    return factor if weight is None else weight * factor


def _gradients(values: Values, table: Tensor, wanted: Sequence[str]) -> dict[str, Tensor]:
    """By the variables and their ranges."""
    found = {}
    for name, range_name in VARIABLES:
        if name in wanted or range_name in wanted:
            own, own_table = (values, table) if name == "x" else (values.swapped(), table.mT)
            found[name] = pull_on_x(in_float32(own) if range_name in wanted else own, own_table)
            if range_name in wanted:
                found[range_name] = pull_on_ends(own, found[name])
    return {name: each for name, each in found.items() if name in wanted}


def _moving(values: Values, tangents: Mapping[str, Tensor]) -> Iterator[tuple[Values, bool]]:
    """Each variable that moves, as x and weighted by its moves, and whether it was y."""
    for name, range_name in VARIABLES:
        if name in tangents or range_name in tangents:
            own = values if name == "x" else values.swapped()
            move = relative_move(own, tangents.get(name), tangents.get(range_name))
            assert move is not None
            yield own._replace(weight=_times(own.weight, move.to(own.x.dtype))), name == "y"


def _counts_output(
    x: Tensor, weight: Tensor | None, bins: int, low: float, high: float, wide: bool, *others: Any
) -> Tensor:
    values, shape = to_count(x, weight, bins, low, high, wide, *others)
    dtype = widest_float(x.device) if wide else at_least_float32(x.dtype)
    return x.new_empty(*x.shape[:-1], *(shape[:1] if values.y is None else shape), dtype=dtype)


def _counts_derivative(saved: Saved, grad: Tensor) -> dict[str, Tensor]:
    values = _values_of(saved)
    found = _gradients(values, grad, saved.wanted)
    if "weight" in saved.wanted:
        found["weight"] = read(in_float32(values)._replace(weight=None), grad)
    return found


def _counts_tangent(saved: Saved, tangents: Mapping[str, Tensor]) -> Tensor:
    values, bins, parts = in_float32(_values_of(saved)), (saved.bins, saved.y_bins), []
    if "weight" in tangents:
        parts.append(spread(values._replace(weight=tangents["weight"]), bins))
    for own, is_y in _moving(values, tangents):
        if own.order < DEGREES[own.window]:
            moved = _per_unit(spread(own._replace(order=own.order + 1), bins[::-1] if is_y else bins), own)
            parts.append(moved.mT if is_y else moved)
    return sum(parts, saved.out.new_zeros(saved.out.shape))


def _interpolated_values(saved: Saved) -> Values:
    return in_float32(_values_of(saved))._replace(order=saved.order + saved.slope)


def _interpolated_derivative(saved: Saved, grad: Tensor) -> dict[str, Tensor]:
    values = _interpolated_values(saved)
    weighted = values._replace(weight=_times(values.weight, grad.to(values.x.dtype)))
    # The table's first, so that its partial sums are gone before a whole gradient is made.
    found = {"table": spread(weighted, values.table_shape(saved.table))} if "table" in saved.wanted else {}
    found |= _gradients(weighted, saved.table, saved.wanted)
    if "weight" in saved.wanted:
        found["weight"] = read(values._replace(weight=grad), saved.table)
    return found


def _interpolated_tangent(saved: Saved, tangents: Mapping[str, Tensor]) -> Tensor:
    values, table = _interpolated_values(saved), saved.table
    parts = [pull_on_x(own, table.mT if is_y else table) for own, is_y in _moving(values, tangents)]
    if "table" in tangents:
        parts.append(read(values, tangents["table"]))
    if "weight" in tangents:
        parts.append(read(values._replace(weight=tangents["weight"]), table))
    return sum(parts[1:], parts[0]).contiguous()


def _check_counted(*arguments: Any) -> None:
    values, _ = to_count(*arguments)
    refuse_invalid(values.ends, values.y_ends)


def _onnx(x: Tensor, weight: Tensor | None, bins: int, low: float, high: float, *others: Any) -> Tensor:
    # Not 0-d, since the exporter drops the subtraction of a scalar that is nearly 0.
    ends: list[Any] = [number_on(x.device, end).expand(1) for end in (low, high)]
    return reference.histogram(x, weight, bins, ends[0], ends[1], *others)


histogram = primitive(
    reference.histogram,
    output=_counts_output,
    derivative=_counts_derivative,
    saves=lambda call: {"out": False},
    tangent=_counts_tangent,
    check_values=_check_counted,
    onnx=_onnx,
)

interpolate = primitive(
    reference.interpolate,
    output=like_first,
    derivative=_interpolated_derivative,
    saves=lambda call: {"out": False},
    tangent=_interpolated_tangent,
)
