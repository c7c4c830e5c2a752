"""Compiles Triton kernels for a GPU that need not be here, in the place of launching them."""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
import triton
from torch import Tensor
from triton.backends.compiler import GPUTarget
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from gradops._core.faults import Mismatch, new_tensors_poisoned
from gradops._core.variants import stand_in

SHARED_KIB = {
    "sm_70": 96,
    "sm_75": 64,
    "sm_80": 163,
    "sm_86": 99,
    "sm_90": 227,
    "sm_100": 227,
    "sm_120": 99,
    "gfx942": 64,
}
"""The most shared memory that one program can have."""


@dataclass(frozen=True)
class _AbsentDevice:
    """As much of a Triton driver as compiling needs."""

    architecture: str

    def get_current_target(self) -> GPUTarget:
        if self.architecture.startswith("sm_"):
            return GPUTarget("cuda", int(self.architecture.removeprefix("sm_")), 32)
        return GPUTarget("hip", self.architecture, 64)

    def get_current_device(self) -> str:
        return self.architecture  # a kernel keeps its binaries by device, so these stay apart from real ones

    def get_current_stream(self, device: str) -> int:
        return 0


@contextlib.contextmanager
def compiling(
    architecture: str, is_wanted: Callable[[Any, Mapping[str, Any]], bool] = lambda kernel, arguments: True
) -> Iterator[list[Any]]:
    """For a key of `SHARED_KIB`. Yields a list that gains each compiled kernel.

    Nothing runs, so floating outputs are left NaN, and integer ones zero.
    """
    device, run = _AbsentDevice(architecture), JITFunction.run
    built: list[Any] = []

    def build(kernel: Any, *args: Any, grid: Any, warmup: bool, **keywords: Any) -> None:
        arguments = dict(zip(kernel.arg_names, args, strict=False)) | keywords
        if is_wanted(kernel, arguments):
            stand_ins = {name: stand_in(each) for name, each in keywords.items()}
            if not architecture.startswith("sm_"):
                stand_ins.pop("enable_reflect_ftz", None)  # which only NVIDIA's compiler knows
            built.append(run(kernel, *args, grid=grid, warmup=True, **stand_ins))
            _check_shared_memory(built[-1], architecture)
        for each in arguments.values():
            if isinstance(each, Tensor) and _is_unwritten_integers(each):
                each.data.zero_()  # a derivative may use it as indices

    with (
        mock.patch.object(triton.runtime.driver, "_active", device),
        mock.patch.object(JITFunction, "run", build),
        untuned(),
        new_tensors_poisoned(),
    ):
        yield built


def untuned() -> Any:
    """With no GPU to time them on, an autotuned kernel takes the first of its configurations."""

    def run(tuner: Any, *args: Any, **keywords: Any) -> Any:
        return tuner.fn.run(*args, **keywords, **tuner.configs[0].all_kwargs())

    return mock.patch.object(Autotuner, "run", run)


def _is_unwritten_integers(tensor: Tensor) -> bool:
    is_integer = not (tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool)
    return is_integer and bool((tensor == torch.iinfo(tensor.dtype).max).all())


def _check_shared_memory(compiled: Any, architecture: str) -> None:
    most = SHARED_KIB[architecture] * 1024
    words_in_ptx = re.findall(r"\.shared .* \.b32 \w+\[(\d+)\]", compiled.asm.get("ptx", ""))
    if (needed := compiled.metadata.shared + 4 * sum(map(int, words_in_ptx))) > most:
        raise Mismatch(
            f"{compiled.name} needs {needed} bytes of shared memory, but {architecture} has {most}"
        )
