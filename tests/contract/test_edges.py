"""Sizes 0 and 1, and lazy views."""

import pytest
import torch
from support.records import INFOS, is_declared_refusal

import gradops
from gradops._core.cases import Draw
from gradops._core.info import varied
from gradops.testing.compare import check_call, first_lines
from gradops.testing.samples import built_in_sample

SIZED = [
    pytest.param(info, recipe, id=f"{info.name}-{recipe.name}", marks=[pytest.mark.slow] * (place > 1))
    for info in INFOS.values()
    for place, recipe in enumerate(map(varied, [info.usual, info.full, *info.others]))
    if {"items", "length"} <= set(recipe.sizes)
]


def refusal_of(sample):
    """Found on the CPU, since a GPU's refusal of a value would end the process."""
    try:
        with gradops.backend("reference"):
            sample.function(*sample.inputs(Draw("cpu")))
    except (ValueError, IndexError) as error:
        return first_lines(error, 1)


@pytest.mark.parametrize(("info", "recipe"), SIZED)
def test_sizes_zero_and_one(kernels, info, recipe):
    for items, length in (0, 3), (3, 0), (0, 0), (1, 1), (3, 1), (1, 3):
        sample = built_in_sample(info, recipe.resized(items=items, length=length))
        if refusal := refusal_of(sample):
            assert is_declared_refusal(info, refusal), (sample.name, refusal)
        else:
            inputs = sample.inputs(Draw(kernels.device))
            check_call(sample.function, inputs, names=sample.names, twice=not kernels.interpreted)


def test_lazy_views_are_resolved(device):
    x = torch.complex(*Draw(device).normal(2, 5)).conj().imag
    assert x.is_neg()
    assert torch.equal(gradops.discounted_cumsum(x, 0.5), gradops.discounted_cumsum(x.resolve_neg(), 0.5))
