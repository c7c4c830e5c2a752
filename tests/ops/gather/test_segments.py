"""The segments' functions against plain loops, `scatter_reduce` and PyG, and known values."""

import re
import subprocess
import sys
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import (
    INF,
    NAN,
    assert_values,
    assert_within_contract,
    gradient,
    moved,
    needs_torchscript,
    seeds,
    strided_tensors,
)

from gradops import Segments, gather_reduce, segment_log_softmax, segment_reduce, segment_softmax
from gradops._core.cases import Draw
from gradops.testing.compare import check_against_reference, operations_of

OF_ONE = {
    "sum": torch.sum,
    "mean": torch.mean,
    "max": torch.amax,
    "min": torch.amin,
    "logsumexp": torch.logsumexp,
}
for_each_reduction = pytest.mark.parametrize("reduce", OF_ONE)


def looped(x, ids, reduce, size, dim=0):
    x = x.movedim(dim, 0)
    empty = x.sum(0) * 0 + (-INF if reduce == "logsumexp" else 0)
    rows = [OF_ONE[reduce](x[ids == each], 0) if each in ids else empty for each in range(size)]
    return torch.stack(rows).movedim(0, dim)


@given(strided_tensors(), st.sampled_from(list(OF_ONE)), st.integers(1, 6), seeds)
def test_matches_a_loop(on, tensor, reduce, size, seed):
    x, dim = moved(tensor[0], on.device), tensor[1]
    ids = Draw(on.device, seed=seed).integers(x.shape[dim], high=size)
    ours = partial(segment_reduce, segments=ids, reduce=reduce, dim=dim, size=size)
    check_against_reference(ours, [x], partial(looped, ids=ids, reduce=reduce, size=size, dim=dim))


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "min"])
def test_matches_scatter_reduce_where_entries_tie(on, reduce):
    draw = Draw(on.device)
    x, ids = draw.integers(41, 6, low=1, high=4).float(), draw.integers(41, high=5)

    def theirs(x):
        name = reduce if reduce in ("sum", "mean") else f"a{reduce}"
        return x.new_zeros(6, 6).scatter_reduce(0, ids[:, None].expand_as(x), x, name, include_self=False)

    check_against_reference(lambda x: segment_reduce(x, ids, reduce, size=6), [x], theirs)


@needs_torchscript  # to import PyG
@pytest.mark.parametrize("shape", [(41,), (41, 8), (19, 33)], ids=str)
def test_the_softmaxes_match_pyg(on, shape):
    from torch_geometric.utils import softmax as pyg_softmax

    draw = Draw(on.device)
    x, ids = 5 * draw.normal(*shape), draw.integers(shape[0], high=7)
    check_against_reference(partial(segment_softmax, segments=ids), [x], lambda x: pyg_softmax(x, ids))
    check_against_reference(
        partial(segment_log_softmax, segments=ids), [x], lambda x: pyg_softmax(x, ids).log()
    )


@for_each_reduction
@pytest.mark.parametrize("weights", [None, (23,), (23, 1), (23, 2), (23, 2, 3)], ids=str)
def test_gather_reduce_is_its_definition(on, reduce, weights):
    draw = Draw(on.device)
    index, ids = draw.integers(23, high=5), draw.integers(23, high=4)

    def defined(x, *weight):
        rows = x[index] * (weight[0].reshape(*weights, *[1] * (3 - len(weights))) if weight else 1)
        return looped(rows, ids, reduce, 5)

    def ours(sources, x, weight=None):
        return gather_reduce(x, sources, ids, reduce, weight=weight, size=5)

    inputs = [draw.normal(7, 2, 3), *([draw.normal(*weights)] if weights else [])]
    for sources in index, Segments(index):
        check_against_reference(partial(ours, sources), inputs, defined)


