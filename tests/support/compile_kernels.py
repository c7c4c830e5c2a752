"""Compiles the Triton kernels for a GPU that need not be here: `python compile_kernels.py sm_90`.

It runs the samples with every launch replaced by a compilation, and prints the name of each kernel built.
Each is built once, in float32. With the words `types` and `branches`, it is built for each of those too.
It is a program of its own because the tests set TRITON_INTERPRET, and because ROCm needs other constants.
"""

import re
import sys

import torch

import gradops
from gradops._core import gpu
from gradops._core.backends import Forcing
from gradops._core.cases import Draw
from gradops._core.private.triton_compiler import compiling
from gradops.testing.compare import run_with_gradients
from gradops.testing.samples import built_in_samples

UNCACHED_LOAD = r"ld\.volatile\.global|_load_.* sc0 sc1"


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


def variant_of(kernel, arguments, dtype, options):
    if "branches" not in options or dtype != torch.float32:
        return kernel, dtype
    bundle = arguments.get("TILING") or arguments.get("COUNTERS")
    constants = arguments | (vars(bundle) if bundle else {})
    flags = [value for name, value in constants.items() if name == "MODE" or isinstance(value, bool)]
    is_wide_sort = "sort" in kernel.fn.__module__ and arguments.get("COLUMNS", 0) > 128
    return kernel, is_wide_sort, *flags, *[value is None for value in arguments.values()]


def main(architecture, *options):
    if not architecture.startswith("sm_"):
        gpu.MOST_WARPS, gpu.CAN_FETCH_AHEAD, gpu.CAN_RUN_PTX = 16, False, False
    seen = set()

    def is_new(kernel, arguments):
        variant = variant_of(kernel, arguments, dtype, options)
        return variant not in seen and not seen.add(variant)

    with Forcing("offline"), compiling(architecture, is_new) as built:
        for dtype in [torch.float32] + [torch.bfloat16, torch.float64] * ("types" in options):
            for sample in built_in_samples():
                run_with_gradients(sample.function, sample.inputs(Draw("cpu", dtype)))
    if architecture in ("sm_80", "gfx942"):
        with Forcing("offline"), compiling(architecture):
            call_with_the_largest_tiles()
    for each in built:
        if each.name in ("accumulate", "distribute"):
            assert "isVolatile = true" in each.asm["ttgir"], f"{each.name} would wait for ever"
            assembly = each.asm.get("ptx") or each.asm["amdgcn"]
            assert re.search(UNCACHED_LOAD, assembly), f"{each.name} would wait on a stale cache"
    print(*{each.name for each in built})


if __name__ == "__main__":
    main(*sys.argv[1:])
