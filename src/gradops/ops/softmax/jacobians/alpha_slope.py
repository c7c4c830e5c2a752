"""How the score that gives a probability moves with entmax's alpha.

With β = alpha - 1 and y = β log p, a probability p has the score expm1(y) / β, above the threshold. That
score's slope by β is (1 + (y - 1) exp y) / β². This cancels near y = 0, where it is (log p)² times a series.
"""

import math

SERIES_BELOW = 0.5
SERIES = tuple((power + 1) / math.factorial(power + 2) for power in range(13))
"""Its coefficients, from the constant up."""
