"""The histogram loss of given similarities (Ustinova and Lempitsky, 2016)."""

from torch import Tensor

from gradops._core.arguments import as_tensor, at_least_float32
from gradops._core.distributed.collectives import Group, as_group
from gradops._core.distributed.sharding import shardable
from gradops.ops.histogram.arguments import as_bins, as_range
from gradops.ops.histogram.loss.arguments import as_similarities
from gradops.ops.histogram.loss.groups import loss_of_group
from gradops.ops.histogram.loss.operator import fitted_loss
from gradops.ops.histogram.loss.sharding import all_dims, counts_to_loss
from gradops.ops.histogram.loss.shards import Tallies, reach_of


@shardable(counts_to_loss, positive=all_dims, negative=all_dims, low="", high="", out="")
def histogram_loss(
    positive: Tensor,
    negative: Tensor,
    *,
    bins: int = 101,
    low: float | Tensor | None = None,
    high: float | Tensor | None = None,
    group: Group | None = None,
) -> Tensor:
    """The estimated probability that a negative pair is at least as similar as a positive one.

    With p and q the soft histograms of the two sets of similarities, each divided by its count, this is
    `sum(q * cumsum(p))`. If either set is empty it is 0, with zero gradients. The gradient also vanishes
    when every negative is well above every positive.

    Args:
        positive: Similarities of pairs that belong together, of any shape.
        negative: Similarities of pairs that do not.
        bins: The number of nodes, from 2 to 65,536.
        low: The first node. A 0-d tensor gets a gradient. By default the range is from -1 to 1 if every
            finite value is within 1% of that, as cosines are. Otherwise it runs from the least finite value
            to the greatest, and the gradient passes through those.
        high: The last node. If only one end is given, the other follows that rule on its own side.
        group: A process group, whose ranks all call with their own similarities and all get the loss of the
            whole. Gradients are multiplied by its size, which DistributedDataParallel's averaging undoes.

    Examples:
        >>> gradops.histogram_loss(torch.tensor([0.9, 0.0]), torch.tensor([0.5]))
        tensor(0.5000)
    """
    bins, span = as_bins(bins), as_range(as_tensor("positive", positive), low, high, may_be_open=True)
    positive, negative, dtype = as_similarities({"positive": positive, "negative": negative}, span)
    if group is not None and not positive.is_meta:
        return loss_of_group(positive, negative, dtype, (bins, span), as_group(group))
    comparisons = positive.numel() * negative.numel()
    if span.ends is None and comparisons > 0:
        loss, _fit, _slopes = fitted_loss(positive.flatten(), negative.flatten(), bins, span.low, span.high)
        return loss.to(at_least_float32(dtype))
    tallies = Tallies(bins, span, comparisons > 0, lambda: reach_of(positive).maximum(reach_of(negative)))
    return tallies.loss(tallies.of(positive), tallies.of(negative), max(comparisons, 1), dtype)
