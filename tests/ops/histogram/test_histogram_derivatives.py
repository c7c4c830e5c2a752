"""Forward mode and second derivatives are right, and do not run on the references."""

from functools import partial

import pytest
import torch

import gradops
from gradops._core.cases import Draw
from gradops._core.tolerance import TOLERANCES
from gradops.ops.histogram import reference
from gradops.ops.histogram.pairs import reference as pairs_reference
from gradops.testing.compare import assert_close

LABELS, REFERENCE_LABELS = [n % 3 for n in range(18)], [n % 4 for n in range(21)]

# Each takes two tensors of these shapes.
CALLS = {
    "weights": (lambda x, w: gradops.soft_histogram(x, 5, -1, 1.5, weight=w, dim=1), (2, 19), (2, 19)),
    "many bins": (
        lambda x, w: gradops.soft_histogram(x, 300, -1, 1.5, weight=w, window="cubic"),
        (19,),
        (19,),
    ),
    "range": (lambda x, low: gradops.soft_histogram(x, 20, low - 3, 1.5, window="cubic"), (19,), ()),
    "joint": (
        partial(gradops.soft_joint_histogram, bins=(5, 6), low=-1, high=1.5, window="cubic"),
        (33,),
        (33,),
    ),
    "information": (partial(gradops.mutual_information, bins=(4, 5), dim=1), (2, 33), (2, 33)),
    "normalized": (
        partial(gradops.mutual_information, bins=3, window="linear", normalized=True),
        (40,),
        (40,),
    ),
    "loss": (partial(gradops.histogram_loss, bins=7), (19,), (40,)),
    "loss in a range": (partial(gradops.histogram_loss, bins=7, low=-1, high=1.5), (19,), (20,)),
    "embeddings": (lambda x, y: gradops.embedding_histogram_loss(x + y, LABELS, bins=7), (18, 3), (1, 3)),
    "references": (
        lambda x, y: gradops.embedding_histogram_loss(
            x, LABELS, bins=7, references=y, reference_labels=REFERENCE_LABELS
        ),
        (18, 3),
        (21, 3),
    ),
}


def higher_derivatives(function, inputs, directions):
    """Forward mode, and the product with a Hessian in three ways."""

    def loss(*given):
        return function(*given).sin().sum()

    def tangent(*given):
        return torch.func.jvp(loss, given, directions)[1]

    out, moved = torch.func.jvp(function, inputs, directions)
    assert torch.equal(out, function(*inputs))
    both = (0, 1)
    return [
        moved,
        *torch.autograd.functional.vhp(loss, inputs, directions)[1],
        *torch.func.jvp(torch.func.grad(loss, both), inputs, directions)[1],
        *torch.func.grad(tangent, both)(*inputs),
    ]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("name", CALLS)
def test_they_match_the_reference_without_running_it(kernels, name, dtype, monkeypatch):
    (function, *shapes), draw = CALLS[name], Draw(kernels.device, dtype)
    inputs, directions = (tuple(draw.normal(*shape) for shape in shapes) for _ in range(2))
    with gradops.backend("reference"):
        expected = higher_derivatives(
            function, *[tuple(x.cpu().double() for x in each) for each in (inputs, directions)]
        )

    monkeypatch.delattr(reference, "place")
    monkeypatch.delattr(pairs_reference, "place")
    for number, (ours, right) in enumerate(
        zip(higher_derivatives(function, inputs, directions), expected, strict=True)
    ):
        assert_close(f"derivative {number}", ours, right, TOLERANCES[dtype][1])


@pytest.mark.parametrize("name", CALLS)
def test_they_match_finite_differences(name):
    (function, *shapes), draw = CALLS[name], Draw("cpu", torch.float64)
    inputs = [draw.normal(*shape).requires_grad_() for shape in shapes]
    check = partial(torch.autograd.gradgradcheck, fast_mode=True, check_fwd_over_rev=True)
    assert check(function, inputs)

    def gradient(*given):
        return torch.autograd.grad(function(*given).sin().sum(), given, create_graph=True)

    assert torch.autograd.gradgradcheck(gradient, inputs, fast_mode=True)  # the third
