"""How the kernels address the positive and the negative values."""

import math
from typing import Any

from gradops._core.layout import Layout, split_rows
from gradops._core.variants import are_few, hinted_if, unhinted


def sides_of(positive: Layout, negative: Layout) -> tuple[int, dict[str, Any]]:
    """The number of rows, and the arguments that describe them."""
    sizes, *strides = split_rows(positive[0], -1, positive, negative)
    row_count, lengths = math.prod(sizes), (positive[0][-1], negative[0][-1])
    is_large = not are_few(row_count * max(lengths))
    fixed = {"lengths": hinted_if(is_large, lengths), "strides": hinted_if(is_large, tuple(strides))}
    return row_count, {**fixed, "sizes": unhinted(sizes)}
