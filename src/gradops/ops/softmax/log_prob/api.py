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
    """`masked_log_softmax` at one index of each row, in at least float32, from one read of x.

    A dropped entry has the log-probability -inf, which gives no gradient.

    Args:
        x, mask, lengths, scale, dim: As in `masked_softmax`. So `mask` and `lengths` keep entries of a row,
            not rows. The scale is 1 / temperature.
        index: Integers of x's shape without `dim`, each from 0 to n - 1, or `ignore_index`.
        ignore_index: A row with this index is not read. It gives 0 for both results, and no gradient.
        return_entropy: Return the log-probabilities and `masked_entropy`, for the same work.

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
    """The entropy of each row of `masked_softmax`, in nats and in at least float32, from one read of x.

    A row with nothing kept has entropy 0.

    Args:
        x, mask, lengths, scale, dim: As in `masked_softmax`.

    >>> gradops.masked_entropy(torch.zeros(3, 4), lengths=[4, 2, 1])
    tensor([1.3863, 0.6931, 0.0000])
    """
    numbers, dtype = numbers_of(x, None, mask, lengths, scale, dim, 0)
    return numbers.entropy.to(dtype)
