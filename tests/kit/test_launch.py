"""What a launch compiles for, which kernel a shape gets, and how both get on with Triton and CUDA graphs."""

import gc
import weakref

import pytest
import torch

import gradops
from gradops._core import repeats
from gradops._core.cases import Draw
from gradops._core.repeats import LASTING_CALLS, IfLasting
from gradops._core.rows import Rows
from gradops._core.variants import is_small, stand_in, tile_length, unhinted


def test_an_unhinted_integer_keeps_its_value_and_compiles_as_no_multiple():
    rows = Rows(32, 7, (1, 48), ((0, 2**40),))
    assert unhinted(rows) == rows
    assert stand_in(rows) == rows
    assert stand_in(unhinted(rows))._asdict() == Rows(33, 7, (1, 49), ((0, 2**40 + 1),))._asdict()


def test_only_small_problems_share_a_tile(monkeypatch):
    monkeypatch.setattr("gradops._core.variants.FEW_CELLS", 1 << 16)  # the interpreter's tests shrink it
    assert [tile_length(32, length) for length in (1, 50, 128, 129, 900, 1025)] == [
        2,
        128,
        128,
        1024,
        1024,
        2048,
    ]
    assert [tile_length(65, length) for length in (50, 129)] == [128, 256]
    assert not is_small(1, 1025)


@pytest.fixture
def run_shape(monkeypatch):
    """Makes the launch of a new shape, calls it so many times, and lists which kernels ran."""
    monkeypatch.setattr(repeats, "_newest", {})

    def run(calls, kind="softmax", device="cpu"):
        ran = []
        launch = IfLasting(lambda x: ran.append("own"), lambda x: ran.append("shared"), kind)
        for _ in range(calls):
            launch(torch.empty(1, device=device))
        return ran

    return run


def test_fixed_shapes_get_their_own_kernels_at_once(run_shape):
    assert {*run_shape(LASTING_CALLS), *run_shape(LASTING_CALLS), *run_shape(1), *run_shape(1, "other")} == {
        "own"
    }


def test_ragged_shapes_share_a_kernel_however_many_layers_meet_them(run_shape):
    assert [set(run_shape(48)) for _ in range(3)] == [{"own"}, {"shared"}, {"shared"}]


def test_a_shape_that_lasts_earns_its_kernel(run_shape):
    run_shape(1)
    assert run_shape(LASTING_CALLS + 1) == ["shared"] * (LASTING_CALLS - 1) + ["own"] * 2


def test_a_graph_s_warm_up_earns_the_kernel_but_its_capture_loads_none(gpu, run_shape):
    run_shape(1, device=gpu)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        assert run_shape(1, device=gpu) == ["shared"]
    run_shape(1, device=gpu)
    with torch.cuda.stream(torch.cuda.Stream()):
        assert run_shape(1, device=gpu) == ["own"]


@pytest.mark.parametrize("hook", ["launch_enter_hook", "launch_exit_hook"])
def test_a_profiler_sees_every_launch(gpu, hook):
    x, seen = Draw(gpu).normal(5, 9), []
    gradops.discounted_cumsum(x, 0.5)
    hooks = getattr(pytest.importorskip("triton").knobs.runtime, hook)
    hooks.add(watch := lambda launch: seen.append(launch.get()["name"]))
    try:
        for _ in range(3):
            gradops.discounted_cumsum(x, 0.5)
    finally:
        hooks.remove(watch)
    gradops.discounted_cumsum(x, 0.5)
    assert seen == ["scan"] * 3


def test_a_launch_keeps_its_kernel_when_triton_forgets_it(gpu, monkeypatch):
    """That happens if two threads compile it at once, and from Triton 3.8 it would then be unloaded."""
    from gradops.kit.gpu import Launch
    from gradops.ops.gather.gpu.search import _search

    compiled, build = [], Launch.compile
    monkeypatch.setattr(
        Launch, "compile", lambda *args: (compiled.append(weakref.ref(each := build(*args))), each)[1]
    )
    x, index = Draw(gpu).normal(13, 3).requires_grad_(), torch.tensor([12, 12, 0], device=gpu)
    gradops.gather(x, index).sum().backward()
    _search.device_caches.clear()
    gc.collect()
    assert compiled[-1]().name == "_search"
    gradops.gather(x, index).sum().backward()
    assert x.grad[:, 0].tolist() == [2] + [0] * 11 + [4]


def test_fusing_products_into_sums_is_our_choice():
    """Triton's default changes with its version, and with the environment."""
    pytest.importorskip("triton")
    from gradops.kit.gpu import Launch

    assert Launch(None, 1).fixed["enable_fp_fusion"] is True
    assert Launch(None, 1, enable_fp_fusion=False).fixed["enable_fp_fusion"] is False
