"""Threads, forks and read-only installs."""

import importlib
import os
import pkgutil
import sys
import textwrap

import pytest
import torch
from support import run_python

from gradops import ops
from gradops._core import cpu
from gradops._core.cases import Draw
from gradops._core.private.numba_cache import compiled_fingerprint
from gradops.ops.sort.cpu import order
from gradops.testing.compare import run_with_gradients
from gradops.testing.samples import built_in_samples

# Each script starts with this. Its sums are exact, and large enough for the parallel kernel.
PRELUDE = """
import numba, torch
import gradops
from gradops._core.cpu import PARALLEL_WORK

def is_right(value=1):
    x = torch.full((8, PARALLEL_WORK), float(value))
    return torch.equal(gradops.discounted_cumsum(x, 1.0), x.cumsum(-1))

def has_run_in_parallel():
    from gradops.ops.scan.cpu import _scan_lanes
    return bool(_scan_lanes._parallel.signatures)
"""


def run_with_prelude(script, **environment):
    return run_python(PRELUDE + textwrap.dedent(script), **environment)


@pytest.fixture
def parallel_runs(monkeypatch):
    """Makes any work enough for two threads. The list grows whenever a parallel kernel runs."""
    counts = []
    set_num_threads = cpu.numba.set_num_threads
    monkeypatch.setattr(cpu, "PARALLEL_WORK", 0)
    monkeypatch.setattr(order, "PARALLEL_WORK", 1)  # its own copy, by which it divides
    monkeypatch.setattr(
        cpu.numba, "set_num_threads", lambda count: counts.append(count) or set_num_threads(count)
    )
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    yield counts
    torch.set_num_threads(threads)


@pytest.mark.slow
@pytest.mark.parametrize("sample", built_in_samples(), ids=lambda sample: sample.name)
def test_parallel_kernels_give_the_serial_bits(sample, parallel_runs):
    inputs = sample.inputs(Draw("cpu"))
    # Not one thread, which would also change the order of torch's own sums.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cpu, "PARALLEL_WORK", sys.maxsize)
        patch.setattr(order, "PARALLEL_WORK", sys.maxsize)
        serial = run_with_gradients(sample.function, inputs)
    assert not parallel_runs
    parallel = run_with_gradients(sample.function, inputs)
    assert parallel_runs
    torch.testing.assert_close(parallel, serial, rtol=0, atol=0, equal_nan=True)


@pytest.mark.slow
@pytest.mark.parametrize(("threads", "pool"), [(2, 2), (3, 5), (3, 2)])
def test_the_first_parallel_call_leaves_the_thread_counts(threads, pool):
    script = f"""
        torch.set_num_threads({threads})
        print(is_right(), has_run_in_parallel(), torch.get_num_threads(), numba.get_num_threads())
    """
    assert run_with_prelude(script, NUMBA_NUM_THREADS=str(pool)) == [f"True True {threads} {pool}"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_workers_after_a_parallel_kernel():
    assert run_with_prelude("""
        torch.set_num_threads(2)
        print(is_right(), has_run_in_parallel(), flush=True)

        def asking_for_threads(values):
            from gradops._core import cpu

            cpu.PARALLEL_WORK = 0
            torch.set_num_threads(2)
            # Small, since torch's own threads do not survive a fork.
            return gradops.discounted_cumsum(torch.full((4, 3), float(values[0])), 1.0)[0, -1].item()

        for collate in (lambda values: is_right(*values), asking_for_threads):
            options = dict(num_workers=2, multiprocessing_context="fork", timeout=120)
            print(list(torch.utils.data.DataLoader(range(4), collate_fn=collate, **options)), flush=True)
        print(is_right())
    """) == ["True True", "[True, True, True, True]", "[0.0, 3.0, 6.0, 9.0]", "True"]


@pytest.mark.slow
@pytest.mark.parametrize("layer", ["default", "workqueue"])
def test_several_python_threads_at_once(layer):
    script = """
        import threading
        from concurrent.futures import ThreadPoolExecutor

        torch.set_num_threads(2)
        start = threading.Barrier(4)

        def work(value):
            start.wait()
            return all(is_right(value) for _ in range(50)) and torch.get_num_threads() == 2

        with ThreadPoolExecutor(4) as threads:
            print(*threads.map(work, range(1, 5)))
        print(has_run_in_parallel(), torch.get_num_threads())
    """
    assert run_with_prelude(script, NUMBA_THREADING_LAYER=layer) == ["True True True True", "True 2"]


def test_no_writable_cache_folder():
    # File modes do not stop an administrator, so the way that Numba probes a folder is made to fail.
    assert run_with_prelude("""
        import tempfile

        def read_only(*args, **options):
            raise PermissionError("read-only file system")

        tempfile.TemporaryFile = read_only
        torch.set_num_threads(1)
        from gradops.ops.scan.cpu import _scan_lanes

        print(is_right(), has_run_in_parallel(), _scan_lanes._serial.stats.cache_path)
    """) == ["True False None"]


def test_every_kernel_can_be_cached_on_disk():
    names = [each.name for each in pkgutil.walk_packages(ops.__path__, "gradops.ops.")]
    modules = [importlib.import_module(name) for name in names if ".cpu" in name]
    kernels = [
        each._serial for module in modules for each in vars(module).values() if isinstance(each, cpu.Kernel)
    ]
    assert kernels
    assert [each for each in kernels if not compiled_fingerprint(each)] == []


@pytest.mark.slow
def test_a_cache_that_racing_processes_mixed_up(tmp_path):
    script = """
        for dtype in torch.float32, torch.float64:
            print(gradops.discounted_cumsum(torch.ones(3, dtype=dtype), 0.5).tolist())
    """
    expected = ["[1.0, 1.5, 1.75]"] * 2
    assert run_with_prelude(script, NUMBA_CACHE_DIR=str(tmp_path)) == expected
    first, second = sorted(tmp_path.rglob("*.nbc"))
    first.write_bytes(second.read_bytes())
    assert run_with_prelude(script, NUMBA_CACHE_DIR=str(tmp_path)) == expected


TWO_CLOSURES = """
import numba, numpy as np
from gradops._core.cpu import Kernel

def scaling(factor):
    @numba.njit
    def scale(x):
        x[:] = np.cumsum(np.sort(x * factor)) + np.cumprod(x)  # long enough to stay a call

    return scale

double, triple = scaling(2), scaling(3)

@Kernel
def doubling(x):
    double(x)

@Kernel
def tripling(x):
    triple(x)

def show(kernel):
    x = np.ones(1)
    kernel(x, work=1)
    print(x.item(), len(kernel._serial.stats.cache_hits), flush=True)
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_closures_that_two_processes_cached_stay_apart(tmp_path):
    (tmp_path / "closures.py").write_text(TWO_CLOSURES)
    script = f"""
        import multiprocessing, sys
        sys.path.append({str(tmp_path)!r})
        from closures import doubling, show, tripling

        for kernel in doubling, tripling:
            child = multiprocessing.get_context("fork").Process(target=show, args=[kernel])
            child.start()
            child.join()
        show(doubling)
        show(tripling)
    """
    assert run_with_prelude(script) == ["3.0 0", "4.0 0", "3.0 1", "4.0 1"]
