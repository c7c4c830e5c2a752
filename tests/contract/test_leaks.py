"""A training loop holds no more memory after 1,000 steps than after a few."""

import gc
import sys
import tracemalloc

import numpy as np
import pytest
import torch
from support.public_calls import Call, for_every_function, rows

import gradops
from gradops._core.cases import Draw
from gradops.testing.compare import differentiable, results_of

STEPS = 1000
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


def assert_no_growth(call, device):
    inputs = differentiable(call.inputs(Draw(device), 4, 11))

    def train(steps):
        for _ in range(steps):
            results_of(call.function(*inputs))[0].sum().backward()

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
def test_memory_does_not_grow(device, call):
    assert_no_growth(call, device)


@pytest.mark.parametrize(
    "leak", [lambda out: setattr(out, "itself", out), lambda out, kept=[]: kept.append([])]
)
def test_a_leak_would_be_noticed(leak):
    with pytest.raises(AssertionError):
        assert_no_growth(Call(lambda x: leak(out := gradops.soft_sort(x)) or out, rows), "cpu")
