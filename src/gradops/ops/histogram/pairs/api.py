"""The histogram loss of embeddings."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from gradops._core.arguments import as_float, as_labels, as_tensor, exceeds, on_device_of, widest_float
from gradops._core.distributed.collectives import Group, as_group
from gradops._core.distributed.labels import Call, Labels
from gradops._core.distributed.sharding import Function, on_shards, shardable
from gradops.ops.histogram.arguments import as_bins
from gradops.ops.histogram.pairs.groups import batch_of_group
from gradops.ops.histogram.pairs.operator import cross_loss, pair_loss
from gradops.ops.histogram.sharding import refuse_group

# On the GPU, the pairs of 64 embeddings with all others must fit one counter's 32 whole bits.
MOST_EMBEDDINGS = 2**26


def _without_group(function: Function, call: Call, labels: Mapping[str, Labels], out: Labels) -> Any:
    refuse_group(call)
    return on_shards(function, call, labels, out)


@shardable(_without_group, embeddings="", labels="", references="", reference_labels="", out="")
def embedding_histogram_loss(
    embeddings: Tensor,
    labels: Tensor | Sequence[int],
    *,
    bins: int = 101,
    group: Group | None = None,
    references: Tensor | None = None,
    reference_labels: Tensor | Sequence[int] | None = None,
) -> Tensor:
    """`histogram_loss` of the cosine similarities of all pairs, positive where the labels are equal.

    It works tile by tile, so both passes need memory linear in the batch size. A batch with no positive or
    no negative pair gives 0. A zero vector has similarity 0 to everything, and gradient 0.

    Args:
        embeddings: Of shape (B, d). They need not be normalised.
        labels: A tensor of shape (B,) in any real type, on the embeddings' device or the CPU, or a sequence
            of ints. Labels are compared without rounding.
        bins: The number of nodes from -1 to 1.
        group: As in `histogram_loss`. Pairs across ranks count too, and B may differ between ranks.
        references: Of shape (M, d), such as a memory bank or a second modality. The pairs are then each
            embedding with each reference. They get a gradient too.
        reference_labels: One for each reference. They must be given with `references`.

    Examples:
        >>> embeddings = torch.tensor([[1.0, 0.0], [0.0, 1.0], [-1.0, 1.0]])
        >>> gradops.embedding_histogram_loss(embeddings, [0, 0, 1])
        tensor(0.5000)
    """
    shape = as_tensor("embeddings", embeddings).shape
    if len(shape) != 2:
        is_swapped = isinstance(labels, Tensor) and labels.ndim == 2 and labels.shape[:1] == shape
        hint = "; the embeddings come first, then the labels" if is_swapped else ""
        raise ValueError(f"embeddings must have shape (B, d), got {tuple(shape)}{hint}")
    x = _as_vectors("embeddings", embeddings)
    labels = as_labels(x, labels)
    bins, group = as_bins(bins), None if group is None or x.is_meta else as_group(group)
    if references is None and reference_labels is None:
        if group is not None:
            x, labels = batch_of_group(x, labels, bins, False, group)
        loss, _slopes = pair_loss(x, labels, bins)
        return loss

    others, other_labels = _as_references(x, references, reference_labels)
    dtype = torch.promote_types(x.dtype, others.dtype)
    x, others = x.to(dtype), others.to(dtype)
    if group is not None:
        x, labels = batch_of_group(x, labels, bins, True, group)
        others, other_labels = batch_of_group(others, other_labels, bins, True, group)
    if labels.dtype != other_labels.dtype:
        are_floats = labels.is_floating_point() or other_labels.is_floating_point()
        dtype = widest_float(x.device) if are_floats else torch.int64
        labels, other_labels = labels.to(dtype), other_labels.to(dtype)
    loss, *_by_products = cross_loss(x, labels, others, other_labels, bins)
    return loss


def _as_vectors(name: str, vectors: Tensor) -> Tensor:
    if exceeds(vectors.shape[0], MOST_EMBEDDINGS):
        raise ValueError(f"{name} must have at most {MOST_EMBEDDINGS} rows, got {vectors.shape[0]}")
    return as_float(name, vectors)


def _as_references(x: Tensor, references: Any, labels: Any) -> tuple[Tensor, Tensor]:
    if references is None:
        raise ValueError("references must be given with reference_labels, got None")
    references = on_device_of(x, "references", as_tensor("references", references))
    if references.ndim != 2 or references.shape[1] != x.shape[1]:
        raise ValueError(
            f"references must have shape (M, {x.shape[1]}), as wide as the embeddings, "
            f"got {tuple(references.shape)}"
        )
    if labels is None:
        raise ValueError(
            "reference_labels must be given with references, got None. "
            "If each reference has the label of the embedding in its row, pass `reference_labels=labels`"
        )
    others = _as_vectors("references", references)
    return others, as_labels(others, labels, "reference_labels")
