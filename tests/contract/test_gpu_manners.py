"""Streams, graphs, synchronisation and races. These need a real GPU."""

from functools import partial

import pytest
import torch
from support import step
from support.records import INFOS, usual

import gradops
from gradops._core.cases import Draw
from gradops.testing.compare import differentiable
from gradops.testing.recurrences import RECURRENCE_SAMPLES
from gradops.testing.samples import built_in_samples

assert_equal = partial(torch.testing.assert_close, rtol=0, atol=0, equal_nan=True)


def for_samples(samples):
    return pytest.mark.parametrize("sample", [*samples, *RECURRENCE_SAMPLES], ids=lambda sample: sample.name)


for_every_sample = for_samples(built_in_samples())


def overwrite(inputs, others):
    for each, other in zip(inputs, others, strict=True):
        each.detach().copy_(other)


@for_every_sample
def test_a_graph_replays_on_new_values(gpu, sample):
    inputs, others = (differentiable(sample.inputs(Draw(gpu, seed=seed))) for seed in (0, 1))
    expected, graph = step(sample.function, others), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = step(sample.function, inputs)
    overwrite(inputs, others)
    graph.replay()
    assert_equal(captured, expected)


@pytest.fixture
def forbid_waiting():
    yield partial(torch.cuda.set_sync_debug_mode, "error")
    torch.cuda.set_sync_debug_mode("default")


@for_every_sample
def test_the_host_never_waits(gpu, sample, forbid_waiting):
    inputs = differentiable(sample.inputs(Draw(gpu)))
    forbid_waiting()
    (out, *_), _ = step(sample.function, inputs)
    with pytest.raises(RuntimeError, match="synchronizing"):  # the control
        out.cpu()


@for_samples(map(usual, INFOS.values()))
def test_a_side_stream_is_followed(gpu, sample):
    inputs, others = (differentiable(sample.inputs(Draw(gpu, seed=seed))) for seed in (0, 1))
    expected, side = step(sample.function, others), torch.cuda.Stream()
    with torch.cuda.stream(side):
        torch.cuda.synchronize()
        step(sample.function, differentiable(inputs))  # a first allocation would wait for the whole device
        torch.cuda._sleep(200_000_000)  # a kernel on another stream would now run first, on the old values
        overwrite(inputs, others)
        found = step(sample.function, inputs)
    side.synchronize()
    assert_equal(found, expected)


@for_every_sample
def test_bits_repeat_on_a_busy_gpu(gpu, sample):
    inputs = differentiable(sample.inputs(Draw(gpu)))
    expected, side, load = step(sample.function, inputs), torch.cuda.Stream(), Draw(gpu).normal(2048, 2048)
    for _ in range(10):
        with torch.cuda.stream(side):
            load @ load
        assert_equal(step(sample.function, inputs), expected)


def test_small_draws_are_those_of_the_cpu(gpu):
    for draw in (lambda each: each.normal(3, 5)), (lambda each: each.uniform(7, low=-0.3)):
        assert torch.equal(draw(Draw(gpu, seed=4)).cpu(), draw(Draw("cpu", seed=4)))


def test_a_cached_launch_notices_a_misaligned_pointer(gpu):
    storage = Draw(gpu).normal(4 * 1024 + 1)
    for x in [storage[:-1].view(4, -1), storage[1:].view(4, -1)] * 2:
        torch.testing.assert_close(gradops.masked_softmax(x), x.softmax(-1))
