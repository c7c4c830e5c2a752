"""tcop's masked softmax: `from gradops.compat.tcop import MaskedSoftmax`."""

from torch import Tensor

import gradops
from gradops.kit.arguments import as_integers, as_tensor, fits

__all__ = ["MaskedSoftmax"]


class MaskedSoftmax:
    @staticmethod
    def apply(input: Tensor, mask: Tensor, scale: float) -> Tensor:
        """Softmax of scale * input, (B, H, Q, K), over the prefix lengths in `mask`, (1 or B, 1 or Q)."""
        shape, lengths = as_tensor("input", input).shape, as_integers("mask", mask)
        if len(shape) != 4 or not fits(lengths.shape, (shape[0], shape[2])):
            raise ValueError(
                "input must have shape (B, H, Q, K) and mask (1 or B, 1 or Q), "
                f"got {tuple(shape)} and {tuple(lengths.shape)}"
            )
        return gradops.masked_softmax(input, lengths=lengths.unsqueeze(1), scale=scale)