@for_each_reduction
def test_gather_reduce_makes_no_tensor_of_the_gathered_rows(reduce):
    draw, entries, width = Draw("cpu"), 200, 16
    x, weight = draw.normal(5, width).requires_grad_(), draw.normal(entries).requires_grad_()
    index, ids = draw.integers(2, entries, high=5)

    def two_derivatives():
        loss = gather_reduce(x, index, ids, reduce, weight=weight).square().sum()
        sum(
            each.square().sum() for each in torch.autograd.grad(loss, [x, weight], create_graph=True)
        ).backward()

    sizes = [
        each.numel() for _, args in operations_of(two_derivatives) for each in args if torch.is_tensor(each)
    ]
    assert max(sizes) == entries


@pytest.mark.parametrize("width", [1, 4, 5])
@given(lengths=st.lists(st.sampled_from([0, 0, 1, 2, 7, 8, 9, 40]), min_size=1, max_size=7))
def test_runs_of_any_length_are_reduced_exactly(kernels, width, lengths):
    x = torch.arange(1.0, sum(lengths) * width + 1).view(-1, width)
    segments = Segments.from_lengths(kernels.tensor(lengths))
    for reduce in "mean", "min":
        expected = looped(x.double(), segments.ids.cpu(), reduce, len(lengths))
        assert torch.equal(segment_reduce(kernels.tensor(x), segments, reduce).cpu(), expected.float())


@pytest.mark.parametrize("width", [1, 8])
@pytest.mark.parametrize("spread", ["giant", "tiny", "empty"])
def test_one_giant_segment_and_millions_of_tiny_or_empty_ones(device, spread, width):
    entries, size = (1000 if spread == "empty" else 2**21 + 3), 2**21
    draw = Draw(device)
    ids = draw.integers(entries, low=size - 1 if spread == "giant" else 0, high=size)
    x, slots = draw.uniform(entries, width), ids[:, None].expand(-1, width)
    for reduce, name in ("sum", "sum"), ("mean", "mean"), ("max", "amax"):
        expected = (
            x.new_zeros(size, width).double().scatter_reduce(0, slots, x.double(), name, include_self=False)
        )
        torch.testing.assert_close(
            segment_reduce(x, ids, reduce, size=size), expected.float(), rtol=1e-5, atol=0
        )
    totals = segment_reduce(segment_softmax(x, ids, size=size), ids, size=size)
    assert_within_contract(totals[ids], torch.ones_like(x))


