"""The segments' primitives in Numba."""

from gradops.ops.gather.cpu import take
from gradops.ops.gather.segments.cpu.dots import dots
from gradops.ops.gather.segments.cpu.runs import reduce_runs
from gradops.ops.gather.segments.cpu.sorting import sort_ids
from gradops.ops.gather.segments.cpu.spread import spread
from gradops.ops.gather.segments.passes import Passes

__all__ = ["reduce_entries", "segment_softmax", "segment_softmax_backward", "sort_ids"]

_PASSES = Passes(reduce_runs, take, spread, dots)
reduce_entries = _PASSES.reduce_entries
segment_softmax, segment_softmax_backward = _PASSES.softmax, _PASSES.softmax_backward
