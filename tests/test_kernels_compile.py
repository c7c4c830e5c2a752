"""Every Triton kernel compiles for each supported architecture, with or without a GPU here."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest

import gradops
from gradops.testing.targets import ARCHITECTURES


def launched_kernels():
    """The names of the jit functions that are handed to a launch."""
    for path in Path(gradops.__file__).parent.glob("ops/**/*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if (
                isinstance(node, ast.Call)
                and ast.unparse(node.func).lower().endswith(("launch", "counting"))
                and node.args
            ):
                first = ast.unparse(node.args[0])
                if first not in ("kernel", "out", "planes") and ast.unparse(node.func) != "launch":
                    yield first.rpartition(".")[2]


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
    assert set(run.stdout.split()) == set(launched_kernels())
