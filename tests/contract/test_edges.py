"""Sizes 0 and 1, and the inputs that must be refused."""

import pytest
import torch

import gradops
from gradops._core.cases import Draw
from gradops.testing.compare import check_call
from gradops.testing.samples import declared_cases

ALONG_A_DIM = {
    "soft_rank": gradops.soft_rank,
    "soft_sort": lambda x: gradops.soft_sort(x, regularization="kl", mask=x > -1),
    "soft_topk_mask": lambda x: gradops.soft_topk_mask(x, 0.5),
    "soft_quantile": lambda x: gradops.soft_quantile(x, 0.5, strength=1.0),
    "soft_quantile-default": lambda x: gradops.soft_quantile(x, 0.5, mask=x > -1),
    "spearman": lambda x: gradops.spearman(x.T, (x * x).T, 0),
    "isotonic_regression": gradops.isotonic_regression,
    "masked_softmax": lambda x: gradops.masked_softmax(x, causal=True),
    "masked_log_softmax": lambda x: gradops.masked_log_softmax(x, x > 0, scale=x.sum(-1, keepdim=True)),
    "linear_scan": lambda x: gradops.linear_scan(x.sum(-1, keepdim=True) / 9, x, initial=x.sum(-1)),
    "gae": lambda x: sum(gradops.gae(x, x * x, -x, x > 1, dim=-1, lam=x / 9, differentiable=True)),
    "discounted_cumsum": lambda x: gradops.discounted_cumsum(x, x / 9, reverse=True, dones=x > 1),
    "soft_histogram": lambda x: gradops.soft_histogram(x, 4, -1, 1, weight=x, dim=-1),
    "histogram_loss": lambda x: gradops.histogram_loss(x, -x),
    "embedding_histogram_loss": lambda x: gradops.embedding_histogram_loss(x, torch.arange(len(x)) // 2),
    "gather": lambda x: gradops.gather(x, [0, 0], dim=-1, fill_value=1),
}


@pytest.mark.parametrize("function", ALONG_A_DIM.values(), ids=ALONG_A_DIM)
@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 0), (1, 1), (3, 1), (1, 3)], ids=str)
def test_sizes_zero_and_one(kernels, function, shape):
    check_call(function, [Draw(kernels.device).normal(*shape)])


@pytest.mark.parametrize("refusal", declared_cases("REFUSALS"), ids=lambda refusal: refusal.message)
def test_bad_input_is_refused(refusal):
    with pytest.raises(refusal.error, match=refusal.message):
        refusal.call()


def test_lazy_views_are_resolved(device):
    x = torch.complex(*Draw(device).normal(2, 5)).conj().imag
    assert x.is_neg()
    assert torch.equal(gradops.discounted_cumsum(x, 0.5), gradops.discounted_cumsum(x.resolve_neg(), 0.5))
