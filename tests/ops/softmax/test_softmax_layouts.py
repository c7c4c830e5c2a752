"""Every kind of tile that the GPU's plans choose, against PyTorch."""

import pytest
import torch

import gradops
from gradops._core.cases import Draw
from gradops.testing.compare import check_against_reference

# As items x length x width.
SHAPES = [
    *[(90_000 // length + 300, length, 1) for length in (3, 13, 20, 39, 61, 101, 301, 1027, 4559, 17_001)],
    *[(300, 50_257, 1), (3, 140_001, 1), (2000, 11, 10), (20, 45, 287), (9, 105, 48), (5, 839, 106)],
    *[(70, 300, 3), (3, 3707, 6), (2, 5003, 141), (1, 20_001, 8), (4, 4, 9001)],
]
INTERPRETED = [(9, 3, 1), (7, 13, 1), (5, 21, 1), (5, 70, 1), (2, 131, 1), (3, 5, 3), (2, 11, 4), (1, 41, 6)]


def expected(x, mask, lengths):
    kept = mask & (torch.arange(x.shape[1], device=x.device)[:, None] < lengths[:, None])
    logs = x.masked_fill(~kept, -1e300).log_softmax(1)
    return logs.exp(), logs[:, 0], -(logs.exp() * logs.masked_fill(~kept, 0)).sum(1)


def ours(x, mask, lengths):
    index = torch.zeros_like(lengths)
    numbers = gradops.masked_log_prob(x, index, mask, lengths=lengths, dim=1, return_entropy=True)
    return gradops.masked_softmax(x, mask, lengths=lengths, dim=1), *numbers


def check(draw, shape):
    items, length, width = shape
    x, mask = draw.normal(items, length + 1, width), draw.flags(1, length, 1, true=0.9)
    lengths, mask[:, 0] = draw.integers(items, width, low=length // 2 + 1, high=length + 2), True
    check_against_reference(
        lambda x: gradops.masked_softmax(x, dim=1), [x[:, 1:].clone()], lambda x: x.softmax(1)
    )
    # Cut so, its rows start elsewhere in a vector than those of the result and the mask.
    check_against_reference(
        lambda x: ours(x[:, :-1], mask, lengths), [x], lambda x: expected(x[:, :-1], mask, lengths)
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_on_a_gpu(gpu, dtype, shape):
    check(Draw(gpu, dtype), shape)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("shape", INTERPRETED, ids=str)
def test_small_shapes(kernels, dtype, shape):
    check(Draw(kernels.device, dtype), shape)
