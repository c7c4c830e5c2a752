"""The backward pass: sort the picks by destination, and sum each run. Small calls do without the sort."""

import math

from torch import Tensor

from gradops._core.layout import layout_of
from gradops.ops.gather.gpu.fixed_point import plan_fixed_point
from gradops.ops.gather.gpu.keys import sorted_keys
from gradops.ops.gather.gpu.runs import reduce_runs
from gradops.ops.gather.gpu.search import plan_search
from gradops.ops.gather.terms import Terms


def segment_sum(
    values: Tensor, index: Tensor, middle: int, trailing: int, picks: int, choices: int, out: Tensor
) -> None:
    problem = middle, trailing, picks, choices, values.dtype, layout_of(values), layout_of(index)
    if unsorted_sum := plan_search(*problem) or plan_fixed_point(*problem):
        unsorted_sum(out, values, index)
        return
    out.zero_()
    if values.numel():
        keys, order = sorted_keys(index, math.prod(index.shape[: index.ndim - picks]), choices)
        reduce_runs(Terms(values), keys, order, None, "sum", trailing, out)
