"""Every Triton kernel compiles for each supported architecture, with or without a GPU here."""

import os
import subprocess
import sys

import pytest
from support import ROOT, launched_kernels

from gradops.testing.targets import ARCHITECTURES


def assert_all_compile(architecture, *options):
    pytest.importorskip("triton")
    run = subprocess.run(
        [sys.executable, (ROOT / "tests/support/compile_kernels.py"), architecture, *options],
        env={**os.environ, "TRITON_INTERPRET": "0"},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr[-4000:]
    only_in_ptx = set() if architecture.startswith("sm_") else {"_count_in_bands"}
    assert set(run.stdout.split()) == set(launched_kernels()) - only_in_ptx


def test_every_kernel_compiles():
    assert_all_compile(ARCHITECTURES[0])


@pytest.mark.slow
def test_every_branch_compiles():
    """One that does not fails for every architecture alike."""
    assert_all_compile(ARCHITECTURES[0], "branches", "types")


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ARCHITECTURES[1:])
def test_every_kernel_compiles_elsewhere(architecture):
    assert_all_compile(architecture, "types")
