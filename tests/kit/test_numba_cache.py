"""Numba's disk cache, when it is damaged, full, read-only or shared between processes."""

import importlib
import os
import pkgutil
import sys

import numpy as np
import pytest
from support import run_python

from gradops import ops
from gradops._core.cpu import TaskKernel
from gradops._core.private.numba_fingerprint import compiled_fingerprint

KERNEL = """
from gradops.kit.cpu import TaskKernel

@TaskKernel
def scale(place, x):
    x[place] *= {}
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Imports a kernel afresh and runs it on 1. Gives the result, and whether the code came from the disk."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))

    def run(factor=2, dtype=np.float32):
        (tmp_path / "scaling.py").write_text(KERNEL.format(factor))
        importlib.invalidate_caches()
        kernel = importlib.import_module("scaling").scale
        kernel(x := np.ones(1, dtype), tasks=1, work=1)
        del sys.modules["scaling"]
        return x.item(), bool(kernel._launch.stats.cache_hits)

    return run


def with_code_overwritten(content):
    """It still unpickles."""
    start = content.index(b"callback")
    return content[:start] + b"?" * 8 + content[start + 8 :]


DAMAGE = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "garbage": lambda content: np.random.default_rng(0).bytes(len(content)),
    "another pickle": lambda content: b"N.",
}


@pytest.mark.parametrize(
    ("files", "damage"),
    [
        *[
            pytest.param(files, DAMAGE[how], id=f"{how} {files}")
            for files in ("nbi", "nbc")
            for how in DAMAGE
        ],
        pytest.param("nbc", with_code_overwritten, id="overwritten code"),
    ],
)
def test_a_damaged_file_is_replaced(run, tmp_path, files, damage):
    assert run() == (2, False)
    (path,) = tmp_path.rglob(f"*.{files}")
    path.write_bytes(damage(path.read_bytes()))
    assert [run(), run()] == [(2, False), (2, True)]


@pytest.mark.parametrize("room", [0, 4000], ids=["for nothing", "for the index alone"])
def test_a_cache_that_cannot_be_written_to_the_end(run, monkeypatch, room):
    resource = pytest.importorskip("resource")
    limits, call = resource.getrlimit(resource.RLIMIT_FSIZE), TaskKernel.__call__

    def with_little_room(*args, **sizes):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            call(*args, **sizes)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert run(2) == (2, False)
    with monkeypatch.context() as patch:
        patch.setattr(TaskKernel, "__call__", with_little_room)
        assert run(3) == (3, False)  # which leaves the old code under the new index
    assert [run(3), run(3)] == [(3, False), (3, True)]


def test_no_writable_cache_folder(run, monkeypatch):
    # File modes do not stop an administrator, so the way that Numba probes a folder is made to fail.
    def read_only(*args, **options):
        raise PermissionError("read-only file system")

    monkeypatch.setattr("tempfile.TemporaryFile", read_only)
    assert [run(), run()] == [(2, False)] * 2


def test_a_cache_that_racing_processes_mixed_up(run, tmp_path):
    assert [run(dtype=np.float32), run(dtype=np.float64)] == [(2, False)] * 2
    first, second = sorted(tmp_path.rglob("*.nbc"))
    first.write_bytes(second.read_bytes())
    assert [run(dtype=np.float32), run(dtype=np.float64)] == [(2, False), (2, True)]


def test_every_kernel_can_be_cached_on_disk():
    names = [each.name for each in pkgutil.walk_packages(ops.__path__, "gradops.ops.") if ".cpu" in each.name]
    modules = map(importlib.import_module, [*names, "gradops._core.masks.cpu"])
    kernels = [each for module in modules for each in vars(module).values() if isinstance(each, TaskKernel)]
    assert kernels
    assert [each.__name__ for each in kernels if not compiled_fingerprint(each._launch)] == []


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
    assert run_python(script) == ["3.0 0", "4.0 0", "3.0 1", "4.0 1"]
