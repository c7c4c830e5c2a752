"""Each size limit is refused before anything is allocated. Fake tensors stand for ones too large to make."""

import math
import subprocess
import sys
from functools import partial
from unittest import mock

import pytest
import torch
from support.records import INFOS, for_each, parameters_of
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

import gradops
from gradops._core.cases import Draw
from gradops._core.info import Trait, varied
from gradops._core.layout import contiguous
from gradops.testing.compare import check_call
from gradops.testing.samples import with_zero_gradients

SORTS = [info for info in INFOS.values() if info.function.__module__.startswith("gradops.ops.sort.")]
OF_SERIES = [info for info in INFOS.values() if {"x", "y", "x_lengths"} <= set(parameters_of(info))]
# Beside batch dimensions, `dim` cannot be just any one.
ALONG_A_DIM = [info for info in INFOS.values() if {"dim", "batch_dims"} & set(parameters_of(info)) == {"dim"}]


def of_one_tensor(info):
    """The usual call, with x for each tensor that it needs, and without those that it does not."""
    arguments = info.arguments(info.usual, Draw("cpu"))
    tensors = {name: arguments.pop(name) for name, each in [*arguments.items()] if torch.is_tensor(each)}
    needed = [
        name
        for name, each in parameters_of(info).items()
        if name in tensors and (each.default is each.empty or info.has(name, Trait.NEEDED))
    ]

    def function(x):
        given = {name: x > 0 if tensors[name].dtype == torch.bool else x for name in needed}
        given |= {"sections": tensors["sections"][0]} if "sections" in given else {}  # x cannot be those
        given |= {"segments": [2, 0], "dim": -2} if "segments" in given else {}
        given |= {"index": torch.ones(x.shape[:-1], dtype=torch.int64)} if "index" in given else {}
        result = info.function(**arguments | given)
        return with_zero_gradients(result, [x]) if varied(info.usual).is_detached else result

    return function


