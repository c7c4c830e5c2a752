"""Every GPU kernel under compute-sanitizer's memcheck, on the samples, whose sizes are awkward."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from support import launched_kernels
from support.records import INFOS

from gradops.ops import FAMILIES

NAMES = {
    family: [name for name, info in INFOS.items() if f".ops.{family}." in info.function.__module__]
    for family in FAMILIES
} | {"recurrence": ["recurrence"]}

PROGRAM = """
import gradops, torch
from gradops.kit import Draw
from gradops._core.gpu import Launch
from gradops.testing.compare import run_with_gradients
from gradops.testing.recurrences import RECURRENCE_SAMPLES
from gradops.testing.samples import built_in_samples

build = Launch.compile
Launch.compile = lambda self, *args: print("launched", self.kernel.__name__) or build(self, *args)
for sample in *built_in_samples(), *RECURRENCE_SAMPLES:
    if sample.name.partition("-")[0] in {names}:
        run_with_gradients(sample.function, sample.inputs(Draw("cuda")))
if "soft_sort_by" in {names}:  # its second derivative has a kernel of its own
    x = Draw("cuda").normal(3, 37).requires_grad_()
    torch.autograd.grad(gradops.soft_sort_by(x, x), x, x, create_graph=True)[0].sum().backward()
torch.cuda.synchronize()
"""
STRAY_INDICES = """
import torch, gradops
ids = torch.tensor([0, -1, 5, 6, 2**31, -2**40, 2**62, 4] * 9).cuda()
for width in 1, 8, 33:
    x = torch.ones(5, width).cuda().requires_grad_()
    gradops.gather(x, ids, fill_value=0).sum().backward()
    assert x.grad.sum() == 18 * width
print("filled", flush=True)
gradops.gather(x, ids)
torch.cuda.synchronize()
"""
# A tensor that claims more rows than it has.
STRAY_READ = """
import torch, gradops
x = torch.ones(50, 8).cuda()
x.untyped_storage().resize_(32)
gradops.gather(x, [49])
torch.cuda.synchronize()
"""


@pytest.fixture
def memcheck(gpu):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("needs compute-sanitizer")
    return lambda program: subprocess.run(
        ["compute-sanitizer", "--tool", "memcheck", sys.executable, "-c", program],
        env=os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},  # so that each tensor has its own bounds
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


@pytest.mark.parametrize("family", NAMES)
def test_no_kernel_strays(memcheck, family):
    run = memcheck(PROGRAM.format(names=NAMES[family]))
    assert run.returncode == 0, run.stdout[-3000:]
    assert "ERROR SUMMARY: 0 errors" in run.stdout, run.stdout[-3000:]
    launched = set(re.findall(r"launched (\w+)", run.stdout))
    assert launched
    assert launched >= set(launched_kernels(family))


def test_an_index_out_of_range_is_never_an_address(memcheck):
    report = memcheck(STRAY_INDICES).stdout
    assert "Invalid __global__" not in report, report[-3000:]
    assert "filled" in report, report[-3000:]
    assert "index out of range" in report


def test_a_stray_read_would_be_noticed(memcheck):
    assert "Invalid __global__" in memcheck(STRAY_READ).stdout
