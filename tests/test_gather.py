"""Gather and select against `numpy.take`, and known values."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import NAN, assert_values, assert_within_contract, gradient, moved, seeds, strided_tensors

from gradops import gather, select
from gradops.kit.cases import Draw


@given(strided_tensors(), st.lists(st.integers(0, 4), max_size=2), seeds, st.data())
def test_matches_numpy(on, tensor, picks, seed, data):
    x, dim = tensor
    batch = data.draw(st.integers(0, dim % x.ndim))
    index = Draw("cpu", seed=seed).integers(*x.shape[:batch], *picks, high=x.shape[dim])
    # Taking from the elements' numbers gives both the expected values and where each gradient goes.
    numbers, axis = np.arange(x.numel()).reshape(x.shape), dim % x.ndim - batch
    taken = np.array([np.take(numbers[p], index[p].numpy(), axis) for p in np.ndindex(x.shape[:batch])])
    taken = taken.reshape(*x.shape[:batch], *taken.shape[1:]) if batch else taken[0]

    def call(x):
        return gather(x, on.tensor(index), dim=dim, batch_dims=batch)

    assert torch.equal(call(moved(x, on.device)).cpu(), x.flatten()[torch.as_tensor(taken)])
    by_output = Draw("cpu", x.dtype, seed).normal(*taken.shape)
    expected = np.bincount(taken.flatten(), by_output.double().flatten(), x.numel()).reshape(x.shape)
    assert_within_contract(gradient(call, on.tensor(x), by_output), expected)


def test_index_may_be_an_int_a_list_or_any_integer_tensor(on):
    x = on.tensor([[1.0, 2], [3, 4]])
    assert_values(gather(x, 1), [3, 4])
    assert_values(select(x, [1, 0]), [2, 3])
    assert_values(gather(x, [[1, 1], [0, 1]], batch_dims=-1), [[2, 2], [3, 4]])
    assert gather(x, []).shape == (0, 2)
    for dtype in torch.uint8, torch.int16, torch.uint64:
        assert_values(gather(x, torch.tensor([1], dtype=dtype)), [[3, 4]])


@pytest.mark.parametrize(
    ("dtype", "fill"),
    [
        (torch.bool, True),
        (torch.uint8, 255),
        (torch.int64, 2**62 + 1),
        (torch.float64, 0.1),
        (torch.float16, -2.5),
        (torch.complex128, 1 - 2j),
    ],
    ids=str,
)
def test_any_type_is_kept_and_filled_exactly(on, dtype, fill):
    out = gather(on.tensor([0, 1]).to(dtype), [1, -1, 0, 2, 2**40], fill_value=fill)
    assert out.dtype == dtype
    assert out.tolist() == [1, fill, 0, fill, fill]


def test_filled_entries_have_no_gradient(on):
    x = on.tensor([[1.0, 2], [3, 4]])
    assert_values(gradient(lambda x: select(x, [-1, 0], fill_value=0), x, [NAN, 5]), [[0, 0], [5, 0]])
    assert_values(gather(x[:0], [0], fill_value=7), [[7, 7]])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_duplicates_are_summed_in_float32(on, dtype):
    if dtype == torch.bfloat16:
        on.skip_if_interpreted("the interpreter's bfloat16 is wrong")
    found = gradient(lambda x: gather(x, [0] * 4096), on.tensor([[1], [2]], dtype), torch.ones(4096, 1))
    assert_values(found, [[4096], [0]])


def test_a_large_vocabulary(device):
    draw = Draw(device)
    table, ids = draw.normal(50_257, 768), draw.integers(1, 1024, high=50_257).int()
    assert torch.equal(gather(table, ids), table[ids])


def test_a_table_past_two_to_the_31(device):
    table = torch.empty(2**21 + 1, 1024, dtype=torch.int8, device=device)
    table[-1], table[0] = 5, 3
    ids = torch.tensor([2**21, 0], dtype=torch.int32, device=device)
    assert torch.equal(gather(table, ids), table[ids])


def test_an_index_out_of_range_asserts_on_the_gpu(gpu):
    program = "import torch, gradops; gradops.gather(torch.ones(3, 4).cuda(), [3]); torch.cuda.synchronize()"
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert run.returncode != 0
    assert "index out of range" in run.stdout + run.stderr