@pytest.mark.parametrize("threads", [2, 3, 40])
@for_each_reduction
def test_any_number_of_threads_shares_out_a_segment(threads, reduce, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(threads)
    draw = Draw("cpu", torch.float64)
    for entries, width in (9000, 4), (7, 9000):
        x, ids = draw.normal(2, entries, width), draw.integers(entries, high=20) // 9 * 2
        torch.testing.assert_close(
            segment_reduce(x, ids, reduce, dim=1, size=6), looped(x, ids, reduce, 6, 1)
        )


@for_each_reduction
def test_no_entries(on, reduce):
    x, nothing = on.tensor([[1.0, 2]]), on.tensor([], torch.int64)
    empty = [[-INF if reduce == "logsumexp" else 0] * 2] * 3
    assert_values(segment_reduce(x[:0], nothing, reduce, size=3), empty)
    assert_values(gather_reduce(x, nothing, nothing, reduce, size=3), empty)
    assert_values(
        gradient(lambda x: gather_reduce(x, nothing, nothing, reduce, size=3), x, [[1, 1]] * 3), [[0, 0]]
    )
    assert segment_reduce(x[:0], [], reduce).shape == segment_softmax(x[:0], []).shape == (0, 2)


@pytest.mark.parametrize(
    ("reduce", "values", "slopes"),
    [
        ("max", [-INF, 1, INF, NAN], [0.5, 0.5, 0, 1, 1, 0, 1, 0]),
        ("min", [-INF, -INF, 1, NAN], [0.5, 0.5, 1, 0, 0, 1, 1, 0]),
        ("sum", [-INF, -INF, INF, NAN], [1] * 8),
        ("mean", [-INF, -INF, INF, NAN], [0.5] * 8),
        ("logsumexp", [-INF, 1, INF, NAN], [0, 0, 0, 1, 1, 0, NAN, NAN]),
    ],
)
def test_infinities_and_nan_stay_in_their_segment(on, reduce, values, slopes):
    x = on.tensor([-INF, -INF, -INF, 1, INF, 1, NAN, 1])
    reduced = partial(segment_reduce, segments=[0, 0, 1, 1, 2, 2, 3, 3], reduce=reduce)
    assert_values(reduced(x), values)
    assert_values(gradient(reduced, x, [1] * 4), slopes)


def test_the_softmaxes_drop_minus_infinity(on):
    x, ids = on.tensor([-INF, -INF, -INF, 0, 0, INF, 1, -INF]), [0, 0, 1, 1, 1, 2, 2, 2]
    plain, logs = (partial(each, segments=ids) for each in (segment_softmax, segment_log_softmax))
    assert_values(plain(x), [0, 0, 0, 0.5, 0.5, NAN, NAN, 0])
    assert_values(logs(x).exp(), [0, 0, 0, 0.5, 0.5, NAN, NAN, 0])
    by_output = [NAN, INF, NAN, 1, 0, 0, 0, 1]
    assert_values(gradient(plain, x, by_output), [0, 0, 0, 0.25, -0.25, NAN, NAN, 0])
    assert_values(gradient(logs, x, by_output), [0, 0, 0, 0.5, -0.5, NAN, NAN, 0])


@pytest.mark.parametrize(
    "function", [partial(segment_reduce, reduce="logsumexp"), segment_softmax, segment_log_softmax]
)
def test_higher_derivatives_pass_over_empty_segments_and_dropped_entries(on, function):
    def loss(x, ids):
        return function(x, ids, size=4).exp().square().sum()

    x = on.tensor([0.5, -1, -INF, -INF], torch.float64)
    expected = torch.nn.functional.pad(torch.func.hessian(loss)(x[:2], [0, 0]), (0, 2, 0, 2))
    torch.testing.assert_close(torch.func.hessian(loss)(x, [0, 0, 0, 1]), expected)
    torch.testing.assert_close(
        torch.autograd.functional.hessian(partial(loss, ids=[0, 0, 0, 1]), x), expected
    )


@pytest.mark.parametrize("score", [-1e9, -3e38, 3e38])
def test_huge_scores_keep_their_shares(on, score):
    x, ids = on.tensor([score] * 4), [0] * 4
    assert_values(segment_softmax(x, ids), [0.25] * 4)
    assert_values(gradient(partial(segment_reduce, segments=ids, reduce="logsumexp"), x, [1]), [0.25] * 4)
    weighted = partial(
        gather_reduce, index=[0, 1], segments=[0, 0], reduce="logsumexp", weight=on.tensor([0.3, 0.3])
    )
    assert_values(gradient(weighted, x, [1]), [0.15, 0.15, 0, 0])


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64], ids=str)
def test_a_logarithm_too_low_for_its_type_is_not_dropped(on, dtype):
    least = torch.finfo(dtype).min
    x, logs = on.tensor([-least, least], dtype), partial(segment_log_softmax, segments=[0, 0])
    assert logs(x).tolist() == [0, least]
    assert_values(gradient(logs, x, [0, 1]), [-1, 1])


def test_half_precision_is_summed_and_counted_in_float32(on):
    on.skip_if_interpreted()
    x = on.tensor([2.0] * 2**17, torch.float16)
    segments = Segments.from_lengths(on.tensor([len(x)]))
    for reduce in "mean", "max":
        reduced = partial(segment_reduce, segments=segments, reduce=reduce)
        assert reduced(x).tolist() == [2]
        assert gradient(reduced, x, [2**10]).unique().tolist() == [2**-7]


