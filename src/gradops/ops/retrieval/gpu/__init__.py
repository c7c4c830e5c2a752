"""The retrieval primitives in Triton."""

from gradops.ops.retrieval.gpu.discounts import discounted_gain, discounted_gain_backward
from gradops.ops.retrieval.gpu.order import relevant_first
from gradops.ops.retrieval.gpu.ranks import sigmoid_ranks
from gradops.ops.retrieval.gpu.threshold import top_weights, top_weights_backward

__all__ = ["relevant_first", "sigmoid_ranks", "top_weights", "top_weights_backward"]
__all__ += ["discounted_gain", "discounted_gain_backward"]
