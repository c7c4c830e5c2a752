"""The segments' primitives in plain PyTorch. `calls.py` and `gather/terms.py` explain their arguments."""

import math

import torch
from torch import Tensor

from gradops._core.arguments import at_least_float32, widest_float
from gradops._core.layout import resized
from gradops._core.private.torch import assert_on_device
from gradops.ops.gather.reference import take
from gradops.ops.gather.segments.calls import Call
from gradops.ops.gather.terms import Gate, Grouping


def sort_ids(ids: Tensor, size: int, rule: str) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The fields of a `Grouping`, in int32. `rule` starts the error for an id out of range."""
    keys, order = ids.sort(stable=True)
    lengths = order.new_zeros(*ids.shape[:-1], size).scatter_add(-1, ids.long(), torch.ones_like(order))
    return ids.to(torch.int32, copy=True), keys.int(), order.int(), lengths.int()


def expand_offsets(offsets: Tensor, entries: int, rule: str) -> tuple[Tensor, Tensor]:
    """The ids and the lengths of segments that lie in order."""
    starts, ends = offsets[..., :-1], offsets[..., 1:]
    if not offsets.is_cpu:
        is_whole = (offsets[..., 0] == 0) & (offsets[..., -1] == entries)
        assert_on_device(is_whole.all() & (starts <= ends).all(), rule)
    places = torch.arange(entries, device=offsets.device).expand(*offsets.shape[:-1], entries)
    ids = torch.searchsorted(ends.contiguous(), places.contiguous(), right=True, out_int32=True)
    return ids, (ends - starts).int()


def reduce_entries(
    ids: Tensor,
    keys: Tensor,
    order: Tensor | None,
    lengths: Tensor,
    index: Tensor | None,
    index_keys: Tensor | None,
    index_order: Tensor | None,
    index_lengths: Tensor | None,
    trailing: int,
    dtype: torch.dtype,
    onto: str,
    reduce: str,
    by_source: Tensor | None,
    by_segment: Tensor | None,
    by_entry: Tensor | None,
    head_dims: int,
    gate: str | None,
    x: Tensor | None,
    weight: Tensor | None,
    peaks: Tensor | None,
) -> Tensor:
    """The arguments are those of a `Call`, laid flat."""
    sides = ids, keys, order, lengths, index, index_keys, index_order, index_lengths
    factors = by_source, by_segment, by_entry, head_dims
    call = Call.of((*sides, trailing, dtype, onto, reduce, *factors, gate, x, weight, peaks))
    terms = _terms(call)
    if onto == "by_entry":
        depth = math.prod(terms.shape[ids.ndim + head_dims :])
        return terms.reshape(*call.result_shape(), depth).sum(-1).to(dtype)
    side = call.segments if onto == "by_segment" else call.sources
    return (terms if side is None else _reduced(terms, side, trailing, reduce)).to(dtype)


def _terms(call: Call) -> Tensor:
    """They have a table's shape, with a row for each entry."""
    ids, trailing = call.segments.ids, call.trailing
    middle = call.table.ndim - trailing - ids.ndim

    def rows(table: Tensor | None, side: Grouping | None) -> Tensor | None:
        return table if table is None or side is None else take(table, side.ids, middle, trailing, None)

    def aligned(each: Tensor | None) -> Tensor | None:
        if each is None:
            return None
        heads = [*each.shape[ids.ndim - 1 :], *[1] * (trailing - call.head_dims)]
        return each.reshape(*ids.shape[:-1], *[1] * middle, *heads)

    wide = widest_float(ids.device) if call.dtype.is_floating_point else call.dtype
    # Levels must have the very bits of their peaks.
    precision = wide if call.reduce in ("sum", "mean") else _level_type(call.dtype)
    factors = rows(call.by_source, call.sources), rows(call.by_segment, call.segments), aligned(call.by_entry)
    one = call.table.new_ones((), dtype=precision)
    terms = math.prod((each.to(precision) for each in factors if each is not None), start=one)
    kind, x, weight, peaks = call.gate
    if kind is None:
        return terms
    factor = _opening(Gate(kind, rows(x, call.sources), aligned(weight), rows(peaks, call.segments)))
    nothing = torch.iinfo(call.dtype).max if call.reduce == "min" else 0
    return torch.where(factor == 0, nothing, terms * factor.to(precision))


