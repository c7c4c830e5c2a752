"""DTensor logits that are sharded along `dim` stay so. Their ranks exchange five numbers for each row.

The shards of a row are the outcomes of a smaller softmax. So a log-probability is that of its shard plus that
within it, and the entropy is that of the shards plus the mean of theirs.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from gradops import kit
from gradops.ops.softmax.api import masked_softmax
from gradops.ops.softmax.log_prob.operator import require_in_range
from gradops.ops.softmax.log_prob.reference import PEAK
from gradops.ops.softmax.log_prob.rows import numbers_of
from gradops.ops.softmax.reference import exponents_of

_IGNORED = -1


def joining_shards(
    function: Callable[..., Any], call: dict[str, Any], labels: Mapping[str, Any], out: Any
) -> Any:
    x, mask, dim = call["x"], call["mask"], call["dim"] % call["x"].ndim
    if not (axes := _axes_along(x, dim)):
        return kit.on_shards(function, call, labels, out)
    shard, shards = 0, 1
    for axis in axes:
        size = x.device_mesh.size(axis)
        shard, shards = shard * size + x.device_mesh.get_local_rank(axis), shards * size
    length, ignore_index, dtypes = x.shape[dim], call.get("ignore_index", _IGNORED), []

    def send(x: Tensor, columns: Tensor, index: Any, mask: Any, lengths: Any, scale: Any) -> Tensor:
        """As (..., shards, 5), with zeros for the other shards, so that the ranks' sum holds them all."""
        first, chosen, is_own = columns[:1].sum(), None, False
        if lengths is not None:
            lengths = kit.as_index(x, "lengths", lengths).long().clamp(min=0) - first
        if index is not None:
            chosen, is_own = _within(
                kit.as_index(x, "index", index).long(), first, len(columns), length, ignore_index
            )
        numbers, dtype = numbers_of(x, chosen, mask, lengths, scale, dim, _IGNORED)
        dtypes.append(dtype)
        owns, peak = torch.zeros_like(numbers.entropy) + is_own, numbers.summary.detach()[..., PEAK]
        sent = owns, torch.where(owns > 0, numbers.log_prob, 0), numbers.entropy, numbers.log_total, peak
        return torch.nn.functional.pad(torch.stack(sent, -1).unsqueeze(-2), (0, 0, shard, shards - 1 - shard))

    def join(sent: Tensor, index: Any, scale: Any) -> Any:
        owns, log_probs, entropies, log_totals, peaks = sent.unbind(-1)
        logits = _logits_of_shards(log_totals, peaks, scale, dim)
        if index is not None:  # a row that no shard owns is ignored, or out of range
            is_ignored = kit.as_index(sent, "index", index).long() == ignore_index
            index = torch.where(owns.any(-1), owns.argmax(-1), torch.where(is_ignored, _IGNORED, shards))
        among = numbers_of(logits, index, None, None, 1.0, -1, _IGNORED)[0]
        entropy = (among.entropy + (masked_softmax(logits) * entropies).sum(-1)).to(dtypes[0])
        if index is None:
            return entropy
        within = log_probs.sum(-1)
        log_prob = torch.where(within == -math.inf, -math.inf, within + among.log_prob).to(dtypes[0])
        return (log_prob, entropy) if call["return_entropy"] else log_prob

    rules = {**labels, "x": range(x.ndim), "columns": [dim]}
    if mask is not None and mask.ndim:
        rules["mask"] = range(x.ndim) if mask.ndim == x.ndim else [dim]
        if any(axis not in axes for axis in _axes_along(mask, min(dim, mask.ndim - 1))):
            mask = mask.full_tensor()  # or x would be cut further, to match it
    parts = {"index": call.get("index"), "scale": call["scale"]}
    cells = {
        "x": x,
        "columns": torch.arange(length, device=x.device),
        "mask": mask,
        "lengths": call["lengths"],
    }
    sent = kit.on_shards(send, cells | parts, rules, out)
    rules = {"sent": out} | {name: labels[name] for name in parts if name in labels}
    return kit.on_shards(join, {"sent": sent} | parts, rules, out)


def _axes_along(tensor: Tensor, dim: int) -> list[int]:
    """The axes of the mesh that cut this dimension into runs."""
    from torch.distributed.tensor import Shard

    placements = getattr(tensor, "placements", ())
    return [axis for axis, each in enumerate(placements) if type(each) is Shard and each.dim == dim]


def _within(index: Tensor, first: Tensor, count: int, length: int, ignore_index: int) -> tuple[Tensor, Any]:
    """An index that is valid in a shard of so many columns, and whether it is the row's own."""
    if index.is_cpu and not torch.compiler.is_compiling():
        require_in_range(index, length, ignore_index)
    is_own = (index >= first) & (index < first + count) & (index != ignore_index)
    return torch.where((index == ignore_index) | (count == 0), _IGNORED, (index - first) * is_own), is_own


def _logits_of_shards(log_totals: Tensor, peaks: Tensor, scale: Any, dim: int) -> Tensor:
    """Each shard's log-total, measured from the row's peak."""
    if not isinstance(scale, Tensor):
        scale = kit.number_on(peaks.device, kit.as_real("scale", scale))
    scale = (scale.movedim(dim, -1) if scale.ndim else scale).to(peaks.device, peaks.dtype)
    kept = log_totals != -math.inf
    return torch.where(kept, exponents_of(peaks, kept, scale, -1) + log_totals, -math.inf)
