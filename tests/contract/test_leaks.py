"""A training loop holds no more memory after hundreds of steps than after a few."""

import gc
import sys
import tracemalloc

import numpy as np
import pytest
import torch
from support.records import for_every_function, usual

import gradops
from gradops._core.cases import Draw
from gradops.testing.compare import differentiable, results_of

pytestmark = pytest.mark.slow
STEPS = 200
SMALLEST_OBJECT_BYTES = 16


def held():
    """Tensors, which a cycle would keep until the next collection; GPU bytes; Python's and Numba's bytes."""
    tensors, on_gpu = (
        sum(type(each) is torch.Tensor for each in gc.get_objects()),
        torch.cuda.memory_allocated(),
    )
    # Python's free lists and its cache of attribute names are bounded, but take long to fill.
    gc.collect()
    sys._clear_type_cache()
    return np.array([tensors, on_gpu, tracemalloc.get_traced_memory()[0]])


def assert_no_growth(function, inputs):
    inputs = differentiable(inputs)

    def train(steps):
        for _ in range(steps):
            results_of(function(*inputs))[0].sum().backward()

    train(3)
    gc.collect()
    gc.disable()
    tracemalloc.start()
    try:
        before = held()
        train(STEPS)
        tensors, on_gpu, on_host = held() - before
    finally:
        tracemalloc.stop()
        gc.enable()
    assert (tensors, on_gpu) == (0, 0)
    assert on_host < STEPS * SMALLEST_OBJECT_BYTES


@for_every_function
def test_memory_does_not_grow(device, info):
    sample = usual(info)
    assert_no_growth(sample.function, sample.inputs(Draw(device)))


@pytest.mark.parametrize(
    "leak", [lambda out: setattr(out, "itself", out), lambda out, kept=[]: kept.append([])]
)
def test_a_leak_would_be_noticed(leak):
    with pytest.raises(AssertionError):
        assert_no_growth(lambda x: leak(out := gradops.soft_sort(x)) or out, [Draw("cpu").normal(4, 11)])