def _level_type(dtype: torch.dtype) -> torch.dtype:
    return at_least_float32(dtype) if dtype.is_floating_point else dtype


def _opening(gate: Gate) -> Tensor:
    """For a gate whose tensors have a row for each entry."""
    assert gate.x is not None
    assert gate.peaks is not None
    level = gate.x.to(_level_type(gate.x.dtype))
    level = level if gate.weight is None else level * gate.weight.to(level.dtype)
    is_peak = level == gate.peaks
    if gate.kind == "tie":
        return is_peak | (level != level)
    return torch.where(level == -math.inf, 0, torch.where(is_peak, 0, level - gate.peaks).exp())


def _reduced(terms: Tensor, side: Grouping, trailing: int, reduce: str) -> Tensor:
    axis, batch = terms.ndim - trailing - 1, side.ids.shape[:-1]
    ids = side.ids.reshape(*batch, *[1] * (axis - len(batch)), terms.shape[axis], *[1] * trailing)
    slots = ids.long().expand_as(terms)
    empty = terms.new_full(resized(terms.shape, axis, side.size), -math.inf if reduce == "peak" else 0)
    if reduce not in ("sum", "mean"):
        extreme = "amin" if reduce == "min" else "amax"
        return empty.scatter_reduce(axis, slots, terms, extreme, include_self=False)
    sums = empty.scatter_add(axis, slots, terms)
    return sums if reduce == "sum" else sums / side.lengths_beside(sums, trailing).clamp(min=1)


def segment_softmax(
    x: Tensor, ids: Tensor, keys: Tensor, order: Tensor | None, lengths: Tensor, trailing: int, is_log: bool
) -> Tensor:
    """A logarithm too low for its type becomes the type's least number, since -inf marks what is dropped."""
    segments, scores = Grouping(ids, keys, order, lengths), x.to(widest_float(x.device))
    gaps = scores - _at_entries(scores, segments, trailing, "peak")
    is_dropped = x == -math.inf
    weights = torch.where(is_dropped, 0, gaps.exp())
    totals = _at_entries(weights, segments, trailing, "sum")
    if is_log:
        logs = (gaps - totals.log()).clamp(min=torch.finfo(x.dtype).min)
        return torch.where(is_dropped, -math.inf, logs).to(x.dtype)
    return torch.where(is_dropped, 0, weights / totals).to(x.dtype)


def segment_softmax_backward(
    grad: Tensor,
    result: Tensor,
    ids: Tensor,
    keys: Tensor,
    order: Tensor | None,
    lengths: Tensor,
    trailing: int,
    is_log: bool,
) -> Tensor:
    """Where a probability is 0 its gradient is ignored, since a logarithm downstream makes it infinite."""
    segments, is_kept = Grouping(ids, keys, order, lengths), result != (-math.inf if is_log else 0)
    g, y = torch.where(is_kept, grad, 0).to(widest_float(grad.device)), result.to(widest_float(grad.device))
    total = _at_entries(g if is_log else g * y, segments, trailing, "sum")
    return torch.where(is_kept, g - y.exp() * total if is_log else y * (g - total), 0).to(grad.dtype)


def _at_entries(terms: Tensor, segments: Grouping, trailing: int, reduce: str) -> Tensor:
    """For each entry, the reduction of its segment."""
    middle = terms.ndim - trailing - segments.ids.ndim
    return take(_reduced(terms, segments, trailing, reduce), segments.ids, middle, trailing, None)
