"""A long row of a filter is shared among the CPU's threads, however long the filter remembers."""

from unittest import mock

import numpy as np
import pytest
import torch
from scipy import signal
from support import INF, NAN, assert_within_contract

import gradops
from gradops._core.cases import Draw
from gradops.ops.scan.filters import cpu

THREADS, LENGTH = 6, 200_003
FILTERS = {
    "soon forgets": signal.butter(3, 0.2),
    "remembers for many blocks": signal.butter(2, 200, "high", fs=48_000),
    "never forgets": ([1.0], [2.0, -2.0]),
    "has more taps than a block": (signal.firwin(700, 0.1), [3.0]),
}


@pytest.fixture(autouse=True)
def _all_threads_get_a_segment():
    with (
        mock.patch.object(cpu, "thread_count", return_value=THREADS),
        mock.patch.object(cpu, "filter_segment", wraps=cpu.filter_segment) as kernel,
    ):
        yield
    assert {call.kwargs["tasks"] for call in kernel.call_args_list} == {THREADS}


def two_rows(seed=0):
    return Draw("cpu", torch.float64, seed).normal(2, LENGTH)


@pytest.mark.parametrize("name", FILTERS)
def test_values_states_and_the_signals_gradient(name):
    (b, a), x, grad = FILTERS[name], two_rows(), two_rows(1)
    initial = grad[:, : max(len(b), len(a)) - 1]
    expected = signal.lfilter(b, a, x.numpy(), zi=initial.numpy())
    ours = gradops.lfilter(b, a, x.requires_grad_(), initial=initial, return_state=True)
    for found, right in zip(ours, expected, strict=True):
        assert_within_contract(found, right)
    ours[0].backward(grad)
    assert_within_contract(x.grad, signal.lfilter(b, a, grad.flip(-1).numpy())[:, ::-1].copy())


def test_sections():
    sections, x = signal.butter(6, 0.01, output="sos"), two_rows()
    y, state = signal.sosfilt(sections, x.numpy(), zi=np.zeros((3, 2, 2)))
    ours = gradops.sosfilt(sections, x, return_state=True)
    for found, right in zip(ours, (y, state.swapaxes(0, 1)), strict=True):
        assert_within_contract(found, right)


@pytest.mark.parametrize("spike", [1e100, INF, NAN])
def test_a_spike_reaches_later_segments(spike):
    x = two_rows().abs()
    x[0, 100] = spike
    expected = signal.lfilter([1], [1, -0.9985], x.numpy())
    found = gradops.lfilter([1], [1, -0.9985], x).numpy()
    is_finite = np.isfinite(expected)
    assert np.array_equal(np.isfinite(found), is_finite)
    np.testing.assert_allclose(found[is_finite], expected[is_finite], rtol=1e-11)
