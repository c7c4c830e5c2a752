"""Prints how many kernels the benchmark's ragged training would compile for each function.

Nothing is compiled or run: the tensors have no memory, and each launch only gives Triton's cache key.
It is a program of its own because the tests set TRITON_INTERPRET, and shrink the tiles.
"""

import sys
from unittest import mock

import torch
from triton import JITFunction

from gradops._core.backends import Forcing
from gradops._core.cases import Draw
from gradops._core.private.triton_compiler import compiling
from gradops._core.variants import stand_in
from gradops.bench.ragged import training_steps
from gradops.testing.samples import built_in_infos


def count_variants(info, dtype):
    variants = set()

    def note(kernel, *args, grid, warmup, **keywords):
        *_, bind = kernel.device_caches["sm_90"]
        _, specialisation, options = bind(*args, **{name: stand_in(each) for name, each in keywords.items()})
        variants.add((kernel, str(specialisation), str(options)))

    with (
        Forcing("offline"),
        compiling("sm_90"),
        mock.patch.object(JITFunction, "run", note),
        mock.patch("gradops._core.dispatch.is_plain_tensor", return_value=True),
    ):
        for step in training_steps(info, Draw("meta", dtype)):
            step()
    return len(variants)


if __name__ == "__main__":
    for info in built_in_infos():
        print(info.name, count_variants(info, getattr(torch, sys.argv[1])))
