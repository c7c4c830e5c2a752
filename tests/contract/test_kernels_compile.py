"""Every Triton kernel compiles for each supported architecture, with or without a GPU here."""

import os
import subprocess
import sys

import pytest
from support import ROOT, launched_kernels

from gradops.testing.targets import ARCHITECTURES


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_kernel_compiles(architecture):
    pytest.importorskip("triton")
    run = subprocess.run(
        [sys.executable, (ROOT / "tests/support/compile_kernels.py"), architecture],
        env={**os.environ, "TRITON_INTERPRET": "0"},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr[-4000:]
    only_in_ptx = set() if architecture.startswith("sm_") else {"_count_in_bands"}
    assert set(run.stdout.split()) == set(launched_kernels()) - only_in_ptx
