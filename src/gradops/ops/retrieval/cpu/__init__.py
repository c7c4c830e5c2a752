"""The retrieval primitives in Numba. Each task is one list."""

from gradops.ops.retrieval.cpu.discounts import discounted_gain, discounted_gain_backward
from gradops.ops.retrieval.cpu.order import relevant_first
from gradops.ops.retrieval.cpu.ranks import sigmoid_ranks
from gradops.ops.retrieval.cpu.threshold import top_weights, top_weights_backward

__all__ = ["relevant_first", "sigmoid_ranks", "top_weights", "top_weights_backward"]
__all__ += ["discounted_gain", "discounted_gain_backward"]
