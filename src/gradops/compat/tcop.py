"""tcop's masked softmax: `from gradops.compat.tcop import MaskedSoftmax`."""

from torch import Tensor

import gradops
from gradops._core.arguments import as_float, as_integers, fits, from_any_device

__all__ = ["MaskedSoftmax"]


class MaskedSoftmax:
    """The softmax over each query's leading keys. Call it as `MaskedSoftmax.apply`."""

    @staticmethod
    def apply(input: Tensor, mask: Tensor, scale: float) -> Tensor:
        """Returns the softmax of `scale * input` along the last dimension, with 0 for the dropped keys.

        Args:
            input: The scores, of shape (B, H, Q, K).
            mask: How many leading keys each query keeps, as integers of shape (1 or B, 1 or Q).
            scale: What the scores are multiplied by.
        """
        input = as_float("input", input)
        shape, lengths = input.shape, from_any_device(input, "mask", as_integers("mask", mask))
        if len(shape) != 4 or not fits(lengths.shape, (shape[0], shape[2])):
            raise ValueError(
                "input must have shape (B, H, Q, K) and mask (1 or B, 1 or Q), "
                f"got {tuple(shape)} and {tuple(lengths.shape)}"
            )
        return gradops.masked_softmax(input, lengths=lengths.unsqueeze(1), scale=scale)
