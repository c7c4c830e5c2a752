"""Streams, graphs, synchronisation and very large tensors. These need a real GPU."""

import math

import pytest
import torch

import gradops
from gradops.kit.cases import Draw
from gradops.kit.operator import declared_cases
from gradops.testing.compare import differentiable


@pytest.mark.parametrize("sample", declared_cases("SAMPLES"), ids=lambda sample: sample.name)
def test_a_graph_replays_on_new_values(gpu, sample):
    """Capture happens on a side stream and fails on any synchronisation."""
    inputs, others = (
        differentiable(sample.inputs(Draw(gpu))),
        differentiable(sample.inputs(Draw(gpu, seed=1))),
    )

    def step(inputs):
        out = sample.function(*inputs)
        wanted = [each for each in inputs if each.requires_grad]
        return out.detach(), torch.autograd.grad(out, wanted, out.detach().cos(), materialize_grads=True)

    expected, graph = step(others), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = step(inputs)
    for each, other in zip(inputs, others, strict=True):
        each.detach().copy_(other)
    graph.replay()
    torch.testing.assert_close(captured, expected, rtol=0, atol=0, equal_nan=True)


def test_small_draws_are_those_of_the_cpu(gpu):
    for draw in (lambda each: each.normal(3, 5)), (lambda each: each.uniform(7, low=-0.3)):
        assert torch.equal(draw(Draw(gpu, seed=4)).cpu(), draw(Draw("cpu", seed=4)))


def test_a_cached_launch_notices_a_misaligned_pointer(gpu):
    storage = Draw(gpu).normal(4 * 1024 + 1)
    for x in [storage[:-1].view(4, -1), storage[1:].view(4, -1)] * 2:
        torch.testing.assert_close(gradops.masked_softmax(x), x.softmax(-1))


def test_tensors_past_two_to_the_31(gpu):
    if torch.cuda.mem_get_info()[0] < 50 * 2**30:
        pytest.skip("needs 50 GiB of free GPU memory")
    x = torch.empty(2**24 + 2, 128, dtype=torch.float16, device=gpu).normal_()
    for function in (
        gradops.soft_rank,
        gradops.masked_softmax,
        lambda x: gradops.discounted_cumsum(x, 0.9),
        lambda x: gradops.gae(x, x, x, x > 2, dim=-1)[1],
        lambda x: gradops.soft_histogram(x, 4, -1, 1, dim=-1),
    ):
        torch.testing.assert_close(function(x)[-2:].clone(), function(x[-2:].clone()))
        torch.cuda.empty_cache()
    for view in x, x.view(-1):  # as long columns, and as one row
        end = gradops.discounted_cumsum(view, 0.5, 0)[-10:].clone()
        torch.testing.assert_close(end, gradops.discounted_cumsum(view[-100:], 0.5, 0)[-10:])
        start = gradops.discounted_cumsum(view, 0.5, 0, reverse=True)[:10].clone()
        torch.testing.assert_close(start, gradops.discounted_cumsum(view[:100], 0.5, 0, reverse=True)[:10])
        # The mean of exp(x) is exp(1/2).
        log_total = view[-10:] - gradops.masked_log_softmax(view, dim=0)[-10:].float()
        torch.testing.assert_close(
            log_total, torch.full_like(log_total, math.log(len(view)) + 0.5), rtol=0, atol=0.02
        )
    assert gradops.soft_histogram(x, 4, -1, 1).sum().item() == pytest.approx(x.numel(), rel=1e-6)
    torch.cuda.empty_cache()
