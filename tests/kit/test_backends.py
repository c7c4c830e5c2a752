"""Which backend runs, and what happens when one is missing."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import assert_values, run_python, runner_of

import gradops
from gradops.ops.scan.operator import scan


def halving_sum(x):
    return gradops.discounted_cumsum(x, 0.5)


@pytest.fixture
def ran(monkeypatch):
    """The backend of every scan that runs, in order."""
    names, runner = [], runner_of(scan)
    load_kernel = runner._load_kernel

    def load_recording_kernel(forced, device):
        kernel = load_kernel(forced, device)

        def record(*args):
            names.append({"cpu": "numba", "gpu": "triton"}[kernel.__module__[-3:]] if kernel else "reference")
            (kernel or scan.definition.fill_from_reference)(*args)

        return record

    monkeypatch.setattr(runner, "kernels", {})
    monkeypatch.setattr(runner, "_load_kernel", load_recording_kernel)
    return names


@pytest.fixture(params=["eager", "compiled"])
def function(request):
    if request.param == "eager":
        return halving_sum
    torch.compiler.reset()
    return torch.compile(halving_sum, fullgraph=True, backend="aot_eager")


def test_each_device_has_its_own_backend(device, ran):
    own = {"cpu": "numba", "cuda": "triton"}[device]
    halving_sum(torch.ones(3, device=device))
    assert ran == [own]
    assert gradops.active_backend(device) == own


def test_other_devices_get_the_reference():
    assert gradops.active_backend("mps") == "reference"


def test_the_forced_backend_runs(on, ran):
    assert_values(halving_sum(on.tensor([1.0, 1.0, 1.0])), [1, 1.5, 1.75])
    assert ran == [on.backend]


def test_forcing_nests(ran):
    x = torch.ones(3)
    with gradops.backend("reference"):
        with gradops.backend("numba"):
            halving_sum(x)
        halving_sum(x)
    halving_sum(x)
    assert ran == ["numba", "reference", "numba"]


def test_an_exception_ends_the_forcing():
    with pytest.raises(KeyError), gradops.backend("reference"):
        raise KeyError
    assert gradops.active_backend("cpu") == "numba"


def test_forcing_is_per_thread(ran):
    with gradops.backend("reference"), ThreadPoolExecutor(1) as other:
        other.submit(halving_sum, torch.ones(3)).result()
        halving_sum(torch.ones(3))
    assert ran == ["numba", "reference"]


def test_threads_can_share_one_forcing():
    shared = gradops.backend("numba")
    entered, may_leave = threading.Event(), threading.Event()

    def stay_inside():
        with shared:
            entered.set()
            may_leave.wait(60)
        return gradops.active_backend("cpu")

    with gradops.backend("reference"), ThreadPoolExecutor(1) as other:
        with shared:
            theirs = other.submit(stay_inside)
            entered.wait(60)
        ours = gradops.active_backend("cpu")
        may_leave.set()
    assert (ours, theirs.result()) == ("reference", "numba")


@pytest.mark.parametrize("name", ["cuda", "Numba", None])
def test_an_unknown_backend_is_refused(name):
    with pytest.raises(ValueError, match=f"'reference', 'numba' or 'triton', got {name!r}"):
        gradops.backend(name)


def test_triton_refuses_cpu_tensors(monkeypatch, ran):
    monkeypatch.setattr("gradops._core.backends.triton_is_interpreted", lambda: False)
    with gradops.backend("triton"), pytest.raises(RuntimeError, match="backend 'triton' cannot run"):
        halving_sum(torch.ones(3))
    assert ran == []


def test_numba_refuses_gpu_tensors(gpu):
    with gradops.backend("numba"), pytest.raises(RuntimeError, match="'numba' cannot run on cuda tensors"):
        halving_sum(torch.ones(3, device=gpu))


def test_backward_keeps_a_forced_backend(function, device, ran):
    with gradops.backend("reference"):
        out = function(torch.ones(3, device=device, requires_grad=True))
    out.sum().backward()
    assert ran == ["reference", "reference"]


def test_backward_ignores_a_backend_forced_later(function, ran):
    out = function(torch.ones(3, requires_grad=True))
    with gradops.backend("reference"):
        out.sum().backward()
    assert ran == ["numba", "numba"]


def test_double_backward_keeps_a_forced_backend(ran):
    x = torch.ones(3, requires_grad=True)
    with gradops.backend("reference"):
        out = halving_sum(x)
    (first,) = torch.autograd.grad(out.square().sum(), x, create_graph=True)
    first.sum().backward()
    assert ran == ["reference"] * 4


def test_a_function_notices_a_changed_backend(function, ran):
    x = torch.ones(3)
    function(x)
    with gradops.backend("reference"):
        function(x)
    function(x)
    assert ran == ["numba", "reference", "numba"]


def test_forcing_inside_a_compiled_function(ran):
    def half_forced(x):
        with gradops.backend("reference"):
            x = halving_sum(x)
        return halving_sum(x)

    torch.compile(half_forced, fullgraph=True, backend="aot_eager")(torch.ones(3))
    assert ran == ["reference", "numba"]
    assert gradops.active_backend("cpu") == "numba"


def test_a_failing_kernel_never_falls_back(function, monkeypatch, ran):
    def fail(*args, **sizes):
        raise RuntimeError("the kernel is broken")

    monkeypatch.setattr("gradops.ops.scan.cpu._scan_lanes", fail)
    for _ in range(2):
        with pytest.raises(RuntimeError, match="the kernel is broken"):
            function(torch.ones(3))
    assert ran == ["numba", "numba"]


def test_without_numba_the_reference_runs_with_one_warning():
    values, *warned, refusal = run_python("""
        import sys, warnings
        import torch

        sys.modules["numba"] = None
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            import gradops

            print(gradops.discounted_cumsum(torch.ones(3), 0.5).tolist())
            gradops.soft_rank(torch.ones(3, requires_grad=True)).sum().backward()
            gradops.masked_softmax(torch.ones(3))
            gradops.soft_histogram(torch.ones(3), 2, 0.0, 1.0)
            gradops.gather(torch.ones(3), [0])
        for warning in caught:
            if "gradops" in f"{warning.filename} {warning.message}":
                print(warning.message)
        try:
            with gradops.backend("numba"):
                gradops.soft_rank(torch.ones(3))
        except RuntimeError as error:
            print(error)
    """)
    assert values == "[1.0, 1.5, 1.75]"
    assert len(warned) == 1
    assert "reference on cpu tensors: importing numba failed" in warned[0]
    assert "backend 'numba' cannot run: importing numba failed" in refusal


def test_importing_loads_neither_numba_nor_triton():
    assert run_python("""
        import sys
        import torch

        before = set(sys.modules)
        import gradops, gradops.bench, gradops.kit, gradops.testing

        print([name for name in ("numba", "triton") if name in sys.modules and name not in before])
    """) == ["[]"]
