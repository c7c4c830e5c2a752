"""How the built-in families declare their operators."""

from functools import partial

from gradops.kit import Operator

# Each `api.py` checks and converts the arguments, gives all tensors the same leading dimensions (or size 1
# there), and counts dimensions from the end.
primitive = partial(Operator, raw=True, batched=True, namespace="gradops")
