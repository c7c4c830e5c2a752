"""tcop's masked softmax: `from gradops.compat.tcop import MaskedSoftmax`."""

from torch import Tensor

import gradops
from gradops.kit.arguments import as_tensor

__all__ = ["MaskedSoftmax"]


class MaskedSoftmax:
    @staticmethod
    def apply(input: Tensor, mask: Tensor, scale: float) -> Tensor:
        """Softmax of scale * input, (B, H, Q, K), over the prefix lengths in `mask`, (1 or B, 1 or Q)."""
        if as_tensor("input", input).ndim != 4 or as_tensor("mask", mask).ndim != 2:
            raise ValueError(
                "input must have shape (B, H, Q, K) and mask (1 or B, 1 or Q), "
                f"got {tuple(input.shape)} and {tuple(as_tensor('mask', mask).shape)}"
            )
        return gradops.masked_softmax(input, lengths=mask.unsqueeze(1), scale=scale)
