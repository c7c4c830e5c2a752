"""Forward mode and second derivatives: on kernels, and equal to those of the plain-PyTorch definitions."""

from functools import partial
from unittest import mock

import pytest
import torch
from support import INF, NAN, assert_values
from torch.autograd import forward_ad

import gradops
from gradops import isotonic_regression, soft_rank, soft_sort, spearman
from gradops._core.cases import Draw
from gradops._core.signature import Signature
from gradops._core.tolerance import TOLERANCES
from gradops.ops.sort import api, correlation, reference
from gradops.ops.sort import spearman as spearman_module
from gradops.testing.compare import assert_close

CALLS = {
    "rank": lambda x, p, **options: soft_rank(x, **options),
    "rank descending": lambda x, p, **options: soft_rank(x, descending=True, **options),
    "rank learned": lambda x, p, **options: soft_rank(x, strength=p[:, :1] / 4, **options),
    "sort learned": lambda x, p, **options: soft_sort(x, strength=p[:, :1] * 3, **options),
    "spearman": lambda x, p, **options: spearman(x, p.detach().round(decimals=1), **options),
    "spearman learned": lambda x, p, **options: spearman(x, p.detach(), strength=p[:, :1], **options),
}
CALLS = {
    f"{name} {kind}": partial(call, regularization=kind)
    for name, call in CALLS.items()
    for kind in ("l2", "kl")
}
CALLS["isotonic"] = lambda x, p, mask: isotonic_regression(x, weight=p, mask=mask)


def derivatives(call, inputs, tangents):
    """The tangent, and a loss's Hessian times the tangents: backward twice, and forward over backward."""

    def loss(*inputs):
        return (call(*inputs) / 7).sin().sum()

    leaves = [each.clone().requires_grad_() for each in inputs]
    first = torch.autograd.grad(loss(*leaves), leaves, create_graph=True, materialize_grads=True)
    product = sum((grad * tangent).sum() for grad, tangent in zip(first, tangents, strict=True))
    twice = torch.autograd.grad(product, leaves, materialize_grads=True)
    with forward_ad.dual_level():
        duals = [*map(forward_ad.make_dual, leaves, tangents)]
        value, tangent = forward_ad.unpack_dual(call(*duals))
        over = forward_ad.unpack_dual(torch.autograd.grad(loss(*duals), duals[0])[0]).tangent
    assert torch.equal(value, call(*inputs))
    return tangent, *twice, over


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_higher_derivatives_are_the_definitions_and_run_on_kernels(kernels, call):
    for length in (11,) if kernels.interpreted else (60, 1300):
        draw = Draw("cpu")
        x, mask = draw.normal(2, length) + 100, draw.flags(2, length, true=0.9)
        inputs = x.masked_fill(~mask, NAN), draw.uniform(2, length, low=0.5)
        tangents = draw.normal(2, length), draw.normal(2, length)
        with (
            mock.patch.multiple(
                api,
                **{name: getattr(reference, name) for name in ("rank", "rank_in_gaps", "sort", "isotonic")},
            ),
            mock.patch.multiple(
                spearman_module, rank_in_gaps=reference.rank_in_gaps, correlate=correlation.correlate
            ),
        ):
            wide = [[each.double() for each in pair] for pair in (inputs, tangents)]
            expected = derivatives(partial(call, mask=mask), *wide)
        with mock.patch.object(Signature, "call_reference", side_effect=AssertionError):
            moved = [[*map(kernels.tensor, pair)] for pair in (inputs, tangents)]
            found = derivatives(partial(call, mask=kernels.tensor(mask)), *moved)
        for ours, right in zip(found, expected, strict=True):
            assert_close("a derivative", ours.cpu(), right, TOLERANCES[torch.float32][1])


@pytest.mark.parametrize("regularization", ["l2", "kl"])
@pytest.mark.parametrize("learned", [False, True])
def test_padding_with_the_least_number_has_the_derivatives_of_any_far_value(on, regularization, learned):
    def call(x, strength):
        return gradops.soft_rank(x, strength=strength if learned else None, regularization=regularization)

    draw = Draw(on.device)
    x, strength, tangents = draw.normal(14), draw.uniform(1, low=0.3), (draw.normal(14), draw.normal(1))
    x[0] = INF
    near, far = (
        derivatives(call, (x.index_fill(0, on.tensor([3, 7, 8]), pad), strength), tangents)
        for pad in (-1e6, torch.finfo(x.dtype).min)
    )
    for ours, expected in zip(far, near, strict=True):
        assert expected.isfinite().all()
        assert_values(ours, expected.detach().cpu())
