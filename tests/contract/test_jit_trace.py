"""A trace made at one size is right at others."""

import io

import numpy as np
import pytest
import torch
from support import needs_torchscript, runner_of
from support.records import INFOS, for_each, usual
from support.wrappers import WRAPPERS

import gradops
from gradops._core.cases import Draw
from gradops.ops.softmax.operator import softmax
from gradops.testing.compare import run_with_gradients

pytestmark = [
    needs_torchscript,
    pytest.mark.filterwarnings("ignore:.*torch.jit.* is (deprecated|not supported)"),
]


def traced(function, *example):
    """Traced, saved and loaded."""
    file = io.BytesIO()
    torch.jit.save(torch.jit.trace(lambda *inputs: function(*inputs), example), file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


@for_each([*INFOS.values(), *WRAPPERS])
def test_everything_public(device, info):
    draw, first = Draw(device), usual(info, 1, 4)
    replay = traced(first.function, *first.inputs(draw))
    for sizes in (1, 4), (3, 9), (5, 2):
        inputs = usual(info, *sizes).inputs(draw)
        torch.testing.assert_close(*[run_with_gradients(each, inputs) for each in (replay, first.function)])


def test_the_strides_of_the_example_are_not_kept():
    x, mask = torch.zeros(2, 3), torch.tensor([[1, 1, 0], [1, 0, 0]])
    replay = traced(gradops.masked_softmax, x, mask[:1].expand(2, 3))
    assert replay(x, mask).tolist() == [[0.5, 0.5, 0], [1, 0, 0]]


def test_numpy_numbers_infinities_and_lists_of_sizes():
    def function(x):
        return gradops.masked_log_softmax(x, lengths=[1, x.shape[1]], scale=np.float32(2))

    x = Draw("cpu").normal(2, 5)
    torch.testing.assert_close(traced(function, torch.zeros(2, 3))(x), function(x))


def test_a_forced_backend_is_kept(monkeypatch):
    with gradops.backend("reference"):
        replay = traced(gradops.masked_softmax, torch.zeros(2))
    monkeypatch.setattr(runner_of(softmax), "kernels", {})
    replay(torch.zeros(2))
    assert [forced for forced, _ in runner_of(softmax).kernels] == ["reference"]


def test_what_a_trace_cannot_hold_is_refused():
    with pytest.raises(TypeError, match=r"under torch\.jit\.trace, gather takes only .* got complex"):
        traced(lambda x: gradops.gather(x, [0], fill_value=1j), torch.zeros(2, dtype=torch.complex64))
