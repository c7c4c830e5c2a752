"""Every Triton kernel compiles for each supported architecture, with or without a GPU here."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import launched_kernels

from gradops.testing.targets import ARCHITECTURES


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_kernel_compiles(architecture):
    pytest.importorskip("triton")
    run = subprocess.run(
        [sys.executable, Path(__file__).with_name("compile_kernels.py"), architecture],
        env={**os.environ, "TRITON_INTERPRET": "0"},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr[-4000:]
    only_in_ptx = set() if architecture.startswith("sm_") else {"_count_in_bands"}
    assert set(run.stdout.split()) == set(launched_kernels()) - only_in_ptx
