"""A call that is one launch is repeated without its checks, but only where nothing else has changed."""

import ctypes
from functools import partial

import pytest
import torch
from support.public_calls import CALLS

import gradops
from gradops._core import replay
from gradops._core.cases import Draw
from gradops.testing.accuracy import sliced, transposed
from gradops.testing.compare import results_of
from gradops.testing.samples import declared_cases

assert_equal = partial(torch.testing.assert_close, rtol=0, atol=0, equal_nan=True)


@pytest.fixture
def second(monkeypatch):
    """A function that copies its second argument by a pretended launch, and counts its slow calls."""
    monkeypatch.setattr(torch.Tensor, "is_cuda", True, raising=False)

    @replay.replayable
    def function(x, y, *, option=None):
        function.slow_calls += 1
        source = y.resolve_neg().contiguous()
        out, size = torch.empty_like(source), source.nbytes
        operands = [out.data_ptr(), x.data_ptr(), None, source.data_ptr()]

        def run(operands):
            ctypes.memmove(operands[0], operands[-1], size)

        for _ in range(1 + (option == "twice")):
            run(operands)
            if replay.log.launches is not None:
                replay.log.launches.append((run, operands))
        return out

    function.slow_calls = 0
    return function


def pair(seed=0):
    draw = Draw("cpu", seed=seed)
    return draw.normal(4, 4), draw.normal(4, 4)


@pytest.mark.parametrize("shape", [(4, 4), (3,), ()])
def test_a_like_call_is_replayed_on_its_own_values(second, shape):
    for seed in range(3):
        y = Draw("cpu", seed=seed).normal(*shape)
        assert_equal(second(torch.ones(4, 4), y), y)
    assert second.slow_calls == 1


OTHER_TENSORS = {
    "shape": lambda y: y.view(2, 8),
    "strides": transposed,
    "type": lambda y: y.view(torch.int32),
    "alignment": lambda y: torch.cat([y.new_ones(1), y.flatten()])[1:].view_as(y),
    "lazy sign": torch._neg_view,
    "gradient": lambda y: y.requires_grad_(),
}


@pytest.mark.parametrize("change", OTHER_TENSORS.values(), ids=OTHER_TENSORS)
def test_another_kind_of_tensor_is_not(second, change):
    second(*pair())
    x, y = pair(1)
    assert_equal(second(x, y := change(y)), y)
    assert second.slow_calls == 2


def test_constants_that_are_equal_but_not_the_same_are_told_apart(second):
    options = [None, 0, False, 0.0, -0.0, "0.0", 1, True, 1.0]
    for option in options * 2:
        second(*pair(), option=option)
    assert second.slow_calls == len(options)


@pytest.mark.parametrize("mode", [lambda: gradops.backend("reference"), torch.autograd.forward_ad.dual_level])
def test_another_mode_is_not_replayed(second, mode):
    second(*pair())
    with mode():
        second(*pair())
    assert second.slow_calls == 2


def test_copies_aliases_and_several_launches_are_never_recorded(second):
    x, y = pair()
    for _ in range(2):
        second(x, sliced(y))
        second(x, x)
        second(x, y, option="twice")
    assert second.slow_calls == 6


def test_scripts_are_bounded(second):
    for option in [*range(replay.MOST_OUTLINES + 1), 0]:
        second(*pair(), option=option)
    assert second.slow_calls == replay.MOST_OUTLINES + 2


@pytest.mark.parametrize("sample", declared_cases("SAMPLES"), ids=lambda sample: sample.name)
def test_repeated_calls_agree_with_those_that_train(gpu, sample):
    for seed in range(4):  # a call compiles, a call records, and the rest replay
        inputs = sample.inputs(Draw(gpu, seed=seed))
        learning = [each.clone().requires_grad_(each.is_floating_point()) for each in inputs]
        assert_equal(sample.function(*inputs), sample.function(*learning))


ONE_LAUNCH = "soft_rank soft_sort isotonic_regression masked_softmax masked_log_softmax linear_scan"
ONE_LAUNCH += " discounted_cumsum gae soft_histogram gather select"


@pytest.mark.parametrize("name", ONE_LAUNCH.split())
def test_a_replay_skips_the_operator_and_can_be_captured(gpu, name, monkeypatch):
    function = CALLS[name].function
    inputs, others = (CALLS[name].inputs(Draw(gpu, seed=seed), 4, 11) for seed in (0, 1))
    function(*inputs)
    expected, graph = function(*others), torch.cuda.CUDAGraph()
    monkeypatch.delattr(gradops.kit.Operator, "__call__")
    with torch.cuda.graph(graph):
        captured = function(*inputs)
    for each, other in zip(inputs, others, strict=True):
        each.copy_(other)
    graph.replay()
    assert_equal(results_of(captured), results_of(expected))
