"""Tensors of more than 2^31 elements."""

import math
import os
from functools import partial

import pytest
import torch
from support.public_calls import CALLS, for_every_function

import gradops
from gradops._core.cases import Draw
from gradops.testing.compare import TOLERANCES, assert_close, results_of, run_with_gradients

HUGE = 2**31 + 2**20
NEEDED_BYTES = 100 * 2**30
# Odd, so that an offset which wraps round lands on another item.
PERIOD = 3
# Their inputs are made large by width, or the matrices of so many pairs would not fit.
WIDE_SERIES = {"soft_dtw", "soft_dtw_divergence", "soft_dtw_pairwise"}
# These would keep too many copies of their input for a backward pass.
FORWARD_ONLY = {"spearman", "soft_dtw_alignment"}


def last_items(function, inputs, backward):
    """Of the results, and of the first input's gradient."""
    first = inputs[0].requires_grad_(backward)
    outs = results_of(function(*inputs))
    grads = torch.autograd.grad(outs[0], first, outs[0].detach()) if backward else ()
    return [each.detach()[-PERIOD:].clone() if each.ndim else each.detach() for each in (*outs, *grads)]


def many_items(name, device):
    call, draw = CALLS[name], Draw(device, torch.bfloat16)
    small = call.inputs(draw, PERIOD, 3, 4096) if name in WIDE_SERIES else call.inputs(draw, PERIOD, 127)
    backward = device == "cuda" and name not in FORWARD_ONLY  # on the CPU half precision is copied, too
    expected = last_items(call.function, [each.clone() for each in small], backward)
    repeats = HUGE // max(small[0].numel(), expected[0].numel()) + 1
    # The loss depends on shares alone, and each series of a pairwise matrix on all those of the other side.
    varying = len(small) if call.by_item else 1
    huge = [each.repeat(repeats, *[1] * (each.ndim - 1)) for each in small[:varying]] + small[varying:]
    found = last_items(call.function, huge, backward)
    if name == "histogram_loss" and backward:
        found[1] = found[1].float() * repeats
    for ours, right in zip(found, expected, strict=True):
        assert right.any()
        assert_close(name, ours, right, TOLERANCES[torch.bfloat16][0])


def wide_embeddings(device):
    """Features that are all zero change no cosine."""
    small, labels = CALLS["embedding_histogram_loss"].inputs(Draw(device, torch.bfloat16), 513, 8)
    huge = torch.nn.functional.pad(small, (HUGE // len(small), 0))
    (loss, gradient), expected = (
        last_items(gradops.embedding_histogram_loss, [x, labels], True) for x in (huge, small)
    )
    for ours, right in zip((loss, gradient[:, -8:]), expected, strict=True):
        assert_close("embedding_histogram_loss", ours, right, TOLERANCES[torch.bfloat16][0])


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


CASES = {name: partial(many_items, name) for name in CALLS} | {
    "embedding_histogram_loss": wide_embeddings,
    "long rows": long_rows,
}


@for_every_function
def test_items_that_lie_two_to_the_31_apart(call):
    """Pages that are never touched take no memory, so this runs on any machine."""
    first, *others = call.inputs(Draw("cpu"), 2, 11)
    spread = torch.empty_strided(first.shape, (HUGE, *first.stride()[1:])).copy_(first)
    torch.testing.assert_close(*[run_with_gradients(call.function, [x, *others]) for x in (spread, first)])


def free_bytes(device):
    if device == "cuda":
        return torch.cuda.mem_get_info()[0]
    return os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def test_every_function_past_two_to_the_31(device, subtests):
    """One test, so that parallel workers do not hold such tensors at the same time."""
    if free_bytes(device) < NEEDED_BYTES:
        pytest.skip(f"needs {NEEDED_BYTES >> 30} GiB of free memory")
    for name, case in CASES.items():
        if device == "cpu" and name == "embedding_histogram_loss":
            continue  # its float64 copies would not fit
        with subtests.test(name):
            case(device)
        torch.cuda.empty_cache()
