"""Every Triton kernel compiles for each supported architecture and fits it, with or without a GPU here."""

import os
import subprocess
import sys

import pytest
from support import ROOT, launched_kernels

SHARED_KIB = pytest.importorskip("gradops._core.private.triton_compiler").SHARED_KIB
NEWEST_TRITON = ROOT / ".newest-triton"


def assert_all_compile(architecture, *options, **environment):
    """Returns the version of Triton that compiled them."""
    run = subprocess.run(
        [sys.executable, (ROOT / "tests/support/compile_kernels.py"), architecture, *options],
        env={**os.environ, "TRITON_INTERPRET": "0", **environment},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr[-4000:]
    version, *built = run.stdout.split()
    only_in_ptx = (
        set() if architecture.startswith("sm_") else {"_count_in_bands", "_sum_in_floats", "_fit_and_count"}
    )
    assert set(built) == set(launched_kernels()) - only_in_ptx
    return version


def test_every_kernel_compiles():
    assert_all_compile("sm_90")


@pytest.mark.slow
def test_every_branch_compiles():
    """One that does not fails for every architecture alike."""
    assert_all_compile("sm_90", "branches", "types")


@pytest.mark.slow
@pytest.mark.parametrize("architecture", SHARED_KIB)
def test_the_largest_tiles_fit(architecture):
    """sm_70, sm_80 and sm_100 each have more room than a close relative that is built in every type."""
    assert_all_compile(
        architecture, "largest", *["types"] * (architecture not in ("sm_70", "sm_80", "sm_100"))
    )


@pytest.mark.slow
@pytest.mark.parametrize("build", ["sm_75 types", "sm_90", "sm_100", "sm_120", "gfx942"])
def test_every_kernel_compiles_on_the_newest_triton(build):
    """A fault of one type shows on any architecture, and sm_75 has the least room for float64."""
    installed = next(NEWEST_TRITON.glob("triton-*.dist-info"), None)
    if not installed:
        pytest.skip("`make test-all` installs the newest Triton")
    search_path = os.pathsep.join(filter(None, [str(NEWEST_TRITON), os.environ.get("PYTHONPATH")]))
    version = assert_all_compile(*build.split(), "largest", PYTHONPATH=search_path)
    assert installed.stem == f"triton-{version}"


@pytest.mark.parametrize(("architecture", "fits"), [("sm_75", False), ("sm_86", True)])
def test_each_architecture_is_held_to_its_own_shared_memory(architecture, fits, tmp_path):
    (script := tmp_path / "greedy.py").write_text(f"""
import torch, triton, triton.language as tl
from gradops._core.private.triton_compiler import compiling
from gradops.ops.histogram.gpu.shared_memory import allocate, read

@triton.jit
def shuffle(x_ptr):
    cells = tl.arange(0, 16384)
    x = tl.load(x_ptr + cells)
    tl.store(x_ptr + cells, tl.gather(x, x, 0) + read(allocate(1024), 0, tl.int32))

with compiling({architecture!r}):
    shuffle[(1,)](torch.zeros(16384, dtype=torch.int32), num_warps=32)
""")
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    run = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert (run.returncode == 0) == fits, run.stderr
    assert fits or "shuffle needs 69632 bytes of shared memory, but sm_75 has 65536" in run.stderr
