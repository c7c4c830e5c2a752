"""Compiles the Triton kernels for a GPU that need not be here: `python compile_kernels.py cuda 90`.

It runs the samples with every launch replaced by a compilation, and prints the name of each kernel built.
It is a program of its own because a process that has turned the interpreter on cannot compile.
"""

import re
import sys

import torch
import triton
from triton.backends.compiler import GPUTarget

import gradops
from gradops.kit import backends, gpu
from gradops.kit.cases import Draw
from gradops.kit.operator import declared_cases
from gradops.testing.compare import run_with_gradients

# The least among each vendor's recent cards.
SHARED_BYTES = {"cuda": 99 * 1024, "hip": 64 * 1024}


def call_with_the_largest_tiles():
    columns, rows = torch.empty(4096, 64), torch.empty(8, 65536)[:, ::2]
    for x in columns, columns[:2048], columns[:1024]:
        gradops.masked_softmax(x, x[:, :1] > 0, dim=0)
        gradops.masked_softmax(x.t())
    gradops.masked_softmax(rows)
    gradops.masked_softmax(rows.contiguous(), torch.empty(32768, 8, dtype=torch.bool).t())
    gradops.discounted_cumsum(torch.empty(4096, 4096), 0.5, 0)
    wide = torch.empty(256, 2048, dtype=torch.float64)
    gradops.gae(wide, wide, wide, wide, wide, dim=1, gamma=wide, lam=wide)


class AbsentDevice:
    """As much of a Triton driver as compiling needs."""

    def __init__(self, target):
        self.target = target

    def get_current_target(self):
        return self.target

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


def compile_instead_of_launching(target, variant_of, report):
    triton.runtime.driver.set_active(AbsentDevice(target))
    backends.triton_is_interpreted = lambda: True  # which admits CPU tensors
    seen = set()

    def build(launch, *args):
        if (variant := variant_of(launch, args)) not in seen:
            seen.add(variant)
            report(launch, launch.kernel.warmup(*args, grid=(1,), **launch.fixed))
        for arg in args:
            if isinstance(arg, torch.Tensor) and arg.dtype == torch.int32 and arg.ndim > 1:
                arg.detach().zero_()  # unwritten blocks would be used as indices by the derivatives

    gpu.Launch.__call__ = build


def main(vendor, architecture):
    target = (
        GPUTarget("cuda", int(architecture), 32) if vendor == "cuda" else GPUTarget("hip", architecture, 64)
    )

    if vendor == "hip":
        gpu.MOST_WARPS, gpu.CAN_FETCH_AHEAD, gpu.CAN_RUN_PTX = 16, False, False

    def report(launch, built):
        declared = 4 * sum(map(int, re.findall(r"\.shared .* words\[(\d+)\]", built.asm.get("ptx", ""))))
        shared = built.metadata.shared + declared
        assert shared <= SHARED_BYTES[vendor], (built.name, shared, launch.fixed)
        print(launch.kernel.fn.__module__, built.name)

    def variant_of(launch, args):
        # A branch that does not compile fails for every target alike, so one target builds them all.
        if architecture == "90" and dtype == torch.float32:
            bundle = launch.fixed.get("TILING") or launch.fixed.get("COUNTERS")
            constants = launch.fixed | (vars(bundle) if bundle else {})
            flags = [value for name, value in constants.items() if name == "MODE" or isinstance(value, bool)]
            is_wide_sort = "sort" in launch.kernel.fn.__module__ and launch.fixed.get("COLUMNS", 0) > 128
            return launch.kernel, is_wide_sort, *flags, *[arg is None for arg in args]
        return launch.kernel, dtype

    compile_instead_of_launching(target, variant_of, report)
    with gradops.backend("triton"):
        for dtype in torch.float32, torch.bfloat16, torch.float64:
            for sample in declared_cases("SAMPLES"):
                run_with_gradients(sample.function, sample.inputs(Draw("cpu", dtype)))
        if architecture in ("80", "gfx942"):
            compile_instead_of_launching(target, lambda launch, args: launch, report)
            call_with_the_largest_tiles()


if __name__ == "__main__":
    main(*sys.argv[1:])