class OnlyViews(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        if isinstance(result, torch.Tensor) and not operation.is_view:
            assert result.numel() < 100, f"{operation} allocates before the refusal"
        return result


def assert_limit(function, inputs_of_size, limit, device="cpu"):
    """`inputs_of_size` takes a maker of tensors and a size. Integer inputs would have to be converted."""
    with FakeTensorMode():
        function(*inputs_of_size(partial(torch.empty, device=device), limit))
        inputs = inputs_of_size(partial(torch.empty, device=device, dtype=torch.int32), limit + 1)
        with OnlyViews(), pytest.raises(ValueError, match=rf"at most {limit} .*got {limit + 1}"):
            function(*inputs)


@for_each(SORTS)
def test_the_longest_row_to_sort(info):
    assert_limit(of_one_tensor(info), lambda empty, size: [empty(1, size)], 2**30)


def test_the_most_embeddings():
    assert_limit(gradops.embedding_histogram_loss, lambda empty, size: [empty(size, 2), empty(size)], 2**26)


@for_each(OF_SERIES)
@pytest.mark.parametrize("order", [1, -1], ids=["x", "y"])
def test_the_longest_series_on_a_gpu(info, order):
    assert_limit(
        info.function, lambda empty, size: [empty(1, size, 1), empty(1, 2, 1)][::order], 2**29, "cuda"
    )


@pytest.mark.parametrize("order", [1, -1], ids=["rows", "columns"])
def test_the_largest_costs_on_a_gpu(order):
    assert_limit(
        gradops.soft_dtw_from_cost, lambda empty, size: [empty(1, *(size, 2)[::order])], 2**29, "cuda"
    )


def test_the_limits_of_the_gpu_leave_the_cpu_alone():
    with FakeTensorMode():
        x = torch.empty(2**31, 1)
        assert gradops.soft_dtw(x[None], x[None, :2]).shape == (1,)


def test_the_most_picks_for_a_gradient_on_a_gpu(gpu):
    x = torch.ones(2, device=gpu, dtype=torch.float16, requires_grad=True)
    taken = gradops.gather(x, torch.zeros((), device=gpu, dtype=torch.int32).expand(2**31))
    with pytest.raises(ValueError, match=f"index must have at most {2**31 - 1} entries"):
        taken.backward(x.detach()[0].expand_as(taken))


def assert_most_dimensions(function, most):
    x = Draw("cpu").normal(*[1] * (most - 2), 2, 3)
    check_call(function, [x])
    with pytest.raises(ValueError, match=f"at most {most} dimensions, got {most + 1}"):
        function(x[None])


@for_each(ALONG_A_DIM)
def test_the_most_dimensions(info):
    assert_most_dimensions(of_one_tensor(info), info.most_dimensions)


def test_the_most_dimensions_to_gather():
    assert_most_dimensions(partial(gradops.gather, index=[0]), 64)
    x, index = torch.ones([1] * 33), torch.zeros([1] * 32, dtype=torch.int64)
    assert gradops.gather(x, index).ndim == 64
    with pytest.raises(ValueError, match="the result must have at most 64 dimensions"):
        gradops.gather(x, index[None])


def test_a_limit_does_not_narrow_a_dynamic_size():
    size = torch.export.Dim("size")
    inputs = torch.ones(5, 2), torch.arange(5)
    torch.export.export(gradops.nn.HistogramLoss(), inputs, dynamic_shapes=[{0: size}, {0: size}])


@pytest.mark.parametrize("long_pair", [0, 1])
def test_a_pair_that_outgrows_memory_raises_on_any_thread(long_pair):
    frames, threads = 2**23, torch.get_num_threads()  # 512 TiB of weights, past any address space
    x = torch.zeros(1, 1, 1, requires_grad=True).expand(2, frames, 1)
    lengths = [frames if pair == long_pair else 2 for pair in range(2)]
    torch.set_num_threads(2)
    try:
        with pytest.raises(MemoryError):
            gradops.soft_dtw(x, x, x_lengths=lengths, y_lengths=lengths)
    finally:
        torch.set_num_threads(threads)


SHORT_OF_MEMORY = """
import os, resource, pytest, torch, gradops
from gradops.ops.sort import cpu

def with_no_room(*args, kernel=cpu.project_rows, **sizes):
    held = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGE_SIZE")
    resource.setrlimit(resource.RLIMIT_AS, (held + 2**24, resource.RLIM_INFINITY))
    kernel(*args, **sizes)

torch.set_num_threads(2)
x = torch.zeros(2, 2**23)
mask = torch.arange(2**23) < torch.tensor([[2], [2**23]])  # only the other thread's row is long
gradops.soft_rank(x, mask=mask)
cpu.project_rows = with_no_room
with pytest.raises(MemoryError):
    gradops.soft_rank(x, mask=mask)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on the address space")
def test_a_row_that_outgrows_memory_raises_on_another_thread():
    subprocess.run([sys.executable, "-c", SHORT_OF_MEMORY], check=True)


def test_many_long_series_are_cut_into_blocks_that_fit_a_grid():
    launch = pytest.importorskip("gradops.ops.dtw.gpu.launch")
    batch, x, y = (2048, 2048), contiguous((2048, 1, 2**15, 1)), contiguous((1, 2048, 1, 1))
    sweep = launch.plan_sweep(
        launch.Task(
            batch, x, y, None, 2**15, 1, "", False, False, launch.Wanted.NOTHING, False, torch.float32
        )
    )
    assert sweep.forward.programs // math.prod(batch) * sweep.most_pairs < 2**31 <= sweep.forward.programs


@pytest.mark.parametrize("shape", [(4096, 2**33), (1, 2**26 + 12_345), (3, 2**21 + 1)], ids=str)
def test_no_counter_takes_more_values_than_it_holds(shape):
    source = pytest.importorskip("gradops.ops.histogram.gpu.source")
    from gradops.ops.histogram.gpu.unweighted import plan_count

    problem = source.Problem((2**16, 1), "linear", (0, 0), torch.float32, (shape, (0, 0)), None, None, None)
    counting = plan_count(problem)
    span = counting.launch.fixed["span"]
    values_a_plane = math.ceil(math.ceil(shape[1] / span) / counting.planes) * span
    assert values_a_plane << counting.counters.BITS * (1 + counting.counters.PACKED) <= 2**63


def test_a_grid_past_the_limit_is_refused(monkeypatch):
    gpu = pytest.importorskip("gradops._core.gpu")
    monkeypatch.setattr(gpu, "INTERPRETED", False)
    on_a_gpu = mock.Mock(get_device=lambda: 0, data_ptr=lambda: 0)
    with pytest.raises(ValueError, match=f"must fit in {2**31 - 1} GPU programs"):
        gpu.Launch(mock.MagicMock(), 2**31)(on_a_gpu)
