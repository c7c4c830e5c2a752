"""Compiles the Triton kernels for a GPU that need not be here: `python compile_kernels.py cuda 90`.

It runs the samples with every launch replaced by a compilation, and prints the name of each kernel built.
It is a program of its own because a process that has turned the interpreter on cannot compile.
"""

import sys

import torch
import triton
from triton.backends.compiler import GPUTarget

import gradops
from gradops.kit import backends, gpu
from gradops.kit.cases import Draw
from gradops.kit.operator import declared_cases
from gradops.testing.compare import run_with_gradients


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

    def variant_of(launch, args):
        # A branch that does not compile fails for every target alike, so one target builds them all.
        if architecture == "90" and dtype == torch.float32:
            constants = launch.fixed | (vars(launch.fixed["TILING"]) if "TILING" in launch.fixed else {})
            flags = [value for name, value in constants.items() if name == "MODE" or isinstance(value, bool)]
            is_wide_sort = "sort" in launch.kernel.fn.__module__ and launch.fixed.get("COLUMNS", 0) > 128
            return launch.kernel, is_wide_sort, *flags, *[arg is None for arg in args]
        return launch.kernel, dtype

    compile_instead_of_launching(
        target, variant_of, lambda launch, built: print(launch.kernel.fn.__module__, built.name)
    )
    with gradops.backend("triton"):
        for dtype in torch.float32, torch.bfloat16, torch.float64:
            for sample in declared_cases("SAMPLES"):
                run_with_gradients(sample.function, sample.inputs(Draw("cpu", dtype)))


if __name__ == "__main__":
    main(*sys.argv[1:])
