"""A softmax's log-probability at an index and its entropy, without the softmax."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from gradops import kit
from gradops.ops.softmax.log_prob.rows import as_choice, numbers_of
from gradops.ops.softmax.log_prob.sharding import joining_shards

_RULES: dict[str, Any] = {"mask": kit.rows, "lengths": kit.per_row, "scale": kit.rows, "out": kit.per_row}


@kit.shardable(joining_shards, x=kit.rows, index=kit.per_row, **_RULES)
def masked_log_prob(
    x: Tensor,
    index: Tensor | Sequence[int],
    mask: Tensor | None = None,
    *,
    lengths: Tensor | Sequence[int] | None = None,
    scale: float | Tensor = 1.0,
    dim: int = -1,
    ignore_index: int = -100,
    return_entropy: bool = False,
) -> Any:
    """The log-probability of one choice in each row of logits, and if asked the row's entropy.

    This is `masked_log_softmax` at `index`, but it reads the logits once and never stores the softmax. A
    choice that is dropped has the log-probability `-inf`, which gives no gradient. `mask` and `lengths` drop
    choices within a row. To skip a whole row, such as a padding token, use `ignore_index`.

    Args:
        x: The logits, of any shape.
        index: The choice in each row, as integers in the shape of `x` without `dim`. Each is from 0 to n - 1,
            where n is the size of `dim`, or else it is `ignore_index`.
        mask: Which choices are allowed, such as the valid actions. True or 1 keeps. It is shaped as in
            `masked_softmax`.
        lengths: How many leading choices of each row are allowed. It is shaped as in `masked_softmax`.
        scale: What the logits are multiplied by, which is 1 / temperature. A tensor has size 1 along `dim`,
            and gets a gradient.
        dim: The dimension of the choices, such as the vocabulary.
        ignore_index: The index that marks a row to skip. Such a row is not read. Its log-probability, entropy
            and gradient are 0.
        return_entropy: Whether to return the entropies too. They come from the same read of the logits.

    Returns:
        The log-probabilities, or with `return_entropy` the pair of log-probabilities and entropies. They have
            the shape of `index`, are in nats, and are in at least float32.

    Examples:
        >>> gradops.masked_log_prob(torch.zeros(3, 4), [0, 3, -100], torch.tensor([1, 1, 0, 0]))
        tensor([-0.6931,    -inf,  0.0000])
    """
    chosen, ignore_index = as_choice(x, index, mask, dim, ignore_index)
    with_entropy = kit.as_flag("return_entropy", return_entropy)
    numbers, dtype = numbers_of(x, chosen, mask, lengths, scale, dim, ignore_index)
    log_prob = numbers.log_prob.to(dtype)
    return (log_prob, numbers.entropy.to(dtype)) if with_entropy else log_prob


@kit.shardable(joining_shards, x=kit.rows, **_RULES)
def masked_entropy(
    x: Tensor,
    mask: Tensor | None = None,
    *,
    lengths: Tensor | Sequence[int] | None = None,
    scale: float | Tensor = 1.0,
    dim: int = -1,
) -> Tensor:
    """The entropy of each row of `masked_softmax`, from one read of the logits.

    Args:
        x: The logits, of any shape.
        mask: Which choices are allowed, such as the valid actions. True or 1 keeps. It is shaped as in
            `masked_softmax`.
        lengths: How many leading choices of each row are allowed. It is shaped as in `masked_softmax`.
        scale: What the logits are multiplied by, which is 1 / temperature. A tensor has size 1 along `dim`,
            and gets a gradient.
        dim: The dimension of the choices, such as the vocabulary.

    Returns:
        The entropies, in the shape of `x` without `dim`. They are in nats, and in at least float32. A row
            with nothing kept has the entropy 0.

    Examples:
        >>> gradops.masked_entropy(torch.zeros(3, 4), lengths=[4, 2, 1])
        tensor([1.3863, 0.6931, 0.0000])
    """
    numbers, dtype = numbers_of(x, None, mask, lengths, scale, dim, 0)
    return numbers.entropy.to(dtype)
