"""Gather and select against `numpy.take`, and known values."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import (
    INF,
    NAN,
    ROOT,
    assert_values,
    assert_within_contract,
    gradient,
    moved,
    seeds,
    strided_tensors,
)

from gradops import gather, select
from gradops._core.cases import Draw
from gradops.testing.compare import check_call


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
        (torch.complex64, 3j),
        (torch.float32, np.float32(1.5)),
        (torch.float32, 2**100),
        (torch.int16, np.int64(-7)),
        (torch.int8, -128),
        (torch.uint16, 65_535),
        (torch.uint64, 2**63 + 1),
        (torch.float8_e4m3fn, 0.5),
    ],
    ids=str,
)
def test_any_type_is_kept_and_filled_exactly(on, dtype, fill):
    out = gather(on.tensor([0, 1]).to(dtype), [1, -1, 0, 2, 2**40], fill_value=fill)
    assert out.dtype == dtype
    assert out._base is None  # a view made under no_grad could not be changed in place later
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


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128, torch.float8_e4m3fn], ids=str)
@pytest.mark.parametrize("fill", [None, 2])
def test_gradients_of_unusual_types(on, dtype, fill):
    x = on.tensor([[1.0, 2], [3, 4]]).to(dtype)
    found = gradient(lambda x: gather(x.conj(), [1, 1, 1], fill_value=fill), x, [[1, 0], [2, 1], [0, 1]])
    assert found.dtype == dtype
    assert found.tolist() == [[0, 0], [3, 2]]


@pytest.mark.parametrize("rank", range(1, 9))
def test_every_axis_of_every_rank(kernels, rank):
    """dfdx's select and gather, on an input of which no two dimensions merge."""
    draw = Draw(kernels.device)
    x = draw.normal(*[2] * rank).permute(*reversed(range(rank)))
    for axis in range(rank):
        index = draw.integers(*[2] * axis, 3, high=2)
        expected = x.take_along_dim(index.view(*index.shape, *[1] * (rank - axis - 1)), axis)
        assert torch.equal(gather(x, index, batch_dims=-1), expected)
        assert torch.equal(select(x, index[..., 0]), expected.select(axis, 0))
    check_call(partial(gather, dim=rank // 2), [x, draw.integers(2, 2, high=2).t()])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("window", [slice(16), slice(12), slice(6), slice(1, 9), slice(0, 16, 2)], ids=str)
def test_rows_of_every_alignment(kernels, window, dtype):
    draw = Draw(kernels.device, dtype)
    for width in 16, 18:
        check_call(gather, [draw.normal(4, width)[:, window], draw.integers(11, high=4)])


@pytest.mark.parametrize("width", [3, 33, 130, 2049])
def test_rows_of_odd_widths(kernels, width):
    if width > 40:
        kernels.skip_if_interpreted()
    draw = Draw(kernels.device, torch.float16)
    check_call(partial(gather, fill_value=3), [draw.normal(4, width), draw.integers(11, low=-1, high=4)])


def test_broadcast_inputs_are_not_written_out(kernels):
    row = kernels.tensor([1.0, 2, 3])
    assert_values(gather(row.expand(2**40, 3), [2**40 - 1]), [[1, 2, 3]])
    x, index = Draw(kernels.device).normal(3, 4, 2), kernels.tensor([[3, 0, 3]]).expand(3, 3)
    check_call(partial(gather, batch_dims=1), [x, index])
    x.requires_grad_()
    gather(x, index, batch_dims=1).sum().backward()
    assert_values(x.grad, [[[1, 1], [0, 0], [0, 0], [2, 2]]] * 3)


@given(st.lists(st.tuples(st.integers(-1, 5), st.integers(1, 40)), min_size=1, max_size=6))
def test_runs_of_any_length_are_summed_exactly(kernels, runs):
    index = torch.cat([torch.full((length,), choice) for choice, length in runs]).flip(0)
    by_output = torch.arange(1.0, len(index) + 1)
    found = gradient(lambda x: gather(x, index, fill_value=0), kernels.tensor([0.0] * 5), by_output)
    assert found.tolist() == [by_output[index == choice].sum() for choice in range(5)]


@pytest.mark.parametrize("choices", [127, 128, 255, 256, 65_535, 65_536])
def test_the_last_rows_at_each_width_of_key(kernels, choices):
    """So many picks in float64 are sorted."""
    x, index = torch.zeros(choices, device=kernels.device), [choices - 1, 0, choices, -1, choices - 1, 2**32]
    found = gradient(lambda x: gather(x, index * 11, fill_value=0), x.double(), [1, 2, 4, 8, 16, 32] * 11)
    assert (found[0], found[-1], found.sum()) == (22, 187, 209)


@pytest.mark.parametrize("threads", [1, 2, 3, 7, 40])
@pytest.mark.parametrize("items", [1, 3])
def test_any_number_of_threads_shares_out_the_sums(threads, items, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(threads)
    draw, choices = Draw("cpu"), 23
    index = draw.integers(items, 9000, low=-3, high=choices + 3)
    index[:, :3] = torch.tensor([-(2**63), 2**63 - 1, 5])
    by_output = draw.integers(items, 9000, 4, low=-9, high=10).float()
    by_output[0, 2] = NAN  # it must spoil its own sum alone
    expected = torch.zeros(items, choices, 4)
    for item, is_inside in enumerate((index >= 0) & (index < choices)):
        expected[item].index_add_(0, index[item, is_inside], by_output[item, is_inside])
    found = gradient(partial(gather, index=index, batch_dims=1, fill_value=0), expected, by_output)
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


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


def test_both_passes_past_two_to_the_31(gpu):
    if torch.cuda.mem_get_info()[0] < 30 * 2**30:
        pytest.skip("needs 30 GiB of free GPU memory")
    count, ones = 2**31 + 5, partial(torch.ones, dtype=torch.bfloat16, device=gpu)
    for table in ones(count), ones(2**21 + 1, 1024):
        last = len(table) - 1
        table[last] = 7
        assert gather(table, [last, 0]).view(2, -1)[:, -1].tolist() == [7, 1]
        found = gradient(lambda table: gather(table, [last, 1, last]), table, ones(3, *table.shape[1:]))  # noqa: B023
        assert found[[1, last]].view(2, -1)[:, -1].tolist() == [1, 2]
        assert found.count_nonzero() == 2 * found[0].numel()
    del table, found

    # An output that large, of an odd width so that it is counted in single elements.
    table, ids = Draw(gpu, torch.bfloat16).normal(2, 1025), torch.zeros(2**21, dtype=torch.int32, device=gpu)
    ids[-1] = 1
    assert torch.equal(gather(table, ids)[-2:], table)
    assert_values(gradient(lambda table: gather(table, ids), table, ones(2**21, 1025))[:, -1], [2**21, 1])
    torch.cuda.empty_cache()


def test_the_translations_in_the_docs():
    """Each row of the table: its shape, and that the PyTorch call gives the same."""
    sizes = dict(zip("VDBTNKHMOZ", range(2, 12), strict=True))
    page = (ROOT / "docs" / "guide" / "migration.md").read_text()
    rows = [line.split("|")[1:-1] for line in page.splitlines() if line.startswith("| (")]
    assert len(rows) > 10
    for *shapes, theirs, ours in rows:
        x_shape, index_shape, out_shape = (eval(shape, dict(sizes)) for shape in shapes)
        names = {"x": Draw("cpu").normal(*x_shape), "index": Draw("cpu").integers(*index_shape, high=2)}
        names |= {"torch": torch, "F": torch.nn.functional, "gather": gather, "select": select, **sizes}
        out = eval(ours.strip(" `"), names)
        assert out.shape == out_shape
        for call in [] if "dfdx" in theirs else theirs.split("`")[1::2]:
            assert torch.equal(out, eval(call, names))


@pytest.mark.parametrize(
    ("addends", "total"),
    [
        ([1e-30, 3e-30], 4e-30),
        ([1e-44, 1e-44], 2e-44),
        ([3e38, 3e38], INF),
        ([-INF, 3e38], -INF),
        ([INF, INF], INF),
        ([INF, -INF], NAN),
        ([NAN, 1], NAN),
    ],
    ids=str,
)
def test_a_sum_without_a_sort_has_a_scale_of_its_own(kernels, addends, total):
    """There are too many rows to search, and few enough addends for fixed point."""
    picks = [0, 0, 1] + [2] * (0 if kernels.interpreted else 97)
    by_output = [*addends, 1e20] + [1] * (len(picks) - 3)
    found = gradient(lambda x: gather(x, picks), kernels.tensor([0.0] * 30), by_output)
    assert found[:2].tolist() == pytest.approx(
        [total, 1e20], rel=1e-6 if total > 1e-38 else 0.05, abs=0, nan_ok=True
    )
