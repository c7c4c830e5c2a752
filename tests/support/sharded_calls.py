"""Calls of every public function, with the dimensions along which they should stay sharded."""

from functools import partial
from typing import Any, NamedTuple

import torch

import gradops
from gradops._core.cases import Draw
from gradops.compat import soft_dtw_cuda, tcop, torch_discounted_cumsum, torch_discounted_cumsum_nd, torchsort


class Call(NamedTuple):
    """`pattern` names each input's dimensions and the result's, as in einsum. A dot is not a batch."""

    function: Any
    pattern: str
    inputs: list

    @property
    def letters(self):
        return sorted({each for each in self.pattern if each.isalpha()})

    def dims(self, letter):
        """Where each input has that letter, and last the result; None if it has not."""
        words = self.pattern.replace("->", ",").split(",")
        return [word.index(letter) if letter in word else None for word in words]


def by_name(function, names, **options):
    return lambda *inputs: function(**dict(zip(names.split(), inputs, strict=True)), **options)


def calls(device):
    """On three ranks, batches of 5 are uneven, and those of 4, 2 and 1 leave a rank empty.

    Other sizes agree with those of shards, to catch an argument that is read by its local shape.
    """
    draw = Draw(device, torch.float64)
    normal, flags, integers, positive = draw.normal, draw.flags, draw.integers, partial(draw.uniform, low=0.5)
    series = [normal(5, 4, 2), normal(5, 3, 2), integers(5, low=1, high=5), integers(5, low=1, high=4)]
    ragged = "x y x_lengths y_lengths"
    return {
        "soft_rank": Call(
            by_name(gradops.soft_rank, "x strength mask", dim=1),
            "a.b,a..,.->a.b",
            [normal(9, 3, 4), positive(9, 1, 1), torch.tensor([1, 0, 1], device=device)],
        ),
        "soft_sort": Call(
            by_name(gradops.soft_sort, "x strength mask", dim=0, regularization="kl"),
            ".a,,.a->.a",
            [normal(6, 4), positive(), flags(6, 4)],
        ),
        "soft_quantile": Call(
            by_name(gradops.soft_quantile, "x q", strength=2.0), "ab.,.->.ab", [normal(5, 2, 6), positive(2)]
        ),
        "soft_quantile-number": Call(
            partial(gradops.soft_quantile, q=0.3, dim=0, keepdim=True), ".a->.a", [normal(6, 4)]
        ),
        "soft_topk_mask": Call(
            partial(gradops.soft_topk_mask, dim=1), "a.b,ab->a.b", [normal(5, 4, 2), 3 * positive(5, 2)]
        ),
        "spearman": Call(
            by_name(gradops.spearman, "prediction target strength"),
            "ab.,a..,.b.->ab",
            [normal(5, 2, 6), normal(5, 1, 6), positive(1, 2, 1)],
        ),
        "isotonic_regression": Call(
            by_name(gradops.isotonic_regression, "y weight"), "a.,a.->a.", [normal(1, 6), positive(1, 6)]
        ),
        "masked_softmax": Call(
            by_name(gradops.masked_softmax, "x mask lengths scale", causal=True),
            "abq.,a.q.,a,.b..->abq.",
            [normal(4, 2, 5, 7), flags(4, 1, 5, 7), integers(4, low=2, high=9), positive(1, 2, 1, 1)],
        ),
        "masked_softmax-more-queries": Call(
            partial(gradops.masked_softmax, causal=True), "q.->q.", [normal(5, 3)]
        ),
        "masked_softmax-list": Call(
            partial(gradops.masked_softmax, lengths=[1, 2, 3, 0, 2]), "ab.->ab.", [normal(5, 5, 3)]
        ),
        "masked_log_softmax": Call(
            by_name(gradops.masked_log_softmax, "x lengths", dim=0, fill_value=0.0),
            ".ab,.b->.ab",
            [normal(3, 2, 5), integers(1, 5, high=4)],
        ),
        "linear_scan": Call(
            by_name(gradops.linear_scan, "gates x initial", dim=1),
            "..b,a.b,a.->a.b",
            [positive(1, 1, 4), normal(5, 3, 4), normal(5, 1)],
        ),
        "discounted_cumsum": Call(
            by_name(gradops.discounted_cumsum, "x discount dones", reverse=True),
            "a.,,a.->a.",
            [normal(4, 6), positive(), flags(4, 6, true=0.2)],
        ),
        "gae": Call(
            by_name(gradops.gae, "rewards values next_values terminated lam", dim=0, differentiable=True),
            ".a,.a,.a,.a,->.a",
            [normal(6, 4), normal(6, 4), normal(6, 4), flags(6, 4, true=0.2), positive()],
        ),
        "soft_histogram": Call(
            by_name(gradops.soft_histogram, "x weight", bins=5, low=-1, high=1, dim=0),
            "na,n.->a.",
            [normal(5, 4), normal(5, 1)],
        ),
        "soft_histogram-all": Call(
            by_name(gradops.soft_histogram, "x weight", bins=5, low=-1, high=1),
            "nm,->.",
            [normal(5, 4), normal()],
        ),
        "histogram_loss": Call(partial(gradops.histogram_loss, bins=7), "..,.->", [normal(4, 2), normal(5)]),
        "embedding_histogram_loss": Call(
            partial(gradops.embedding_histogram_loss, bins=7), "..,.->", [normal(7, 4), integers(7, high=2)]
        ),
        "gather-table": Call(gradops.gather, ".d,ab->abd", [normal(6, 5), integers(4, 2, high=6)]),
        "gather-batched": Call(
            partial(gradops.gather, dim=-2, batch_dims=-1, fill_value=0),
            "pm.s,pz->pmzs",
            [normal(5, 2, 3, 4), integers(5, 4, low=-1, high=3)],
        ),
        "select": Call(gradops.select, "ab.,ab->ab", [normal(5, 2, 3), integers(5, 2, high=3)]),
        "select-list": Call(partial(gradops.select, index=[2, 0, 1, 1, 2]), "a.->a", [normal(5, 3)]),
        "soft_dtw": Call(by_name(gradops.soft_dtw, ragged, band=1), "a..,a..,a,a->a", series),
        "soft_dtw_divergence": Call(
            partial(gradops.soft_dtw_divergence, y_lengths=[3, 1, 2, 3], metric="cosine"),
            "...,a..->a",
            [normal(1, 4, 2), normal(4, 3, 2)],
        ),
        "soft_dtw_alignment": Call(
            gradops.soft_dtw_alignment, "a..,...->a..", [normal(2, 4, 2), normal(1, 3, 2)]
        ),
        "soft_dtw_pairwise": Call(
            by_name(gradops.soft_dtw_pairwise, ragged, divergence=True),
            "a..,b..,a,b->ab",
            [series[0], series[1][:4], series[2], series[3][:4]],
        ),
        "soft_dtw_from_cost": Call(
            by_name(gradops.soft_dtw_from_cost, "cost x_lengths"),
            "a..,a->a",
            [normal(4, 3, 2), integers(4, low=1, high=4)],
        ),
        "nn.SpearmanLoss": Call(
            gradops.nn.SpearmanLoss(reduction="none").forward, "a.,a.->a", [normal(5, 4), normal(5, 4)]
        ),
        "compat.torchsort": Call(torchsort.soft_rank, "a.->a.", [normal(5, 4)]),
        "compat.tcop": Call(
            partial(tcop.MaskedSoftmax.apply, scale=0.5),
            "ah..,a.->ah..",
            [normal(5, 2, 3, 4), integers(5, 3, high=5)],
        ),
        "compat.torch_discounted_cumsum": Call(
            torch_discounted_cumsum.discounted_cumsum_right, "a.,a->a.", [normal(5, 4), positive(5)]
        ),
        "compat.torch_discounted_cumsum_nd": Call(
            torch_discounted_cumsum_nd.discounted_cumsum, "a.->a.", [normal(5, 4)]
        ),
        "compat.soft_dtw_cuda": Call(
            soft_dtw_cuda.SoftDTW(False, normalize=True, bandwidth=1).forward, "a..,a..->a", series[:2]
        ),
    }
