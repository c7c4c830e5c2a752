"""Tensors of more than 2^31 elements."""

import math
import os
from functools import partial

import pytest
import torch
from support.records import INFOS, for_every_function, usual
from support.steps import cell, smooth

import gradops
from gradops._core.cases import Draw
from gradops._core.tolerance import TOLERANCES
from gradops.testing.compare import assert_close, results_of, run_with_gradients

HUGE = 2**31 + 2**20
NEEDED_BYTES = 100 * 2**30
# Odd, so that an offset which wraps round lands on another item.
PERIOD = 3


def last_items(function, inputs, backward):
    """Of the results, and of the first input's gradient."""
    first = inputs[0].requires_grad_(backward)
    outs = results_of(function(*inputs))
    grads = torch.autograd.grad(outs[0], first, outs[0].detach()) if backward else ()
    return [each.detach()[-PERIOD:].clone() if each.ndim else each.detach() for each in (*outs, *grads)]


def many_items(info, device):
    sample = usual(info, PERIOD, **info.huge_sizes)
    small = sample.inputs(Draw(device, torch.bfloat16))
    backward = device == "cuda" and info.huge_backward  # on the CPU half precision is copied, too
    expected = last_items(sample.function, [each.clone() for each in small], backward)
    repeats = HUGE // max(small[0].numel(), expected[0].numel()) + 1
    # One loss for all items depends on shares alone, and a crossed item on all those of the other side.
    is_mean = expected[0].ndim == 0
    varying = 1 if is_mean or info.crossed else len(small)
    huge = [
        each.repeat(repeats, *[1] * (each.ndim - 1)) if place < varying and len(each) == PERIOD else each
        for place, each in enumerate(small)
    ]
    found = last_items(sample.function, huge, backward)
    if is_mean and backward:
        found[1] = found[1].float() * repeats
    for ours, right in zip(found, expected, strict=True):
        assert right.any()
        assert_close(info.name, ours, right, TOLERANCES[torch.bfloat16][0])


def wide_embeddings(device):
    """Features that are all zero change no cosine."""
    if device == "cpu":
        pytest.skip("its float64 copies would not fit")
    small, labels = usual(INFOS["embedding_histogram_loss"], 513, 8).inputs(Draw(device, torch.bfloat16))
    huge = torch.nn.functional.pad(small, (HUGE // len(small), 0))
    (loss, gradient), expected = (
        last_items(gradops.embedding_histogram_loss, [x, labels], True) for x in (huge, small)
    )
    for ours, right in zip((loss, gradient[:, -8:]), expected, strict=True):
        assert_close("embedding_histogram_loss", ours, right, TOLERANCES[torch.bfloat16][0])


def wide_features(function, device):
    """For a function that treats each column of its input alike."""
    small, backward = Draw(device, torch.bfloat16).normal(PERIOD, 5), device == "cuda"
    huge = small.repeat(HUGE // small.numel() + 1, 1).T.contiguous().T
    found, expected = (last_items(lambda x: function(x.T).T, [x], backward) for x in (huge, small))
    for ours, right in zip(found, expected, strict=True):
        assert right.any()
        assert_close("the last columns", ours, right, TOLERANCES[torch.bfloat16][0])


def sorted_by_keys(values):
    return gradops.soft_sort_by(values.new_tensor([0.3, -1.0, 2.0, 0.1, 0.2]), values, 0, strength=0.5)


def passed_messages(x):
    sources, targets = torch.tensor([[4, 0, 4, 2, 1, 3], [0, 4, 4, 2, 0, 3]], device=x.device)
    return gradops.gather_reduce(x, sources, targets, size=5)


def long_recurrence(device):
    """A step that is affine in its state is split in time."""
    x = Draw(device, torch.bfloat16).normal(2**10 + 1, 128).repeat(2**14, 1)
    found, expected = (
        last_items(lambda x: smooth(0.0, x, 0.5, dim=0)[1], [each], device == "cuda")
        for each in (x, x[-100:].clone())
    )
    for ours, right in zip(found, expected, strict=True):
        assert_close("the last steps", ours, right, TOLERANCES[torch.bfloat16][0])


def long_rows(device):
    x = Draw(device, torch.float16).normal(2**10 + 1, 128).repeat(2**14, 1)
    for view in x, x.view(-1):  # as long columns, and as one row
        end = gradops.discounted_cumsum(view, 0.5, 0)[-10:].clone()
        torch.testing.assert_close(end, gradops.discounted_cumsum(view[-100:], 0.5, 0)[-10:])
        start = gradops.discounted_cumsum(view, 0.5, 0, reverse=True)[:10].clone()
        torch.testing.assert_close(start, gradops.discounted_cumsum(view[:100], 0.5, 0, reverse=True)[:10])
        logs = gradops.masked_log_softmax(view, dim=0)[-10:].float()
        expected = view[-(len(view) // 2**14) :].float().log_softmax(0)[-10:] - math.log(2**14)
        torch.testing.assert_close(logs, expected, rtol=0, atol=0.02)
    assert gradops.soft_histogram(x, 4, -1, 1).sum().item() == pytest.approx(x.numel(), rel=1e-6)


CASES = {name: partial(many_items, info) for name, info in INFOS.items() if info.huge_sizes} | {
    "wide embeddings": wide_embeddings,
    "wide values to sort": partial(wide_features, sorted_by_keys),
    "wide messages": partial(wide_features, passed_messages),
    "wide recurrence": partial(wide_features, lambda x: cell(0.0, x, 0.5, dim=0)[1]),
    "long recurrence": long_recurrence,
    "long rows": long_rows,
}


@for_every_function
def test_items_that_lie_two_to_the_31_apart(info):
    """Pages that are never touched take no memory, so this runs on any machine."""
    sample = usual(info, items=2)
    first, *others = sample.inputs(Draw("cpu"))
    spread = torch.empty_strided(first.shape, (HUGE, *first.stride()[1:])).copy_(first)
    torch.testing.assert_close(*[run_with_gradients(sample.function, [x, *others]) for x in (spread, first)])


def free_bytes(device):
    if device == "cuda":
        return torch.cuda.mem_get_info()[0]
    return os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def test_every_function_past_two_to_the_31(device, subtests):
    """One test, so that parallel workers do not hold such tensors at the same time."""
    if free_bytes(device) < NEEDED_BYTES:
        pytest.skip(f"needs {NEEDED_BYTES >> 30} GiB of free memory")
    for name, case in CASES.items():
        with subtests.test(name):
            case(device)
        torch.cuda.empty_cache()
