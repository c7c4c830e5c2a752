"""Elementary functions of float32 or float64 scalars, for Numba loops that must vectorise.

They have no branches and read no tables. Each operation rounds as IEEE 754 says, so an input gives the same
bits in any lane of any kernel. A CPU without FMA gets those bits too, but slowly, from libm's `fma`.
"""

from gradops._core.private.numba import helper
from gradops.recurrence.cpu.elementary import error, exponential, logarithmic, trigonometric
from gradops.recurrence.cpu.elementary.values import compiled

exp = compiled(exponential.exp)
exp2 = compiled(exponential.exp2)
expm1 = compiled(exponential.expm1)
sinh = compiled(exponential.sinh)
cosh = compiled(exponential.cosh)
tanh = compiled(exponential.tanh)

log = compiled(logarithmic.log)
log2 = compiled(logarithmic.log2)
log10 = compiled(logarithmic.log10)
log1p = compiled(logarithmic.log1p)
asinh = compiled(logarithmic.asinh)
acosh = compiled(logarithmic.acosh)
atanh = compiled(logarithmic.atanh)
power = compiled(logarithmic.power)

sin = compiled(trigonometric.sin)
cos = compiled(trigonometric.cos)
tan = compiled(trigonometric.tan)
asin = compiled(trigonometric.asin)
acos = compiled(trigonometric.acos)
atan = compiled(trigonometric.atan)
atan2 = compiled(trigonometric.atan2)

erf = compiled(error.erf)
erfc = compiled(error.erfc)


@helper
def integer_fmod(a: int, b: int) -> int:
    """With the sign of a. Numba's `np.fmod` reads integers as unsigned."""
    rest = a % b
    return rest - b if rest and (a < 0) != (b < 0) else rest