def test_a_weighted_extreme_in_half_precision_keeps_its_gradient(on):
    x, weight = on.tensor([1.001, 0.5], torch.float16), on.tensor([0.333, 0.5], torch.float16)
    found = gradient(lambda x: gather_reduce(x, [0, 1], [0, 0], "max", weight=weight), x, [1])
    assert found.tolist() == [weight[0], 0]


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        (torch.bool, False, True),
        (torch.int8, -128, -100),
        (torch.int64, -(2**63), 2**63 - 1),
        (torch.uint64, 1, 2**64 - 1),
    ],
    ids=str,
)
def test_integer_extremes_keep_their_type(on, dtype, low, high):
    x = on.tensor([low, high, low], dtype)
    for reduce, first in ("max", high), ("min", low):
        for out in segment_reduce(x, [0, 0, 2], reduce), gather_reduce(x, [2, 1, 0], [0, 0, 2], reduce):
            assert (out.dtype, out.tolist()) == (dtype, [first, 0, low])


def test_integers_are_not_rounded(on):
    x, ids = on.tensor([2**53, 1, 2**40, 2**40 + 1]), [0, 0, 1, 1]
    assert segment_reduce(x, ids).tolist() == [2**53 + 1, 2**41 + 1]
    assert segment_reduce(on.tensor([200] * 4, torch.uint8), ids).tolist() == [400, 400]
    assert gather_reduce(x, [0, 1], [0, 0], weight=on.tensor([3, 1], torch.int8)).tolist() == [3 * 2**53 + 1]
    assert_values(segment_softmax(x, ids), [1, 0, 0.2689414, 0.7310586])
    means = segment_reduce(on.tensor([1, 2, 3, 3]), ids, "mean")
    assert (means.dtype, means.tolist()) == (torch.float32, [1.5, 3])


@pytest.mark.parametrize("size", [255, 256, 65_535, 65_536])
def test_the_last_segment_at_each_width_of_key(kernels, size):
    segments = Segments(kernels.tensor([size - 1, 0, size - 1, size // 2]))
    assert segments.lengths.nonzero().flatten().tolist() == [0, size // 2, size - 1]
    if size < 1000 or not kernels.interpreted:
        out = segment_reduce(kernels.tensor([1.0, 2, 4, 8]), segments)
        assert (out[0], out[size // 2], out[-1], out.sum()) == (2, 8, 5, 15)


@pytest.mark.parametrize(
    "call",
    [
        "segment_reduce(x, ids, size=3)",
        "segment_softmax(x, ids - 1, size=4)",
        "gather_reduce(x, ids, ids, size=4)",
        "Segments.from_offsets(ids, 2)",
    ],
)
def test_an_id_out_of_range_asserts_on_the_gpu(gpu, call):
    inputs = "x, ids = torch.ones(3, 4).cuda(), torch.tensor([0, 1, 3]).cuda()"
    program = f"import torch, gradops; {inputs}; gradops.{call}; torch.cuda.synchronize()"
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert run.returncode != 0
    assert re.search("out of range|offsets must", run.stdout + run.stderr)


def test_both_passes_past_two_to_the_31(gpu):
    if torch.cuda.mem_get_info()[0] < 30 * 2**30:
        pytest.skip("needs 30 GiB of free GPU memory")
    rows = 2**21 + 1
    x, ends = (
        torch.ones(rows, 1024, dtype=torch.bfloat16, device=gpu),
        torch.tensor([rows - 1, 0], device=gpu),
    )
    x[-1] = 3
    flipped = torch.arange(rows, device=gpu).flip(0)
    assert segment_reduce(x, flipped, "max")[ends, -1].tolist() == [1, 3]
    assert segment_softmax(x, (flipped + 1) // 2)[ends, -1].tolist() == [1, 0.5]
    weight = torch.ones(2, dtype=x.dtype, device=gpu, requires_grad=True)
    out = gather_reduce(x.requires_grad_(), ends, ends, weight=weight, size=rows)
    by_x, by_weight = torch.autograd.grad(out, [x, weight], out.detach())
    assert (by_x[ends, -1].tolist(), by_weight.tolist()) == ([3, 1], [9 * 1024, 1024])
    del x, out, by_x
    torch.cuda.empty_cache()
