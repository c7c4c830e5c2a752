"""How entmax's alpha moves a score's pull, for its gradient.

With β = alpha - 1, a probability p has the score expm1(β log p) / β, above the threshold. That score's slope by β
is (1 + (y - 1) exp y) / β², where y = β log p. It cancels near y = 0, and there is (log p)² times a series.
"""

import math

SERIES_BELOW = 0.5
SERIES = tuple((power + 1) / math.factorial(power + 2) for power in range(13))
"""Its coefficients, from the constant up."""
