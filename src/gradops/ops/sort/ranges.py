"""Keeps the sums of a fit within float64's range, whatever its values are.

Ranks stay as they are when values and strength shrink alike, and an isotonic fit shrinks with its values.
A soft sort's strength is capped so that its product with any value is at most LARGEST. Its results, which lie
1 / strength apart, then move by less than 1e-270 of the largest value.
"""

import sys

from torch import Tensor

LARGEST_FLOAT = sys.float_info.max
# A fit multiplies values by up to four counts of 2^30.
LARGEST = 1e270
# A power of two, so that it rounds nothing.
SHRINK = 2.0**-128


def power_of_two_into(rows: Tensor, lowest: int, highest: int) -> Tensor:
    """For each row, the power of two that brings its largest size between 2^lowest and 2^highest."""
    exponent = rows.detach().nan_to_num().abs().amax(-1, keepdim=True).log2().ceil().clamp(-1074, 1024)
    return (exponent.clamp(lowest, highest) - exponent).exp2()
