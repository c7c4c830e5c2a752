"""Compiles the Triton kernels for a GPU that need not be here: `python compile_kernels.py sm_90`.

It replaces each launch of the samples with a compilation, and prints Triton's version and the kernels built.
Each is built once, in float32. With the words `types` and `branches`, it is built for each of those too.
With `largest`, it is built with the largest tiles that it can have. A warning is an error.
It is a program of its own because the tests set TRITON_INTERPRET, and because ROCm needs other constants.
"""

import re
import sys
import warnings

import torch
import triton
from largest_tiles import run_with_the_largest_tiles

import gradops
from gradops._core import gpu
from gradops._core.backends import Forcing
from gradops._core.cases import Draw
from gradops._core.private.triton_compiler import compiling
from gradops.testing.compare import run_with_gradients
from gradops.testing.samples import built_in_samples

UNCACHED_LOAD = r"ld\.volatile\.global|_load_.* sc0 sc1"


def variant_of(kernel, arguments, dtype, options):
    if "branches" not in options or dtype != torch.float32:
        return kernel, dtype
    bundle = arguments.get("TILING") or arguments.get("COUNTERS")
    constants = arguments | (vars(bundle) if bundle else {})
    flags = [value for name, value in constants.items() if name == "MODE" or isinstance(value, bool)]
    is_wide_sort = "sort" in kernel.fn.__module__ and arguments.get("COLUMNS", 0) > 128
    sweep = constants.get("FORM"), constants.get("STAGE")
    return kernel, is_wide_sort, *sweep, *flags, *[value is None for value in arguments.values()]


def assert_waits_on_memory(compiled):
    assert "isVolatile = true" in compiled.asm["ttgir"], f"{compiled.name} would wait for ever"
    assembly = compiled.asm.get("ptx") or compiled.asm["amdgcn"]
    assert re.search(UNCACHED_LOAD, assembly), f"{compiled.name} would wait on a stale cache"


def main(architecture, *options):
    if not architecture.startswith("sm_"):
        gpu.MOST_WARPS, gpu.THREADS_A_WARP, gpu.CAN_FETCH_AHEAD, gpu.CAN_RUN_PTX = 16, 64, False, False
    warnings.simplefilter("error")
    seen, built = set(), []

    def is_new(kernel, arguments):
        variant = variant_of(kernel, arguments, dtype, options)
        return variant not in seen and not seen.add(variant)

    def always(kernel, arguments):
        is_new(kernel, arguments)  # so that no sample builds it again
        return True

    for dtype in [torch.float32] + [torch.bfloat16, torch.float64] * ("types" in options):
        with Forcing("offline"), compiling(architecture, always) as largest:
            if "largest" in options:
                run_with_the_largest_tiles(dtype)
        with Forcing("offline"), compiling(architecture, is_new) as others:
            for sample in built_in_samples():
                run_with_gradients(sample.function, sample.inputs(Draw("cpu", dtype)))
            x = Draw("cpu", dtype).normal(2, 5).requires_grad_()  # its second derivative has a kernel
            torch.autograd.grad(gradops.soft_sort_by(x, x), x, x, create_graph=True)[0].sum().backward()
            gradops.nn.AveragePrecisionLoss()(x, [0, 0])
        built += largest + others
    for each in built:
        looks_back = each.name in ("scan", "scan_backward", "estimate") and "atomic_rmw" in each.asm["ttgir"]
        if looks_back or each.name in ("accumulate", "follow", "distribute"):
            assert_waits_on_memory(each)
    print(triton.__version__, *{each.name for each in built})


if __name__ == "__main__":
    main(*sys.argv[1:])
