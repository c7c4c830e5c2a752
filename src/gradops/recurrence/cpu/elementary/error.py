"""The error function and its complement."""

import math

from gradops.recurrence.cpu.elementary.arithmetic import at_most, copysign, fma, polynomial
from gradops.recurrence.cpu.elementary.exponential import exp
from gradops.recurrence.cpu.elementary.values import Value, where

# (1 + 2x) exp(x²) erfc(x) in powers of t = (x - 3.75) / (x + 3.75), a form due to Shepherd and Laframboise.
# Fitted on [-1, 0.77] by `mpmath.chebyfit`, at 50 digits.
SCALED_ERFC = (
    1.2375126308378275, -0.14024059858554702, 0.0035854154854628177, 0.08227673849015042,
    -0.10880393014165336, 0.09230432116024226, -0.05869339859185606, 0.028362277420273883,
    -0.009746579531435097, 0.001755625850126206, 0.0002937134789291342, -0.0002901541246533149,
    5.164991616624125e-05, 2.2384648987525014e-05, -1.1446429563455646e-05, -9.752327717172251e-07,
    1.7556473513183937e-06, -5.33327368575666e-08, -2.627726114197213e-07, 1.7964231746526293e-08,
    4.053930663019824e-08, 2.1887899797290218e-10, -4.9068945980135746e-09, -9.461524050190534e-10,
)  # fmt: skip


def _small_erf(x: Value) -> Value:
    series = [2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(22)]
    series[0] = 0.1283791670955126  # 2/√π - 1, since adding x last rounds less
    return fma(x, polynomial(x * x, series, 0, 1, x.by_type(6, 12)), x)


def _positive_erfc(size: Value) -> Value:
    x = at_most(size, 28)  # where both types have underflowed
    scaled = polynomial((x - 3.75) / (x + 3.75), SCALED_ERFC, -1, 0.77, x.by_type(10, 23)) / fma(x, 2, 1)
    square = x * x  # whose rounding error the exponential would magnify
    return fma(scaled, fma(x, -x, square), scaled) * exp(-square)


def erf(x: Value) -> Value:
    return copysign(where(abs(x) < 1, _small_erf(x), 1 - _positive_erfc(abs(x))), x)


def erfc(x: Value) -> Value:
    tail = _positive_erfc(abs(x))
    return where(abs(x) < 0.5, 1 - _small_erf(x), where(x < 0, 2 - tail, tail))
