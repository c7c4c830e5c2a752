"""Assertions and strategies that the tests share."""

import ast
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch
from hypothesis import strategies as st

import gradops
from gradops._core.cases import Draw
from gradops._core.dispatch import RUNNERS
from gradops._core.tolerance import TOLERANCES
from gradops.testing.compare import assert_close, results_of

ROOT = Path(__file__).resolve().parents[2]
INF, NAN = float("inf"), float("nan")
needs_torchscript = pytest.mark.skipif(
    not hasattr(torch.jit, "trace"), reason="this torch has no TorchScript"
)


def assert_values(actual, expected, tolerance=1e-6):
    """Element by element, for values worked out by hand."""
    expected = torch.as_tensor(expected, dtype=torch.float64)
    torch.testing.assert_close(
        actual.detach().cpu().double(), expected, rtol=tolerance, atol=tolerance, equal_nan=True
    )


def assert_within_contract(actual, expected):
    assert_close(
        "the result", actual, torch.as_tensor(expected, dtype=torch.float64), TOLERANCES[actual.dtype][0]
    )


def gradient(function, x, output_gradient):
    x = x.detach().requires_grad_()
    out = function(x)
    return torch.autograd.grad(out, x, torch.as_tensor(output_gradient, dtype=out.dtype).to(out.device))[0]


def step(function, inputs):
    """The results and the gradients, with nothing drawn on the host."""
    outs, wanted = results_of(function(*inputs)), [each for each in inputs if each.requires_grad]
    values = [out.detach() for out in outs]
    return values, torch.autograd.grad(outs, wanted, [each.cos() for each in values], materialize_grads=True)


def runner_of(operator):
    return next(each for each in RUNNERS if each.definition is operator.definition)


def run_python(script, **environment):
    """The lines that a script prints in a fresh process."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def launched_kernels(family="*"):
    """The names of the jit functions that are handed to a launch."""
    package = Path(gradops.__file__).parent
    shared = [package / "_core/masks/gpu.py"] if family == "*" else []
    for path in *package.glob(f"ops/{family}/**/*.py"), *shared:
        for node in ast.walk(ast.parse(path.read_text())):
            if (
                isinstance(node, ast.Call)
                and ast.unparse(node.func).lower().endswith(("launch", "counting", "work"))
                and node.args
            ):
                first = ast.unparse(node.args[0])
                is_passed_on = first in ("kernel", "out", "planes") or first.lower().startswith("work")
                if not is_passed_on and ast.unparse(node.func) != "launch":
                    yield first.rpartition(".")[2]


seeds = st.integers(0, 2**31)
float_types = st.sampled_from([torch.float32, torch.float64, torch.float16])


@st.composite
def strided_tensors(draw, dtypes=float_types, longest=20):
    """A random tensor in a random layout, and one of its dimensions, which is the only long one."""
    shape = draw(st.lists(st.integers(1, 3), min_size=1, max_size=3))
    dim = draw(st.integers(-len(shape), len(shape) - 1))
    shape[dim] = draw(st.integers(1, longest))
    order = draw(st.permutations(range(len(shape))))
    step = draw(st.integers(1, 2))
    storage = Draw("cpu", draw(dtypes), draw(seeds)).normal(*[shape[each] * step for each in order])
    view = storage[(slice(None, None, step),) * len(shape)]
    return view.permute([order.index(each) for each in range(len(shape))]), dim


def moved(tensor, device):
    """`.to(device)` that keeps the strides."""
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device).copy_(tensor)


def broadcast_shapes(shape):
    return st.tuples(*[st.sampled_from([size, 1]) for size in shape])
